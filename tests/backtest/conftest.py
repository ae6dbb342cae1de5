import json
import sys

import pytest

from slatestream.cli import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run `slatestream backtest` in a folder of its own, and return its exit status or error, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["slatestream", "backtest", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def write(tmp_path):
    def write(events, name="log.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(event) + "\n" for event in events))
        return tmp_path / name

    return write
