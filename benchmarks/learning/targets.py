"""The project's targets. Whether each is met is computed from the mean over seeds, unless it says otherwise."""

import operator
from collections.abc import Callable
from itertools import pairwise
from statistics import fmean

from benchmarks.learning.results import Results
from benchmarks.learning.runs import EPSILONS, PAPER

Check = Callable[[Results], tuple[str, bool]]
"""Gives what was measured, and whether that meets the target."""


def _figure(run: str, name: str, style: str, good: Callable[[float], bool]) -> Check:
    def check(results: Results) -> tuple[str, bool]:
        figure = results.figure(run, name)
        return format(figure, style), good(figure.mean)

    return check


def _gain(run: str, base: str, at_least: float, name: str = "reward_per_user") -> Check:
    def check(results: Results) -> tuple[str, bool]:
        gain = results.gain(run, base, name)
        return f"{gain:+.1%}", gain.mean >= at_least

    return check


def _share_of_gain(run: str, ceiling: str, at_least: float) -> Check:
    def check(results: Results) -> tuple[str, bool]:
        gain, most = (results.gain(name, "news/myopic").mean for name in (run, ceiling))
        if most <= 0:
            return f"{gain:+.1%} against {most:+.1%}", False
        return f"{gain / most:.0%} ({gain:+.1%} of {most:+.1%})", gain / most >= at_least

    return check


def _paper_order(results: Results) -> tuple[str, bool]:
    learners = list(PAPER)[2:]
    groups = [
        ["Random"],
        ["MYOP-TS"],
        *([name for name in learners if name.endswith(end)] for end in ("TS", "GS", "OS")),
    ]
    means = [fmean(results.figure(f"paper/{name.lower()}", _HALF).mean for name in group) for group in groups]
    return ", ".join(f"{mean:.1f}" for mean in means), all(low < high for low, high in pairwise(means))


def _sequel(results: Results) -> tuple[str, bool]:
    gain = results.gain("sequel/trust-1", "sequel/myopic", _HALF)
    return f"{gain:+.1%}", gain.mean > gain.margin


def _duels_over_epsilon(results: Results) -> tuple[str, bool]:
    best = max(EPSILONS, key=lambda epsilon: results.figure(f"fresh/epsilon-{epsilon}", "reward_per_user").mean)
    text, met = _gain("fresh/duels", f"fresh/epsilon-{best}", 0)(results)
    return f"{text} over ε = {best}", met


def _retrieval_reward(results: Results) -> tuple[str, bool]:
    drawn, whole = (results.figure("catalogue/engine", name) for name in ("drawn", "whole"))
    share = drawn.paired(whole, operator.truediv)
    return f"{share:.1%}", share.mean >= 0.95


def _retrieval_time(results: Results) -> tuple[str, bool]:
    drawn, given = (results.figure("catalogue/engine", name) for name in ("drawn_ms", "given_ms"))
    extra = drawn.paired(given, operator.sub)
    return f"{extra:+.2f}", extra.mean < 1


def _return(run: str, at_least: float, name: str = "episode_return") -> Check:
    return _figure(run, name, ".1f", lambda mean: mean >= at_least)


_HALF = "second_half_return"

TARGETS: list[tuple[str, str, Check]] = [
    ("RecSim", "255 at trust 1", _return("recsim/trust-1", 255)),
    ("RecSim", "240 by default", _return("recsim/default", 240)),
    ("RecSim", "Still 255 at a million steps, trust 1", _return("recsim/trust-1", 255, "final_return")),
    ("RecSim", "Still 240 at a million steps, default", _return("recsim/default", 240, "final_return")),
    ("SlateQ", "Random within 1 of 159.2", _figure("paper/random", _HALF, ".1f", lambda x: abs(x - 159.2) <= 1)),
    ("SlateQ", "Myopic within 2 of 166.3", _figure("paper/myop-ts", _HALF, ".1f", lambda x: abs(x - 166.3) <= 2)),
    ("SlateQ", "With no click at zero: random < myopic < top-k < greedy < exact serving", _paper_order),
    ("SlateQ", "Over 250 with no click learned", _return("paper/learned", 250, _HALF)),
    ("News", "Trust 1 takes half of the rule's gain over myopic", _share_of_gain("news/trust-1", "news/rule", 0.5)),
    ("News", "The default takes 40% of trust 1's gain", _share_of_gain("news/default", "news/trust-1", 0.4)),
    ("Null twin", "The default is within 1% of myopic", _gain("null/default", "null/myopic", -0.01)),
    (
        "Null twin",
        "Predicted V within 25% of realised from day 4 (worst day)",
        _figure("null/default", "worst_value_error", ".0%", lambda error: error <= 0.25),
    ),
    ("Sequel", "Above myopic, by more than the interval", _sequel),
    ("Fresh", "Duels 1.5% above no exploration", _gain("fresh/duels", "fresh/none", 0.015)),
    ("Fresh", "Duels above the best ε-greedy", _duels_over_epsilon),
    ("Small news", "Duels within 1% of no exploration", _gain("drn/dbgd", "drn/u", -0.01)),
    ("Small news", "Duels within 1% of ε-greedy", _gain("drn/dbgd", "drn/eg", -0.01)),
    ("SlateQ", "Duels within 1% of no exploration", _gain("paper/myop-ts", "paper/myopic-none", -0.01, _HALF)),
    ("SlateQ", "Duels within 1% of ε-greedy", _gain("paper/myop-ts", "paper/myopic-epsilon", -0.01, _HALF)),
    ("Catalogue", "With no `items`, 95% of the reward of ranking all", _retrieval_reward),
    ("Catalogue", "In under 1 ms more than with candidates given (ms)", _retrieval_time),
    ("RankLens", "Per-slate AUC 0.760", _figure("ranklens/backtest", "auc", ".4f", lambda auc: auc >= 0.76)),
    (
        "RankLens",
        "Predicted clicks within 3% of real",
        _figure("ranklens/backtest", "excess_clicks", "+.1%", lambda excess: abs(excess) <= 0.03),
    ),
]
