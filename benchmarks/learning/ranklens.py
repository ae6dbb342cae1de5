"""Scores `slatestream backtest` on the second half of the RankLens log, against labels read here from the log."""

import gzip
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks.learning.results import Measured
from benchmarks.learning.trial import Trial


def measure_ranklens(trial: Trial) -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scores.jsonl"
        settings = [part for setting in ("join.window=6s", *trial.overrides) for part in ("--set", setting)]
        command = [sys.executable, "-m", "slatestream", "backtest", trial.ranklens, *settings, "--scores", str(path)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        scores = {slate["id"]: slate for slate in map(json.loads, path.read_text().splitlines())}

    slates, clicked = [], defaultdict(set)
    with gzip.open(trial.ranklens) as lines:
        for event in map(json.loads, lines):
            if event["event"] == "ranking":
                slates.append(event["id"])
            elif event["event"] == "interaction":
                clicked[event["ranking"]].add(event["item"])

    areas, predicted, real = [], 0.0, 0
    for slate in slates[len(slates) // 2 :]:
        chances = dict(zip(scores[slate]["items"], scores[slate]["pctr"], strict=True))
        hits = [chance for item, chance in chances.items() if item in clicked[slate]]
        misses = [chance for item, chance in chances.items() if item not in clicked[slate]]
        predicted, real = predicted + sum(chances.values()), real + len(hits)
        if hits and misses:
            areas.append(fmean((hit > miss) + (hit == miss) / 2 for hit in hits for miss in misses))
    return Measured({"auc": fmean(areas), "excess_clicks": predicted / real - 1})
