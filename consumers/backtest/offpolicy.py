"""Estimates the reward of the slates that a config would have served, from slates logged with propensities.

Two whole slates almost never coincide, so each slot is weighed by itself and the slots are added up:

    w_j   = [the policy puts the logged item in slot j] / propensity_j
    IPS   = mean over slates of Σ_j w_j · c_j · reward_j
    SNIPS = IPS / mean w

Items compete for clicks, and a good item earns more among random neighbours than in a good slate. So c_j is the click
model's chance for that item in the policy's slate over its chance in the logged one. With c_j = 1, as for a slate of
one or for independent clicks, this is the item-position estimator of Li et al. 2018; that is reported too.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import structs

from consumers.backtest.intervals import BUCKETS, Measured, ratio
from consumers.joiner import Opened
from consumers.loop import Loop
from streaming.config import RolloutConfig
from streaming.events import Impression, RankRequest
from streaming.features.expand import expand
from streaming.hashing import key_of
from streaming.policy.ranker import Ranker
from streaming.records import Outcome

MIN_EFFECTIVE_SAMPLE = 100
_MEAN_WEIGHTS = (0.8, 1.25)
_GATHER = "serve through /rank with a larger explore.random_slates, or log your own ranker's propensities"

_SLATES, _LOGGED, _WEIGHT, _EARNED, _EARNED_ALONE = range(5)
_RATIOS = {
    "logged": (_LOGGED, _SLATES),
    "ips": (_EARNED, _SLATES),
    "snips": (_EARNED, _WEIGHT),
    "ips_uncorrected": (_EARNED_ALONE, _SLATES),
    "snips_uncorrected": (_EARNED_ALONE, _WEIGHT),
    "mean_weight": (_WEIGHT, _SLATES),
}

Weights = dict[int, tuple[float, float]]
"""For each slot on which the policy and the log agree, w and c."""


class _Answer(NamedTuple):
    logged: list[str]
    propensities: dict[str, float]
    chosen: list[str]
    stamp: bytes


class OffPolicy:
    def __init__(self, loop: Loop, seed: int) -> None:
        config = structs.replace(
            loop.config, explore=structs.replace(loop.config.explore, method="none"), rollout=RolloutConfig()
        )
        self._loop, self._ranker = loop, Ranker(config, loop.joiner.profiles, loop.catalogue, seed)
        self._sums = np.zeros((BUCKETS, 5))
        self._weights = self._squares = 0.0
        self.answers: dict[tuple[str, str], _Answer] = {}
        """By user and id, until the impression's window opens. A deferred slate's opens only once it is confirmed."""

    @property
    def slates(self) -> int:
        return round(self._sums[:, _SLATES].sum())

    @property
    def effective_sample(self) -> float:
        """(Σ w)² / Σ w², in slots."""
        return self._weights**2 / self._squares if self._squares else 0.0

    def ask(self, event: Impression, arrived_ms: int) -> None:
        """Find what the policy would serve. The loop must have joined all that came before, and not this event."""
        propensities = event.propensities or {}
        if not event.items or not all(propensities.get(item) for item in event.items):
            return
        self._ranker.model = self._loop.ranker.model
        self._ranker.steering = structs.replace(self._loop.ranker.steering, fallback=False)
        _, served = self._ranker.rank(self._request(event), arrived_ms)
        assert served.decision is not None
        self.answers[event.user, event.id] = _Answer(event.items, propensities, served.items, served.decision.stamp)
        if len(self.answers) > self._loop.config.join.max_remembered // 10 + 1_024:
            del self.answers[next(iter(self.answers))]

    def weigh(self, opened: Opened) -> Weights | None:
        """Return a slate's weights, or None if it was not shown as the propensities say."""
        shown = opened.impression.items
        answer = self.answers.pop((opened.impression.user, opened.impression.id), None)
        if answer is None or not shown or shown != answer.logged[: len(shown)]:
            return None
        agreed = [slot for slot, (ours, theirs) in enumerate(zip(answer.chosen, shown, strict=False)) if ours == theirs]
        if not agreed:
            return {}
        click, weights = self._ranker.model.click, {}
        ours, theirs = (click.score(expand([s], click.scaler)).appeal[1:] for s in (answer.stamp, opened.stamp))
        ours = ours[: min(len(shown), len(answer.chosen))]
        for slot in agreed:
            correction = 1.0
            if slot < len(ours):  # a stamp that was too large holds no items
                logged = theirs[: len(shown)].copy()
                logged[slot] = ours[slot]
                correction = float(click.chances(ours)[slot] / click.chances(logged)[slot])
            weights[slot] = 1 / answer.propensities[shown[slot]], correction
        return weights

    def add(self, outcome: Outcome, weights: Weights, bucket: int) -> None:
        sums, rewards = self._sums[bucket], dict(outcome.clicks)
        sums[_SLATES] += 1
        sums[_LOGGED] += outcome.reward
        for slot, (weight, correction) in weights.items():
            sums[_WEIGHT] += weight / outcome.shown
            sums[_EARNED] += weight * correction * rewards.get(slot, 0.0)
            sums[_EARNED_ALONE] += weight * rewards.get(slot, 0.0)
            self._weights += weight
            self._squares += weight * weight

    def measures(self) -> dict[str, Measured | None]:
        """Return rewards per slate, and the mean weight. The policy's rewards are None after a refusal."""
        found = {name: ratio(self._sums[:, columns]) for name, columns in _RATIOS.items()}
        return {name: None if "ips" in name and self.refusal() else value for name, value in found.items()}

    def refusal(self) -> str | None:
        """Say why the log cannot support an estimate, if it cannot."""
        if not self.slates:
            return f"no slate has a propensity for each of its items; {_GATHER}"
        if self.effective_sample < MIN_EFFECTIVE_SAMPLE:
            return (
                f"the log rarely showed what this policy would: the effective sample is {self.effective_sample:.0f} "
                f"slots, and {MIN_EFFECTIVE_SAMPLE} are needed; {_GATHER}"
            )
        mean = ratio(self._sums[:, _RATIOS["mean_weight"]])
        assert mean is not None
        weight = mean.estimate()
        if (weight.high or weight.value) < _MEAN_WEIGHTS[0]:
            return f"the log could show only about {weight.value:.0%} of what this policy would; {_GATHER}"
        if (weight.low or weight.value) > _MEAN_WEIGHTS[1]:
            return (
                f"the weights average {weight.value:.2f}, not 1, so the logged propensities are too small; "
                "each must be the chance of that item in that slot"
            )
        return None

    def _request(self, event: Impression) -> RankRequest:
        items, inline, catalogue = event.candidates, event.inline, self._loop.catalogue
        if event.decision is None:
            # Another ranker's log may list what it showed first, or give fields for that alone. A policy that saw
            # either would depend on the logged choice.
            if items is not None:
                items = sorted({*items, *event.items}, key=key_of)
            elif not catalogue.newest:
                items = list(islice(reversed(catalogue.table.index), self._loop.config.candidates.count))
            if inline and not (event.candidates and inline.keys() - set(event.items)):
                inline = None
        return RankRequest(
            items=items,
            user=event.user,
            k=len(event.items),
            id=event.id,
            at_ms=event.at_ms,
            fields=event.fields,
            inline=inline,
            clock=event.clock,
        )
