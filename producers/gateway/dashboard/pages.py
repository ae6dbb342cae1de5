"""Serves the page's files, which hold no data, and the one call that does."""

import time
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from producers.gateway.dashboard.history import SPANS, History
from streaming.errors import BadInputError

_STATIC = Path(__file__).with_name("static")
# Found without importing the package, whose Python side is for notebooks.
_UPLOT = Path(str(distribution("uplot-python").locate_file("uplot/static")))
_FILES = {
    "/": _STATIC / "index.html",
    **{f"/dashboard/{file.name}": file for file in _STATIC.iterdir() if file.suffix in (".js", ".css", ".svg")},
    "/dashboard/uplot.js": _UPLOT / "uPlot.iife.js",
    "/dashboard/uplot.css": _UPLOT / "uPlot.min.css",
}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

PUBLIC_PATHS = frozenset(_FILES)
"""Served without the API key, so that the page can ask for it."""


def routes(status: Callable[[], dict[str, Any]], history: History) -> list[BaseRoute]:
    async def data(request: Request) -> Response:
        span = request.query_params.get("span", next(iter(SPANS)))
        if span not in SPANS:
            raise BadInputError(f"span must be one of {', '.join(SPANS)}")
        facts = status()
        history.offer(facts)
        body = msgspec.json.encode({"status": facts, "curves": history.curves(span), "now_s": time.time()})
        return Response(body, headers=_HEADERS, media_type="application/json")

    return [*(_file(path, file) for path, file in _FILES.items()), Route("/dashboard/data", data)]


def _file(path: str, file: Path) -> Route:
    body = file.read_bytes()

    async def answer(_: Request) -> Response:
        return Response(body, headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    return Route(path, answer)
