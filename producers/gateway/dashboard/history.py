"""A bounded memory of the status, so that a page opened now has curves."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from producers.gateway.dashboard.readings import Reading, point, read

SPANS = {"15m": 15 * 60, "1d": 24 * 60 * 60}
"""The spans that the page can show, in seconds."""

_POINTS = 450
_SMOOTHING = 5
"""Counters are compared across this many points, since a single one holds too few slates."""


class _Track:
    def __init__(self, span_s: int) -> None:
        self.step_s = span_s / _POINTS
        self.curves: dict[str, deque[float | None]] = {}
        self._readings: deque[Reading] = deque(maxlen=_SMOOTHING + 1)
        self._step = -1

    def offer(self, at_s: float, reading: Reading) -> None:
        if (step := int(at_s / self.step_s)) <= self._step:
            return
        self._step = step
        self._readings.append(reading)
        for name, value in point(self._readings[0], reading).items():
            self._add(name, value and float(f"{value:.4g}"))  # every poll sends them all, so digits cost
        self._add("at_s", round(step * self.step_s))

    def _add(self, name: str, value: float | None) -> None:
        self.curves.setdefault(name, deque(maxlen=_POINTS)).append(value)


class History:
    """Keeps 450 points of each span, in this process's memory. Prometheus is the place for more."""

    def __init__(self, status: Callable[[], dict[str, Any]], clock: Callable[[], float] = time.time) -> None:
        self._status = status
        self._clock = clock
        self._tracks = {name: _Track(span_s) for name, span_s in SPANS.items()}

    async def run(self) -> None:
        """Keep sampling while nobody is looking."""
        while True:
            self.offer(self._status())
            await asyncio.sleep(min(track.step_s for track in self._tracks.values()))

    def offer(self, status: dict[str, Any]) -> None:
        """Remember a status in each span that is due a point."""
        at_s, reading = self._clock(), read(status)
        for track in self._tracks.values():
            track.offer(at_s, reading)

    def curves(self, span: str) -> dict[str, list[float | None]]:
        return {name: list(values) for name, values in self._tracks[span].curves.items()}
