"""Flattens JSON objects and Parquet structs into the rows of a table."""

from pathlib import Path
from typing import Any

from producers.importer.columns import Header, field_name
from producers.importer.records import Sink, Table, item_id_of, read_labels

_LAYOUTS_KEPT = 256
_WRAPPERS = {"context", "properties", "payload", "data"}
_REF_KEYS = {"id", "item_id", "item", "fields", "propensity", "relevancy"}


class Objects:
    """Reads objects whose keys may differ from one to the next."""

    def __init__(self, path: Path, sink: Sink) -> None:
        self._path = path
        self._sink = sink
        self._tables: dict[tuple[str, ...], Table] = {}

    def add(self, record: dict[str, Any], line: int) -> None:
        """Read an object as one row or, if its listed items have columns of their own, as one row for each."""
        if dict in map(type, record.values()):
            record = _flatten(record)
        table = self._table(record)
        listed = table.name_of("items")
        entries = record[listed] if listed else None
        if not (isinstance(entries, list) and entries and isinstance(entries[0], dict)) or (
            entries[0].keys() <= _REF_KEYS and table.kind_of(list(record.values())) == "impression"
        ):
            self._add_row(record, line)
            return
        label = table.name_of("clicked")
        shared = {name: value for name, value in record.items() if name not in (listed, label)}
        entries = [entry if isinstance(entry, dict) else {"id": entry} for entry in entries]
        labels = read_labels(record[label], list(map(item_id_of, entries))) if label else []
        for place, entry in enumerate(entries):
            row = shared | {"clicked": labels[place]} if labels else dict(shared)
            for name, value in _flatten(entry).items():
                row[f"item_{name}" if name == "id" or name in shared else name] = value
            self._add_row(row, line)

    def _add_row(self, row: dict[str, Any], line: int) -> None:
        self._table(row).add([None if value == "" else value for value in row.values()], line)

    def _table(self, record: dict[str, Any]) -> Table:
        names = tuple(record)
        if (table := self._tables.get(names)) is None:
            if len(self._tables) >= _LAYOUTS_KEPT:
                self._tables.clear()
            table = self._tables[names] = Table(self._path, Header(names, self._sink.choices), self._sink)
        return table


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    """Give the keys of inner objects columns of their own, one level deep.

    >>> _flatten({"user": {"id": 7}, "context": {"device": "tv"}, "fields": {"a": 1}})
    {'fields': {'a': 1}, 'user_id': 7, 'device': 'tv'}
    """
    flat = {name: value for name, value in record.items() if not isinstance(value, dict) or name == "fields"}
    for name, value in record.items():
        if isinstance(value, dict) and name != "fields":
            bare = field_name(name) in _WRAPPERS
            flat |= {key if bare and key not in flat else f"{name}_{key}": inner for key, inner in value.items()}
    return flat
