"""The background worker of ATTACH ... (MAINTENANCE), and maintenance that runs for long."""

import contextlib
import itertools
import os
import re
from pathlib import Path

import pytest

from harness import BAD_INPUT
from harness.servers import wait_until
from harness.upkeep import ago, call, count, files_of, violations

pytestmark = pytest.mark.timeout(120)


def workers() -> int:
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text())
    return sum(name.startswith("hoglake-maint") for name in names)


def tended(lake):
    session = lake.connect(f"{lake.options}, MAINTENANCE true")
    session.run("SET hoglake_maintenance_interval = '20 milliseconds'; SET hoglake_cleanup_grace = '0 seconds'")
    return session


def test_the_worker_tends_a_lake_that_is_being_written(lake):
    db = tended(lake)
    db.run("CREATE TABLE t (i INTEGER); CALL hog_set_retention('lake', INTERVAL 1 SECOND)")
    for i in range(20):
        db.run(f"INSERT INTO t VALUES ({i}), (-1); DELETE FROM t WHERE i = -1")
        if i == 11:
            wait_until(lake.stored_files)
    # The last files may be too few to merge, and then stay inline.
    stored = "SELECT path FROM hog_files('t') WHERE NOT inline"
    wait_until(lambda: len(files_of(db, "t")) < 5 and lake.stored_files() == set(map(Path, db.column(stored))))
    assert db.column("FROM t ORDER BY i") == list(range(20))
    assert db.column("SELECT DISTINCT run_trigger FROM hog_maintenance_runs('lake')") == ["loop"]
    assert violations(db) == {}


def test_the_worker_refreshes_views_and_removes_duplicates(lake):
    db = tended(lake)
    db.run("""
        CREATE TABLE t (k INTEGER, v INTEGER) WITH (dedup_key = 'k');
        CREATE MATERIALIZED VIEW sums REFRESH EVERY '1 second' AS SELECT k, sum(v) AS v FROM t GROUP BY k;
        INSERT INTO t VALUES (1, 10); INSERT INTO t VALUES (1, 20)
    """)
    wait_until(lambda: db.rows("FROM sums") == [(1, 20)])
    wait_until(lambda: db.rows("FROM hog_scan('t', dedup := false)") == [(1, 20)])


def test_the_worker_leaves_the_snapshot_that_was_just_replaced(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; CALL hog_set_retention('lake', INTERVAL 1 DAY)")
    lake.metadata("UPDATE hog_snapshot SET snapshot_time = ?", ago(lake, days=2))
    reader = lake.connect()
    reader.run("BEGIN")
    held = reader.head()
    db.run("TRUNCATE t")
    tending = lake.connect(f"{lake.options}, MAINTENANCE true")
    wait_until(lambda: count(lake, "hog_maintenance_summary"))
    assert call(db, "hog_status('lake')").earliest_snapshot_id == held
    assert reader.column("FROM t") == [1]
    tending.run("SET hoglake_cleanup_grace = '0 seconds'; SET hoglake_maintenance_interval = '20 milliseconds'")
    lake.metadata("UPDATE hog_snapshot SET snapshot_time = ?", ago(lake, days=2))
    wait_until(lambda: not lake.stored_files())


@pytest.mark.parametrize("ending", ["detach", "close", "replace"])
def test_the_worker_stops(lake, ending):
    wait_until(lambda: workers() == 0)
    db = tended(lake)
    wait_until(lambda: count(lake, "hog_maintenance_summary") == 1)
    # A thread that the worker starts has the worker's name for a moment.
    wait_until(lambda: workers() == 1)
    # This transaction keeps the catalog alive after it is detached.
    db.connect().run("BEGIN; SHOW TABLES")
    match ending:
        case "detach":
            db.run("USE memory; DETACH lake")
        case "replace":
            db.run("USE memory; ATTACH OR REPLACE ':memory:' AS lake")
        case _:
            db.close()
    wait_until(lambda: workers() == 0)


def test_closing_in_the_middle_of_any_task_is_safe(lake, db):
    db.run("CREATE TABLE t (i INTEGER)")
    for attempt in range(3):
        db.run("; ".join(["INSERT INTO t FROM range(1000)"] * 6))
        other = tended(lake)
        wait_until(lambda: count(lake, "hog_compaction_claim") or len(files_of(db, "t")) < 5)
        other.close()
        wait_until(lambda: workers() == 0)
        assert db.value("SELECT count(*) FROM t") == 6000 * (attempt + 1)
    assert violations(db) == {}


def test_queries_go_on_while_the_worker_waits_and_it_backs_off(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; CALL hog_set_retention('lake', INTERVAL 1 DAY)")
    lake.metadata("UPDATE hog_snapshot SET snapshot_time = ?", ago(lake, days=2))
    # Expiry cannot succeed while this table is away.
    lake.metadata("ALTER TABLE hog_sort_spec RENAME TO away")
    other = tended(lake)
    failures = (
        "SELECT epoch_ms(finished_at) FROM hog_maintenance_runs('lake') WHERE task = 'expiry' AND status = 'failed'"
    )
    wait_until(lambda: len(other.column(failures)) >= 5)
    pauses = [later - earlier for earlier, later in itertools.pairwise(other.column(failures))]
    assert all(pause >= 39 << doubled for doubled, pause in enumerate(pauses)), pauses
    assert count(lake, "hog_maintenance_summary") == 1
    with lake.commit_lock() as writer:
        writer("ALTER TABLE away RENAME TO hog_sort_spec")
    wait_until(lambda: call(other, "hog_status('lake')").earliest_snapshot_id == db.head())

    db.run("INSERT INTO t VALUES (2)")
    with lake.commit_lock():
        assert other.value("SELECT sum(i) FROM t") == 3
        other.run("USE memory; DETACH lake")


def test_a_read_only_lake_has_no_worker(lake, db):
    lake.detached().fails(lake.attach_sql("READ_ONLY, MAINTENANCE true"), BAD_INPUT, "MAINTENANCE")


def test_maintenance_with_nothing_to_do_levels_off(lake, db):
    columns = ", ".join(f"{n} AS c{n}" for n in range(300))
    db.run(f"CREATE TABLE wide AS SELECT {columns}; CREATE MATERIALIZED VIEW total AS SELECT sum(c1) AS n FROM wide")
    db.run("CREATE VIEW narrow AS SELECT c2 FROM wide; CALL hog_set_retention('lake', INTERVAL 1 DAY); CHECKPOINT lake")
    receipts = count(lake, "hog_commit_receipt")
    passes = "CHECKPOINT lake;\n" * 60
    memory = ".shell grep RssAnon /proc/$PPID/status\n"
    (output,) = lake.run_in_processes([f"{passes}{memory}{passes * 3}{memory}"])
    warm, later = map(int, re.findall(r"(\d+) kB", output))
    assert later - warm < 1024
    assert (count(lake, "hog_maintenance_run"), count(lake, "hog_commit_receipt")) == (0, receipts)
    assert lake.metadata("SELECT generation FROM hog_maintenance_summary") == [(1,)]


@pytest.mark.timeout(0 if "HOGLAKE_TEST_INSERTS" in os.environ else 120)
def test_memory_levels_off_under_small_inserts_into_a_wide_table(lake, db):
    """HOGLAKE_TEST_INSERTS=20000 makes it a soak test."""
    inserts = int(os.environ.get("HOGLAKE_TEST_INSERTS", 200))
    db.run(f"CREATE TABLE wide ({', '.join(f'c{n} INTEGER' for n in range(300))})")
    quarter = "".join(f"INSERT INTO wide (c0, c299) VALUES ({n}, {n});\n" for n in range(inserts // 4))
    memory = ".shell grep RssAnon /proc/$PPID/status\n"
    # Each thread's allocator grows by megabytes when that thread first writes a file.
    (output,) = lake.run_in_processes([f"SET threads = 1;\n{(quarter + memory) * 4}"])
    sizes = [int(size) for size in re.findall(r"(\d+) kB", output)]
    # The file list grows until it fills the cache. The statistics of 300 columns a file must not. A leak would show in
    # every quarter, whereas the allocator grows now and then.
    assert min(later - earlier for earlier, later in itertools.pairwise(sizes)) < 512 + inserts // 4
    assert db.value("SELECT count(*) FROM wide") == inserts
