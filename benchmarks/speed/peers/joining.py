"""The least that learns from a log: a join in a dict, with no duplicate check, profiles or stored state.

python -m benchmarks.speed.peers.joining FILE has Vowpal Wabbit learn a file of JSON lines.
"""

import gc
import sys
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from benchmarks.speed.peers.messages import ClickPeer, Message, decode
from benchmarks.speed.peers.wabbit import Logistic

_OPEN_SLATES = 6_000  # ten minutes of the workload


def join_and_learn(values: Iterable[bytes], model: ClickPeer) -> int:
    """Learn each impression once its clicks have had time to come, and return the number of events."""
    waiting: deque[Message] = deque()
    clicks: dict[str, set[str]] = {}
    events = 0
    for event in map(decode, values):
        events += 1
        if event.event == "impression":
            waiting.append(event)
            clicks[event.id] = set()
            if len(waiting) > _OPEN_SLATES:
                oldest = waiting.popleft()
                model.learn(oldest, clicks.pop(oldest.id))
        elif event.event == "item":
            model.put(event)
        elif (clicked := clicks.get(event.impression)) is not None:
            clicked.add(event.item)
    for impression in waiting:
        model.learn(impression, clicks[impression.id])
    return events


if __name__ == "__main__":
    gc.disable()
    with Path(sys.argv[1]).open("rb") as file:
        join_and_learn(file, Logistic())
