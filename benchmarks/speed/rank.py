"""`/rank` over HTTP at full load. Figures are the serving process's CPU µs a request."""

from collections.abc import Callable

from benchmarks.speed.deployment import Process, deploy
from benchmarks.speed.load import saturate
from benchmarks.speed.peers.server import PEERS
from benchmarks.speed.site import Site, rank_requests
from benchmarks.speed.timing import OURS, Figures, cpu_s, interleave
from benchmarks.speed.trial import Trial
from benchmarks.speed.workload import VARIANTS
from streaming.kafka.cluster import Cluster, Span
from streaming.kafka.reader import Reader, headers_of
from streaming.kafka.topics import Topic

_ROUNDS = 3
_SHARES = {"VW ADF": 2, "VW CCB": 10, "river": 10}  # the slower peers get the first part of each round
_GROWING: tuple[Topic, ...] = ("events", "profiles", "state", "outcomes", "transitions")  # the rest go by the clock


def measure(trial: Trial) -> Figures:
    standard = trial.workload.variant == VARIANTS["standard"]
    with deploy(trial) as (deployment, broker):
        peers = {name: deployment.start_peer(name) for name in PEERS if standard or name != "river"}
        site = Site(trial, deployment)
        rounds = [trial.workload.turns(trial.requests(12_000 if standard else 4_000)) for _ in range(_ROUNDS)]
        assert broker.child
        pids = {name: process.pid for name, process in site.processes.items()} | {"broker": broker.child.pid}
        costs: Figures = {}

        def ours(number: int) -> float:
            """The gateway's time includes following the profiles, counters and models that the round gives rise to."""
            turns, spans = rounds[number], deployment.cluster.spans(*_GROWING)
            before = {name: cpu_s(pid) for name, pid in pids.items()}
            costs.setdefault("requests a second", []).append(len(turns) / site.play(turns))
            site.settle()
            for name, pid in pids.items():
                costs.setdefault(name, []).append(1e6 * (cpu_s(pid) - before[name]) / len(turns))
            costs.setdefault("Kafka bytes", []).append(_bytes_since(deployment.cluster, spans) / len(turns))
            return costs["gateway"][-1]

        def theirs(peer: Process, share: int) -> Callable[[int], float]:
            requests = [rank_requests(turns[: max(len(turns) // share, 100)]) for turns in rounds]
            peer.wait_until_listening()
            saturate(peer.port, requests[0][:100])

            def play(number: int) -> float:
                before_s = cpu_s(peer.pid)
                saturate(peer.port, requests[number])
                return 1e6 * (cpu_s(peer.pid) - before_s) / len(requests[number])

            return play

        contenders = {name: theirs(peer, _SHARES[name]) for name, peer in peers.items()}
        return interleave(_ROUNDS, {OURS: ours, **contenders}) | costs


def _bytes_since(cluster: Cluster, earlier: list[Span]) -> int:
    spans = [now._replace(start=then.end) for then, now in zip(earlier, cluster.spans(*_GROWING), strict=True)]
    with Reader(cluster) as reader:
        return sum(
            len(record) + len(record.key() or b"") + sum(len(value) for _, value in headers_of(record) or ())
            for batch in reader.scan(spans)
            for record in batch
        )
