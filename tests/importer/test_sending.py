import json

import pytest
from typer.testing import CliRunner

from producers.importer import sending
from producers.importer.log import read_log
from producers.importer.waiting import wait_for_joiners
from slatestream.cli import app
from streaming.events import Impression, Tick
from streaming.kafka.history import read_events
from streaming.kafka.pulse import Pulse, PulseSender


def write_log(path, numbers):
    events = [{"event": "item", "item": "a"}]
    for n in numbers:
        common = {"user": f"u{n}", "timestamp": 1773478800 + n}
        events.append({"event": "impression", "id": f"r{n}", "items": ["a", "b"], **common})
        events.append({"event": "click", "impression": f"r{n}", "item": "a", **common})
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def send(path, cluster, **options):
    with read_log([path]) as log:
        return sending.send_log(log, cluster, **options)


def on_topic(cluster, kind):
    return [event for _, event in read_events(cluster) if type(event) is kind]


def test_repeated_and_overlapping_imports_send_each_impression_once(cluster, tmp_path):
    first, second = write_log(tmp_path / "a.jsonl", range(20)), write_log(tmp_path / "b.jsonl", range(10, 30))
    assert [send(path, cluster).sent[Impression] for path in (first, first, second)] == [20, 0, 10]
    assert sorted(event.id for event in on_topic(cluster, Impression)) == sorted(f"r{n}" for n in range(30))


def test_an_interrupted_import_resumes_its_clock(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(sending, "CHUNK_EVENTS", 10)
    path = write_log(tmp_path / "a.jsonl", range(20))

    def interrupt(done, total):
        if done == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        send(path, cluster, progress=interrupt)
    delivery = send(path, cluster)

    assert (delivery.resumed, delivery.known, delivery.sent.total()) == (True, 20, 21)
    impressions = on_topic(cluster, Impression)
    assert (len(impressions), len({event.clock for event in impressions})) == (20, 1)
    assert [tick.signal for tick in on_topic(cluster, Tick) if tick.signal] == ["end"]


def test_an_import_waits_only_for_joiners_that_are_running(cluster, tmp_path):
    send(write_log(tmp_path / "a.jsonl", range(20)), cluster)
    joiner = PulseSender(cluster, "joiner")

    def catch_up(done, total):
        for span in cluster.spans("events"):
            joiner.beat(span.partition, Pulse("running", offset=span.end))
        joiner.flush()

    assert wait_for_joiners(cluster, catch_up) == "absent"
    joiner.beat(0, Pulse("restoring"))
    joiner.flush()
    assert wait_for_joiners(cluster, catch_up) == "joined"


def test_a_dry_run_reports_joins_and_exits_3_for_a_skipped_row(tmp_path):
    path = write_log(tmp_path / "a.jsonl", range(2))
    path.write_text(path.read_text() + "{oops\n")
    result = CliRunner().invoke(app, ["import", "--dry-run", str(path)])
    assert result.exit_code == 3
    assert "100.0% of clicks" in result.stdout
    assert "a.jsonl, line 6: not valid JSON" in result.stderr
