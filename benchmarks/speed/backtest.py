"""`slatestream backtest` against Vowpal Wabbit learning the same file. Figures are CPU seconds of a whole process."""

from benchmarks.speed.timing import OURS, Figures, interleave, run_python
from benchmarks.speed.trial import Trial

_ROUNDS = 2
_RANKLENS_SLATES = 9_800


def measure(trial: Trial) -> Figures:
    log, ranklens = trial.folder / "log.jsonl", trial.workload.variant.ranklens
    ours = ["-m", "slatestream", "backtest", str(log), "--json", "--set=learner.half_life=0s"]
    ours += ["--set=join.window=10s"] if ranklens else []
    trial.workload.write(log, 200)
    run_python(*ours)  # compiles the kernels, if this is the first run on this machine

    slates = trial.size(_RANKLENS_SLATES if ranklens else 400_000, least=200)
    trial.workload.write(log, slates)
    figures = interleave(
        _ROUNDS,
        {
            OURS: lambda _: run_python(*ours).cpu_s,
            "VW": lambda _: run_python("-m", "benchmarks.speed.peers.joining", str(log)).cpu_s,
        },
    )
    return figures | {"slates": [slates]}
