"""What one row is given: its workload, its size, and somewhere to put things."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.workload import Workload


@dataclass(frozen=True)
class Trial:
    workload: Workload
    scale: float
    folder: Path
    """Empty, and deleted afterwards."""

    def size(self, full: int, *, least: int = 20) -> int:
        return max(round(full * self.scale), least)

    def requests(self, full: int) -> int:
        """Like `size`, but fewer where each request has more candidates, so that rounds take about as long."""
        return self.size(full * 100 // max(self.workload.variant.candidates, 100))
