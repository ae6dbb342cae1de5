"""Waits until running joiners have taken in what an import sent."""

import time
from typing import Literal

from producers.importer.log import Progress
from streaming.kafka.cluster import Cluster
from streaming.kafka.follower import Follower
from streaming.kafka.pulse import SILENT_MS, pulses
from streaming.wall_clock import now_ms

PATIENCE_S = 60
"""How long the joiners may make no headway."""

_POLL_S = 0.2


def wait_for_joiners(cluster: Cluster, progress: Progress) -> Literal["joined", "absent", "stalled"]:
    """Follow the joiners' pulses to the present end of `events`. Traffic that arrives later is not waited for."""
    # The last offset is the import's commit marker, which no consumer is given.
    targets = {f"pulse/joiner/{span.partition}".encode(): span.end - 1 for span in cluster.spans("events")}
    status: dict[bytes, bytes | None] = {}
    with Follower(cluster, {"status": status.__setitem__}) as follower:
        follower.catch_up()
        most, least, moved_at = 0, None, time.monotonic()
        while True:
            heard = {key: pulses.decode(value) for key in targets if (value := status.get(key))}
            left = sum(max(end - (heard[key][1].offset if key in heard else 0), 0) for key, end in targets.items())
            if not left:
                return "joined"
            if not any(pulse.state != "down" and now_ms() - at_ms < SILENT_MS for at_ms, pulse in heard.values()):
                return "absent"
            if least is None or left < least:
                least, moved_at = left, time.monotonic()
            elif time.monotonic() - moved_at > PATIENCE_S:
                return "stalled"
            most = max(most, left)
            progress(most - left, most)
            time.sleep(_POLL_S)
            follower.poll()
