"""The manual's examples run, and its reference is complete."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import Session, literal
from harness.packages import cli
from harness.session import EXTENSION

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/sql.md").read_text()
END_OF_BLOCK = "@@@"
pytestmark = pytest.mark.only("sqlite")


def examples(page, language):
    """Each block, with the reason for not running it if the page gives one."""
    return re.findall(rf"(?:<!-- not run: ([^\n]+) -->\n)?^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def pages_with(language):
    return pytest.mark.parametrize("page", [it for it in PAGES if examples(it, language)], ids=lambda it: it.name)


def assert_stays_here(example):
    assert not re.search(r"(?i)postgres(ql)?:|\w://|\bINSTALL\b", example), "mark it with <!-- not run: why -->"


@pages_with("sql")
def test_sql_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(Session.with_hoglake()) as db:
        for excuse, example in examples(page, "sql"):
            if excuse:
                assert db.connection.extract_statements(example)
            else:
                assert_stays_here(example)
                # One by one, as the client fetches only the last result of a script.
                for statement in db.connection.extract_statements(example):
                    db.connection.execute(statement).fetchall()


@pytest.mark.parametrize("page", [it for it in PAGES if "```\n\n```text" in it.read_text()], ids=lambda it: it.name)
def test_shown_output_is_what_the_cli_prints(page, tmp_path):
    block = r"((?:(?!```).*\n)*)```"
    found = re.findall(rf"(<!-- not run.*\n)?^```sql\n{block}\n(?:\n```text\n{block})?", page.read_text(), re.M)
    blocks = [(sql, shown) for excuse, sql, shown in found if not excuse]
    script = "".join(f"{sql}.print {END_OF_BLOCK}\n" for sql, _ in blocks)
    assert_stays_here(script)
    command = [cli(), "-unsigned", "-bail", "-cmd", f"LOAD {literal(EXTENSION)}"]
    output = subprocess.check_output(command, input=script, text=True, cwd=tmp_path, env=os.environ | {"TZ": "UTC"})
    for (sql, shown), printed in zip(blocks, output.split(END_OF_BLOCK + "\n")[:-1], strict=True):
        assert not shown or shown == re.sub(r" +\n", "\n", printed), sql


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = "\n".join(example for excuse, example in examples(page, "python") if not excuse)
    assert_stays_here(program)
    exec(program, {})


def test_the_reference_has_every_function_with_its_arguments(db):
    functions = db.rows("SELECT function_name, parameters FROM duckdb_functions() WHERE function_name ^@ 'hog_'")
    shown = [(name, set(re.findall(r"\w+", inside))) for name, inside in re.findall(r"`(hog_\w+)\((.*?)\)`", REFERENCE)]
    assert {name for name, _ in shown} == {name for name, _ in functions}
    missing = [it for it in functions if not any(name == it[0] and words >= set(it[1]) for name, words in shown)]
    assert missing == []


def test_the_reference_has_every_option_and_setting(db):
    def offered(mistake):
        return re.split(", | and ", re.search("the options are (.*)", db.fails(mistake))[1])

    settings = db.column("SELECT name FROM duckdb_settings() WHERE name ^@ 'hoglake_'")
    assert sorted(settings) == sorted(re.findall(r"^\| `(hoglake_\w+)`", REFERENCE, re.M))
    options = offered("ATTACH 'hoglake:' AS other (UNKNOWN 1)") + offered("CREATE TABLE t (i INT) WITH (unknown = 1)")
    assert [name for name in options if f"`{name}`" not in REFERENCE] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[0].read_text(), re.M))
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} <= listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]
