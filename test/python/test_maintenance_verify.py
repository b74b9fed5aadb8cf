"""Each check of hog_verify fails on a catalog that breaks its rule. So does hog_reindex find a bloated index."""

import json
import uuid

import pytest

from harness.upkeep import EXPIRE, ago, call, claim_group, count, violations

pytestmark = pytest.mark.no_inline

# Table 1 has the data files 1 and 2, and on file 1 the vectors 3 and 4. Table 2 is dropped, 3 is replaced by 4.
HISTORY = """
    CREATE TABLE t AS FROM range(10) r(i); INSERT INTO t FROM range(10, 20);
    DELETE FROM t WHERE i < 2; DELETE FROM t WHERE i < 4;
    CREATE TABLE gone AS SELECT 1 AS i; DROP TABLE gone;
    CREATE TABLE r (i INTEGER); CREATE OR REPLACE TABLE r (j INTEGER); ALTER TABLE r RENAME TO s
"""
OFFSET = """INSERT INTO hog_consumer_offset (catalog_id, consumer_id, table_uuid, committed_snapshot, updated_at)
    SELECT catalog_id, '{}', table_uuid, {}, ? FROM hog_table WHERE table_id IN ({})""".format
QUEUE = """INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason, scheduled_at)
    SELECT catalog_id, path {}, 'data', '{}', ? FROM {} LIMIT 1""".format
UPLOAD = """INSERT INTO hog_upload (catalog_id, upload_id, owner, prefix, path, file_kind, state, expires_at)
    SELECT catalog_id, '{0}', '{0}', '', path {1}, 'data', '{2}', ? FROM hog_data_file WHERE data_file_id = 1""".format
PIN = """INSERT INTO hoglake_pin (catalog_id, kind, name, snapshot_id, snapshot_time, schema_version, created_at)
    SELECT catalog_id, 'tag', '{}', {}, ?, 1, ? FROM hog_catalog""".format

# For each check, damage that adds up, and what each step makes it say. A `?` is a time two days ago.
DAMAGE = {
    "row_id_tiling": [
        ("UPDATE hog_data_file SET row_id_start = 9 WHERE data_file_id = 2", "file 2 starts at row id 9"),
        ("UPDATE hog_data_file SET row_id_start = -20 WHERE data_file_id = 1", "file 1 has negative row ids"),
    ],
    "next_row_id": [
        (
            "UPDATE hog_table_stats SET next_row_id = 19 WHERE table_id = 1",
            "file 2 has row ids at or above the table's next row id, 19",
        ),
        (
            "UPDATE hog_data_file SET row_id_start = 9223372036854775807 WHERE data_file_id = 1",
            "file 1 has row ids at or above",
        ),
        ("DELETE FROM hog_table_stats WHERE table_id = 4", "table 4 has no row in hog_table_stats"),
    ],
    "delete_vectors": [
        ("UPDATE hog_delete_file SET delete_count = 1 WHERE delete_file_id = 4", "shrinks from 2 rows to 1"),
        ("UPDATE hog_delete_file SET delete_count = 11 WHERE delete_file_id = 4", "deletes 11 of its 10 rows"),
        ("UPDATE hog_delete_file SET end_snapshot = 7 WHERE delete_file_id = 3", "before the previous one ends"),
        (
            "UPDATE hog_data_file SET end_snapshot = 8 WHERE data_file_id = 1",
            "is visible in snapshots where its data file is not",
        ),
        ("UPDATE hog_delete_file SET table_id = 4", "refers to a data file that is not in table 4"),
    ],
    "snapshot_density": [
        ("DELETE FROM hog_snapshot WHERE snapshot_id = 3", "between 2 and 4 are missing"),
        ("DELETE FROM hog_snapshot WHERE snapshot_id = 0", "the earliest retained snapshot, 0, is missing"),
        ("UPDATE hog_catalog SET last_snapshot_id = 9", "snapshot 10 is newer than the latest snapshot"),
        ("UPDATE hog_catalog SET last_snapshot_id = 11", "the latest snapshot, 11, is missing"),
    ],
    "visibility_bounds": [
        ("UPDATE hog_data_file SET begin_snapshot = 99 WHERE data_file_id = 2", "row of file 2 from snapshot 99"),
        ("UPDATE hog_column SET end_snapshot = 99 WHERE table_id = 2", "hog_column row of table 2"),
        ("UPDATE hog_table SET dropped_snapshot = 1 WHERE table_id = 3", "table 3 is created or dropped"),
        ("UPDATE hog_catalog SET next_file_id = 5", "data_file_id 5 is in use"),
    ],
    "expiry_floor": [
        ("UPDATE hog_catalog SET earliest_snapshot_id = 1", "snapshot 0 is older than the earliest retained snapshot"),
        (OFFSET("slow", 0, 1), "consumer slow is at snapshot 0"),
        (
            "UPDATE hog_catalog SET earliest_snapshot_id = 7",
            "row of table 2 from snapshot 6 should have been removed by snapshot expiry",
        ),
        ("UPDATE hog_catalog SET earliest_snapshot_id = 11", "the earliest retained snapshot, 11, is not between"),
    ],
    "orphans": [
        ("UPDATE hog_table SET retirement_eligible_at = ? WHERE table_id = 2", "table 2 still has files"),
        ("UPDATE hog_column SET end_snapshot = NULL WHERE table_id = 2", "table 2 has an open row in hog_column"),
        ("DELETE FROM hog_table_version WHERE table_id = 4", "table 4 has no open row in hog_table_version"),
    ],
    "removal_queue": [
        (QUEUE("", "snapshot_expiry", "hog_data_file"), ".parquet is queued for removal"),
        (QUEUE("", "snapshot_expiry", "hog_delete_file"), ".puffin is queued for removal"),
    ],
    "offset_release": [
        (OFFSET("moved", 9, "3, 4"), "the consumer has moved to the table that replaced it"),
        (OFFSET("ahead", 99, 1), "is newer than the latest snapshot"),
        (
            f"UPDATE hog_consumer_offset SET table_uuid = '{uuid.UUID(int=1)}' WHERE consumer_id = 'ahead'",
            "unknown table",
        ),
    ],
    "pins": [
        (PIN("future", 99), "the tag future is at snapshot 99, which does not exist"),
        ("DELETE FROM hog_column WHERE table_id = 1", "the tag future has lost the columns of a table"),
    ],
    "staging_tickets": [(QUEUE("|| '.new'", "compaction_staging", "hog_data_file"), "open for over 6 hours")],
    "upload_claims": [
        (UPLOAD(uuid.UUID(int=1), "", "abandoned"), "is abandoned, although the catalog references the file"),
        (UPLOAD(uuid.UUID(int=2), "|| '.new'", "active"), "expired over an hour ago"),
        (QUEUE("", "trino_upload", "hog_upload WHERE state = 'active'"), "although the file is queued"),
    ],
}


def report(db):
    return {name: rest for name, *rest in db.rows("FROM hog_verify('lake')")}


@pytest.mark.parametrize("check", DAMAGE)
def test_a_check_sees_its_damage(lake, db, check):
    db.run(HISTORY)
    assert report(db) == {name: ["pass", 0, []] for name in [*DAMAGE, "compaction_claims"]}
    for step, (damage, expected) in enumerate(DAMAGE[check]):
        lake.metadata(damage, *[ago(lake, days=2)] * damage.count("?"))
        found = report(db)
        status, number, samples = found.pop(check)
        assert (status, number) == ("fail", len(samples))
        assert any(expected in sample for sample in samples), samples
        assert step > 0 or check == "expiry_floor" or {status for status, *_ in found.values()} == {"pass"}


def test_lapsed_compaction_claims_are_counted_and_a_few_are_shown(lake, db):
    for minutes in range(50, 90):
        claim_group(lake, expires_at=ago(lake, minutes=minutes + 0.5))
    status, number, samples = report(db)["compaction_claims"]
    assert (status, number, len(samples)) == ("fail", 30, 20)
    assert json.loads(db.value("SELECT result FROM hog_maintenance_runs('lake')"))["status"] == "fail"


def test_files_are_compared_with_their_rows(lake, db):
    db.run(HISTORY)
    assert violations(db) == {}
    paths = "SELECT data_file_id, path FROM hog_data_file UNION SELECT delete_file_id, path FROM hog_delete_file"
    files = {number: lake.resolve(path) for number, path in lake.metadata(paths)}
    files[1].write_bytes(files[1].read_bytes() + b"more")
    lake.metadata("UPDATE hog_data_file SET record_count = 9 WHERE data_file_id = 2")
    files[3].write_bytes(bytes(files[3].stat().st_size))
    lake.metadata("UPDATE hog_delete_file SET delete_count = 5 WHERE delete_file_id = 4")
    files[5].unlink()
    assert {status for status, *_ in report(db).values()} == {"pass"}
    found = dict(sample.split(": ", 1) for sample in violations(db)["files"])
    assert found.keys() == set(map(str, files.values()))
    assert "bytes, but the catalog records" in found[str(files[1])]
    assert found[str(files[2])] == "it has 10 rows, but the catalog records 9"
    assert found[str(files[5])] == "it is missing"
    call(db, EXPIRE)
    assert len(violations(db)["files"]) == 3


@pytest.mark.only("postgres")
def test_reindex_rebuilds_the_worst_index_first(lake, db):
    assert call(db, "hog_reindex('lake')").skipped_reason == "no index is bloated"
    lake.metadata("""
        ALTER TABLE hog_file_removal SET (autovacuum_enabled = false);
        INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason)
        SELECT catalog_id, repeat(md5(n::text), 3), 'data', 'snapshot_expiry'
        FROM hog_catalog, generate_series(1, 20000) n
    """)
    assert call(db, "hog_reindex('lake')").over_threshold == 0
    lake.metadata("DELETE FROM hog_file_removal WHERE removal_id % 100 > 0")
    with pytest.raises(Exception, match="could not create unique index"):
        lake.metadata("CREATE UNIQUE INDEX CONCURRENTLY hog_file_removal_drain_ccnew ON hog_file_removal (catalog_id)")

    for lock, reason in ((4740874 << 32, "another process"), ((4740872 << 32) + 1, "retirement")):
        lake.metadata(f"SELECT pg_advisory_lock({lock})")
        assert reason in call(db, "hog_reindex('lake')").skipped_reason
        lake.metadata(f"SELECT pg_advisory_unlock({lock})")

    done = call(db, "hog_reindex('lake')")
    assert (done.index_name, done.over_threshold, done.invalid_dropped) == ("hog_file_removal_undrained_path", 3, 1)
    assert done.after_bytes < 2 * done.expected_bytes < done.before_bytes
    assert [call(db, "hog_reindex('lake')").over_threshold for _ in range(3)] == [2, 1, 0]
    assert count(lake, "pg_index WHERE NOT indisvalid") == 0


@pytest.mark.only("postgres")
def test_reindex_stays_in_its_metadata_schema(lake):
    db = lake.connect(f"""{lake.options}, METADATA_SCHEMA 'Odd "Name"'""")
    for schema in ('"Odd ""Name"""', "public"):
        lake.metadata(f"""
            CREATE TABLE {schema}.hoglake_bloated WITH (autovacuum_enabled = false)
            AS SELECT generate_series(1, 30000) AS n;
            CREATE INDEX ON {schema}.hoglake_bloated (n); DELETE FROM {schema}.hoglake_bloated WHERE n > 10
        """)
    assert [call(db, "hog_reindex('lake')").over_threshold for _ in range(2)] == [1, 0]


@pytest.mark.only("sqlite")
def test_reindex_leaves_an_embedded_catalog_alone(db):
    done = call(db, "hog_reindex('lake')")
    assert (done.index_name, "SQLite" in done.skipped_reason) == (None, True)
    assert db.column("SELECT task FROM hog_maintenance_runs('lake')") == ["reindex"]
