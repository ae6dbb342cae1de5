"""DRN's baseline click models, learning online from rows of `features`. All but LinUCB use AdaGrad on log loss."""

import math
from typing import Protocol

import numpy as np
from numba import njit

from benchmarks.learning.baselines.features import DENSE, FIRST_CROSS, FIRST_USER, WEIGHTS, WIDTH, Indices
from producers.worlds.protocol import Floats

_FACTORS = 8
_HIDDEN = 32
_DEEP_INPUTS = DENSE + 2 * _FACTORS
_BUCKETS = 32


class Model(Protocol):
    def score(self, indices: Indices, values: Floats) -> Floats: ...

    def learn(self, indices: Indices, values: Floats, labels: Floats) -> None: ...


def _parameters(start: Floats) -> Floats:
    """Pair each weight with its sum of squared gradients, in a last axis."""
    return np.stack([start, np.ones_like(start)], axis=-1)


@njit(cache=True, fastmath=True, inline="always")
def _step(parameter: Floats, gradient: float, rate: float) -> None:
    parameter[1] += gradient * gradient
    parameter[0] -= rate * gradient / math.sqrt(parameter[1])


@njit(cache=True, fastmath=True)
def _wide(weights: Floats, index: Indices, value: Floats, rest: float, label: float, rate: float) -> float:
    """Return the log odds, given the other terms. With a rate, take a step and return the error instead."""
    log_odds = rest - 3
    for column in range(WIDTH):
        log_odds += weights[index[column], 0] * value[column]
    if not rate:
        return log_odds
    error = 1 / (1 + math.exp(-log_odds)) - label
    for column in range(WIDTH):
        _step(weights[index[column]], error * value[column], rate)
    return error


@njit(cache=True, fastmath=True)
def _factorised(
    weights: Floats, factors: Floats, indices: Indices, values: Floats, labels: Floats, rate: float, pair_rate: float
) -> Floats:
    results, sums = np.empty(len(indices)), np.empty(factors.shape[1])
    for row in range(len(indices)):
        index, value, pairs = indices[row], values[row], 0.0
        sums[:] = 0
        for column in range(FIRST_CROSS):
            for factor in range(len(sums)):
                term = factors[index[column], factor, 0] * value[column]
                sums[factor] += term
                pairs -= term * term / 2
        for total in sums:
            pairs += total * total / 2
        results[row] = error = _wide(weights, index, value, pairs, labels[row], rate)
        for column in range(FIRST_CROSS if rate else 0):
            for factor in range(len(sums)):
                own = factors[index[column], factor]
                _step(own, error * value[column] * (sums[factor] - own[0] * value[column]), pair_rate)
    return results


class FactorisationMachine:
    """Rendle 2010. With no factors it is logistic regression."""

    def __init__(self, seed: int, *, factors: int = _FACTORS, rate: float = 0.1, pair_rate: float = 0.01) -> None:
        self._weights = _parameters(np.zeros(WEIGHTS))
        self._factors = _parameters(np.random.default_rng(seed).normal(0, 0.01, (WEIGHTS, factors)))
        self._rates = rate, pair_rate

    def score(self, indices: Indices, values: Floats) -> Floats:
        return _factorised(self._weights, self._factors, indices, values, np.zeros(len(indices)), 0.0, 0.0)

    def learn(self, indices: Indices, values: Floats, labels: Floats) -> None:
        _factorised(self._weights, self._factors, indices, values, labels, *self._rates)


@njit(cache=True, fastmath=True)
def _wide_and_deep(
    layers: tuple[Floats, Floats, Floats, Floats],
    indices: Indices,
    values: Floats,
    labels: Floats,
    rate: float,
    deep_rate: float,
) -> Floats:
    weights, embeddings, first, last = layers
    results, inputs, hidden = np.empty(len(indices)), np.empty(_DEEP_INPUTS), np.empty(_HIDDEN)
    for row in range(len(indices)):
        index, value, deep = indices[row], values[row], 0.0
        for place in range(_DEEP_INPUTS):
            inputs[place] = value[place] if place < DENSE else 0
        for column in range(DENSE, FIRST_CROSS):
            start = DENSE + _FACTORS * (column >= FIRST_USER)
            for factor in range(_FACTORS):
                inputs[start + factor] += embeddings[index[column], factor, 0] * value[column]
        for unit in range(_HIDDEN):
            total = 0.0
            for place in range(_DEEP_INPUTS):
                total += first[unit, place, 0] * inputs[place]
            hidden[unit] = max(total, 0)
            deep += last[unit, 0] * hidden[unit]
        results[row] = error = _wide(weights, index, value, deep, labels[row], rate)
        if not rate:
            continue
        back = np.zeros(_DEEP_INPUTS)
        for unit in range(_HIDDEN):
            if hidden[unit] == 0:
                continue
            signal = error * last[unit, 0]
            _step(last[unit], error * hidden[unit], deep_rate)
            for place in range(_DEEP_INPUTS):
                back[place] += signal * first[unit, place, 0]
                _step(first[unit, place], signal * inputs[place], deep_rate)
        for column in range(DENSE, FIRST_CROSS):
            start = DENSE + _FACTORS * (column >= FIRST_USER)
            for factor in range(_FACTORS):
                _step(embeddings[index[column], factor], back[start + factor] * value[column], deep_rate)
    return results


class WideAndDeep:
    """Cheng et al. 2016: logistic regression, plus a hidden layer over the dense columns and pooled embeddings."""

    def __init__(self, seed: int, *, rate: float = 0.1, deep_rate: float = 0.1) -> None:
        normal = np.random.default_rng(seed).normal
        self._layers = (
            _parameters(np.zeros(WEIGHTS)),
            _parameters(normal(0, 0.02, (WEIGHTS, _FACTORS))),
            _parameters(normal(0, _DEEP_INPUTS**-0.5, (_HIDDEN, _DEEP_INPUTS))),
            _parameters(normal(0, _HIDDEN**-0.5, _HIDDEN)),
        )
        self._rates = rate, deep_rate

    def score(self, indices: Indices, values: Floats) -> Floats:
        return _wide_and_deep(self._layers, indices, values, np.zeros(len(indices)), 0.0, 0.0)

    def learn(self, indices: Indices, values: Floats, labels: Floats) -> None:
        _wide_and_deep(self._layers, indices, values, labels, *self._rates)


class LinUcb:
    """Li et al. 2010, with one ridge regression shared by all stories, since each lives only hours.

    Its context is the dense columns, the slot, the story's attributes hashed small, and the click rates of the
    user's groups in the story's section.
    """

    def __init__(self, *, alpha: float = 0.1, ridge: float = 10.0) -> None:
        size = DENSE + 2 + _BUCKETS
        self._alpha = alpha
        self._inverse = np.eye(size) / ridge
        self._target = np.zeros(size)
        self._groups = np.zeros((WEIGHTS, 2))

    def score(self, indices: Indices, values: Floats) -> Floats:
        context = _context(self._groups, indices, values)
        solved = context @ self._inverse
        return np.asarray(solved @ self._target + self._alpha * np.sqrt(np.einsum("ij,ij->i", solved, context)))

    def learn(self, indices: Indices, values: Floats, labels: Floats) -> None:
        _regress(self._inverse, self._target, self._groups, indices, values, labels)


@njit(cache=True)
def _context(groups: Floats, indices: Indices, values: Floats) -> Floats:
    context = np.zeros((len(indices), DENSE + 2 + _BUCKETS))
    context[:, :DENSE] = values[:, :DENSE]
    for row in range(len(indices)):
        context[row, DENSE] = (1 + indices[row, -1] - DENSE) ** -0.5
        for column in range(FIRST_CROSS + 1, WIDTH - 1):
            excess, shown = groups[indices[row, column]]
            context[row, DENSE + 1] += 20 * values[row, column] * excess / (shown + 100)
        for column in range(DENSE + 1, FIRST_USER):
            context[row, DENSE + 2 + indices[row, column] % _BUCKETS] += values[row, column]
    return context


@njit(cache=True, fastmath=True)
def _regress(inverse: Floats, target: Floats, groups: Floats, indices: Indices, values: Floats, labels: Floats) -> None:
    """Update the inverse covariance by Sherman and Morrison's formula, a row at a time."""
    contexts = _context(groups, indices, values)
    for row in range(len(contexts)):
        context = contexts[row]
        solved, spread = np.zeros(len(context)), 1.0
        for left in range(len(context)):
            for right in range(len(context)):
                solved[left] += inverse[left, right] * context[right]
            spread += solved[left] * context[left]
        for left in range(len(solved)):
            target[left] += labels[row] * context[left]
            for right in range(len(solved)):
                inverse[left, right] -= solved[left] * solved[right] / spread
        for column in range(FIRST_CROSS + 1, WIDTH - 1):
            groups[indices[row, column], 0] += labels[row] - labels.mean()
            groups[indices[row, column], 1] += 1
