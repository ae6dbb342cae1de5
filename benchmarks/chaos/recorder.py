"""Keeps every committed record as it appears, since faults delete and compact them."""

import threading
from collections import defaultdict
from contextlib import suppress

from confluent_kafka import KafkaException, Message

from benchmarks.chaos.deployment import wait_for
from streaming.kafka.board import Board
from streaming.kafka.clients import KafkaDownError
from streaming.kafka.cluster import Cluster, Span
from streaming.kafka.pulse import INPUTS, Service
from streaming.kafka.reader import Reader
from streaming.kafka.topics import Topic

_TOPICS: tuple[Topic, ...] = ("events", "outcomes", "transitions", "manifests", "dead-letters")


class Recorder:
    def __init__(self, cluster: Cluster) -> None:
        self.board = Board(cluster)
        self.board.catch_up()
        self.lost: list[Span] = []
        """The events that a fault deleted before a joiner had read them."""
        self._cluster = cluster
        self._records: dict[tuple[str | None, int | None], list[Message]] = defaultdict(list)
        self._reader = Reader(cluster)
        self._reader.start(cluster.spans(*_TOPICS))
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def records(self, topic: Topic, partition: int = 0) -> list[Message]:
        return self._records[self._cluster.name(topic), partition]

    def spans(self, *topics: Topic) -> list[Span]:
        """Return what the topics hold, however long Kafka takes to say."""
        found: list[Span] = []

        def answers() -> bool:
            with suppress(KafkaDownError):
                found.extend(self._cluster.spans(*topics))
            return bool(found)

        wait_for("Kafka to answer", answers)
        return found

    def catch_up(self) -> None:
        spans = self.spans(*_TOPICS)
        with self._lock:
            for batch in self._reader.read_to(spans):
                self._keep(batch)

    def await_progress(self, service: Service) -> None:
        """Wait until a service has published the effects of all the input that there is now."""
        spans = self.spans(INPUTS[service])

        def passed(span: Span) -> bool:
            pulse = self.board.pulse(service, span.partition)
            return pulse.state == "running" and pulse.offset >= span.end

        wait_for(f"the {service} to catch up", lambda: all(map(passed, spans)))

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._reader.close()
        self.board.close()

    def _follow(self) -> None:
        while not self._stop.wait(0.1):
            with self._lock, suppress(KafkaException):
                self._keep(self._reader.poll(10_000))
                self.board.follower.poll()

    def _keep(self, batch: list[Message]) -> None:
        for record in batch:
            kept = self._records[record.topic(), record.partition()]
            if not kept or (record.offset() or 0) > (kept[-1].offset() or 0):
                kept.append(record)
