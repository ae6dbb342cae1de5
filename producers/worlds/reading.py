"""How the news world's readers choose, tire, leave and return, as compiled kernels. Times are in days.

Every random number is a hash of who draws it and why, and each reader's chances to visit are fixed in advance.
Two rankers therefore meet the same readers at the same moments with the same luck, and differ only by what they show.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from producers.worlds.protocol import Floats
from streaming.jit import kernel, step

Records = NDArray[Any]
Indices = NDArray[np.int64]

SECTIONS = 12
DIMENSIONS = 8
_REMEMBERED = 8

STORY = np.dtype(
    [
        ("section", "i8"),
        ("vector", "f8", DIMENSIONS),
        ("pull", "f8"),  # log appeal when new, to the average reader
        ("quality", "f8"),  # how a reader feels afterwards
        ("published", "f8"),
        ("half_life", "f8"),
    ]
)
READER = np.dtype(
    [
        ("key", "u8"),
        ("eagerness", "f8"),  # log appeal of anything
        ("chances", "f8"),  # to visit, per day
        ("stamina", "f8"),  # log odds of asking for another page
        ("swayed", "f8"),  # 1 if what they read changes them, else 0
        ("taste", "f8", SECTIONS),
        ("leaning", "f8", DIMENSIONS),
        ("drift", "f8", SECTIONS),
        ("boredom", "f8", SECTIONS),
        ("mood", "f8"),  # log odds of taking a chance to visit
        ("chance", "i8"),
        ("chance_at", "f8"),
        ("page", "i8"),
        ("clicks", "i8"),
        ("read", "i8", _REMEMBERED),
    ]
)

_MOOD_PER_READ = 0.15
_MOOD_HALF_LIFE = 4.0
_STAMINA_PER_READ = 0.4
_BOREDOM_PER_READ = 0.25
_BOREDOM_HALF_LIFE = 0.5
_DRIFT_SPREAD = 0.4
_DRIFT_HALF_LIFE = 7.0
_CHURN_PER_DAY = 0.008
_VISIT_GAP = 1 / 24

# Why a number is drawn. Those that take an index are spaced so that no two meet.
_WAIT, _AWAKE, _VISIT, _CHURN, _STAY, _PAUSE, _IGNORE = range(7)
_DRIFT, _OFFER, _CLICK = 1 << 10, 1 << 20, 1 << 30


@step
def _draw(reader: Any, purpose: int) -> float:
    """Return a uniform number in (0, 1), by SplitMix64 on the reader, visit, page and purpose."""
    bits = reader.key
    for part in (reader.chance, reader.page, np.int64(purpose)):
        bits = (bits ^ np.uint64(part)) + np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return (float(bits >> np.uint64(12)) + 0.5) / 2.0**52


@step
def _sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


@step
def _interest(reader: Any, story: Any) -> float:
    interest: float = reader.taste[story.section] + reader.drift[story.section] - reader.boredom[story.section]
    for axis in range(DIMENSIONS):
        interest += reader.leaning[axis] * story.vector[axis]
    return interest


@step
def _appeal(reader: Any, story: Any, now: float) -> float:
    staleness = math.log(2) * (now - story.published) / story.half_life
    return math.exp(reader.eagerness + story.pull + _interest(reader, story) - staleness)


@step
def _enjoyment(reader: Any, story: Any) -> float:
    return float(reader.swayed * (story.quality + 0.2 * _interest(reader, story)))


@kernel
def next_visit(readers: Records, who: int, after: float) -> float:
    """Let time pass until the reader visits again, and return when; infinity if they never do."""
    reader = readers[who]
    reader.page = 0
    while True:
        reader.chance += 1
        wait = -math.log(_draw(reader, _WAIT)) / reader.chances
        reader.chance_at += wait
        if _draw(reader, _CHURN) < -math.expm1(-wait * _CHURN_PER_DAY * 2 * _sigmoid(-2 * reader.mood)):
            return math.inf
        reader.mood *= 0.5 ** (wait / _MOOD_HALF_LIFE)
        rested, kept = 0.5 ** (wait / _BOREDOM_HALF_LIFE), 0.5 ** (wait / _DRIFT_HALF_LIFE)
        nudge = _DRIFT_SPREAD * math.sqrt(12 * (1 - kept**2))
        for section in range(SECTIONS):
            reader.boredom[section] *= rested
            reader.drift[section] = kept * reader.drift[section] + nudge * (_draw(reader, _DRIFT + section) - 0.5)
        awake = 0.6 - 0.4 * math.cos(2 * math.pi * (reader.chance_at - 1 / 6))  # quietest at four in the morning
        free = reader.chance_at > after + _VISIT_GAP and _draw(reader, _AWAKE) < awake
        if free and _draw(reader, _VISIT) < _sigmoid(reader.mood - 0.5):
            return float(reader.chance_at)


@kernel
def offer(readers: Records, who: int, newest: int, bands: Indices) -> Indices:
    """Draw one story from each band of age, newest first, and leave out those just read."""
    reader = readers[who]
    stories = np.empty(len(bands) - 1, np.int64)
    count = 0
    for band in range(len(stories)):
        story = newest - bands[band] - int(_draw(reader, _OFFER + band) * (bands[band + 1] - bands[band]))
        if not (reader.swayed and story in reader.read):
            stories[count] = story
            count += 1
    return stories[:count]


@kernel
def browse(
    readers: Records, who: int, stories: Records, shown: Indices, attention: Floats, now: float
) -> tuple[int, float]:
    """Show a page. Return the slot clicked, or -1, and the time of the reader's next request."""
    reader = readers[who]
    # A race of exponential clocks is the logit choice, and lets a story keep its luck in whichever slate it stands.
    clicked, soonest = -1, -math.log(_draw(reader, _IGNORE))
    for slot in range(len(shown)):
        if shown[slot] >= 0:
            weight = attention[slot] * _appeal(reader, stories[shown[slot]], now)
            finish = -math.log(_draw(reader, _CLICK + shown[slot])) / weight
            if finish < soonest:
                clicked, soonest = slot, finish
    enjoyment = 0.0
    if clicked >= 0:
        story = stories[shown[clicked]]
        enjoyment = _enjoyment(reader, story)
        reader.mood = min(max(reader.mood + _MOOD_PER_READ * enjoyment, -2.0), 2.0)
        reader.boredom[story.section] += reader.swayed * _BOREDOM_PER_READ
        reader.read[reader.clicks % _REMEMBERED] = shown[clicked]
        reader.clicks += 1
    if _draw(reader, _STAY) < _sigmoid(reader.stamina + _STAMINA_PER_READ * enjoyment):
        pause = (20 + 100 * _draw(reader, _PAUSE)) / 86_400
        reader.page += 1
        return clicked, now + pause
    return clicked, next_visit(readers, who, now)


@kernel
def reveal(readers: Records, who: int, stories: Records, items: Indices, now: float) -> tuple[Floats, Floats]:
    """Return each story's appeal to the reader, and how much they would enjoy it."""
    appeal, enjoyment = np.zeros(len(items)), np.zeros(len(items))
    for place in range(len(items)):
        if items[place] >= 0:
            appeal[place] = _appeal(readers[who], stories[items[place]], now)
            enjoyment[place] = _enjoyment(readers[who], stories[items[place]])
    return appeal, enjoyment
