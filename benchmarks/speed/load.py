"""A lean HTTP client for loopback, so that making load leaves the cores to what is measured."""

import select
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Self

from msgspec.json import encode

_PATIENCE_S = 30


def post(path: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body


def post_events(events: Iterable[object]) -> bytes:
    return post("/events", b"\n".join(map(encode, events)))


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Connection:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), _PATIENCE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self._socket.sendall

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self, or_status: int = 200) -> bytes:
        """Return the next answer's body. Anything but a success is an error, so that no failure is timed as work."""
        data = self._more()
        while b"\r\n\r\n" not in data:
            data += self._more()
        head, _, body = data.partition(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
        while len(body) < length:
            body += self._more()
        if int(head[9:12]) not in (200, or_status) or b'"logged":false' in body or b'"rejected":[{' in body:
            raise RuntimeError(f"a request failed: {head[:12]!r} {body[:200]!r}")
        return body

    def call(self, request: bytes) -> bytes:
        self.send(request)
        return self.receive()

    def time_ms(self, request: bytes) -> float:
        started_s = time.perf_counter()
        self.call(request)
        return 1e3 * (time.perf_counter() - started_s)

    def _more(self) -> bytes:
        if not (data := self._socket.recv(65_536)):
            raise ConnectionError("the server hung up")
        return data


@contextmanager
def _pool(port: int, size: int) -> Iterator[list[Connection]]:
    with ExitStack() as stack:
        yield [stack.enter_context(Connection(port)) for _ in range(size)]


def saturate(port: int, requests: Sequence[bytes], connections: int = 16) -> list[bytes]:
    """Keep that many requests in flight, and return the answers in order."""
    answers = []
    with _pool(port, min(connections, len(requests))) as pool:
        for number in range(len(requests) + len(pool)):
            connection = pool[number % len(pool)]
            if number >= len(pool):
                answers.append(connection.receive())
            if number < len(requests):
                connection.send(requests[number])
    return answers


def paced(port: int, requests: Sequence[bytes], per_s: float) -> list[float]:
    """Send on a fixed schedule, and return times in ms from when each was due, so that a stall counts for all."""
    times_ms: list[float] = []
    waiting: dict[Connection, float] = {}
    with _pool(port, 64) as idle:
        started_s, sent = time.perf_counter(), 0
        while len(times_ms) < len(requests):
            due_s, can_send = started_s + sent / per_s, bool(idle) and sent < len(requests)
            wait_s = max(due_s - time.perf_counter(), 0) if can_send else _PATIENCE_S
            answered = select.select(list(waiting), [], [], wait_s)[0]
            if not answered and not can_send:
                raise TimeoutError("the server stopped answering")
            for connection in answered:
                connection.receive()
                times_ms.append(1e3 * (time.perf_counter() - waiting.pop(connection)))
                idle.append(connection)
            if can_send and time.perf_counter() >= due_s:
                waiting[connection := idle.pop()] = due_s
                connection.send(requests[sent])
                sent += 1
    return times_ms
