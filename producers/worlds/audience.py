"""The news world's readers: what is true of each, and the fields that a ranker is told."""

import numpy as np

from producers.worlds.newsroom import SECTION_NAMES
from producers.worlds.protocol import Body
from producers.worlds.reading import DIMENSIONS, READER, SECTIONS
from producers.worlds.site import Site

_AGES = ("18-24", "25-34", "35-49", "50-64", "65+")
_PLANS = ("free", "registered", "subscriber")
_SHARE_WHO_FOLLOW = 0.7


class Audience:
    def __init__(self, site: Site, random: np.random.Generator) -> None:
        count = site.readers
        self.readers = readers = np.zeros(count, READER)
        readers["key"] = random.integers(2**63, size=count)
        readers["swayed"] = site.lasting
        readers["read"] = -1

        # Keen readers click more and also come more often, so a click says something about a reader's future
        # even where it does nothing to change it.
        keenness = random.normal(size=count)
        readers["eagerness"] = 0.4 * keenness + random.normal(0, 0.3, count)
        readers["chances"] = 1.35 * np.exp(0.6 * keenness + random.normal(0, 0.4, count))
        readers["stamina"] = 0.2 + 0.2 * keenness
        self._plan = np.digitize(keenness + random.normal(size=count), [0.0, 1.5])

        self._age = random.integers(len(_AGES), size=count)
        taste = random.normal(0, 0.4, (len(_AGES), SECTIONS))[self._age] + random.normal(0, 0.7, (count, SECTIONS))
        readers["taste"] = site.visible_spread * taste
        readers["leaning"] = site.visible_spread * random.normal(0, 0.4, (count, DIMENSIONS))
        self._follows = np.argsort(-taste + random.normal(0, 0.4, taste.shape))[:, :2]
        self._tells = random.random(count) < _SHARE_WHO_FOLLOW

    def fields(self, reader: int) -> Body:
        fields: Body = {"age": _AGES[self._age[reader]], "plan": _PLANS[self._plan[reader]]}
        if self._tells[reader]:
            fields["follows"] = [SECTION_NAMES[section] for section in self._follows[reader]]
        return fields
