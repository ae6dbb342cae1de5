import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_settings_page_is_up_to_date():
    writer = runpy.run_path(str(ROOT / "docs" / "write_settings.py"))

    assert writer["PAGE"].read_text(encoding="utf-8") == writer["page"](), "run `make docs`"


def test_every_link_between_pages_leads_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))]

    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
