"""How busy and how quick `/rank` has been lately, for `/status`."""

from collections import deque
from typing import Any

import numpy as np

_WINDOW_S = 10.0
_SAMPLES = 8_192
_QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}


class Traffic:
    """Keeps the latest requests' times. When they span less than the window, the rate is taken over their span.

    >>> traffic = Traffic(started_s=0.0)
    >>> for second in range(1, 21):
    ...     traffic.record(at_s=second, duration_s=0.002, logged=True)
    >>> traffic.report(now_s=20.5)
    {'requests_per_s': 1.0, 'latency_ms': {'p50': 2.0, 'p90': 2.0, 'p99': 2.0}, 'ranked': 20, 'unlogged': 0}
    """

    def __init__(self, started_s: float) -> None:
        self._started_s = started_s
        self._at_s: deque[float] = deque(maxlen=_SAMPLES)
        self._durations_s: deque[float] = deque(maxlen=_SAMPLES)
        self.ranked = 0
        self.unlogged = 0

    def record(self, *, at_s: float, duration_s: float, logged: bool) -> None:
        self._at_s.append(at_s)
        self._durations_s.append(duration_s)
        self.ranked += 1
        self.unlogged += not logged

    def report(self, now_s: float) -> dict[str, Any]:
        since_s = max(now_s - _WINDOW_S, self._at_s[0] if self.ranked > _SAMPLES else self._started_s)
        recent_ms = 1_000 * np.array(self._durations_s)[np.array(self._at_s) > since_s]
        latency_ms = dict.fromkeys(_QUANTILES)
        if len(recent_ms):
            latency_ms = dict(
                zip(_QUANTILES, np.quantile(recent_ms, [*_QUANTILES.values()]).round(3).tolist(), strict=True)
            )
        return {
            "requests_per_s": round(len(recent_ms) / max(now_s - since_s, 1e-3), 1),
            "latency_ms": latency_ms,
            "ranked": self.ranked,
            "unlogged": self.unlogged,
        }
