"""Writers in separate processes, and writers that have to wait."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import CONFLICT


def test_eight_processes_append_to_one_table(lake, db):
    db.run("CREATE TABLE t (writer INT, batch INT, n INT)")
    before = db.head()
    lake.run_in_processes(
        [
            ";\n".join(f"INSERT INTO t SELECT {writer}, {batch}, n FROM range(3) r(n)" for batch in range(10))
            for writer in range(8)
        ]
    )
    assert db.rows("SELECT count(*), count(DISTINCT (writer, batch, n)) FROM t") == [(240, 240)]
    assert db.column("SELECT rowid FROM t ORDER BY 1") == list(range(240))
    assert db.value(f"SELECT count(DISTINCT snapshot_id) FROM hog_changes('t', {before}, {db.head()})") == 80


@pytest.mark.parametrize("processes", [2, 6])
def test_processes_that_create_one_lake_at_once_all_succeed(lake, processes):
    lake.run_in_processes([f"CREATE TABLE t{n} AS SELECT {n} AS i" for n in range(processes)])
    assert lake.connect().column("SHOW TABLES") == [f"t{n}" for n in range(processes)]
    assert lake.metadata("SELECT count(*) FROM hog_catalog") == [(1,)]
    assert lake.metadata("SELECT name FROM hog_namespace") == [("main",)]


@pytest.mark.parametrize(
    ("statement", "table_of"),
    [("INSERT INTO t0 SELECT {n}", lambda n: 0), ("CREATE OR REPLACE TABLE t{n} AS SELECT {n} AS i", lambda n: n)],
    ids=["append", "replace"],
)
@pytest.mark.no_inline
def test_twenty_overlapping_writers_write_their_data_once(lake, db, statement, table_of):
    writers = [db.connect() for _ in range(10)] + [lake.connect() for _ in range(10)]
    for n in range(20):
        db.run(f"CREATE TABLE t{n} (i INT)")
    for n, writer in enumerate(writers):
        writer.run(f"BEGIN; {statement.format(n=n)}")
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda writer: writer.run("COMMIT"), writers))
    assert all(db.value(f"SELECT count(*) FROM t{table_of(n)} WHERE i = {n}") == 1 for n in range(20))
    assert len(lake.stored_files()) == 20


def test_retried_increments_lose_no_update(lake, db):
    db.run("CREATE TABLE counter AS SELECT 0 AS n")

    def increment_five_times(session):
        done = 0
        while done < 5:
            done += session.wins("UPDATE counter SET n = n + 1")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_five_times, [db.connect(), db.connect(), lake.connect(), lake.connect()]))
    assert db.rows("SELECT rowid, n FROM counter") == [(0, 20)]


def test_a_commit_waits_for_the_lock_while_readers_go_on(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    writer = lake.connect()
    with ThreadPoolExecutor(1) as pool:
        with lake.commit_lock():
            commit = pool.submit(writer.run, "INSERT INTO t VALUES (2)")
            with pytest.raises(TimeoutError):
                commit.result(timeout=0.5)
            assert db.column("FROM t") == [1]
            assert lake.connect().column("FROM t") == [1]
        commit.result()
    assert db.column("FROM t") == [1, 2]


def test_a_lock_that_is_never_freed_fails_the_commit_cleanly(lake, db):
    db.run("CREATE TABLE t (i INT); SET hoglake_lock_timeout = '100 ms'")
    with lake.commit_lock():
        db.fails("INSERT INTO t VALUES (1)", CONFLICT, "lock")
    assert lake.stored_files() == set()
    db.run("INSERT INTO t VALUES (2)")
    assert db.column("FROM t") == [2]


def test_a_killed_writer_leaves_no_trace_in_the_table(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    with pytest.raises(AssertionError, match="exit status -9"):
        lake.run_in_processes(["BEGIN;\nDELETE FROM t;\nINSERT INTO t VALUES (2);\n.shell kill -9 $PPID\nCOMMIT"])
    db.run("INSERT INTO t VALUES (3)")
    assert db.column("FROM t") == [1, 3]
