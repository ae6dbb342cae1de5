"""Sends a log to Kafka under a clock of its own, each event once.

Every chunk is one transaction: its events, a tick, their receipt and a bookmark. So an import that is killed leaves
whole chunks, and the next run of the same log takes up the same clock where it stopped.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from producers.importer.log import Log, Progress
from producers.importer.receipts import Keys, Receipts, bookmark, identify, receipt
from streaming.events import Event, Item, Tick, User
from streaming.kafka.bulk import BulkSender
from streaming.kafka.cluster import Cluster

CHUNK_EVENTS = 20_000


@dataclass
class Delivery:
    sent: Counter[type[Event]] = field(default_factory=Counter)
    """Events that no earlier import had sent."""
    known: int = 0
    resumed: bool = False


def send_log(log: Log, cluster: Cluster, progress: Progress = lambda done, total: None) -> Delivery:
    """Send what earlier imports have not. `progress` is called between transactions, and may block."""
    clock = f"import-{log.timeline.digest:016x}"
    # The sender comes first: making it aborts what a killed import left open, so the receipts are final.
    with BulkSender(cluster) as bulk, Receipts(cluster, log.timeline, clock) as receipts:
        delivery = Delivery(resumed=receipts.resume_at is not None)
        if not delivery.resumed and all(known.all() for _, _, known in _chunks(log, receipts)):
            return Delivery(known=log.total)
        receipts.rewind()
        done = delivery.known = receipts.resume_at or 0
        for events, keys, known in _chunks(log, receipts, start=done):
            for event, seen in zip(events, known.tolist(), strict=True):
                # A clock starts from scratch state, so it needs the fields of items and users that others sent too.
                if not seen or type(event) in (Item, User):
                    event.clock = clock
                    bulk.send(event)
            done += len(events)
            finished = done == log.total
            bulk.send(Tick(at_ms=events[-1].at_ms, clock=clock, signal="end" if finished else None))
            if not known.all():
                bulk.note(*receipt(keys[:, ~known]))
            bulk.note(*bookmark(clock, None if finished else done))
            bulk.commit()
            delivery.sent.update(map(type, compress(events, (~known).tolist())))
            delivery.known += int(known.sum())
            progress(done, log.total)
        return delivery


def _chunks(log: Log, receipts: Receipts, start: int = 0) -> Iterator[tuple[list[Event], Keys, NDArray[np.bool_]]]:
    """Yield the log's events from the `start`-th on, with their keys and whether each was sent before."""
    for rows in log.timeline.rows():
        for first in range(start, len(rows.blobs), CHUNK_EVENTS):
            chunk = rows.take(slice(first, first + CHUNK_EVENTS))
            events = log.timeline.decode(chunk)
            keys = identify(chunk, events)
            yield events, keys, receipts.known(keys)
        start = max(start - len(rows.blobs), 0)
