"""Vowpal Wabbit, through its native text parser, with each item's namespaces rendered once.

It is called through the C++ bindings: the `Workspace` methods wrap each example in Python, and take twice as long.
"""

import heapq
import re
from operator import itemgetter

import pylibvw
from vowpalwabbit import Workspace

from benchmarks.speed.peers.messages import Fields, Inline, Message

_NATIVE = pylibvw.vw
_CROSSES = "-q ui --quiet"
_RESERVED = re.compile(r"[\s:|]")


def render(fields: Fields) -> str:
    """Return fields as features.

    >>> render({"section": "world news", "tags": ["a"], "vector": [0.5, -1]})
    'section=world_news tags=a vector0:0.5 vector1:-1'
    """
    features = []
    for name, value in fields.items():
        if isinstance(value, str):
            features.append(f"{name}={value if value.isalnum() else _RESERVED.sub('_', value)}")
        elif not isinstance(value, list):
            features.append(f"{name}:{value}")
        else:
            features += [render({name if isinstance(v, str) else f"{name}{i}": v}) for i, v in enumerate(value)]
    return " ".join(features)


class _Wabbit:
    def __init__(self, options: str, prefix: str = "") -> None:
        self._vw = Workspace(f"{options} {_CROSSES}")
        self._prefix = prefix
        self._items: dict[str, str] = {}

    def put(self, item: Message) -> None:
        self._items[item.item] = f"{self._prefix}|i {item.item} {render(item.fields)}"

    def _context(self, message: Message) -> str:
        return f"|u {message.user} {render(message.fields)}"

    def _actions(self, items: list[str | Inline]) -> list[str]:
        known = self._items
        return [known[item] if isinstance(item, str) else f"{known[item.id]} {render(item.fields)}" for item in items]


class Logistic(_Wabbit):
    """One example for each shown item. Learning gives the progressive prediction too."""

    def __init__(self) -> None:
        super().__init__("--loss_function logistic --link logistic")

    def learn(self, impression: Message, clicked: set[str]) -> None:
        vw, context, items = self._vw, self._context(impression), impression.items
        lines = [
            f"{'1' if (item if isinstance(item, str) else item.id) in clicked else '-1'} {context} {action}"
            for item, action in zip(items, self._actions(items), strict=True)
        ]
        for example in vw._parse("\n".join(lines)):
            _NATIVE.learn(vw, example)
            vw._finish_example(example)


class Bandit(_Wabbit):
    """`--cb_explore_adf`. Softmax exploration costs about the same as ε-greedy, and gives an order to every action."""

    def __init__(self) -> None:
        super().__init__("--cb_explore_adf --softmax")

    def rank(self, request: Message) -> list[tuple[int, float]]:
        examples = self._vw._parse("\n".join([f"shared {self._context(request)}", *self._actions(request.items)]))
        _NATIVE.predict_multi(self._vw, examples)
        chances = examples[0].get_action_scores()
        self._vw._finish_example_multi_ex(examples)
        return heapq.nlargest(request.k, enumerate(chances), key=itemgetter(1))


class Slates(_Wabbit):
    """`--ccb_explore_adf`, the conditional contextual bandit, with a slot for each place in the slate."""

    def __init__(self) -> None:
        super().__init__("--ccb_explore_adf", "ccb action ")
        self._shared = ""

    def rank(self, request: Message) -> list[tuple[int, float]]:
        self._shared = "\n".join([f"ccb shared {self._context(request)}", *self._actions(request.items)])
        examples = self._vw._parse(self._shared + "\nccb slot |" * request.k)
        _NATIVE.predict_multi(self._vw, examples)
        slate = [slot[0] for slot in examples[0].get_decision_scores()]
        self._vw._finish_example_multi_ex(examples)
        return slate

    def reward(self, slate: list[tuple[int, float]], slots: list[int]) -> None:
        """Learn from the clicks on the slate that was ranked last."""
        labels = [f"ccb slot {index}:{-(slot in slots)}:{chance} |" for slot, (index, chance) in enumerate(slate)]
        examples = self._vw._parse("\n".join([self._shared, *labels]))
        _NATIVE.learn_multi(self._vw, examples)
        self._vw._finish_example_multi_ex(examples)
