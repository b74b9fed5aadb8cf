"""Files, connections and memory are bounded while a lake is open, and given back when it closes."""

import contextlib
import os
import re
import resource
import time
from pathlib import Path

import pytest

CONNECTIONS = "FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' "
OURS = CONNECTIONS + "AND application_name <> 'harness'"


def open_files(folder: Path) -> list[str]:
    targets = []
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(descriptor))
    return [target for target in targets if target.startswith(str(folder))]


def assert_released(lake):
    assert open_files(lake.folder) == []
    # A server process outlives its client's goodbye for a moment. One that never leaves ends in the test's timeout.
    while lake.catalog == "postgres" and lake.metadata(f"SELECT pid {OURS}"):
        time.sleep(0.01)


def use_everything(session):
    session.run("""
        CREATE TABLE t AS FROM range(10) r(i); DELETE FROM t WHERE i = 1; UPDATE t SET i = 0 WHERE i = 2;
        FROM t; FROM hog_scan('t'); FROM hog_snapshots('lake'); FROM hog_consume('t', 'reader');
        ALTER TABLE t ALTER i SET NOT NULL
    """)


@pytest.mark.timeout(60)
def test_closing_duckdb_releases_everything(lake, db):
    use_everything(db)
    db.run("PREPARE kept AS FROM t")
    committed = lake.stored_files()
    db.connect().run("BEGIN; INSERT INTO t VALUES (99)")
    db.close()
    assert_released(lake)
    assert lake.stored_files() == committed


@pytest.mark.timeout(60)
def test_detach_and_a_scan_without_attach_release_everything(lake, db):
    use_everything(db)
    db.run("USE memory; DETACH lake")
    assert_released(lake)
    assert db.value("SELECT count(*) FROM hog_scan(?, 't')", lake.location) == 9
    db.run("SELECT 1")
    assert_released(lake)


def test_a_running_query_outlives_detach(lake, db):
    db.run("CREATE TABLE t AS FROM range(500000) r(i); INSERT INTO t FROM t; DELETE FROM t WHERE i = 0")
    stream = db.connect().connection.execute("FROM lake.t")
    first = stream.fetchmany(10)
    db.run("USE memory; DETACH lake")
    assert len(first) + len(stream.fetchall()) == 999_998


@pytest.mark.only("postgres")
def test_connections_do_not_grow_with_statements(lake, db):
    use_everything(db)
    (before,) = lake.metadata(f"SELECT count(*) {OURS}")[0]
    for n in range(40):
        db.connect().run(f"CREATE TABLE t{n} (i INT); FROM information_schema.tables")
    assert lake.metadata(f"SELECT count(*) {OURS}")[0][0] <= before + 1


@pytest.mark.only("postgres")
def test_no_catalog_transaction_stays_open_between_statements(lake, db):
    db.run("BEGIN")
    use_everything(db)
    assert lake.metadata(f"SELECT DISTINCT state, xact_start {OURS}") == [("idle", None)]


@pytest.mark.only("postgres")
def test_a_lost_connection_is_made_again(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; BEGIN; INSERT INTO t VALUES (2)")
    # These are the connections to this test's own database.
    assert lake.metadata(f"SELECT pg_terminate_backend(pid, 10000) {OURS}")
    expected = [1, 2] if db.wins("COMMIT") else [1]
    assert db.column("FROM t") == expected


def test_ten_thousand_partitions_fit_the_memory_and_open_file_limits(lake):
    script = """
        SET memory_limit = '256MB';
        CREATE TABLE t (part INT, n BIGINT, filler VARCHAR) PARTITIONED BY (part);
        INSERT INTO t SELECT i % 10000, i, md5(i::VARCHAR) FROM range(300000) r(i);
        SELECT count(*), min(row_count), max(row_count), max(file_count) FROM hog_partitions('t');
        SELECT sum(n) FROM t WHERE part = 7;
    """
    (output,) = lake.run_in_processes(
        [f"{script}\n.shell grep VmHWM /proc/$PPID/status\n"],
        lambda pid: resource.prlimit(pid, resource.RLIMIT_NOFILE, (256, 256)),
    )
    assert {"10000,30,30,1", str(sum(range(7, 300_000, 10_000)))} < set(output.splitlines())
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", output)[1])
    assert peak_kb < 512 * 1024
