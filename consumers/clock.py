"""An engine's "now", which stands in for arrival time where there is no broker to give one."""

from msgspec import Struct

from streaming.events import Erase, Event, Item, Tick
from streaming.timestamps import DAY_MS, SECOND_MS

_LEAP_MS = 90 * DAY_MS


class Clock(Struct):
    now_ms: int = SECOND_MS
    timed: bool = False
    """Whether any user's event has given a time."""
    leaper: str | None = None
    """The user whose time was last disbelieved."""

    def advance(self, at_ms: int) -> int:
        self.now_ms, self.timed, self.leaper = max(self.now_ms, at_ms), True, None
        return self.now_ms

    def request(self, at_ms: int | None, user: str) -> int:
        """Until a time has been given, each request counts as a second, so that windows close all the same."""
        self.now_ms += 0 if self.timed else SECOND_MS
        return self._see(at_ms, user)

    def event(self, event: Event) -> int:
        if isinstance(event, Erase):
            self.now_ms += 1  # so that all that came before it is strictly earlier
        if event.clock or event.at_ms is None:
            return self.now_ms
        if isinstance(event, Tick):
            return self.advance(event.at_ms)
        if isinstance(event, Item):
            # An item's time is when it was published, which may be long ago, and says little about now.
            self.now_ms = self.now_ms if self.timed else max(self.now_ms, event.at_ms)
            return self._see(event.at_ms, "") if self.timed else self.now_ms
        return self._see(event.at_ms, event.user)

    def _see(self, at_ms: int | None, user: str) -> int:
        """Follow a time. A leap of months is believed only from two users running, so one wrong clock harms nobody."""
        if at_ms is None:
            return self.now_ms
        if self.timed and at_ms - self.now_ms > _LEAP_MS and self.leaper in (None, user or None):
            self.leaper = user
            return self.now_ms
        return self.advance(at_ms)
