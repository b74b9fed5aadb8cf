"""Maintenance can be killed at any durable step, and can run in several processes at once."""

import uuid

import pytest

from harness import literal
from harness.upkeep import (
    CLEAN,
    CLEAN_ORPHANS,
    EXPIRE,
    ago,
    call,
    claim_group,
    count,
    die_at,
    files_of,
    insert,
    plant,
    run_with_fail_point,
    stored,
    violations,
)

pytestmark = pytest.mark.no_inline

EVERYTHING = f"CALL hog_hydrate('lake'); CALL {EXPIRE}; CALL {CLEAN_ORPHANS}; CHECKPOINT lake"
# In the order in which EVERYTHING reaches them.
POINTS = [
    "hydrate.before_commit",
    "hydrate.after_commit",
    "expire.floor.before_commit",
    "expire.floor.after_commit",
    "expire.files.before_commit",
    "expire.files.after_commit",
    "retire.before_commit",
    "retire.after_commit",
    "cleanup.uploads.before_commit",
    "cleanup.uploads.after_commit",
    "cleanup.before_purge",
    "cleanup.before_claim",
    "cleanup.after_claim",
    "cleanup.halfway",
    "cleanup.before_settle",
    "cleanup.after_settle",
    "orphans.before_cutoff",
    "orphans.after_cutoff",
    "orphans.queue.before_commit",
    "orphans.queue.after_commit",
    "summary.before_commit",
]


@pytest.fixture
def cluttered(lake, db, tmp_path):
    """A lake whose table `t` sums to 142, with work for every task."""
    added = literal(tmp_path / "added.parquet")
    db.run(f"""
        CREATE TABLE t AS FROM range(5) r(i); DELETE FROM t WHERE i = 1; TRUNCATE t;
        INSERT INTO t FROM range(10); DELETE FROM t WHERE i = 1; DELETE FROM t WHERE i = 2;
        COPY (SELECT 100::BIGINT AS i) TO {added}; CALL hog_add_files('t', {added}, defer_stats := true);
        CREATE TABLE gone (i BIGINT) PARTITIONED BY (i); INSERT INTO gone FROM range(5); DROP TABLE gone
    """)
    plant(lake.data_path / f"data/main/t/{uuid.uuid4()}.parquet")
    return db


def assert_tidy(lake, db):
    assert db.value("SELECT sum(i) FROM t") == 142
    assert violations(db) == {}
    assert lake.stored_files() == {path for path in files_of(db, "t") if path.name != "added.parquet"}
    assert len(lake.stored_files(".puffin")) == count(lake, "hog_delete_file") == 1
    status = call(db, "hog_status('lake')")
    assert (status.queued_removals, status.pending_files) == (0, 0)


def test_a_process_killed_at_every_step_in_turn_leaves_work_that_the_next_finishes(lake, cluttered):
    lapsed, key = ago(lake, minutes=1), str(uuid.uuid4())
    claim_group(lake, expires_at=lapsed)
    upload = {"path": stored(lake, plant(lake.data_path / "upload.parquet")), "prefix": "", "file_kind": "data"}
    insert(lake, "hog_upload", upload_id=key, owner=key, expires_at=lapsed, **upload)
    for point in POINTS:
        die_at(lake, point, EVERYTHING)
        assert cluttered.value("SELECT sum(i) FROM t") == 142
        assert violations(cluttered) == {}, point
    cluttered.run(EVERYTHING)
    assert_tidy(lake, cluttered)


@pytest.mark.parametrize("action", ["abort", "error"])
def test_cleanup_that_stopped_halfway_takes_missing_files_as_done(lake, cluttered, action):
    call(cluttered, EXPIRE)
    if action == "abort":
        die_at(lake, "cleanup.halfway", f"CALL {CLEAN}")
    else:
        assert "cleanup.halfway" in run_with_fail_point(lake, "cleanup.halfway=error", f"CALL {CLEAN}").stderr
    done = call(cluttered, CLEAN)
    # After an error, the run itself has settled what it removed.
    assert (done.removed, done.missing) == (4, 4 if action == "abort" else 0)
    assert count(lake, "hog_file_removal WHERE drained_at IS NULL") == 0


def test_one_failing_task_does_not_stop_the_others(lake, cluttered):
    call(cluttered, EXPIRE)
    script = """
        SET hoglake_cleanup_grace = '0 seconds';
        SELECT task, status FROM hog_maintain('lake') WHERE status <> 'ok' OR items > 0;
        CHECKPOINT lake
    """
    ended = run_with_fail_point(lake, "hydrate.before_commit=error", script)
    assert ended.stdout.split() == ["hydrator,failed", "cleanup,ok", "summary,ok"]
    assert "the task 'hydrator' failed" in ended.stderr


def test_processes_share_the_work(lake, cluttered):
    lake.run_in_processes([EVERYTHING] * 3)
    cluttered.run(EVERYTHING)
    assert_tidy(lake, cluttered)
    assert count(lake, "hog_file_removal WHERE drained_outcome = 'deleted'") == 9
