"""Expiry and hydration, where a test has to reach into the catalog."""

import json

import pytest

from harness import literal
from harness.upkeep import CLEAN, EXPIRE, ago, call, count, insert, violations

VERSIONED = ["hog_table_version", "hog_column", "hog_sort_spec", "hoglake_column", "hog_data_file", "hog_delete_file"]


def test_the_policy_expires_by_age_and_keeps_the_head(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; INSERT INTO t VALUES (2); CALL hog_set_retention('lake', INTERVAL 1 DAY)")
    young = db.head()
    db.run("INSERT INTO t VALUES (3)")
    lake.metadata("UPDATE hog_snapshot SET snapshot_time = ? WHERE snapshot_id < ?", ago(lake, hours=25), young)
    assert call(db, "hog_expire('lake')").new_earliest_snapshot_id == young - 1
    lake.metadata("UPDATE hog_snapshot SET snapshot_time = ?", ago(lake, hours=25))
    db.run("CHECKPOINT lake")
    assert db.column("SELECT snapshot_id FROM hog_snapshots('lake')") == [db.head()]
    assert count(lake, "hog_catalog JOIN hog_snapshot ON snapshot_time = earliest_snapshot_time") == 1
    assert db.value("SELECT sum(i) FROM t") == 6


@pytest.mark.parametrize(
    "expiry",
    [
        "CHECKPOINT lake",
        "CALL hog_maintain('lake', background := true)",
        "CALL hog_expire('lake')",
        "CALL hog_expire('lake', older_than := now() - INTERVAL 1 DAY)",
    ],
)
def test_a_fresh_mistake_on_an_idle_lake_can_be_read_back(lake, db, expiry):
    db.run("CREATE TABLE t AS SELECT 1 AS i; INSERT INTO t VALUES (2); CREATE TABLE u AS FROM t")
    db.run("CALL hog_set_retention('lake', INTERVAL 1 DAY); SET hoglake_cleanup_grace = '0 seconds'")
    lake.metadata("UPDATE hog_snapshot SET snapshot_time = ?", ago(lake, days=30))
    before = db.head()
    db.run(f"BEGIN; DELETE FROM t; DROP TABLE u; COMMIT; {expiry}; CALL {CLEAN}")
    assert call(db, "hog_status('lake')").earliest_snapshot_id == before
    reader = lake.connect()
    for table in ("t", "u"):
        for at in (f"VERSION => {before}", "TIMESTAMP => now() - INTERVAL 23 HOURS"):
            assert reader.column(f"FROM {table} AT ({at}) ORDER BY i") == [1, 2]
    assert reader.column(f"SELECT change_type FROM hog_changes('t', {before}, {db.head()})") == ["delete"] * 2


def test_no_ended_row_outlives_expiry(lake, db):
    db.run("""
        CREATE TABLE t ("A b" INTEGER DEFAULT 1, p INTEGER) PARTITIONED BY (p) SORTED BY (p);
        INSERT INTO t VALUES (1, 1), (2, 1), (3, 2); DELETE FROM t WHERE "A b" = 1; TRUNCATE t;
        INSERT INTO t VALUES (4, 4), (5, 5);
        ALTER TABLE t RENAME "A b" TO "C d"; ALTER TABLE t RESET SORTED BY; ALTER TABLE t RESET PARTITIONED BY;
        ALTER TABLE t RENAME TO u
    """)
    assert all(count(lake, f"{table} WHERE end_snapshot IS NOT NULL") for table in VERSIONED)
    call(db, EXPIRE)
    assert not any(count(lake, f"{table} WHERE end_snapshot IS NOT NULL") for table in VERSIONED)
    assert (count(lake, "hog_file_column_stats"), count(lake, "hog_file_partition_value")) == (4, 2)
    # The live files keep the spec that they were written under.
    assert lake.connect().column("SELECT partition['p'] FROM hog_files('u') ORDER BY 1") == ["4", "5"]


def test_offsets_left_on_a_replaced_table_are_released(lake, db):
    db.run("CREATE TABLE t (i INTEGER)")
    first, started = db.value("SELECT table_uuid::VARCHAR FROM hog_tables('lake')"), db.head()
    db.run(f"CALL hog_commit_offset('t', 'behind', {started})")
    db.run("CREATE OR REPLACE TABLE t (j INTEGER); CREATE OR REPLACE TABLE t (k INTEGER)")
    db.run(f"CALL hog_commit_offset('t', 'moved', {db.head()})")
    left = {"table_uuid": first, "committed_snapshot": started - 1, "updated_at": ago(lake)}
    insert(lake, "hog_consumer_offset", consumer_id="moved", **left)
    done = call(db, EXPIRE)
    assert (done.offsets_released, done.floored_by_consumer, done.new_earliest_snapshot_id) == (1, "behind", started)
    assert count(lake, "hog_consumer_offset") == 2


def test_another_writers_file_without_ids_keeps_its_names(lake, db, tmp_path):
    path = literal(tmp_path / "theirs.parquet")
    db.run(f"CREATE TABLE t (a INTEGER); COPY (SELECT 1 AS a) TO {path}; CALL hog_add_files('t', {path})")
    lake.metadata("DELETE FROM hoglake_added_file")
    db.run(f"ALTER TABLE t RENAME a TO b; ALTER TABLE t ADD COLUMN a INTEGER; CALL {EXPIRE}")
    assert lake.connect().rows("SELECT b, a FROM t") == [(1, None)]


def test_a_large_backlog_goes_in_bounded_passes(lake, db):
    """The rows are of files that were never written."""
    files = 10_400
    db.run("CREATE TABLE t (i INTEGER); INSERT INTO t VALUES (1)")
    numbers = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {files})"
    lake.metadata(f"""
        {numbers} INSERT INTO hog_data_file (catalog_id, data_file_id, table_id, begin_snapshot, path, record_count,
            file_size_bytes, row_id_start)
        SELECT catalog_id, data_file_id + i, table_id, begin_snapshot, path || i, 1, 10, i FROM hog_data_file, n
    """)
    lake.metadata(f"""
        {numbers} INSERT INTO hog_snapshot (catalog_id, snapshot_id, snapshot_time, schema_version)
        SELECT catalog_id, last_snapshot_id + i, created_at, schema_version FROM hog_catalog, n
    """)
    lake.metadata(f"UPDATE hog_catalog SET next_file_id = 99999, last_snapshot_id = last_snapshot_id + {files}")
    db = lake.connect()
    assert call(db, "hog_status('lake')").live_files == files + 1
    db.run("DROP TABLE t; CALL hog_set_retention('lake', INTERVAL 1 DAY); SET hoglake_cleanup_grace = '0 seconds'")
    lake.metadata("UPDATE hog_snapshot SET snapshot_time = ?", ago(lake, days=2))
    passes = []
    while not passes or any(more for _, more in passes[-1].values()):
        passes.append({task: rest for task, *rest in db.rows("SELECT task, items, more FROM hog_maintain('lake')")})
    assert passes[0]["retirement"][1]
    assert sum(done["cleanup"][0] for done in passes) == files + 1
    assert (count(lake, "hog_data_file"), count(lake, "hog_snapshot"), lake.stored_files()) == (0, 1, set())
    assert violations(db) == {}


def test_the_summary_goes_on_from_where_a_pass_stopped(lake, db):
    db.run("CREATE TABLE t (p INTEGER) PARTITIONED BY (p); INSERT INTO t VALUES (1), (NULL); CHECKPOINT lake")
    db.run("INSERT INTO t VALUES (1), (2)")
    # As if a pass had counted the first two files of the new snapshot.
    state = json.dumps({"snapshot": db.head(), "started_at": 0, "after_file": 2})
    lake.metadata("UPDATE hog_maintenance_summary SET scan_state = ?", state)
    lake.metadata("UPDATE hog_maintenance_summary_tier SET dv_count = 100")
    db.run("CHECKPOINT lake")
    status = call(db, "hog_status('lake')")
    assert (status.live_files, status.mergeable_files, status.delete_files) == (4, 2, 200)
    assert count(lake, "hog_maintenance_summary_tier") == 3

    lake.metadata("UPDATE hog_maintenance_summary SET scan_state = ?", '{"of": "another program"}')
    db.run("INSERT INTO t VALUES (3); CHECKPOINT lake")
    status = call(db, "hog_status('lake')")
    assert (status.live_files, status.delete_files) == (5, 0)


def test_files_that_cannot_be_hydrated_fail_until_they_are_retried(lake, db, tmp_path):
    paths = [tmp_path / f"{name}.parquet" for name in ("good", "missing", "garbled", "longer")]
    write = "COPY (FROM range({}) r(i)) TO {}".format
    db.run("; ".join(["CREATE TABLE t (i BIGINT)", *(write(2, literal(path)) for path in paths)]))
    db.run("CALL hog_add_files('t', ?, defer_stats := true)", list(map(str, paths)))
    paths[1].unlink()
    paths[2].write_bytes(b"not Parquet at all")
    db.run(write(3, literal(paths[3])))
    done = call(db, "hog_hydrate('lake')")
    assert (done.hydrated, done.failed, done.transient) == (1, 3, 0)
    assert [error.split(":")[0] for error in done.errors] == list(map(str, paths[1:]))
    assert call(db, "hog_status('lake')").failed_files == 3
    for path in paths[1:]:
        path.write_bytes(paths[0].read_bytes())
    assert call(db, "hog_hydrate('lake')").hydrated == 0
    done = call(db, "hog_hydrate('lake', retry_failed := true)")
    assert (done.requeued, done.hydrated) == (3, 3)
    assert db.column("SELECT DISTINCT stats_state FROM hog_files('t')") == ["provided"]


def test_a_file_that_cannot_be_reached_stays_pending(lake, db, tmp_path):
    path = literal(tmp_path / "outside.parquet")
    db.run(f"CREATE TABLE t (i INTEGER); COPY (SELECT 1 AS i) TO {path}")
    db.run(f"CALL hog_add_files('t', {path}, defer_stats := true)")
    db.run(f"SET allowed_directories = [{literal(lake.folder)}]; SET enable_external_access = false")
    done = call(db, "hog_hydrate('lake')")
    assert (done.transient, done.failed) == (1, 0)
    assert call(lake.connect(), "hog_hydrate('lake')").hydrated == 1


def test_a_binary_that_lacks_a_feature_does_not_maintain(lake, db):
    insert(lake, "hoglake_feature", name="from_the_future", required_of="writer")
    for function in (EXPIRE, CLEAN, "hog_hydrate('lake')", "hog_maintain('lake')", "hog_set_retention('lake', NULL)"):
        db.fails(f"CALL {function}", "from_the_future")
