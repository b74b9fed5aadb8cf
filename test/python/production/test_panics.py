"""The harness must see a panic. Otherwise the fuzz and damage tests would accept one as an ordinary error."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.session import ROOT

PANICKING_TESTS = """
import contextlib, duckdb, pytest
pytestmark = pytest.mark.only("sqlite")

def test_expected_error(db):
    db.fails("CREATE TABLE t AS SELECT 1")

def test_ignored_error(db):
    with contextlib.suppress(duckdb.Error):
        db.run("CREATE TABLE t AS SELECT 1")

def test_error_in_a_result(db):
    db.run("CALL hog_maintain('lake')")

def test_no_panic(db):
    db.fails("FROM missing")
"""


def test_a_panic_in_another_process_fails_the_test(lake):
    shell = lake.shell({"HOGLAKE_FAILPOINTS": "commit.before_metadata=panic"})
    with pytest.raises(AssertionError, match="internal error in hoglake; please report it: fail point"):
        shell.run("CREATE TABLE t AS SELECT 1")
    assert shell.run("SELECT count(*) FROM hog_tables('lake')") == ["0"]


def test_a_panic_fails_the_test_wherever_it_goes(tmp_path: Path):
    (tmp_path / "test_inner.py").write_text(PANICKING_TESTS)
    variables = {
        "HOGLAKE_FAILPOINTS": "commit.before_metadata=panic,summary.before_commit=panic",
        "PYTHONPATH": f"{ROOT / 'test'}:{ROOT / 'python'}",
    }
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "-p", "no:cacheprovider", "-rA", "test_inner.py"]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert "3 failed, 1 passed" in run.stdout, run.stdout
    assert "PASSED test_inner.py::test_no_panic" in run.stdout
