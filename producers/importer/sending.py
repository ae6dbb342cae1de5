"""Sends a log to Kafka under a clock of its own, each event once.

A transaction holds some events, a tick and their receipt. So an import that is killed leaves no event without its
receipt, and the next run of the same log takes up the same clock where it stopped.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from producers.importer.log import Log, Progress
from producers.importer.receipts import Note, Receipts
from producers.importer.timeline import KINDS, ranks_of
from streaming.events import Click, Event, Impression, Item, Tick
from streaming.kafka.bulk import BulkSender
from streaming.kafka.cluster import Cluster

CHUNK_EVENTS = 20_000
_CLOSED_KEPT = 250_000

Room = Callable[[], int | None]
"""Waits until more records may be sent, and says how many. None is any number."""


@dataclass
class Delivery:
    sent: Counter[type[Event]] = field(default_factory=Counter)
    known: int = 0
    """Events that an earlier import had sent."""
    too_old: int = 0
    """Events that an earlier import is assumed to have sent."""
    late_clicks: int = 0
    """Clicks that were sent after an earlier import had closed their impression's window."""


def send_log(
    log: Log,
    cluster: Cluster,
    progress: Progress = lambda done, total: None,
    room: Room = lambda: None,
    *,
    resend_old: bool = False,
) -> Delivery:
    """Send what earlier imports have not. `progress` and `room` are called between transactions, and may block."""
    delivery, done = Delivery(), 0
    closed: OrderedDict[tuple[str, str], None] = OrderedDict()
    # The sender comes first: making it aborts what a killed import left open, so the receipts are final.
    with BulkSender(cluster) as bulk, Receipts(cluster, log.timeline) as receipts:
        resumed = receipts.unfinished  # then the earlier run's windows are still open
        for rows in log.timeline.chunks(CHUNK_EVENTS):
            events = log.timeline.decode(rows)
            keys = receipts.identify(rows, events)
            known = receipts.known(keys)
            new = ~known if resend_old else ~known & ~receipts.forgotten(keys)
            delivery.known += int(known.sum())
            delivery.too_old += int((~known & ~new).sum())
            if not resumed and (closed or known.any()):
                delivery.late_clicks += _count_late_clicks(events, new, closed)
            records = np.where(ranks_of(rows) == KINDS.index(Item), cluster.partitions, 1) * new
            for part in _parts(records, room):
                sent = list(compress(events[part], new[part].tolist()))
                if sent:
                    _send(bulk, [*sent, Tick(at_ms=sent[-1].at_ms)], receipts.clock)
                _commit(bulk, receipts.record(keys[:, part], new[part]))
                delivery.sent.update(map(type, sent))
                progress(done + part.stop, log.total)
            done += len(events)
        if receipts.unfinished:
            _send(bulk, [Tick(at_ms=log.last_ms, signal="end")], receipts.clock)
            _commit(bulk, receipts.finish())
    return delivery


def _parts(records: NDArray[np.int64], room: Room) -> Iterator[slice]:
    """Cut events, which take this many records each, into runs for which there is room."""
    start = 0
    while start < len(records):
        allowed = room() if records[start:].any() else None
        fitting = len(records) if allowed is None else int(records[start:].cumsum().searchsorted(allowed, "right"))
        stop = min(start + max(fitting, 1), len(records))
        yield slice(start, stop)
        start = stop


def _send(bulk: BulkSender, events: list[Event], clock: str) -> None:
    for event in events:
        event.clock = clock
        bulk.send(event)


def _commit(bulk: BulkSender, notes: Iterable[Note]) -> None:
    for note in notes:
        bulk.note(*note)
    bulk.commit()


def _count_late_clicks(events: list[Event], new: NDArray[np.bool_], closed: OrderedDict[tuple[str, str], None]) -> int:
    late = 0
    for event, is_new in zip(events, new.tolist(), strict=True):
        if is_new:
            late += type(event) is Click and (event.user, event.impression) in closed
        elif type(event) is Impression:
            closed[event.user, event.id] = None
            if len(closed) > _CLOSED_KEPT:
                closed.popitem(last=False)
    return late
