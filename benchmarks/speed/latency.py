"""`/rank`'s time as a caller sees it, while every service learns. Figures are in milliseconds."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks.speed.deployment import Process, deploy
from benchmarks.speed.load import Connection, paced, saturate
from benchmarks.speed.peers.server import PEERS
from benchmarks.speed.site import Site, rank_requests
from benchmarks.speed.timing import OURS, Figures, interleave
from benchmarks.speed.trial import Trial
from benchmarks.speed.workload import Turn

_ROUNDS, _BURST = 3, 250


def measure(trial: Trial) -> Figures:
    with deploy(trial) as (deployment, _):
        peers = {name: deployment.start_peer(name) for name in PEERS}
        site = Site(trial, deployment)
        rounds = [trial.workload.turns(trial.requests(8_000)) for _ in range(_ROUNDS)]

        def theirs(peer: Process) -> Callable[[int], float]:
            peer.wait_until_listening()
            return lambda number: statistics.median(_one_by_one(peer.port, rounds[number][:500])[1])

        def ours(number: int) -> float:
            times_ms = []
            for start in range(0, len(rounds[number]), _BURST):
                burst = rounds[number][start : start + _BURST]
                answers, taken_ms = _one_by_one(site.gateway.port, burst)
                site.click(burst, answers)
                times_ms += taken_ms
            site.settle()
            return statistics.median(times_ms)

        figures = interleave(_ROUNDS, {OURS: ours} | {name: theirs(peer) for name, peer in peers.items()})

        requests = rank_requests(trial.workload.turns(trial.requests(10_000)))
        started_s = time.perf_counter()
        saturate(site.gateway.port, requests)
        half = len(requests) / (time.perf_counter() - started_s) / 2
        site.slates += len(requests)
        site.settle()
        times_ms = paced(site.gateway.port, rank_requests(trial.workload.turns(trial.requests(15_000))), half)
        return figures | {"half load": [half], "p99 at half load": [float(np.percentile(times_ms, 99))]}


def _one_by_one(port: int, turns: list[Turn]) -> tuple[list[bytes], list[float]]:
    answers, times_ms = [], []
    with Connection(port) as connection:
        for request in rank_requests(turns):
            started_s = time.perf_counter()
            answers.append(connection.call(request))
            times_ms.append(1e3 * (time.perf_counter() - started_s))
    return answers, times_ms
