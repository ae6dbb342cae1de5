"""Every service running, with trained models, and readers who ask for slates and click."""

import time
from collections.abc import Iterable

import msgspec

from benchmarks.speed.deployment import Deployment
from benchmarks.speed.load import post, saturate
from benchmarks.speed.timing import wait_until
from benchmarks.speed.trial import Trial
from benchmarks.speed.workload import Turn

SERVICES = ("joiner", "pctr", "learner")
_BURST = 500


def rank_requests(turns: Iterable[Turn]) -> list[bytes]:
    return [post("/rank", msgspec.json.encode(turn.request)) for turn in turns]


class Site:
    def __init__(self, trial: Trial, deployment: Deployment) -> None:
        self._deployment = deployment
        self.slates = 0
        self.processes = {service: deployment.start(service) for service in SERVICES}
        items = deployment.send(trial.workload.catalogue)
        deployment.wait_until_joined("item", items)
        self.gateway = self.processes["gateway"] = deployment.start("gateway")
        self.gateway.wait_until_listening()
        deployment.wait_until_running(*SERVICES)

        # Users who come back give the learner its first steps.
        turns = trial.workload.turns(trial.size(3_000, least=1_500))
        for number, turn in enumerate(turns):
            turn.request["user"] = f"regular{number % 200}"
        self.play(turns)
        self.settle()
        wait_until(self._has_q_network, "a Q network to be published")

    def play(self, turns: list[Turn]) -> float:
        """Rank at full speed, and return the seconds that took. Clicks go straight to Kafka, within their window."""
        took_s = 0.0
        for start in range(0, len(turns), _BURST):
            burst = turns[start : start + _BURST]
            requests, started_s = rank_requests(burst), time.perf_counter()
            answers = saturate(self.gateway.port, requests)
            took_s += time.perf_counter() - started_s
            self.click(burst, answers)
        return took_s

    def click(self, turns: list[Turn], answers: list[bytes]) -> None:
        self.slates += len(turns)
        self._deployment.send(
            click
            for turn, answer in zip(turns, answers, strict=True)
            if turn.slots
            for click in turn.clicks([item["id"] for item in msgspec.json.decode(answer)["items"]])
        )

    def settle(self) -> None:
        """Wait until all that the traffic caused is done, so that none of it falls into a peer's round."""
        self._deployment.wait_until_joined("impression", self.slates)
        wait_until(self._deployment.board.drained, "the services to catch up")

    def _has_q_network(self) -> bool:
        board = self._deployment.board
        board.follower.poll()
        return bool(board.wanted and board.wanted.label.updates)
