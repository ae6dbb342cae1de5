"""`slatestream import` and `POST /events`, against plain decode and produce. Figures are CPU µs an event."""

from collections.abc import Callable

from benchmarks.speed.deployment import Process, deploy
from benchmarks.speed.load import post_events, saturate
from benchmarks.speed.timing import Figures, cpu_s, interleave, run_python
from benchmarks.speed.trial import Trial

_ROUNDS, _BODY_SLATES = 3, 200


def measure(trial: Trial) -> Figures:
    log, workload = trial.folder / "log.jsonl", trial.workload
    lines = workload.write(log, trial.size(300_000))
    batches = [list(workload.events(_BODY_SLATES)) for _ in range(trial.size(300))]
    bodies, posted = list(map(post_events, batches)), sum(map(len, batches))
    rates: list[float] = []
    with deploy(trial) as (deployment, _):
        gateway, peer = deployment.start("gateway"), deployment.start_peer("VW ADF")
        topic = deployment.new_topic("plain", deployment.cluster.partitions)

        def importing(number: int) -> float:
            """Each round has a prefix of its own, since an import skips what an earlier one sent."""
            options = f"--kafka={deployment.hosts}", f"--set=kafka.prefix=import{number}", "--no-wait"
            usage = run_python("-m", "slatestream", "import", str(log), *options)
            rates.append(lines / usage.wall_s)
            return 1e6 * usage.cpu_s / lines

        def producing(_: int) -> float:
            usage = run_python("-m", "benchmarks.speed.peers.plain_kafka", deployment.hosts, topic, str(log))
            return 1e6 * usage.cpu_s / lines

        def posting(server: Process) -> Callable[[int], float]:
            server.wait_until_listening()

            def play(_: int) -> float:
                before_s = cpu_s(server.pid)
                saturate(server.port, bodies, connections=4)
                return 1e6 * (cpu_s(server.pid) - before_s) / posted

            return play

        figures = interleave(_ROUNDS, {"/events": posting(gateway), "plain /events": posting(peer)})
        figures |= interleave(_ROUNDS, {"import": importing, "plain import": producing})
    return figures | {"imported a second": rates, "events in the file": [lines]}
