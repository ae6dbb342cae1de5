"""A million users in the joiner and the gateway: resident MB, and wall seconds to restore from Kafka."""

import time

from benchmarks.speed.deployment import deploy
from benchmarks.speed.load import Connection
from benchmarks.speed.timing import Figures, resident_mb
from benchmarks.speed.trial import Trial


def measure(trial: Trial) -> Figures:
    """A profile has a fixed size, so one `return` event stands for all of a user's history."""
    users = trial.size(1_000_000)
    with deploy(trial) as (deployment, _):
        joiner, gateway = deployment.start("joiner"), deployment.start("gateway")
        deployment.wait_until_joined("item", deployment.send(trial.workload.catalogue))
        gateway.wait_until_listening()
        figures = {"joiner MB, no users": resident_mb(joiner.pid), "gateway MB, no users": resident_mb(gateway.pid)}
        gateway.child.reap()

        deployment.send({"event": "return", "user": f"u{user}"} for user in range(users))
        deployment.wait_until_joined("return", users)
        grown_mb = resident_mb(joiner.pid)
        joiner.child.reap()

        # The clock runs from `kill -9` until every partition has taken a new event, so it includes the group's timeout.
        started_s, joiner = time.perf_counter(), deployment.start("joiner")
        more = deployment.send({"event": "return", "user": f"new{user}"} for user in range(200))
        deployment.wait_until_joined("return", users + more)
        figures |= {"joiner s": time.perf_counter() - started_s, "joiner MB": max(grown_mb, resident_mb(joiner.pid))}

        gateway = deployment.start("gateway")
        figures |= {"gateway s": gateway.wait_until_listening(), "gateway MB": resident_mb(gateway.pid)}
        with Connection(gateway.port) as connection:
            connection.call(f"GET /users/u{users - 1} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n".encode())
    return {name: [value] for name, value in (figures | {"users": users}).items()}
