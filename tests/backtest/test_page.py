import pytest

from tests.backtest.logs import MYOPIC, log
from tests.dashboard.chromium import chromium

pytestmark = pytest.mark.browser

NAME = "<img src=x onerror=alert(1)>&amp;[red]"


def test_the_report_stands_alone_in_both_themes_and_keeps_names_as_text(command, write, tmp_path):
    (tmp_path / f"{NAME}.toml").write_text("pctr.bits = 12")
    source = write(log(700, items=8, propensities=True), f"{NAME}\x1b.jsonl")
    settings = [f"--set={setting}" for setting in MYOPIC]

    _, out, _ = command(source.name, *settings, "--compare", f"{NAME}.toml", "--report", "report.html")

    assert f"Backtest of {NAME}?.jsonl" in out
    with chromium() as browser:
        page, requests, backgrounds = browser.new_page(), [], set()
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        for scheme, width in (("light", 1_200), ("dark", 380)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            backgrounds.add(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
            assert page.evaluate("document.documentElement.scrollWidth") <= width

        assert (len(requests), len(backgrounds)) == (1, 2)
        assert NAME in page.inner_text("h1")
        assert page.get_by_role("rowheader", name=f"{NAME}.toml").count() >= 3
        assert page.locator("img, script").count() == 0
        assert page.locator("svg").count() == 5
        assert "cannot prove long-term lift" in page.inner_text("main")
