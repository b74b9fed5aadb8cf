"""A scheduled refresh that fails is reported until it is mended, and does not hold up other views."""

from datetime import timedelta

import pytest

from harness.servers import wait_until
from harness.upkeep import ago, call

TASK = "SELECT status, items, error FROM hog_maintain('lake') WHERE task = 'materialized_views'"
HOLD = "SELECT floor_held_by, floor_held_snapshots, floor_held_for FROM hog_status('lake')"


@pytest.fixture(autouse=True)
def failing(lake, db):
    db.run("""
        CREATE TABLE t AS SELECT '1' AS s;
        CREATE MATERIALIZED VIEW numbers REFRESH EVERY '1 hour' AS SELECT s::INTEGER AS i FROM t;
        CREATE MATERIALIZED VIEW total REFRESH EVERY '1 microsecond' AS SELECT count(*) AS n FROM t;
        INSERT INTO t VALUES ('two')
    """)
    let_interval_pass(lake)


def let_interval_pass(lake):
    lake.metadata("UPDATE hoglake_materialized_view SET scheduled_from = ?", ago(lake, hours=2))


def attempts(db):
    return db.value("SELECT count(*) FROM hog_refresh_history('lake') WHERE error IS NOT NULL")


@pytest.mark.parametrize("repair", ["schedule", "refresh", "manual", "drop"])
def test_the_task_fails_until_the_view_is_repaired(lake, db, repair):
    ((status, items, error),) = db.rows(TASK)
    assert (status, items, db.column("FROM total")) == ("failed", 1, [2])
    assert '"numbers"' in error
    assert "'two'" in error

    # It is not tried again before its interval has passed, and every process still reports it.
    tried = attempts(db)
    assert lake.connect().rows(TASK) == [("failed", 0, error)]
    db.fails("CHECKPOINT lake", "materialized_views", '"numbers"')
    assert attempts(db) == tried

    match repair:
        case "schedule":
            db.run("DELETE FROM t WHERE s = 'two'")
            let_interval_pass(lake)
        case "refresh":
            db.run("DELETE FROM t WHERE s = 'two'; REFRESH MATERIALIZED VIEW numbers")
        case "manual":
            db.run("ALTER MATERIALIZED VIEW numbers SET REFRESH MANUAL")
        case "drop":
            db.run("DROP VIEW numbers")
    assert [(status, error) for status, _, error in db.rows(TASK)] == [("ok", None)]


def test_every_failing_view_is_named(db):
    db.run("""
        CREATE TABLE gone (i INTEGER);
        CREATE MATERIALIZED VIEW orphan REFRESH EVERY '1 microsecond' AS FROM gone;
        DROP TABLE gone;
        CREATE VIEW link AS SELECT 1 AS i;
        CREATE MATERIALIZED VIEW circular REFRESH EVERY '1 microsecond' AS FROM link;
        CREATE OR REPLACE VIEW link AS FROM circular
    """)
    ((_, items, error),) = db.rows(TASK)
    assert items == 1
    assert all(f'cannot refresh materialized view "{name}"' in error for name in ("numbers", "orphan", "circular"))


def test_status_shows_who_holds_the_floor_and_how_far(lake, db):
    db.run("CALL hog_set_retention('lake', INTERVAL 1 DAY); CALL hog_maintain('lake')")
    assert db.rows(HOLD) == [(None, 0, timedelta(0))]

    last_old = db.head()
    lake.metadata("UPDATE hog_snapshot SET snapshot_time = ?", ago(lake, days=3))
    db.run("CALL hog_maintain('lake')")
    ((holder, snapshots, overdue),) = lake.connect("READ_ONLY").rows(HOLD)
    assert holder.startswith("hoglake:view:main.numbers:")
    assert snapshots == last_old - call(db, "hog_status('lake')").earliest_snapshot_id > 0
    assert timedelta(days=2) <= overdue < timedelta(days=2, hours=1)

    db.run("DROP VIEW numbers")
    assert db.rows(HOLD) == [(None, 0, timedelta(0))]


def test_the_worker_keeps_its_pace_for_the_other_views(lake, db):
    """Had the task backed off after each of these passes, the last pause would be minutes long."""
    db.run(
        "CREATE MATERIALIZED VIEW eager REFRESH EVERY '1 microsecond' AS SELECT s::INTEGER AS i FROM t WHERE s < 'a'"
    )
    db.run("INSERT INTO t VALUES ('3x')")
    lake.connect("MAINTENANCE true").run("SET hoglake_maintenance_interval = '20 milliseconds'")
    wait_until(lambda: attempts(db) >= 30)
    db.run("INSERT INTO t VALUES ('4')")
    wait_until(lambda: db.column("FROM total") == [4])
