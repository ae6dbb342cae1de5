"""Clocks, and the interleaving of contenders' rounds."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import psutil

Figures = dict[str, list[float]]
"""By name, one value for each round."""

OURS = "slatestream"


class Usage(NamedTuple):
    cpu_s: float
    wall_s: float


def interleave(rounds: int, contenders: Mapping[str, Callable[[int], float]]) -> Figures:
    """Run every contender once a round, each round starting with the next, so that drift favours none."""
    figures: Figures = {name: [] for name in contenders}
    names = list(contenders)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            figures[name].append(contenders[name](number))
    return figures


def own_cpu_us(work: Callable[[], int]) -> float:
    """Return this process's CPU time for each of the units that `work` says it did."""
    started_s = time.process_time()
    units = work()
    return 1e6 * (time.process_time() - started_s) / units


def cpu_s(*pids: int) -> float:
    """Return the user and system time that these processes have used so far, in all their threads."""
    return sum(times.user + times.system for times in (psutil.Process(pid).cpu_times() for pid in pids))


def resident_mb(pid: int) -> float:
    return float(psutil.Process(pid).memory_info().rss) / 1e6


def run_python(*arguments: str) -> Usage:
    """Run a whole process to its end."""
    started_s = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(arguments)} failed")
    return Usage(usage.ru_utime + usage.ru_stime, time.perf_counter() - started_s)


def wait_until(condition: Callable[[], object], what: str, *, every_s: float = 0.05, timeout_s: float = 180) -> float:
    """Return how many seconds it took."""
    started_s = time.perf_counter()
    while not condition():
        if time.perf_counter() - started_s > timeout_s:
            raise TimeoutError(f"waited {timeout_s:.0f} s for {what}")
        time.sleep(every_s)
    return time.perf_counter() - started_s
