"""Materialized views beside maintenance, other processes and crashes."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait

import duckdb
import pytest

from harness import literal
from harness.packages import cli
from harness.session import EXTENSION

QUERY = "SELECT k, sum(x) AS s, count(*) AS n FROM t GROUP BY k"
EXPIRE = "CALL hog_expire('lake', older_than := now() + INTERVAL 1 HOUR)"


@pytest.fixture
def view(db):
    db.run("CREATE TABLE t AS SELECT i % 3 AS k, i AS x FROM range(9) r(i); CREATE TABLE other (i INT)")
    db.run(f"CREATE MATERIALIZED VIEW v AS {QUERY}")


pytestmark = pytest.mark.usefixtures("view")


def assert_current(db, name="v"):
    assert db.rows(f"FROM {name} ORDER BY ALL") == db.rows(f"{QUERY} ORDER BY ALL")


def strategy(db, name="v"):
    return db.value(f"SELECT strategy FROM hog_refresh('{name}')")


def pins(lake):
    return lake.metadata("SELECT consumer_id, committed_snapshot FROM hog_consumer_offset")


def floor(lake):
    return lake.metadata("SELECT earliest_snapshot_id FROM hog_catalog")[0][0]


def stale(db):
    return set(db.column("SELECT view_name FROM hog_materialized_views('lake') WHERE stale"))


def test_a_stale_view_holds_the_floor_until_it_is_refreshed(lake, db):
    created = db.head()
    db.run("DELETE FROM t WHERE x < 4; INSERT INTO t VALUES (5, 5); INSERT INTO other VALUES (1)")
    db.run(EXPIRE)
    assert floor(lake) < created
    read = db.head()
    assert strategy(db) == "incremental"
    assert_current(db)
    db.run(EXPIRE)
    assert floor(lake) >= read


@pytest.mark.parametrize("step", ["CALL hog_refresh('v')", "CALL hog_maintain('lake')"])
def test_pins_advance_while_the_sources_are_unchanged(lake, db, step):
    db.run("INSERT INTO other VALUES (1)")
    head = db.head()
    db.run(step)
    assert [snapshot for _, snapshot in pins(lake)] == [head]
    db.run(f"{EXPIRE}; DELETE FROM t WHERE x = 1")
    assert strategy(db) == "incremental"
    assert_current(db)


def test_pins_follow_a_rename_and_a_replaced_source(lake, db):
    db.run("ALTER MATERIALIZED VIEW v RENAME TO w; CREATE OR REPLACE TABLE t AS FROM t")
    head = db.head()
    assert strategy(db, "w") == "full"
    ((name, snapshot),) = pins(lake)
    assert name.startswith("hoglake:view:main.w:")
    assert snapshot == head


def test_nothing_of_a_dropped_view_stays_but_its_archive(lake, db):
    db.run(
        "CREATE SCHEMA s; CREATE MATERIALIZED VIEW s.top AS SELECT k, max(x) AS m FROM t GROUP BY k ORDER BY m LIMIT 1"
    )
    db.run("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM t HAVING n > 0")
    assert len(pins(lake)) == 2
    db.run("DROP VIEW v; DROP SCHEMA s CASCADE")
    assert pins(lake) == lake.metadata("SELECT * FROM hoglake_materialized_view") == []
    assert lake.metadata("SELECT count(*) FROM hog_table WHERE dropped_snapshot IS NULL") == [(2,)]


def test_a_view_below_the_floor_refreshes_in_full(db):
    db.run("DELETE FROM t WHERE x < 4; INSERT INTO other VALUES (1); INSERT INTO other VALUES (2)")
    db.run(f"CALL hog_set_retention('lake', INTERVAL 1 DAY, consumer_floor := false); {EXPIRE}")
    assert stale(db) == {"v"}
    assert strategy(db) == "full"
    assert_current(db)


def test_compacting_a_source_or_the_view_is_no_change(db):
    for k in range(10, 16):
        db.run(f"INSERT INTO t VALUES ({k}, 1); REFRESH MATERIALIZED VIEW v")
    db.run("CALL hog_compact('lake')")
    assert [db.value(f"SELECT count(*) FROM hog_files('{name}')") for name in "tv"] == [1, 1]
    assert strategy(db) == "skipped"
    db.run("UPDATE t SET k = 0 WHERE k = 12")
    assert strategy(db) == "incremental"
    assert_current(db)


def test_refreshes_leave_few_files_and_an_exact_change_feed(db):
    start = db.head()
    for k in range(10, 30):
        db.run(f"INSERT INTO t VALUES ({k}, 1); REFRESH MATERIALIZED VIEW v")
        assert db.value("SELECT count(*) FROM hog_files('v')") < 8
    assert_current(db)
    changes = db.rows(f"SELECT change_type, k FROM hog_changes('v', {start}, {db.head()}) ORDER BY k")
    assert changes == [("insert", k) for k in range(10, 30)]


def test_a_source_that_had_another_name_is_read_in_full(db):
    db.run("CREATE VIEW plain AS FROM t")
    db.run("CREATE MATERIALIZED VIEW pairs AS SELECT count(*) AS n FROM plain a JOIN plain b USING (k)")
    db.run("ALTER TABLE t RENAME TO u; CREATE OR REPLACE VIEW plain AS FROM u; INSERT INTO u VALUES (0, 0)")
    assert db.column("SELECT strategy FROM hog_refresh('pairs', mode := 'incremental')") == ["full"]
    assert db.column("FROM pairs") == [34]


def test_a_refresh_survives_a_compaction_of_its_view(db):
    db.run("INSERT INTO t VALUES (7, 1); REFRESH MATERIALIZED VIEW v; INSERT INTO t VALUES (7, 2), (0, 1)")
    db.run("BEGIN; REFRESH MATERIALIZED VIEW v")
    assert db.connect().rows("CALL hog_compact('v')")
    db.run("COMMIT")
    assert_current(db)


def test_maintenance_refreshes_what_is_due_in_dependency_order(db):
    db.run(f"CREATE MATERIALIZED VIEW due REFRESH EVERY '1 microsecond' AS {QUERY}")
    db.run("CREATE MATERIALIZED VIEW above REFRESH EVERY '1 microsecond' AS FROM due")
    db.run(f"CREATE MATERIALIZED VIEW later REFRESH EVERY '1 hour' AS {QUERY}")
    db.run("CREATE MATERIALIZED VIEW broken REFRESH EVERY '1 microsecond' AS FROM other; DROP TABLE other")
    db.run("INSERT INTO t VALUES (0, 100); CALL hog_maintain('lake')")
    assert stale(db) == {"v", "later", "broken"}
    assert_current(db, "above")
    assert db.column("SELECT view_name FROM hog_refresh_history('lake') WHERE error IS NOT NULL") == ["broken"]

    db.run("ALTER MATERIALIZED VIEW due SET REFRESH MANUAL")
    db.run("ALTER MATERIALIZED VIEW later SET REFRESH EVERY '1 microsecond'")
    db.fails("INSERT INTO t VALUES (0, 100); CHECKPOINT lake", 'cannot refresh materialized view "broken"')
    assert stale(db) == {"v", "broken"}


def test_the_background_worker_refreshes_under_the_views_settings(lake, db):
    db.run("CREATE TABLE events (ts TIMESTAMPTZ); SET TimeZone = 'Asia/Tokyo'")
    db.run("CREATE MATERIALIZED VIEW hours REFRESH EVERY '1 microsecond' AS SELECT hour(ts) AS h FROM events")
    db.run("INSERT INTO events VALUES ('2024-01-01 00:00:00+00')")
    lake.connect("MAINTENANCE true")
    deadline = time.monotonic() + 60
    while not db.rows("FROM hours") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert db.column("FROM hours") == [9]


def test_racing_refreshes_apply_each_change_once(lake, db):
    db.run("CREATE MATERIALIZED VIEW copy AS FROM t")

    def work(session):
        for step in range(8):
            session.run(f"INSERT INTO t VALUES ({step % 4}, {step})")
            session.wins("CALL hog_refresh('copy', mode := 'incremental')")
            session.wins("CALL hog_refresh('v', mode := 'incremental')")

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [lake.connect(), lake.connect(), db.connect()]))
    db.run("CALL hog_refresh('lake', mode := 'incremental')")
    assert_current(db)
    assert db.rows("FROM copy ORDER BY ALL") == db.rows("FROM t ORDER BY ALL")


@pytest.mark.parametrize(
    ("point", "lands"), [("refresh.after_program", False), ("commit.before_metadata", False), ("commit.reply", True)]
)
def test_a_crash_leaves_rows_position_and_archive_together(lake, db, point, lands, monkeypatch):
    db.run("INSERT INTO t VALUES (0, 100)")
    before = db.rows("FROM v ORDER BY ALL")
    script = f"LOAD {literal(EXTENSION)};\n{lake.attach_sql()};\nREFRESH MATERIALIZED VIEW lake.v;\n"
    with monkeypatch.context() as patch:
        patch.setenv("HOGLAKE_FAILPOINTS", f"{point}=abort")
        assert subprocess.run([cli(), "-unsigned"], input=script, text=True, capture_output=True).returncode < 0
    assert (db.rows("FROM v ORDER BY ALL") != before) == lands
    assert db.value("SELECT count(*) FROM hog_refresh_history('lake') WHERE operation = 'refresh'") == lands
    assert strategy(db) == ("skipped" if lands else "incremental")
    assert_current(db)


def test_an_interrupted_refresh_changes_nothing(lake, db):
    db.run("CREATE MATERIALIZED VIEW slow AS SELECT sum(hash(a.i, b.i)) AS h FROM other a, other b, other c")
    db.run("INSERT INTO other FROM range(100000)")
    head, files = db.head(), lake.stored_files()
    with ThreadPoolExecutor(1) as pool:
        refresh = pool.submit(db.run, "CALL hog_refresh('slow')")
        while not wait([refresh], timeout=0.2).done:
            db.connection.interrupt()
    assert isinstance(refresh.exception(), duckdb.InterruptException)
    assert (db.head(), lake.stored_files(), stale(db)) == (head, files, {"slow"})


def test_writers_must_know_materialized_views(lake, db):
    assert ("materialized_views", "writer") in lake.metadata("SELECT name, required_of FROM hoglake_feature")
    db.run("INSERT INTO t VALUES (0, 100)")
    lake.metadata("UPDATE hoglake_feature SET name = 'newer_views' WHERE name = 'materialized_views'")
    db.fails("REFRESH MATERIALIZED VIEW v", "newer_views")
    assert stale(db) == {"v"}
    assert db.column("SELECT operation FROM hog_refresh_history('lake')") == ["create"]


def test_a_view_whose_state_is_lost_refreshes_in_full(lake, db):
    db.run("INSERT INTO t VALUES (0, 100)")
    lake.metadata("DELETE FROM hoglake_materialized_view")
    assert strategy(db) == "full"
    assert_current(db)
    assert len(pins(lake)) == 1


def test_a_view_with_a_damaged_definition_is_listed_and_can_be_dropped(lake):
    lake.metadata("UPDATE hoglake_table_extra SET value = '{' WHERE name = 'materialized_view'")
    db = lake.connect()
    assert "damaged" in db.value("SELECT reason FROM hog_materialized_views('lake')")
    db.fails("REFRESH MATERIALIZED VIEW v", "damaged")
    db.run("DROP VIEW v")
    assert pins(lake) == []
