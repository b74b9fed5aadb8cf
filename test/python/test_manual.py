"""The manual's examples run, and it names every function and setting."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.only("sqlite")


@pytest.mark.parametrize("page", ["README.md", "docs/sql.md", "docs/change-feed.md"])
def test_examples_run(db, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    db.run("USE memory; DETACH lake")
    examples = re.findall(r"```sql\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    for example in examples:
        db.run(example)
    assert db.value("SELECT count(*) FROM hog_tables('lake')") > 0


def test_every_function_and_setting_is_in_the_reference(db):
    names = db.rows(
        "SELECT function_name FROM duckdb_functions() WHERE starts_with(function_name, 'hog_')"
        "UNION SELECT name FROM duckdb_settings() WHERE starts_with(name, 'hoglake_')"
    )
    reference = (ROOT / "docs/sql.md").read_text()
    assert names
    assert [name for (name,) in names if not re.search(rf"`{name}\b", reference)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]
