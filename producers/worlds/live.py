"""Simulated readers in real time: the traffic of `slatestream demo`."""

import itertools
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from producers.worlds.measures import Totals
from producers.worlds.news import News
from producers.worlds.protocol import Body, Ranker, Turn
from producers.worlds.runner import deliver, serve
from producers.worlds.site import Site

# A day passes in about 20 seconds, so stories must last for days if the service is to see their clicks in time.
_SITE = Site(readers=6_000, days=60, backlog=80, backlog_days=8, stories_per_day=10, stale_hours=240, base_appeal=-3.6)
_SEND_EVERY_S = 0.2
_RECENT_SLATES = 4_000


class LiveReaders:
    """Endless readers of the news world. Their calls carry no timestamps, and offer stories newest first."""

    def __init__(self, ranker: Ranker, *, seed: int = 0, per_second: float = 300) -> None:
        self.arms: defaultdict[str, Totals] = defaultdict(Totals)
        """Totals since the start, by the arm that served the slate."""
        self._ranker = ranker
        self._pause_s = 1 / per_second
        self._turns = _endless(seed)
        self._unsent: list[Body] = []
        self._recent: deque[tuple[str, float]] = deque(maxlen=_RECENT_SLATES)
        rehearsal = News(seed, _SITE)  # compiles the world's kernels, before anyone starts a clock
        rehearsal.next_turn()
        rehearsal.react([])

    def play(self, seconds: float) -> None:
        """Make requests for this long, at the chosen rate or as fast as the ranker answers."""
        due_s = sent_s = time.monotonic()
        end_s = due_s + seconds
        while (now_s := time.monotonic()) < end_s:
            if now_s - sent_s > _SEND_EVERY_S:
                self.flush()
                sent_s = now_s
            self.step()
            due_s += self._pause_s
            time.sleep(max(min(due_s, end_s) - time.monotonic(), 0))
        self.flush()

    def step(self) -> None:
        """Serve one request. Its events wait for `flush`, since each send waits for Kafka."""
        world, turn = next(self._turns)
        for body in (turn.request, *turn.events):
            del body["timestamp"]
        self._unsent += turn.events
        slate, reaction, click = serve(world, self._ranker, turn.request)
        if click:
            self._unsent.append(click)
        self.arms[slate["arm"]].add(len(slate["items"]), reaction, 0.0)
        self._recent.append((slate["arm"], reaction.value))

    def flush(self) -> None:
        deliver(self._ranker, self._unsent)
        self._unsent = []

    def recent(self) -> dict[str, float]:
        """Return each arm's reward per slate, over the last few thousand slates."""
        slates = Counter(arm for arm, _ in self._recent)
        return {name: sum(value for arm, value in self._recent if arm == name) / slates[name] for name in slates}


def _endless(seed: int) -> Iterator[tuple[News, Turn]]:
    """Readers leave for good, so each world is followed by another with new readers and stories."""
    for edition in itertools.count():
        world = News(seed + edition, _SITE, prefix=f"e{edition}-")
        while turn := world.next_turn():
            yield world, turn
