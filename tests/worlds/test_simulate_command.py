import json
import socket

from typer.testing import CliRunner

from slatestream.cli import app
from streaming.errors import SlatestreamError


def simulate(*arguments):
    return CliRunner().invoke(app, ["simulate", *arguments, "--set", "learner.half_life=0s"])


def test_simulate_repeats_exactly_and_reports_each_arm():
    arguments = ("news", "--readers", "100", "--days", "3", "--json", "--set", "rollout.holdout=0.5")

    first, second = simulate(*arguments), simulate(*arguments)

    assert first.stdout == second.stdout
    report = json.loads(first.stdout)
    assert report["arms"]["learner"]["slates"] + report["arms"]["holdout"]["slates"] == report["slates"]


def test_simulate_prints_a_table():
    assert "Episode return, last fifth" in simulate("sequel", "--steps", "500").stdout


def test_settings_that_a_live_service_would_ignore_are_refused():
    assert "own settings apply" in str(simulate("slateq", "--url", "http://127.0.0.1:8080").exception)


def test_an_unreachable_service_is_a_one_line_error():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = CliRunner().invoke(app, ["simulate", "slateq", "--url", f"http://127.0.0.1:{deaf.getsockname()[1]}"])

    assert isinstance(result.exception, SlatestreamError)
    assert "cannot reach" in str(result.exception)
