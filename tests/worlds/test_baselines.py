from itertools import permutations

import numpy as np
import pytest

from benchmarks.learning.baselines import Baseline
from benchmarks.learning.baselines.models import FactorisationMachine, LinUcb, WideAndDeep
from benchmarks.learning.rules import Shuffled, best_slate
from producers.worlds import make_world, run


def test_the_rules_slate_matches_brute_force():
    random, attention = np.random.default_rng(0), np.array([1.0, 0.7, 0.5])
    for _ in range(50):
        appeal, gain = random.lognormal(size=6), random.normal(0.5, 1, 6)

        def value(slate, appeal=appeal, gain=gain):
            weights = appeal[list(slate)] * attention
            return weights @ gain[list(slate)] / (1 + weights.sum())

        assert value(best_slate(appeal, gain, attention)) == pytest.approx(max(map(value, permutations(range(6), 3))))


@pytest.mark.parametrize(
    "model",
    [lambda: FactorisationMachine(0, factors=0), lambda: FactorisationMachine(0), lambda: WideAndDeep(0), LinUcb],
    ids=["lr", "fm", "wide-deep", "linucb"],
)
def test_a_baseline_learns_to_beat_random_slates(model):
    learned, random = (run(make_world("null", readers=600, days=6), r) for r in (Baseline(model()), Shuffled(0)))

    assert learned.reward > 1.4 * random.reward
