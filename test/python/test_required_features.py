"""This binary meets a catalog that a newer one has upgraded."""

from concurrent.futures import ThreadPoolExecutor

import pytest

READS = ["FROM t", "FROM v", "DESCRIBE v", "SHOW TABLES", "FROM hog_views('lake')", "FROM hog_snapshots('lake')"]
WRITES = [
    "INSERT INTO t VALUES (2)",
    "UPDATE t SET n = 2",
    "DELETE FROM t",
    "ALTER TABLE t ADD COLUMN m INT",
    "CREATE TABLE u (n INT)",
    "CREATE SCHEMA s",
    "CREATE VIEW w AS FROM t",
    "COMMENT ON VIEW v IS 'mine'",
    "DROP VIEW v",
    "CALL hog_commit_offset('t', 'reader', 1)",
]
MAINTENANCE = [
    "CALL hog_revalidate_views('lake')",
    "CALL hog_set_retention('lake', INTERVAL 1 DAY)",
    "CALL hog_expire('lake', older_than := now())",
    "CALL hog_cleanup('lake', orphans := true, older_than := now())",
    "CALL hog_hydrate('lake')",
    "CALL hog_compact('lake')",
    "CALL hog_maintain('lake')",
]


def upgrade(sql, required_of):
    sql("INSERT INTO hoglake_feature SELECT catalog_id, 'teleport', ? FROM hog_catalog", required_of)


def state(lake):
    tables = ("hog_catalog", "hog_snapshot", "hog_data_file", "hog_file_removal", "hog_consumer_offset", "hoglake_view")
    return [lake.metadata(f"SELECT * FROM {table} ORDER BY 1, 2") for table in tables], lake.stored_files()


@pytest.fixture
def db(db):
    """A lake with a view to revalidate and files to compact."""
    db.run("CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS FROM t; ALTER TABLE t ALTER n TYPE BIGINT")
    db.run("INSERT INTO t VALUES (1)")
    return db


def test_an_unknown_reader_feature_stops_everything(lake, db):
    upgrade(lake.metadata, "reader")
    before = state(lake)
    for statement in READS + WRITES:
        db.fails(statement, "teleport", "upgrade")
    newcomer = lake.detached()
    for options in (None, "READ_ONLY"):
        newcomer.fails(lake.attach_sql(options), "teleport", "upgrade")
    newcomer.fails(f"FROM hog_scan('{lake.location}', 't')", "teleport")
    assert state(lake) == before
    assert db.value("SELECT 42") == 42


@pytest.mark.parametrize("attached", ["before", "after"])
def test_an_unknown_writer_feature_stops_only_writes(lake, db, attached):
    answers = [db.rows(statement) for statement in READS]
    upgrade(lake.metadata, "writer")
    before = state(lake)
    session = db if attached == "before" else lake.connect()
    for statement in WRITES + MAINTENANCE:
        session.fails(statement, "teleport", "upgrade")
    assert [session.rows(statement) for statement in READS] == answers
    assert state(lake) == before


@pytest.mark.parametrize("required_of", ["reader", "writer"])
def test_an_upgrade_before_the_commit_refuses_it(lake, db, required_of):
    before = state(lake)
    db.run("BEGIN; INSERT INTO t VALUES (2); CREATE VIEW w AS FROM t")
    upgrade(lake.metadata, required_of)
    db.fails("COMMIT", "teleport", "upgrade")
    assert state(lake) == before
    lake.metadata("DELETE FROM hoglake_feature WHERE name = 'teleport'")
    db.run("INSERT INTO t VALUES (3)")
    assert db.column("FROM v") == [1, 1, 3]


@pytest.mark.only("postgres")
def test_an_upgrade_that_holds_the_lock_fences_the_commit_waiting_for_it(lake, db):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
    before = state(lake)
    with ThreadPoolExecutor(1) as pool:
        with lake.commit_lock() as upgrader:
            refused = pool.submit(db.fails, "INSERT INTO t VALUES (2)", "teleport")
            while not lake.metadata(waiting):
                assert not refused.done(), "the commit did not ask for the lock"
            upgrade(upgrader, "writer")
        refused.result()
    assert state(lake) == before
