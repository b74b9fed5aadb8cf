"""Ctrl-C ends every wait for the catalog, and the connection works afterwards.

Nothing here is timed. Whatever blocks a statement stays until the statement has ended.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

from harness import Lake
from harness.servers import LOOPBACK, wait_until
from harness.session import ROOT

BACKENDS = "SELECT pid FROM pg_stat_activity WHERE application_name = 'hoglake' AND datname = current_database()"
WAITERS = "SELECT pid FROM pg_locks WHERE NOT granted AND pid IN (" + BACKENDS + ")"
WRITES = [
    "INSERT INTO t VALUES (2)",
    "DELETE FROM t",
    "CREATE VIEW v AS FROM t",
    "CALL hog_set_retention('lake', INTERVAL 1 DAY)",
    "CALL hog_expire('lake', older_than := now())",
]
READS = [
    "FROM t",
    "SHOW TABLES",
    "FROM hog_snapshots('lake')",
    "FROM hog_changes('t', 0, 1)",
    "FROM hog_verify('lake')",
    "CHECKPOINT lake",
]


def assert_interruptible(db, sql):
    pool = ThreadPoolExecutor(1)
    running = pool.submit(db.run, sql)
    time.sleep(0.2)
    # Again and again, as DuckDB forgets an interrupt that comes before the statement has begun.
    wait_until(lambda: db.connection.interrupt() or running.done())
    # A commit that fails for any reason is a transaction error.
    with pytest.raises(duckdb.Error, match="Interrupted"):
        running.result()


@contextlib.contextmanager
def stopped_backends(lake):
    backends = [pid for (pid,) in lake.metadata(BACKENDS)]
    for pid in backends:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in backends:
            os.kill(pid, signal.SIGCONT)


@pytest.fixture
def own_lake(own_postgres, tmp_path):
    with contextlib.closing(Lake("postgres", tmp_path / "lake", server=own_postgres.conninfo)) as lake:
        yield lake


def test_behind_the_commit_lock(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; SET hoglake_lock_timeout = '1 hour'")
    head, files = db.head(), lake.stored_files()
    with lake.commit_lock():
        for sql in WRITES:
            assert_interruptible(db, sql)
        if lake.catalog == "postgres":
            wait_until(lambda: not lake.metadata(WAITERS))
    assert (db.head(), lake.stored_files()) == (head, files)
    db.run("INSERT INTO t VALUES (3)")
    assert db.column("FROM t") == [1, 3]


def test_behind_a_backend_that_is_stopped(own_lake):
    db = own_lake.connect()
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    for sql in READS + WRITES:
        assert db.column("FROM t") == [1]
        with stopped_backends(own_lake):
            assert_interruptible(db, sql)


def test_in_the_middle_of_a_transaction(own_lake):
    own_lake.connect().run("CREATE TABLE t AS SELECT 1 AS i")
    for prelude, sql in [("FROM hog_current_snapshot('lake')", "FROM t"), ("INSERT INTO t VALUES (2)", "COMMIT")]:
        db = own_lake.connect()
        db.run(f"BEGIN; {prelude}")
        with stopped_backends(own_lake):
            assert_interruptible(db, sql)
    assert own_lake.connect().column("FROM t") == [1]


def test_while_a_server_does_not_answer_the_login(own_lake):
    db = own_lake.detached()
    with socket.create_server((LOOPBACK, 0)) as mute:
        location = f"postgres:host={LOOPBACK} port={mute.getsockname()[1]} connect_timeout=0"
        assert_interruptible(db, f"ATTACH 'hoglake:{location}' AS lake")
        assert_interruptible(db, f"FROM hog_scan('{location}', 't')")


def test_a_commit_that_waits_for_a_standby_is_reported_as_unknown(own_lake):
    db = own_lake.connect()
    db.run("CREATE TABLE t AS SELECT 1 AS i")

    def wait_for(standbys):
        own_lake.metadata(f"ALTER SYSTEM SET synchronous_standby_names = '{standbys}'")
        own_lake.metadata("SELECT pg_reload_conf()")
        wait_until(lambda: own_lake.metadata("SHOW synchronous_standby_names") == [(standbys,)])

    own_lake.metadata(
        f"ALTER DATABASE {own_lake.metadata('SELECT current_database()')[0][0]} SET synchronous_commit = on"
    )
    db = own_lake.connect()
    wait_for("absent")
    try:
        running = ThreadPoolExecutor(1).submit(db.run, "INSERT INTO t VALUES (2)")
        wait_until(lambda: own_lake.metadata(f"{BACKENDS} AND wait_event = 'SyncRep'"))
        db.connection.interrupt()
        with pytest.raises(duckdb.Error, match="unknown whether"):
            running.result()
    finally:
        wait_for("")
    wait_until(lambda: db.column("FROM t") == [1, 2])


CHILD = """
import sys, time, hoglake
con = hoglake.connect(sys.argv[1], setup="SET hoglake_lock_timeout = '1 hour'")
print("attached", flush=True)
for sql in sys.stdin:
    try:
        try:
            con.execute(sql).fetchall()
        finally:
            time.sleep(0.01)  # Python's own handler has had the signal too.
        print("finished", flush=True)
    except BaseException as error:
        print("interrupted" if "interrupt" in repr(error).lower() else repr(error), flush=True)
"""


def test_a_real_signal_in_python(lake, db):
    """Python's client looks for signals only between tasks, and never while it binds or commits."""
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    with subprocess.Popen([sys.executable, "-c", CHILD, lake.location], env=variables, **pipes) as child:

        def answer(sql, interrupt):
            print(sql, file=child.stdin, flush=True)
            if interrupt:
                time.sleep(1)
                child.send_signal(signal.SIGINT)
            return child.stdout.readline().strip()

        try:
            assert child.stdout.readline() == "attached\n"
            with lake.commit_lock() as holder:
                assert {answer(sql, interrupt=True) for sql in WRITES} == {"interrupted"}
                if lake.catalog == "postgres":
                    holder("LOCK TABLE hog_catalog")
                    assert {answer(sql, interrupt=True) for sql in READS} == {"interrupted"}
            assert answer("INSERT INTO t VALUES (3)", interrupt=False) == "finished"
        finally:
            child.kill()
    assert db.column("FROM t") == [1, 3]
