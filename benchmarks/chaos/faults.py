"""Each fault strikes, shows that it took effect, and returns once the deployment has caught up again."""

import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from confluent_kafka import ElectionType, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from benchmarks.chaos.deployment import Deployment, Process, start_brokers, wait_for
from benchmarks.chaos.recorder import Recorder
from benchmarks.chaos.victim import STEPS
from consumers.services.joiner import OFFSET, OFFSET_KEY
from streaming.kafka.blobs import Blobs, manifests
from streaming.kafka.broker import Broker
from streaming.kafka.clients import make_admin
from streaming.kafka.cluster import Cluster, Span
from streaming.kafka.follower import Follower
from streaming.kafka.pulse import INPUTS, STANDBY, Service
from streaming.kafka.reader import Reader
from streaming.kafka.writer import Writer

Trainer = Literal["pctr", "learner"]
TRAINERS: tuple[Trainer, ...] = ("pctr", "learner")
_WORKING = "Working on"


@dataclass
class Scene:
    cluster: Cluster
    admin: AdminClient
    brokers: list[Broker]
    services: Deployment
    recorder: Recorder
    seed: int
    failovers_s: list[float] = field(default_factory=list)
    damaged: set[tuple[str, int]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.chance = {lane: random.Random(f"{self.seed} {lane}") for lane in (*self.services.running, "cluster")}

    def pick(self, service: str) -> Process:
        """Choose a process that has been given a partition."""
        running = self.services.running[service]
        wait_for(f"every {service} to have work", lambda: all(process.said(_WORKING) for process in running))
        return self.chance[service].choice(running)

    def recover(self) -> None:
        for service in INPUTS:
            self.recorder.await_progress(service)


class Fault(NamedTuple):
    lane: str
    """The service that it is aimed at. Faults of different services strike together, and the cluster's alone."""
    name: str
    strike: Callable[[Scene], None]


def kill(scene: Scene, service: Service, step: str | None) -> None:
    process = scene.pick(service)
    if step:
        process.trap(step, signal.SIGKILL)
    scene.services.end(service, process)
    killed_at = time.monotonic()
    if service == "joiner":  # the other one must take over
        scene.recorder.await_progress(service)
        scene.failovers_s.append(time.monotonic() - killed_at)
    _restart(scene, service)


def freeze(scene: Scene, service: Service, step: str) -> None:
    """Stop a process until another has taken over its work, then let it go on as if nothing had happened."""
    sleeper = scene.pick(service)
    sleeper.trap(step, signal.SIGSTOP)
    refusals = sleeper.said("Restoring from the last commit")
    heir = _restart(scene, service)
    sleeper.thaw()
    wait_for("the sleeper to be refused", lambda: sleeper.said("Restoring from the last commit") > refusals)
    scene.services.end(service, heir if service == "joiner" else sleeper, signal.SIGTERM)
    scene.recorder.await_progress(service)


def join_and_leave(scene: Scene) -> None:
    leaver = scene.pick("joiner")
    _restart(scene, "joiner")
    scene.services.end("joiner", leaver, signal.SIGTERM)
    scene.recorder.await_progress("joiner")


def second_trainer(scene: Scene, service: Trainer) -> None:
    first, second = scene.pick(service), scene.services.start(service)
    wait_for(f"a second {service} to stand by", lambda: scene.recorder.board.pulse(service, STANDBY).state == "standby")
    scene.recorder.await_progress(service)
    scene.services.end(service, first, scene.chance[service].choice([signal.SIGTERM, signal.SIGKILL]))
    wait_for(f"the second {service} to take over", lambda: second.said(_WORKING))
    scene.recorder.await_progress(service)


def corrupt_checkpoint(scene: Scene, service: Trainer) -> None:
    """Spoil the newest checkpoint, and delete the input before the oldest, so that starting afresh would show."""
    known = scene.recorder.board.blobs

    def sound() -> bool:
        return sum((service, one.number) not in scene.damaged for one in known.newest_first(service)) == 3

    wait_for("three sound checkpoints", sound)
    scene.services.end_all(service)
    writer, blobs = Writer(scene.cluster, f"{service}.0"), Blobs(scene.cluster)
    with Follower(scene.cluster, {"manifests": blobs.apply}) as follower:
        follower.catch_up()
    newest, *_, oldest = blobs.newest_first(service)
    writer.write("manifests", newest.key, manifests.encode(replace(newest, digest=newest.digest ^ 1)))
    writer.commit()
    scene.damaged.add((service, newest.number))
    _delete(scene, [Span(INPUTS[service], 0, 0, oldest.label.offset)])
    heir = _restart(scene, service)
    wait_for("the damage to be noticed", lambda: heir.said("is damaged"))


def kill_gateway(scene: Scene) -> None:
    scene.services.end_all("gateway")
    scene.services.start("gateway")


def restart_brokers(scene: Scene) -> None:
    for broker in scene.brokers:
        broker.kill()
    start_brokers(scene.brokers)
    scene.recover()


def lose_broker(scene: Scene) -> None:
    """Every service must get on without it, before it comes back."""
    broker = scene.chance["cluster"].choice(scene.brokers)
    broker.kill()
    scene.recover()  # this asks where the log ends, which has no answer until it has new leaders
    broker.start()

    def in_sync() -> bool:
        topics = scene.admin.list_topics(timeout=30).topics.values()
        return all(len(part.isrs) == len(scene.brokers) for topic in topics for part in topic.partitions.values())

    wait_for("the broker to be in sync", in_sync)
    scene.admin.elect_leaders(ElectionType.PREFERRED).result()
    scene.recover()


def restore_compacted(scene: Scene) -> None:
    ends = scene.recorder.spans("state")
    with Reader(scene.cluster) as reader:

        def compacted(span: Span) -> bool:
            return sum(record.key() == b"head" for record in reader.records(span)) <= 1

        wait_for("compaction", lambda: time.sleep(1) or all(map(compacted, ends)))  # type: ignore[func-returns-value]
    for _ in range(scene.services.end_all("joiner")):
        scene.services.start("joiner")
    scene.recover()


def lose_to_retention(scene: Scene) -> None:
    """Delete events that no joiner has read, and the group's offsets, as a long enough stop would."""
    joiners, cluster = scene.services.end_all("joiner", signal.SIGTERM), scene.cluster
    with Reader(cluster) as reader:
        read_to = [
            max(OFFSET.decode(record.value() or b"") for record in reader.records(span) if record.key() == OFFSET_KEY)
            for span in scene.recorder.spans("state")
        ]
    wait_for("unread events", lambda: all(span.end > read_to[span.partition] for span in cluster.spans("events")))
    lost = [span._replace(start=read_to[span.partition]) for span in cluster.spans("events")][::2]
    _delete(scene, lost)
    scene.recorder.lost += lost
    group = f"{cluster.kafka.prefix}.joiner"

    def gone() -> bool:
        admin = make_admin(cluster.kafka, lambda _: None)  # an older one may have lost the group's coordinator
        error = admin.delete_consumer_groups([group])[group].exception()
        return error is None or error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND

    wait_for("the group to be deleted", gone)
    heirs = [scene.services.start("joiner") for _ in range(joiners)]
    for span in lost:
        report = f"partition {span.partition} no longer has offset {span.start}: up to {span.end - span.start} records"
        wait_for(f"the words {report!r}", lambda: any(heir.said(report) for heir in heirs))  # noqa: B023
    scene.recover()


def catalogue(nodes: int) -> list[Fault]:
    faults = [Fault("gateway", "kill", kill_gateway), Fault("joiner", "join and leave", join_and_leave)]
    for service in INPUTS:
        faults.append(Fault(service, "kill", partial(kill, service=service, step=None)))
        faults += [Fault(service, f"kill at {s}", partial(kill, service=service, step=s)) for s in STEPS[service]]
        steps = ("before begin", "outcomes", "before commit") if service == "joiner" else ("checkpoints",)
        faults += [Fault(service, f"freeze at {s}", partial(freeze, service=service, step=s)) for s in steps]
    for trainer in TRAINERS:
        faults.append(Fault(trainer, "second copy", partial(second_trainer, service=trainer)))
        faults.append(Fault(trainer, "corrupt checkpoint", partial(corrupt_checkpoint, service=trainer)))
    faults.append(Fault("cluster", "restart brokers", restart_brokers))
    faults.append(Fault("cluster", "restore after compaction", restore_compacted))
    faults.append(Fault("cluster", "lose events to retention", lose_to_retention))
    return faults + [Fault("cluster", "lose a broker", lose_broker)] * (nodes > 2)


def _restart(scene: Scene, service: Service) -> Process:
    heir = scene.services.start(service)
    wait_for(f"a new {service} to have work", lambda: heir.said(_WORKING))
    scene.recorder.await_progress(service)
    return heir


def _delete(scene: Scene, spans: list[Span]) -> None:
    scene.recorder.catch_up()
    places = [TopicPartition(scene.cluster.name(span.topic), span.partition, span.end) for span in spans]

    def deleted() -> bool:
        scene.admin.list_topics(places[0].topic, timeout=30)  # its leaders may have moved
        return not any(answer.exception() for answer in scene.admin.delete_records(places).values())

    wait_for("records to be deleted", deleted)
