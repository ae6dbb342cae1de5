"""A receipt knows most events by the hash of their encoding, so a change to an event's fields would send them again."""

import json

from producers.importer.log import read_log

EVENTS = [
    {"event": "item", "item": "a", "fields": {"section": "sport", "words": 640}},
    {"event": "user", "user": "u", "fields": {"country": "se"}},
    {"event": "return", "user": "u"},
    {"event": "impression", "id": "r", "user": "u", "items": ["a"]},
    {"event": "click", "impression": "r", "user": "u", "item": "a"},
    {"event": "erase", "user": "u"},
]


def test_events_keep_the_hashes_that_stored_receipts_know_them_by(tmp_path):
    file = tmp_path / "log.jsonl"
    file.write_text("\n".join(json.dumps(event | {"timestamp": 1_700_000_000}) for event in EVENTS))

    with read_log([file]) as log:
        assert (log.total, log.timeline.digest) == (6, 0xC53C0BFF10E97D4D)
