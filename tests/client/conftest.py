import asyncio
import inspect
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from slatestream.client import AsyncClient, Client


class ScriptedGateway(ThreadingHTTPServer):
    """Accepts every event and reverses every list of candidates, unless `script` answers first."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.events = []
        self.peers = set()
        self.script = lambda handler, body: None
        self.ended = threading.Event()

    def handle_error(self, request, client_address):
        pass  # a client that has timed out leaves a broken pipe


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        self.server.requests.append((self.command, self.path, body))
        self.server.peers.add(self.client_address)
        status, answer = self.server.script(self, body) or self.usual(body)
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def usual(self, body):
        if self.path == "/events":
            bad = [i for i, event in enumerate(body) if "event" not in event]
            self.server.events += [event for event in body if "event" in event]
            receipt = {"accepted": len(body) - len(bad), "rejected": [{"index": i, "error": "no kind"} for i in bad]}
            return 200 if receipt["accepted"] else 400, receipt
        if self.path == "/rank":
            items = [item for item in body["items"][::-1] if item not in body.get("exclude", [])][: body.get("k", 10)]
            slate = [{"id": item, "pctr": 0.1, "gain": 0.0} for item in items]
            return 200, {"id": body["id"], "items": slate, "model": 1, "arm": "learner", "logged": True}
        return 404, {"error": "unknown user"}

    do_GET = do_POST = do_DELETE = respond  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ScriptedGateway() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


class Awaited:
    """Lets the same test drive an `AsyncClient`."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        member = getattr(self._client, name)
        if inspect.iscoroutinefunction(member):
            return lambda *args, **kwargs: self._runner.run(member(*args, **kwargs))
        return member

    def pages(self, request):
        async def collect():
            return [slate async for slate in self._client.pages(request)]

        return self._runner.run(collect())


@pytest.fixture(params=["blocking", "async"])
def connect(request, gateway):
    clients = []

    def connect(url=gateway.url, **options):
        options.setdefault("timeout", 10)
        blocking = request.param == "blocking"
        clients.append(Client(url, **options) if blocking else Awaited(AsyncClient(url, **options), runner))
        return clients[-1]

    with asyncio.Runner() as runner:
        yield connect
        for client in clients:
            client.close(0)
