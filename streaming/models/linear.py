"""A hashed linear model over a slate, with state × item crosses, trained by a diagonal Bayesian update.

    score_i = Σ_s w_s x_s + Σ_f x_if (w_f + Σ_s w_sf x_s)        s: the state's features, f: item i's

Each weight keeps its evidence h beside its mean, and so has variance 1 / (1 / prior + h): new features move fast and
well-known ones slowly, with no learning rate to tune. The bracket is worked out once for each distinct f in a slate.
"""

import numpy as np

from streaming.features.roles import AXIS, BIAS, ID, LAST, NUMBER, ROLE_MASK, SIGNAL, TOKEN, WORD
from streaming.jit import Floats, Ints, Words, index, kernel, step, wide

MEAN, EVIDENCE = 0, 1

# Prior variances: [state's role, item's role]. BIAS on either side makes it the other feature's own weight.
PRIORS = np.zeros((ROLE_MASK + 1, ROLE_MASK + 1), np.float32)
PRIORS[BIAS, [BIAS, ID, TOKEN, NUMBER, AXIS, WORD, SIGNAL]] = 4.0, 0.1, 0.1, 0.05, 0.01, 0.02, 0.05
PRIORS[[TOKEN, NUMBER, AXIS, WORD, SIGNAL], BIAS] = 0.05, 0.02, 0.005, 0.01, 0.01
PRIORS[TOKEN, [TOKEN, NUMBER, AXIS]] = 0.1, 0.02, 0.005
PRIORS[NUMBER, [TOKEN, NUMBER, AXIS]] = 0.03, 0.02, 0.003
PRIORS[AXIS, [TOKEN, NUMBER, AXIS]] = 0.02, 0.003, 0.002
PRIORS[LAST, TOKEN] = 0.02
_CROSSED = np.asarray(PRIORS[:, 1:].any(axis=1))

_MAX_EVIDENCE = 1e5
_MAX_STEP = 1.0

# Rows of the workspace. PLACE is by feature; the rest are by distinct key, of which number 0 is the constant.
_PLACE, _KEY, _TABLE = range(3)
_WEIGHT, _VARIANCE, _GRADIENT, _CURVATURE = range(4)


@kernel
def new_workspace(rows: Ints, slates: Ints) -> tuple[Ints, Floats]:
    """Return scratch space for the largest slate."""
    size = 64
    for slate in range(len(slates) - 1):
        while size < 2 * (rows[slates[slate + 1]] - rows[slates[slate]]) + 2:
            size *= 2
    return np.empty((3, size), np.int64), np.empty((4, size), np.float32)


@step
def weight_index(state_key: int, item_key: int, size: int) -> int:
    """Return where a pair's weight lies. A feature of role BIAS counts as key 0."""
    return ((state_key * 0x2545F4914F6CDD1D + item_key * 0x61C8864680B583EB) >> 36) & (size - 1)


@step
def predict(
    table: Floats, keys: Words, values: Floats, rows: Ints, ints: Ints, reals: Floats, scores: Floats, variances: Floats
) -> int:
    """Score one slate, whose state is row 0 of `rows`, and return its number of distinct item keys.

    `variances` is filled too unless it is empty.
    """
    distinct = _index(keys, rows, ints)
    weights, spreads = reals[_WEIGHT], reals[_VARIANCE]
    for d in range(distinct):
        weights[d] = spreads[d] = 0.0
    for s in range(rows[0], rows[1]):
        role, x = keys[s] & ROLE_MASK, values[s]
        state_key = wide(keys[s]) if role != BIAS else 0
        for d in range(distinct if _CROSSED[role] else 1):
            prior = PRIORS[role, ints[_KEY, d] & ROLE_MASK]
            if prior:
                at = weight_index(state_key, ints[_KEY, d], len(table))
                weights[d] += table[at, MEAN] * x
                if len(variances):
                    spreads[d] += x * x * prior / (1 + prior * table[at, EVIDENCE])
    for item in range(len(rows) - 2):
        own, places = values[rows[item + 1] : rows[item + 2]], ints[_PLACE, rows[item + 1] - rows[1] :]
        score, variance = weights[0], spreads[0]
        for f in range(len(own)):
            score += own[f] * weights[index(places[f])]
        scores[item] = score
        if len(variances):
            for f in range(len(own)):
                variance += own[f] * own[f] * spreads[index(places[f])]
            variances[item] = variance
    return distinct


@step
def update(
    table: Floats,
    keys: Words,
    values: Floats,
    rows: Ints,
    ints: Ints,
    reals: Floats,
    distinct: int,
    gradients: Floats,
    curvatures: Floats,
) -> None:
    """Learn the slate that `predict` has just scored, from the log likelihood's slope and curvature at each score."""
    slopes, curves = reals[_GRADIENT], reals[_CURVATURE]
    for d in range(distinct):
        slopes[d] = curves[d] = 0.0
    for item in range(len(rows) - 2):
        own, places = values[rows[item + 1] : rows[item + 2]], ints[_PLACE, rows[item + 1] - rows[1] :]
        slopes[0] += gradients[item]
        curves[0] += curvatures[item]
        for f in range(len(own)):
            slopes[index(places[f])] += gradients[item] * own[f]
            curves[index(places[f])] += curvatures[item] * own[f] * own[f]
    for s in range(rows[0], rows[1]):
        role, x = keys[s] & ROLE_MASK, values[s]
        state_key = wide(keys[s]) if role != BIAS else 0
        for d in range(distinct if _CROSSED[role] else 1):
            prior = PRIORS[role, ints[_KEY, d] & ROLE_MASK]
            if prior:
                at = weight_index(state_key, ints[_KEY, d], len(table))
                evidence = min(table[at, EVIDENCE] + curves[d] * x * x, np.float32(_MAX_EVIDENCE))
                move = slopes[d] * x * prior / (1 + prior * evidence)
                table[at, EVIDENCE] = evidence
                table[at, MEAN] += min(max(move, -_MAX_STEP), _MAX_STEP)


def forget(table: Floats, keep: float) -> None:
    """Discount all evidence, so that weights can follow a drift and those of dead features return to their prior."""
    evidence, typical = table[:, EVIDENCE], 1 / PRIORS[BIAS, TOKEN]
    table[:, MEAN] *= keep * (typical + evidence) / (typical + keep * evidence)
    evidence *= keep


@step
def _index(keys: Words, rows: Ints, ints: Ints) -> int:
    """Number the distinct keys of a slate's items."""
    own = keys[rows[1] : rows[-1]]
    mask = 63
    while mask < 2 * len(own):
        mask = 2 * mask + 1
    places, found, table = ints[_PLACE], ints[_KEY], ints[_TABLE]
    for slot in range(mask + 1):
        table[slot] = 0
    found[0], distinct = 0, 1
    for f in range(len(own)):
        slot = index((own[f] >> 10) & mask)
        while table[slot] and found[index(table[slot])] != own[f]:
            slot = index((slot + index(1)) & index(mask))
        if not table[slot]:
            table[slot], found[distinct] = distinct, own[f]
            distinct += 1
        places[f] = table[slot]
    return distinct
