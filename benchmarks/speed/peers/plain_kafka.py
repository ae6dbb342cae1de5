"""Kafka with nothing on top: no transactions and no idempotence.

python -m benchmarks.speed.peers.plain_kafka HOSTS TOPIC FILE decodes each line of a file and produces it.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.speed.peers.messages import decode

_PATIENCE_S = 60


class PlainProducer:
    def __init__(self, hosts: str, topic: str) -> None:
        self._topic = topic
        settings = {"bootstrap.servers": hosts, "partitioner": "murmur2_random", "queue.buffering.max.messages": 0}
        self._producer = Producer({**settings, "log_level": 2})

    def offer(self, key: str | bytes | None, value: bytes, headers: list[tuple[str, Any]] | None = None) -> None:
        self._producer.produce(self._topic, value, key, headers=headers)

    def poll(self) -> None:
        self._producer.poll(0)

    def flush(self) -> None:
        if self._producer.flush(_PATIENCE_S):
            raise TimeoutError(f"Kafka did not take every record of {self._topic}")

    def forward(self, lines: Iterable[bytes]) -> int:
        """Decode events for their keys, and return their number once Kafka has acknowledged them all."""
        produce, topic, count = self._producer.produce, self._topic, 0
        for line in lines:
            event = decode(line)
            produce(topic, line, event.user or event.item)
            count += 1
        self.flush()
        return count


def read_values(hosts: str, topic: str, start: int, count: int) -> Iterator[bytes]:
    """Yield records of a topic with one partition."""
    consumer = Consumer({"bootstrap.servers": hosts, "group.id": "peer", "fetch.queue.backoff.ms": 10})
    consumer.assign([TopicPartition(topic, 0, start)])
    try:
        while count:
            if not (batch := consumer.consume(min(count, 2_000), _PATIENCE_S)):
                raise TimeoutError(f"{topic} lacks {count} records")
            count -= len(batch)
            yield from [message.value() or b"" for message in batch]
    finally:
        consumer.close()


if __name__ == "__main__":
    with Path(sys.argv[3]).open("rb") as file:
        PlainProducer(sys.argv[1], sys.argv[2]).forward(file)
