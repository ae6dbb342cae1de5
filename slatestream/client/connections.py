"""Blocking HTTP with one deadline for the whole call.

The usual clients time each socket operation afresh, so a slow name server or a trickling answer holds them for as long
as it likes.
"""

import io
import socket
import ssl
import threading
import time
from collections import deque
from concurrent.futures import Future
from functools import cache
from http.client import HTTPConnection, HTTPException
from typing import Any

from slatestream.client.wire import Answer, Call, Endpoint

_MAX_IDLE = 32
_CONNECT_TIMEOUT_S = 5.0
_tls_context = cache(ssl.create_default_context)


class _Link(io.RawIOBase):
    """Stands in for a socket, and gives each operation only the time that the call has left."""

    def __init__(self, sock: socket.socket, deadline: float) -> None:
        self._sock = sock
        self._deadline = deadline
        self._request = b""

    def _timed(self) -> socket.socket:
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._sock.settimeout(left_s)
        return self._sock

    def sendall(self, data: bytes) -> None:
        self._request += data

    def makefile(self, mode: str) -> "io.BufferedReader[_Link]":
        self._timed().sendall(self._request)  # head and body in one packet wake the server once
        return io.BufferedReader(_Link(self._sock, self._deadline))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._timed().recv_into(buffer)


class Connections:
    """A pool of kept-alive connections that any number of threads may share."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle: deque[socket.socket] = deque()

    def exchange(self, call: Call) -> Answer:
        deadline = time.monotonic() + call.timeout_s
        try:
            if sock := self._take_idle():
                try:
                    return self._exchange(sock, call, deadline)
                except (ConnectionError, ssl.SSLEOFError):
                    pass  # it was closed while idle; every call is safe to repeat
            return self._exchange(self._open(deadline), call, deadline)
        except (OSError, HTTPException) as error:
            raise self._endpoint.unreachable(call, error) from None

    def close(self) -> None:
        while sock := self._take_idle():
            sock.close()

    def _take_idle(self) -> socket.socket | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _release(self, sock: socket.socket) -> None:
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(sock)
        else:
            sock.close()

    def _exchange(self, sock: socket.socket, call: Call, deadline: float) -> Answer:
        endpoint = self._endpoint
        http = HTTPConnection(endpoint.host, endpoint.port)
        http.sock = _Link(sock, deadline)
        try:
            http.request(call.method, endpoint.prefix + call.path, call.body, endpoint.headers)
            response = http.getresponse()
            answer = Answer(response.status, response.read())
        except BaseException:
            sock.close()
            raise
        if response.will_close:
            sock.close()
        else:
            self._release(sock)
        return answer

    def _open(self, deadline: float) -> socket.socket:
        """Connect in a thread, since nothing else can put a limit on resolving a name."""
        opened: Future[socket.socket] = Future()

        def connect() -> None:
            try:
                opened.set_result(self._connect())
            except (OSError, UnicodeError) as error:
                opened.set_exception(OSError(error))

        try:
            threading.Thread(target=connect, name="slatestream-connect", daemon=True).start()
        except RuntimeError:  # the last flush runs at exit, when Python 3.12 starts no more threads
            connect()
        try:
            return opened.result(deadline - time.monotonic())
        except TimeoutError:
            # A connection that comes too late for this call serves the next one.
            opened.add_done_callback(lambda late: None if late.exception() else self._release(late.result()))
            raise

    def _connect(self) -> socket.socket:
        endpoint = self._endpoint
        sock = socket.create_connection((endpoint.host, endpoint.port), _CONNECT_TIMEOUT_S)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _tls_context().wrap_socket(sock, server_hostname=endpoint.host) if endpoint.tls else sock
