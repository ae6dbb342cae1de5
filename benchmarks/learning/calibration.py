"""Follows the engine's own comparison of predicted value with what users went on to earn."""

from benchmarks.learning.results import Measured
from benchmarks.learning.trial import summarise
from producers.worlds import run
from producers.worlds.measures import Tally
from producers.worlds.protocol import World
from slatestream import Engine

_FROM_DAY = 4
_LAG_DAYS = 9  # a prediction is judged four half-lives later, and read early the next day


def play_calibrated(world: World, engine: Engine) -> Measured:
    """Also report V over realised value, by the day of the prediction, and its worst error from day 4."""
    ratios: dict[int, float] = {}

    def watch(_: float, tally: Tally) -> None:
        day = len(tally.days) - _LAG_DAYS
        if day > 0 and day not in ratios:
            learner = engine.status()["learner"]
            if learner["realised_value"]:
                ratios[day] = round(learner["predicted_value"] / learner["realised_value"], 3)

    measured = summarise(run(world, engine, watch=watch))
    measured.curves["value_ratio"] = list(ratios.items())
    if errors := [abs(ratio - 1) for day, ratio in ratios.items() if day >= _FROM_DAY]:
        measured.figures["worst_value_error"] = max(errors)
    return measured
