"""What each column of a table means: by the user's `--column`, else by its name."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from producers.importer.findings import quoted
from streaming.errors import BadInputError

Scope = Literal["item", "context"]

_USERS = "user visitor customer member reader account anonymous device_user distinct client"
_ITEMS = "item article product content news movie video doc document post story track listing ad"
_SLATES = "impression ranking slate request recommendation rec search query imp"


def _ids(nouns: str, bare: int) -> str:
    """Spell each noun as an id column, and the first few on their own as well."""
    words = nouns.split()
    return " ".join([f"{word}_id {word}" if place < bare else f"{word}_id" for place, word in enumerate(words)])


ROLES = {
    "event": "event event_type event_name action action_type activity_type interaction_type",
    "user": f"{_ids(_USERS, 5)} uid user_pseudo_id",
    "item": f"{_ids(_ITEMS, 4)} sku iid asin",
    "items": "items item_ids item_list shown_items shown_item_ids article_ids product_ids article_ids_inview",
    "impression": f"{_ids(_SLATES, 3)} qid req_id",
    "timestamp": "timestamp ts event_timestamp event_time event_ts impression_time impression_timestamp shown_at "
    "served_at request_time timestamp_ms timestamp_utc ts_ms time_ms unix_time epoch datetime occurred_at "
    "logged_at time created_at date event_date published_at",
    "clicked": "clicked click is_click is_clicked was_clicked has_click did_click label clicks clicked_items "
    "clicked_item_ids clicked_item clicked_item_id article_ids_clicked target y",
    "click_time": "click_time click_timestamp clicked_at click_ts",
    "position": "position pos rank slot item_position display_position slot_index item_rank "
    "item_list_index list_position",
    "value": "value reward click_value",
    "propensity": "propensity propensity_score pscore action_prob logging_prob",
    "candidates": "candidates candidate_ids",
    "removed": "removed deleted is_deleted is_removed",
    "fields": "fields",
    "session": "session_id session",
    "id": "id",
}
"""The usual names of each role's column, likeliest first."""

_EVENT_ROLES = {f"event.{kind}" for kind in ("impression", "click", "return", "ignore")}
_BOOKKEEPING = re.compile(r"|unnamed_?\d*|index|row(_?(id|num|number))?|event_?id|uuid|clock|tenant|dt|index_level_\d")
_AFTER_CLICK = re.compile(
    r"(^|_)(dwell\w*|watch(ed)?_?(time|ratio|ms|sec\w*)|(read|play|view|engagement)_?time\w*|time_?(spent|on_?page)\w*"
    r"|scroll_?(depth|percentage)|purchased?|converted|conversions?|revenue|add(ed)?_?to_?cart|liked|shared|bounced?"
    r"|(is|has)_(like|share|follow|comment|booked)|long_view|(num|n)_clicks)($|_)"
)
_PAST = re.compile(r"(^|_)(avg|mean|prev|previous|past|last|prior|est|estimated|predicted|rate|\d+[dh])($|_)")


class Field(NamedTuple):
    column: int
    name: str
    scope: Scope | None
    """Set where the user chose it, which also vouches that the column was known before the click."""


@lru_cache(maxsize=4096)
def field_name(column: str) -> str:
    """Name a field so that the header's case and spacing do not matter.

    >>> field_name(" Word Count ")
    'word_count'
    """
    return re.sub(r"[\W_]+", "_", column.lower()).strip("_")


def _bare(column: str) -> str:
    return field_name(column).replace("_", "")


_KNOWN = {_bare(name): (role, order) for role, names in ROLES.items() for order, name in enumerate(names.split())}


def sounds_after_click(name: str) -> bool:
    """Tell whether a field's name says that it measures what followed the click.

    >>> sounds_after_click("dwell_ms"), sounds_after_click("avg_dwell_7d"), sounds_after_click("section")
    (True, False, False)
    """
    return bool(_AFTER_CLICK.search(name)) and not _PAST.search(name)


class Choices:
    """The user's `--column ROLE=NAME` options."""

    def __init__(self, options: Iterable[str]) -> None:
        self._roles: dict[str, str] = {}
        self.events: dict[str, str] = {}
        """The kind of each event that the user has named."""
        self.unused: dict[str, str] = {}
        for option in options:
            role, _, column = (part.strip() for part in option.partition("="))
            if role in _EVENT_ROLES and column:
                self.events[field_name(column)] = role.removeprefix("event.")
                continue
            if not self._is_role(role) and self._is_role(column):
                role, column = column, role
            if not column or not self._is_role(role):
                raise BadInputError(
                    f"--column takes ROLE=NAME, not {quoted(option)}; the roles are {', '.join(ROLES)}, ignore, "
                    f"item.FIELD, context.FIELD, {', '.join(sorted(_EVENT_ROLES))}"
                )
            self._roles[_bare(column)] = role if role in ROLES else _KNOWN.get(_bare(role), (role,))[0]
            if role.startswith(("item.", "context.", "user.")):
                self._roles[_bare(column)] = role
            self.unused[_bare(column)] = column

    def __bool__(self) -> bool:
        return bool(self._roles or self.events)

    def role_of(self, column: str) -> str | None:
        self.unused.pop(_bare(column), None)
        return self._roles.get(_bare(column))

    @staticmethod
    def _is_role(text: str) -> bool:
        return text == "ignore" or _bare(text) in _KNOWN or bool(re.fullmatch(r"(item|context|user)\..+", text))


class Header:
    """A table's columns, sorted into roles, fields and those that are left out."""

    def __init__(self, names: Sequence[str], choices: Choices) -> None:
        self.names = list(names)
        self.roles: dict[str, int] = {}
        self.fields: list[Field] = []
        self.left_out: list[str] = []
        self.day: int | None = None
        """The column of dates, for where that of times has only the time of day."""
        claims: list[tuple[int, str, int, str]] = []
        for column, name in enumerate(names):
            chosen = choices.role_of(name)
            if chosen in ROLES:
                claims.append((-1, name, column, chosen))
            elif chosen and chosen != "ignore":
                scope, _, field = chosen.partition(".")
                self.fields.append(Field(column, field, "item" if scope == "item" else "context"))
            elif chosen or _BOOKKEEPING.fullmatch(field_name(name)):
                self.left_out.append(name)
            elif _bare(name) in _KNOWN:
                role, order = _KNOWN[_bare(name)]
                claims.append((order, name, column, role))
            else:
                self.fields.append(Field(column, field_name(name), None))
        for _, name, column, role in sorted(claims):
            if role not in self.roles:
                self.roles[role] = column
            elif role in ("item", "user"):
                self.fields.append(Field(column, field_name(name), None))
            elif role == "timestamp" and _bare(name).endswith("date"):
                self.day = column
            else:
                self.left_out.append(name)  # a second label or time is no feature

    def names_ids(self) -> bool:
        return not self.roles.keys().isdisjoint({"item", "items", "user", "id"})

    def describe(self) -> str:
        roles = [
            role if role == self.names[column] else f"{role}={self.names[column]}"
            for role, column in sorted(self.roles.items(), key=lambda entry: entry[1])
        ]
        left_out = ", ".join(filter(None, self.left_out))
        return ", ".join(roles) + (f"; left out: {left_out}" if left_out else "")
