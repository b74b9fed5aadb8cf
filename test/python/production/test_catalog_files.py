"""Whatever else touches the files of a SQLite catalog, no acknowledged commit is lost."""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Lake, literal
from harness.servers import program, wait_until
from harness.shell import FailedError

pytestmark = pytest.mark.only("sqlite")

ROWS = "SELECT i FROM t ORDER BY i"


def copy_the_folder(lake, db, scratch):
    shutil.copytree(lake.folder, scratch / "copy", dirs_exist_ok=True)


def back_up_with_sqlite3(lake, db, scratch):
    with contextlib.closing(sqlite3.connect(lake.sqlite_file)) as other:
        other.execute("VACUUM INTO ?", [str(scratch / "backup.sqlite")])


def read_blobs(lake, db, scratch):
    db.run(f"SELECT sum(octet_length(content)) FROM read_blob({literal(f'{lake.folder}/**')})")


def add_the_folder(lake, db, scratch):
    db.fails(f"CALL hog_add_files('t', {literal(f'{lake.folder}/*')})", "catalog.sqlite")


@pytest.mark.parametrize("read", [copy_the_folder, back_up_with_sqlite3, read_blobs, add_the_folder])
def test_the_attached_process_reads_its_own_catalog(lake, db, tmp_path, read):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    read(lake, db, tmp_path)
    lake.run_in_processes(["FROM t"])
    db.run("INSERT INTO t VALUES (2)")
    lake.run_in_processes(["INSERT INTO t VALUES (3)"])
    assert db.column(ROWS) == [1, 2, 3]
    db.close()
    assert lake.connect().column(ROWS) == [1, 2, 3]
    assert lake.metadata("PRAGMA integrity_check") == [("ok",)]


def test_a_backup_thread_does_not_unlock_a_commit(lake, db):
    db.run("CREATE TABLE t (i INTEGER)")
    done = threading.Event()

    def read_all_the_time():
        while not done.wait(0.0002):
            for file in lake.folder.glob("catalog.sqlite*"):
                file.open("rb").close()

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read_all_the_time)
        others = pool.submit(lake.run_in_processes, [";\n".join(f"INSERT INTO t VALUES ({i})" for i in range(100))])
        count = 100
        try:
            while not others.done() or count < 200:
                db.run(f"INSERT INTO t VALUES ({count})")
                count += 1
        finally:
            done.set()
        reader.result()
        others.result()
    assert lake.connect().column(ROWS) == list(range(count))
    assert lake.metadata("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("deleted", [["-wal"], ["-shm"], ["-wal", "-shm"]])
def test_side_files_that_are_deleted_under_an_attached_lake(lake, db, deleted):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    for suffix in deleted:
        os.remove(f"{lake.sqlite_file}{suffix}")
    db.run("INSERT INTO t VALUES (2)")
    lake.run_in_processes(["INSERT INTO t VALUES (3)"])
    assert db.column(ROWS) == [1, 2, 3]
    db.close()
    assert lake.connect().column(ROWS) == [1, 2, 3]


def test_a_lake_that_is_moved_away_is_not_created_again(lake, db, tmp_path):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    lake.folder.rename(tmp_path / "moved")
    lake.folder.mkdir()
    db.fails("INSERT INTO t VALUES (2)", "moved or deleted")
    assert list(lake.folder.iterdir()) == []
    db.close()
    with contextlib.closing(Lake("sqlite", tmp_path / "moved")) as moved:
        assert moved.connect().column(ROWS) == [1]


@pytest.mark.parametrize("failures", ["1", "1+"], ids=["once", "for good"])
def test_a_failed_sync_of_the_log_and_then_a_kill(lake, db, failures):
    """Recovery replays whatever the log holds, so a commit that is said not to have landed must be gone from it."""
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    tracer = [program("strace"), "-f", "-o", os.devnull, "-P", f"{lake.sqlite_file}-wal"]
    tracer += ["-e", f"inject=fsync,fdatasync:error=EIO:when={failures}"]
    if subprocess.run([*tracer, "true"], capture_output=True).returncode:
        pytest.skip("strace may not trace here")
    shell = lake.shell(wrapper=tracer)
    shell.run("SET threads = 1")
    db.close()
    with pytest.raises(FailedError) as failure:
        shell.run("INSERT INTO t VALUES (2)")
    with open(f"/proc/{shell.process.pid}/task/{shell.process.pid}/children") as children:
        os.kill(int(children.read()), 9)
    shell.process.wait()
    found = lake.connect().column(ROWS)
    if failures == "1":
        assert ("was not committed" in str(failure.value), found) == (True, [1])
    else:
        assert "unknown whether the transaction committed" in str(failure.value)
        assert found in ([1], [1, 2])


@pytest.mark.parametrize("byte", [2**40, 2**40 + 2**32 - 1])
def test_a_second_machine_is_refused(lake, db, byte):
    """There is no network file system here, so this takes the lock that one would pass on from another kernel."""
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    with lake.sqlite_file.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0))
        for options in ("", "READ_ONLY"):
            lake.detached().fails(lake.attach_sql(options), "another machine", "Postgres")
        found = fcntl.fcntl(file, fcntl.F_OFD_GETLK, struct.pack("hhqqi", fcntl.F_WRLCK, os.SEEK_SET, 2**40, 2**32, 0))
        assert struct.unpack("hhqqi", found)[0] == fcntl.F_RDLCK, "the other machine must see this one too"
    assert lake.connect().column(ROWS) == [1]


def wait_for_the_checkpoint(lake, db):
    """From then on `catalog.sqlite` alone is the whole catalog."""

    def latest():
        file_alone = sqlite3.connect(f"file:{lake.sqlite_file}?immutable=1", uri=True)
        with contextlib.closing(file_alone), contextlib.suppress(sqlite3.DatabaseError):
            return file_alone.execute("SELECT last_snapshot_id FROM hog_catalog").fetchone()[0]

    wait_until(lambda: latest() == db.head())
    time.sleep(0.3)


@pytest.mark.parametrize("restore", ["tar -C {backup} -c . | tar -C {lake} -x", "cp -a {backup}/. {lake}"])
@pytest.mark.parametrize("first", ["attached", "new"])
@pytest.mark.parametrize("backup_is_attached", [False, True])
def test_a_backup_is_unpacked_over_an_attached_lake(lake, tmp_path, restore, first, backup_is_attached):
    db = lake.connect()
    db.run("CREATE TABLE t AS FROM range(3) r(i); INSERT INTO t VALUES (3)")
    if not backup_is_attached:
        db.close()
    shutil.copytree(lake.folder, tmp_path / "backup")
    db = db if backup_is_attached else lake.connect()
    db.run("INSERT INTO t VALUES (100); DELETE FROM t WHERE i < 2; CREATE TABLE u AS FROM t")
    wait_for_the_checkpoint(lake, db)
    subprocess.run(restore.format(backup=tmp_path / "backup", lake=lake.folder), shell=True, check=True)
    sessions = [db, lake.connect()] if first == "new" else [db]
    sessions[-1].run("INSERT INTO t VALUES (4)")
    db.run("INSERT INTO t VALUES (5)")
    for session in sessions:
        assert (session.column(ROWS), session.column("SHOW TABLES")) == ([0, 1, 2, 3, 4, 5], ["t"])
        session.close()
    assert lake.connect().column(ROWS) == [0, 1, 2, 3, 4, 5]
    assert lake.metadata("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize("links", ["-al", "-rs"])
def test_a_copy_made_of_links_cannot_write(lake, db, tmp_path, links):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    db.close()
    subprocess.run(["cp", links, lake.folder, tmp_path / "copy"], check=True)
    copy = lake.closing(Lake("sqlite", tmp_path / "copy"))
    copy.detached().fails(copy.attach_sql(), "link", "real copy")
    assert copy.connect("READ_ONLY").column(ROWS) == [1]
