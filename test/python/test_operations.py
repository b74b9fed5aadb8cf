"""Each commit records what it did to a table's rows. Conflicts go by that record, and never by an author or message."""

import pytest

from harness import CONFLICT
from harness.upkeep import EXPIRE, count

POSE_AS_A_DEDUP = "CALL hog_set_commit_info('lake', author := 'compaction', message := 'Remove duplicates')"
COMPACT = "CALL hog_compact('t')"


@pytest.fixture(autouse=True)
def table(db):
    """Key 1 has a duplicate."""
    db.run("""CREATE TABLE t (k INTEGER, v VARCHAR) WITH (dedup_key = 'k');
        INSERT INTO t VALUES (1, 'old'), (2, 'old'), (3, 'old'); INSERT INTO t VALUES (1, 'new')""")


def updating(lake, key):
    writer = lake.connect()
    writer.run(f"BEGIN; UPDATE t SET v = v || '!' WHERE k = {key}")
    return writer


@pytest.mark.parametrize(
    "script",
    [
        f"{POSE_AS_A_DEDUP}; DELETE FROM t WHERE k = 2",
        f"{POSE_AS_A_DEDUP}; DELETE FROM t WHERE k = 2; {COMPACT}",
        f"BEGIN; {POSE_AS_A_DEDUP}; DELETE FROM t WHERE k = 2; {COMPACT}; COMMIT",
        f"BEGIN; {POSE_AS_A_DEDUP}; TRUNCATE t; COMMIT",
    ],
    ids=["alone", "before a dedup", "with a dedup", "truncate"],
)
def test_a_delete_that_is_described_as_a_dedup_still_conflicts(lake, db, script):
    writer = updating(lake, 2)
    db.run(script)
    writer.fails("COMMIT", CONFLICT)
    assert db.rows("FROM t WHERE k = 2") == []


def test_a_delete_that_follows_a_dedup_in_its_transaction_conflicts(lake, db):
    db.run("CREATE OR REPLACE TABLE t (k INTEGER, v VARCHAR) WITH (dedup_key = 'k', target_file_size = '1KB')")
    db.run("INSERT INTO t SELECT i, 'old' FROM range(2000) r(i); INSERT INTO t VALUES (1, 'new')")
    writer = updating(lake, 2)
    db.run(f"BEGIN; {COMPACT}; DELETE FROM t WHERE k = 2; COMMIT")
    writer.fails("COMMIT", CONFLICT)
    assert db.rows("FROM t WHERE k = 2") == []


def test_a_dedup_is_known_under_any_message(lake, db):
    writer = updating(lake, 1)
    db.run(f"BEGIN; CALL hog_set_commit_info('lake', author := 'nightly'); {COMPACT}; COMMIT")
    writer.run(f"COMMIT; {COMPACT}")
    assert db.rows("FROM t WHERE k = 1") == [(1, "new!")]


@pytest.mark.parametrize(
    "blur", ["DELETE FROM hoglake_table_operation", "UPDATE hoglake_table_operation SET operation = 'of the future'"]
)
def test_without_a_known_record_a_dedup_counts_as_a_delete_and_a_compaction_as_itself(lake, db, blur):
    of_a_loser = updating(lake, 1)
    db.run(COMPACT)
    lake.metadata(blur)
    of_a_loser.fails("COMMIT", CONFLICT)

    db.run("INSERT INTO t VALUES (4, 'old')")
    carried = updating(lake, 2)
    assert db.rows("SELECT files_in, files_out FROM hog_compact('t')") == [(2, 1)]
    lake.metadata(blur)
    carried.run("COMMIT")
    assert db.column("SELECT v FROM t ORDER BY k") == ["new", "old!", "old", "old"]


def test_what_each_statement_records(lake, db):
    for script, operations in [
        (COMPACT, ["dedup", "compaction"]),
        ("INSERT INTO t VALUES (4, 'a')", ["append"]),
        ("INSERT INTO t SELECT max(k) + 1, 'a' FROM t", ["update"]),
        ("BEGIN; INSERT INTO t VALUES (6, 'a'); SELECT count(*) FROM t; COMMIT", ["update"]),
        ("UPDATE t SET v = 'b' WHERE k = 4", ["update"]),
        ("BEGIN; ALTER TABLE t ADD w INTEGER; DELETE FROM t WHERE k = 2; COMMIT", ["delete"]),
        ("DELETE FROM t WHERE k = 9; COMMENT ON TABLE t IS 'no rows change'", []),
        (f"BEGIN; INSERT INTO t (k) VALUES (3); {COMPACT}; COMMIT", ["update", "compaction"]),
        ("BEGIN; TRUNCATE t; CREATE TABLE u AS SELECT 1; COMMIT", ["delete", "append"]),
    ]:
        before = db.head()
        db.run(script)
        since = "SELECT operation FROM hoglake_table_operation WHERE snapshot_id > ? ORDER BY snapshot_id, table_id"
        assert [operation for (operation,) in lake.metadata(since, before)] == operations, script
    db.run(f"CALL {EXPIRE}")
    assert count(lake, f"hoglake_table_operation WHERE snapshot_id < {db.head()}") == 0
