"""Times `slatestream backtest` as a whole process on logs of growing size, and measures its peak memory.

python -m benchmarks.backtest_scale [--events 1000000 10000000] [--set learner.half_life=0s]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import msgspec

USERS, ITEMS, SECTIONS, SLATE = 100_000, 5_000, 20, 10
_START_MS, _SPACING_MS = 1_704_067_200_000, 100


def events(count: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Yield a catalogue, then ten slates a second with half a click each. Users like one section best."""
    rng, ids = Random(seed), [f"a{item}" for item in range(ITEMS)]
    for item, name in enumerate(ids):
        tags, vector = [f"t{tag}" for tag in rng.sample(range(200), 3)], [round(rng.gauss(), 3) for _ in range(32)]
        fields = {"section": f"s{item % SECTIONS}", "tags": tags, "vector": vector}
        yield {"event": "item", "item": name, "timestamp": _START_MS, "fields": fields}
    left, at_ms = count - ITEMS, _START_MS
    while left > 0:
        at_ms += _SPACING_MS
        user, shown = rng.randrange(USERS), rng.sample(range(ITEMS), SLATE)
        context = {"device": f"d{user % 3}", "page": f"p{rng.randrange(5)}", "country": f"c{user % 30}"}
        common, name = {"user": f"u{user}", "timestamp": at_ms}, f"r{at_ms}"
        yield {"event": "impression", "id": name, **common, "items": [ids[i] for i in shown], "fields": context}
        left -= 1
        if left and rng.random() < 0.5:
            (item,) = rng.choices(shown, [(1 + i % 7) * (8 if (i - user) % SECTIONS == 0 else 1) for i in shown])
            yield {"event": "click", "impression": name, **common, "item": ids[item], "timestamp": at_ms + 5_000}
            left -= 1


def measure(count: int, folder: Path, overrides: list[str]) -> str:
    log, findings = folder / "log.jsonl", folder / "findings.json"
    with log.open("wb") as file:
        file.writelines(msgspec.json.encode(event) + b"\n" for event in events(count))
    command = [sys.executable, "-m", "slatestream", "backtest", str(log), "--json", *(f"--set={o}" for o in overrides)]
    started = time.monotonic()
    with findings.open("wb") as out:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out).pid, 0)
    if status:
        sys.exit("the backtest failed")
    run, cpu_s = msgspec.json.decode(findings.read_bytes())["runs"][0], usage.ru_utime + usage.ru_stime
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return (
        f"{count:>12,} events  {run['slates']:>11,} slates  {cpu_s:7.1f} CPU s  {time.monotonic() - started:7.1f} s  "
        f"{1e6 * cpu_s / run['slates']:6.1f} CPU µs a slate  {peak_mb:6,.0f} MB  "
        f"AUC {run['click_model']['measures']['auc']['value']:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(ITEMS + 3_000, Path(folder), ["join.window=6s", *options.set])  # compiles the kernels
        for count in options.events:
            print(measure(count, Path(folder), options.set), flush=True)


if __name__ == "__main__":
    main()
