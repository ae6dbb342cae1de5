"""One run in a worker process, with what it cost."""

import os
import platform
import re
from pathlib import Path

from benchmarks.learning.results import Result
from benchmarks.learning.runs import RUNS
from benchmarks.learning.trial import Trial


def measure(run: str, trial: Trial, commit: str) -> Result:
    start_s = _cpu_s()
    measured = RUNS[run].measure(trial)
    cpu_s = round(_cpu_s() - start_s, 1)
    return Result(run=run, seed=trial.seed, commit=commit, processor=_processor(), cpu_s=cpu_s, measured=measured)


def _cpu_s() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()
