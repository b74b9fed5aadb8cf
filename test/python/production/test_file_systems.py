"""Lakes in folders with unusual names, and on file systems that lack a feature."""

import contextlib
import glob
import shutil
import subprocess

import pytest

from harness import Lake
from harness.bank import MAINTENANCE, Bank
from harness.servers import program
from harness.session import literal
from harness.shell import FailedError

pytestmark = pytest.mark.no_inline

# Each with a name that it would match as a glob pattern, or become as part of a URL.
NAMES = {
    "a[1]": "a1",
    "a[!b": "ac",
    "a*": "ab",
    "a?": "ab",
    "**": "a",
    "it's {a,b} i=1 #%41": "it's a i=1 #A",
}


@pytest.mark.parametrize("name", NAMES)
def test_a_path_is_never_taken_for_a_pattern(catalog, tmp_path, name):
    with contextlib.closing(Lake(catalog, tmp_path / name / "lake")) as lake:
        db = lake.connect()
        bank = Bank(db)
        bank.pay()

        # The commit reads the row ids of the compacted file.
        number, transfer = bank.transfer()
        writer = db.connect()
        writer.run(transfer.removesuffix("COMMIT"))
        assert db.column("SELECT status FROM hog_compact('accounts')") == ["compacted"]
        twin = tmp_path / NAMES[name] / "lake/data"
        shutil.copytree(lake.data_path, twin)
        copies = set(twin.rglob("*"))
        writer.run("COMMIT")
        bank.acknowledged.add(number)

        added = tmp_path / name / "added.parquet"
        db.run(f"COPY (SELECT 1 AS n) TO {literal(added)}; CREATE TABLE t (n INTEGER)")
        db.run(f"COPY (SELECT 2 AS n) TO {literal(tmp_path / NAMES[name] / added.name)}")
        db.run("CALL hog_add_files('t', ?)", glob.escape(str(added)))
        assert db.rows("SELECT n, _hog_file FROM t") == [(1, str(added))]

        orphan = next(iter(lake.stored_files())).with_stem("01900000-0000-7000-8000-000000000000")
        shutil.copy(added, orphan)
        db.run("; ".join(MAINTENANCE))
        db.run("CALL hog_cleanup('lake', orphans := true, older_than := now())")
        assert not orphan.exists()
        assert set(twin.rglob("*")) == copies
        bank.audit(lake.connect())


def test_a_backslash_in_the_data_path_is_refused(lake, tmp_path):
    """DuckDB would make and list the folder a/b in its place."""
    path = tmp_path / "a\\b"
    lake.detached().fails(lake.attach_sql(f"DATA_PATH {literal(path)}"), "backslash")
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(("error", "commits"), [("EINVAL", True), ("EIO", False)])
def test_a_folder_that_cannot_be_synced(lake, db, tmp_path, error, commits):
    """A file system may lack the call, but a failed write is still an error."""
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    (file,) = lake.stored_files()
    trace = tmp_path / "trace"
    only_folders = [f"--trace-path={folder}" for folder in file.parents[:5]]
    tracer = [program("strace"), "-f", "-o", str(trace), *only_folders, f"--inject=fsync:error={error}"]
    if subprocess.run([*tracer, "true"], capture_output=True).returncode:
        pytest.skip("strace may not trace here")
    shell = lake.shell(wrapper=tracer)
    with contextlib.nullcontext() if commits else pytest.raises(FailedError, match="cannot sync"):
        shell.run("INSERT INTO t VALUES (2); CREATE TABLE u AS FROM t")
    shell.process.communicate()
    assert "(INJECTED)" in trace.read_text()
    assert db.column("FROM t ORDER BY i") == ([1, 2] if commits else [1])
