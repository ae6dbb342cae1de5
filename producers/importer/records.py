"""Turns the rows of a table, or JSON objects in any layout but our own, into events and shown items.

Metarank's layout is one such: `ranking` and `interaction` are names of events, and its fields are name-value pairs.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from producers.importer import cells
from producers.importer.columns import Choices, Field, Header, field_name, sounds_after_click
from producers.importer.dates import read_time
from producers.importer.findings import Findings, quoted
from producers.importer.options import ReadOptions
from producers.importer.slates import Shown, Slates, leak_note, spell_time
from producers.importer.timeline import Timeline
from streaming import limits
from streaming.errors import BadInputError
from streaming.parse import parse_event, to_json

Syntax = Literal["typed", "text", "text with decimal commas"]

_EVENTS = {
    name: kind
    for kind, names in {
        "impression": "impression impressions ranking shown show view viewed display served exposure slate",
        "click": "click clicks clicked interaction tap select_item",
        "item": "item",
        "user": "user",
        "return": "return visit session_start",
        "erase": "erase",
        "tick": "tick",
    }.items()
    for name in names.split()
}
_FILE_NAMES = {
    "impression": re.compile(r"impression|shown|exposure|slate|ranking|served"),
    "click": re.compile(r"click|interaction"),
    "user": re.compile(r"user|customer|member|profile"),
    "item": re.compile(r"item|article|product|catalog|news|movie|video|content"),
}
_ROWS_ARE = {"impression": "what was shown", "click": "clicks", "item": "items", "user": "users", None: "events"}


class Sink:
    """Where every file's rows go."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.choices = Choices(options.columns)
        self.findings = Findings()
        self.timeline = Timeline(self.findings)
        self.slates = Slates(self.findings)


class Table:
    """Reads rows that share a header."""

    def __init__(self, path: Path, header: Header, syntax: Syntax, sink: Sink) -> None:
        self._file = str(path)
        self._header = header
        self._roles = list(header.roles.items())
        self._typed = syntax == "typed"
        self._comma = syntax == "text with decimal commas"
        self._sink = sink
        self._kind = None if "event" in header.roles else _kind_of_rows(header, path)
        self._type = next((field.column for field in header.fields if field.name == "type"), None)
        self._before_click = [f for f in header.fields if f.scope or not sounds_after_click(f.name)]
        self._noted = False
        sink.slates.scopes.update({field.name: field.scope for field in header.fields if field.scope})

    def describe(self) -> str:
        return f"rows of {_ROWS_ARE[self._kind]}, with {self._header.describe()}"

    def add(self, values: Sequence[Any], line: int) -> None:
        """Read one row, in which an empty cell is None."""
        row = {role: values[column] for role, column in self._roles}
        kind = self._kind or _kind_of_event(row["event"])
        if row.get("event") == "interaction" and self._type is not None and values[self._type] == "impression":
            self._sink.findings.note("Interactions of type impression are left out: they are not clicks.")
            return
        at_ms = self._time(row.get("timestamp"))
        user = cells.read_id(row.get("user"), "user")
        event: dict[str, Any] = {"event": kind, "user": user}
        if kind == "impression":
            slate = cells.read_id(row["impression"] if row.get("impression") is not None else row.get("id"), kind)
            if not slate and "impression" in row:
                raise BadInputError("impression id is missing")
            self._note_choices()
            if (
                row.get("items") is None
                or not slate
                or row.get("clicked") is not None
                or (self._kind and "clicked" in row)
            ):
                self._add_shown(row, self._fields(row, values, self._before_click), line, slate, user, at_ms)
                return
            event["id"], event["items"] = slate, self._refs(row["items"])
            event["candidates"] = self._refs(row.get("candidates")) or None
            event["fields"] = self._fields(row, values, self._before_click) or None
        elif kind == "click":
            event["impression"] = cells.read_id(row.get("impression"), "impression")
            event["item"] = self._required(row, "item")
            event["value"] = cells.read_number(row.get("value"), "value", decimal_comma=self._comma)
            at_ms = at_ms if row.get("click_time") is None else self._time(row["click_time"])
        elif kind in ("item", "user"):
            event[kind] = self._required(row, kind, "id")
            event["fields"] = self._fields(row, values, self._header.fields) or None
            event["removed"] = cells.read_label(row.get("removed"))
        elif kind != "tick":
            event["user"] = self._required(row, "user")
        event["timestamp"] = spell_time(at_ms)
        self._sink.timeline.add(parse_event(to_json(event)), self._file, line)

    def _add_shown(
        self, row: dict[str, Any], fields: dict[str, Any], line: int, slate: str, user: str, at_ms: int | None
    ) -> None:
        value = cells.read_number(row.get("value"), "value", decimal_comma=self._comma)
        clicked_ms = self._time(row.get("click_time"))
        session = "" if slate else cells.read_id(row.get("session"), "session")
        if value is not None and abs(value) > limits.CLICK_VALUE:
            raise BadInputError(f"value {value:g} is over the limit of {limits.CLICK_VALUE:g}")
        shown = Shown(self._file, line, slate, user, "", at_ms, None, None, False, clicked_ms, value, fields)
        if row.get("items") is not None:
            refs = self._refs(row["items"])
            for place, (ref, clicked) in enumerate(zip(refs, _labels(row.get("clicked"), refs), strict=True)):
                shown.item, shown.position, shown.clicked = ref["id"], place, clicked
                shown.fields, shown.propensity = fields | (ref["fields"] or {}), ref["propensity"]
                self._sink.slates.add(shown, session)
            return
        shown.item = self._required(row, "item")
        shown.position = cells.read_number(row.get("position"), "position", decimal_comma=self._comma)
        shown.propensity = cells.read_number(row.get("propensity"), "propensity", decimal_comma=self._comma)
        if shown.propensity is not None and not 0 < shown.propensity <= 1:
            raise BadInputError(f"propensity {shown.propensity:g} is not above 0 and at most 1")
        if "clicked" in row:
            shown.clicked = cells.read_label(row["clicked"])
        elif self._kind:
            shown.clicked = clicked_ms is not None or bool(value)
        self._sink.slates.add(shown, session)

    def _note_choices(self) -> None:
        if self._noted:
            return
        self._noted = True
        roles, note = self._header.roles, self._sink.findings.note
        for field in self._header.fields:
            if field not in self._before_click:
                note(leak_note(field.name, "its name says that it is measured after the click"))
        if "impression" not in roles and "id" not in roles:
            note("No column names the impression, so rows with the same user and time form one slate.")
        if "position" not in roles and "items" not in roles:
            note("No column gives the position, so each slate keeps the order of its rows.")

    def _required(self, row: dict[str, Any], role: str, otherwise: str = "") -> str:
        if text := cells.read_id(row.get(role), role) or cells.read_id(row.get(otherwise), role):
            return text
        raise BadInputError(f"{role} id is missing" + ("" if role in row else f"; pass --column {role}=NAME"))

    def _time(self, value: Any) -> int | None:
        if value is None or value == "NA" or value != value:
            return None
        return read_time(value, self._sink.options.date_format)

    def _fields(self, row: dict[str, Any], values: Sequence[Any], columns: list[Field]) -> dict[str, Any]:
        fields = {}
        for column, name, _ in columns:
            if (value := values[column]) is None:
                continue
            if name.endswith("_id") and isinstance(value, str | int):
                fields[name] = str(value)  # a category, however much it looks like a quantity
            elif (value := self._field(value)) is not None:
                fields[name] = value
        return fields | _stated_fields(row["fields"]) if row.get("fields") is not None else fields

    def _field(self, value: Any) -> Any:
        if self._typed:
            return cells.read_typed_field(value)
        if self._comma and cells.TWO_READINGS.fullmatch(value):
            self._sink.findings.note("A number such as 1.500 is read as 1.5. If the point groups thousands, remove it.")
        return cells.read_text_field(value, self._comma)

    def _refs(self, value: Any) -> list[dict[str, Any]]:
        refs = []
        for entry in cells.read_list(value):
            if not isinstance(entry, dict):
                entry = {"id": entry}
            fields = _stated_fields(entry.get("fields"))
            if "relevancy" in entry:
                fields["relevancy"] = entry["relevancy"]
            if not (item := cells.read_id(entry.get("id", entry.get("item_id", entry.get("item"))), "item")):
                raise BadInputError("a listed item has no id")
            propensity = cells.read_number(entry.get("propensity"), "propensity")
            refs.append({"id": item, "fields": fields or None, "propensity": propensity})
        return refs


def _kind_of_event(name: Any) -> str:
    if name is None:
        raise BadInputError("event is missing")
    if kind := _EVENTS.get(str(name)) or _EVENTS.get(field_name(str(name))):
        return kind
    raise BadInputError(f"event {quoted(name)} is none of item, user, impression, click, return and erase")


def _kind_of_rows(header: Header, path: Path) -> str:
    """Tell what a table with no event column holds, from its columns and else from its name."""
    roles = header.roles.keys()
    named = next((kind for kind, words in _FILE_NAMES.items() if words.search(path.name.lower())), None)
    if "items" in roles or ({"item", "clicked"} <= roles and not roles.isdisjoint({"user", "impression", "position"})):
        return "impression"
    if "item" in roles:
        if named != "item" and "clicked" in roles:
            return "impression"
        if named in ("impression", "click"):
            return named
        if roles.isdisjoint({"user", "impression", "session"}):
            return "item"
        return "impression" if "position" in roles or "propensity" in roles else "click"
    if roles.isdisjoint({"impression", "clicked", "position"}) and named not in ("impression", "click"):
        if "id" in roles and named:
            return named
        if "user" in roles:
            return "user"
    raise BadInputError(f"no column names the item among {quoted(', '.join(header.names))}; pass --column item=NAME")


def _labels(value: Any, refs: list[dict[str, Any]]) -> list[bool]:
    """Read the clicks of a whole slate: the clicked ids, or one flag for each item."""
    items = [ref["id"] for ref in refs]
    entries = cells.read_list(value)
    words = [str(entry).lower() for entry in entries]
    if len(words) == len(items) and words != items and {"0", "1", "true", "false"}.issuperset(words):
        return [cells.read_label(entry) for entry in entries]
    clicked = {cells.read_id(entry, "item") for entry in entries}
    if strays := clicked.difference(items):
        raise BadInputError(f"clicked item {quoted(min(strays))} is not among the row's items")
    return [item in clicked for item in items]


def _stated_fields(value: Any) -> dict[str, Any]:
    """Read a `fields` object, its JSON text, or a list of name-value pairs."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
        pairs = value.items() if isinstance(value, dict) else [(pair["name"], pair["value"]) for pair in value or ()]
        return {name: field for name, field in pairs if field is not None}
    except (TypeError, KeyError, ValueError, RecursionError):
        raise BadInputError("fields is neither an object nor a list of names and values") from None
