import re

from tests.deploy.rehearsal import ROOT, run

FOLDER = ROOT / "deploy/prometheus"


def test_every_alert_fires_on_its_fault_and_not_before():
    rules, tests = (FOLDER / "alerts.yml").read_text(), (FOLDER / "alerts_test.yml").read_text()

    run("promtool", "test", "rules", FOLDER / "alerts_test.yml")

    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"alertname: (\w+)", tests))
