"""The news world's stories: what is true of each, and the fields that a ranker is told."""

import numpy as np

from producers.worlds.protocol import Body
from producers.worlds.reading import DIMENSIONS, STORY
from producers.worlds.site import Site

TOPICS = {
    "politics": ("election", "parliament", "budget", "courts"),
    "world": ("summit", "border", "aid", "treaty"),
    "business": ("markets", "banks", "retail", "jobs"),
    "technology": ("phones", "chips", "privacy", "robots"),
    "science": ("space", "climate", "physics", "fossils"),
    "health": ("sleep", "vaccines", "fitness", "hospitals"),
    "sport": ("football", "tennis", "cycling", "athletics"),
    "culture": ("film", "music", "books", "theatre"),
    "celebrity": ("royals", "weddings", "awards", "fashion"),
    "travel": ("rail", "islands", "airlines", "hiking"),
    "food": ("baking", "coffee", "restaurants", "harvest"),
    "local": ("schools", "housing", "traffic", "weather"),
}
SECTION_NAMES = list(TOPICS)

# Name, share of headlines that are bait, pull and quality. Bait aside, appeal says little about quality.
_SOURCES = (
    ("wire", 0.00, -0.1, 0.2),
    ("ledger", 0.00, -0.1, 0.9),
    ("review", 0.05, 0.1, 0.7),
    ("herald", 0.05, 0.2, 0.4),
    ("courier", 0.15, 0.0, 0.3),
    ("bulletin", 0.15, -0.2, -0.1),
    ("buzz", 0.60, 0.1, -0.2),
    ("scoop", 0.70, 0.2, -0.4),
)
_BAIT_PULL = 0.7
_BAIT_QUALITY = -1.0
_PLAIN = ("New report on {}", "{}: the week in review", "What changes next for {}", "Five questions on {} answered")
_BAIT = ("You won't believe this {} secret", "The shocking truth about {}", "This {} trick stuns everyone")


class Newsroom:
    """Every story of a run, oldest first."""

    def __init__(self, site: Site, random: np.random.Generator) -> None:
        coming = round(site.stories_per_day * site.days)
        count = site.backlog + coming
        self.stories = stories = np.zeros(count, STORY)
        times = [random.uniform(-site.backlog_days, 0, site.backlog), random.uniform(0, site.days, coming)]
        stories["published"] = np.sort(np.concatenate(times))
        stories["half_life"] = site.stale_hours / 24 * random.lognormal(0, 0.3, count)
        stories["section"] = section = random.integers(len(TOPICS), size=count)
        self._topics = random.integers(4, size=(count, 2))
        self._source = random.integers(len(_SOURCES), size=count)
        self._wording = random.integers(len(_PLAIN) * len(_BAIT), size=count)

        bait_share, pull, quality = np.array([source[1:] for source in _SOURCES])[self._source].T
        self._bait = random.random(count) < bait_share
        hidden = random.normal(0, site.hidden_spread, count)
        stories["pull"] = site.base_appeal + site.visible_spread * (pull + _BAIT_PULL * self._bait) + hidden
        self.evident_quality = quality + _BAIT_QUALITY * self._bait
        stories["quality"] = self.evident_quality + random.normal(0, 0.3, count)

        centres = random.normal(size=(len(TOPICS), 1, DIMENSIONS)) + random.normal(size=(len(TOPICS), 4, DIMENSIONS))
        vectors = centres[section, self._topics[:, 0]] + random.normal(0, 0.7, (count, DIMENSIONS))
        stories["vector"] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def fields(self, story: int) -> Body:
        section = SECTION_NAMES[self.stories["section"][story]]
        tags = list(dict.fromkeys(TOPICS[section][topic] for topic in self._topics[story]))
        titles = _BAIT if self._bait[story] else _PLAIN
        return {
            "section": section,
            "source": _SOURCES[self._source[story]][0],
            "tags": tags,
            "title": titles[self._wording[story] % len(titles)].format(tags[0]).capitalize(),
            "vector": self.stories["vector"][story].round(3).tolist(),
        }
