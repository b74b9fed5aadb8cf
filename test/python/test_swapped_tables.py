"""A consumer whose table name has come to mean another table has to start over."""

import pytest

from harness.session import CONFLICT
from harness.upkeep import EXPIRE, call, count, violations

REPLACED = ("Invalid Input Error", "was replaced", "resync")
SWAPS = {
    "replace": "CREATE OR REPLACE TABLE s.t AS FROM s.n",
    "drop and create": "DROP TABLE s.t; CREATE TABLE s.t AS FROM s.n",
    "drop and rename": "DROP TABLE s.t; ALTER TABLE s.n RENAME TO t",
    "dbt": "BEGIN; ALTER TABLE s.t RENAME TO old; ALTER TABLE s.n RENAME TO t; COMMIT; DROP TABLE s.old",
    "schema": "DROP SCHEMA s CASCADE; CREATE SCHEMA S; CREATE TABLE s.T AS SELECT 2 AS i",
    "twice": "DROP TABLE s.t; CREATE VIEW s.t AS SELECT 0; DROP VIEW s.t; CREATE TABLE s.t AS FROM s.n",
}
EXCHANGE = "ALTER TABLE s.t RENAME TO aside; ALTER TABLE s.n RENAME TO t; ALTER TABLE s.aside RENAME TO n"


@pytest.fixture(autouse=True)
def consumed(db):
    db.run("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS i; CREATE TABLE s.n AS SELECT 2 AS i")
    assert consume(db) == [1]


def consume(db, table="s.t", resync=False):
    db.run("BEGIN")
    rows = db.column(f"SELECT i FROM hog_consume('{table}', 'job', resync := {resync})")
    db.run(f"CALL hog_commit_offset('{table}', 'job', {db.head()}); COMMIT")
    return rows


def assert_refused(db, table="s.t"):
    db.fails(f"FROM hog_consume('{table}', 'job')", *REPLACED)


@pytest.mark.parametrize("swap", SWAPS)
def test_a_swap_is_an_error_until_resync(db, swap):
    before = db.head()
    db.run(SWAPS[swap])
    assert_refused(db)
    db.fails(f"FROM hog_changes('s.t', {before}, {db.head()})", *REPLACED)
    assert db.column("SELECT i FROM hog_consume('s.t', 'newcomer')") == [2]

    assert consume(db, resync=True) == [2]
    db.run("INSERT INTO s.t VALUES (3)")
    assert consume(db) == [3]
    assert db.value("SELECT count(*) FROM hog_offsets('lake')") == 1


def test_a_swap_in_the_same_transaction(db):
    for swap in ("drop and create", "drop and rename"):
        db.run(f"BEGIN; {SWAPS[swap]}")
        assert_refused(db)
        db.run("ROLLBACK")
    assert consume(db) == []


def test_two_consumed_tables_exchange_their_names_and_exchange_them_back(db):
    consume(db, "s.n")
    for t, n in [(2, 1), (1, 2)]:
        db.run(EXCHANGE)
        assert_refused(db, "s.t")
        assert consume(db, "s.t", resync=True) == [t]
        assert_refused(db, "s.n")
        assert consume(db, "s.n", resync=True) == [n]
        assert consume(db, "s.t") == consume(db, "s.n") == []


def test_a_swap_between_the_read_and_the_commit_of_its_offset(db):
    read = db.head()
    db.run(SWAPS["drop and rename"])
    for consumer in ("job", "first run"):
        db.run(f"CALL hog_commit_offset('s.t', '{consumer}', {read})")
        db.fails(f"FROM hog_consume('s.t', '{consumer}')", *REPLACED)


def test_a_copy_of_the_job_that_began_before_the_resync_conflicts(db):
    late = db.connect()
    late.run("BEGIN; FROM s.t")
    db.run(EXCHANGE)
    consume(db, resync=True)
    late.fails("FROM hog_consume('s.t', 'job')", CONFLICT)


def test_the_old_table_keeps_its_offset_until_it_is_dropped(db):
    db.run("ALTER TABLE s.t RENAME TO old; ALTER TABLE s.n RENAME TO t; INSERT INTO s.old VALUES (5)")
    consume(db, resync=True)
    assert call(db, EXPIRE).floored_by_consumer == "job"
    assert db.column("SELECT i FROM hog_consume('s.old', 'job')") == [5]
    db.run("DROP TABLE s.old")
    assert consume(db) == []
    done = call(db, EXPIRE)
    assert (done.offsets_released, done.new_earliest_snapshot_id, violations(db)) == (1, db.head(), {})


def test_a_swap_is_noticed_after_its_snapshots_have_expired(lake, db):
    db.run(f"CALL hog_set_retention('lake', NULL, consumer_floor := false); {SWAPS['dbt']}; CALL {EXPIRE}")
    assert_refused(lake.connect("READ_ONLY"))


def test_an_offset_that_another_program_committed(lake, db):
    lake.metadata("DELETE FROM hoglake_consumed_name")
    db.run(SWAPS["dbt"])
    assert_refused(db)


def test_an_upgrade_records_the_names_of_existing_offsets(lake, db):
    consume(db, "s.n")
    for table in ("consumed_name", "table_operation", "refresh_failure"):
        lake.metadata(f"DROP TABLE hoglake_{table}")
    lake.metadata("DELETE FROM hoglake_migration WHERE name = 'history'")
    assert lake.connect("READ_ONLY").rows("FROM hog_consume('s.t', 'job')") == []
    upgraded = lake.connect()
    upgraded.run(EXCHANGE)
    consume(upgraded, "s.t", resync=True)
    assert_refused(upgraded, "s.n")


def test_what_is_no_swap(lake, db):
    db.run("ALTER TABLE s.t RENAME TO aside; INSERT INTO s.aside VALUES (5); ALTER TABLE s.aside RENAME TO t")
    assert consume(db) == [5]
    # The job never read the table that had this name.
    db.run("DROP TABLE s.n; ALTER TABLE s.t RENAME TO n; INSERT INTO s.n VALUES (6)")
    assert consume(db, "s.n") == [6]
    db.run("CREATE TABLE t AS SELECT 7 AS i")
    assert consume(db, "main.t") == [7]

    db.run("CREATE TABLE s.t AS SELECT 8 AS i; CALL hog_drop_consumer('lake', 'job')")
    assert count(lake, "hoglake_consumed_name") == 0
    assert consume(db) == [8]
