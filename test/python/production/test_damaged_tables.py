"""Damage to one table is named, spares the others, and can be cleared away."""

import json
import shutil

import pytest

pytestmark = pytest.mark.no_inline

FAULTS = {
    "unknown type": ("UPDATE hog_column SET col_type = 'hologram' WHERE name = 'i'", "hologram"),
    "no precision": ("UPDATE hog_column SET col_type = 'decimal' WHERE name = 's'", "field 2"),
    "dangling parent": ("UPDATE hog_column SET parent_field_id = 99 WHERE name = 's'", "field 99"),
    "cycle": ("UPDATE hog_column SET parent_field_id = 4 WHERE name = 'nest'", "not inside any top-level column"),
    "dangling partition": ("UPDATE hog_partition_field SET source_field_id = 99", "field 99"),
    "no columns": ("DELETE FROM hog_column WHERE table_id = 1", "no columns"),
    "details of another shape": ("UPDATE hoglake_column SET extension = '[1, 2]'", "field 2"),
    "repeated label": ("""UPDATE hoglake_column SET extension = '{"declared": {"enum": ["a", "a"]}}'""", "label"),
}
USES = [
    "FROM t",
    "SELECT count(*) FROM t",
    "DESCRIBE t",
    "INSERT INTO t (i, s) VALUES (1, 'a')",
    "DELETE FROM t",
    "UPDATE t SET i = 1",
    "ALTER TABLE t ADD j INT",
    "CREATE TABLE copied AS FROM t",
    "FROM hog_files('t')",
]


@pytest.fixture(autouse=True)
def tables(db):
    db.run("""
        CREATE TABLE t (i INT, s ENUM('a', 'b') DEFAULT 'a', nest STRUCT(n INT)) PARTITIONED BY (bucket(1, i));
        INSERT INTO t (i) FROM range(10); DELETE FROM t WHERE i = 0;
        CREATE TABLE sound AS SELECT 1 AS v
    """)


def drop_checks(lake):
    """The catalog's own constraints rule out some of the damage."""
    if lake.catalog == "sqlite":
        lake.metadata("PRAGMA ignore_check_constraints = ON")
    else:
        checks = "SELECT conname FROM pg_constraint WHERE conrelid = 'hog_column'::regclass AND contype = 'c'"
        for (name,) in lake.metadata(checks):
            lake.metadata(f"ALTER TABLE hog_column DROP CONSTRAINT {name}")


def assert_others_work(session):
    assert "sound" in session.column("SHOW TABLES")
    assert "sound" in session.column("SELECT table_name FROM information_schema.columns")
    assert "sound" in session.column("SELECT table_name FROM hog_tables('lake')")
    assert session.rows("FROM duckdb_tables()")
    assert session.rows("FROM hog_snapshots('lake')")
    session.run("UPDATE sound SET v = v + 1")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_damaged_definition_is_named_and_can_be_dropped(lake, fault):
    change, said = FAULTS[fault]
    drop_checks(lake)
    lake.metadata(change)
    session = lake.connect()
    for use in USES:
        session.fails(use, "IO Error", 'table "t" is damaged', said)
    assert_others_work(session)
    session.run("DROP TABLE t")
    session.run("CREATE TABLE t AS SELECT 5 AS i")
    assert lake.connect().column("FROM t") == [5]


@pytest.mark.parametrize("way", ["CREATE OR REPLACE TABLE lake.s.t AS SELECT 5", "DROP SCHEMA lake.s CASCADE"])
def test_a_damaged_table_can_be_replaced_or_dropped_with_its_schema(lake, way):
    lake.metadata(FAULTS["no precision"][0])
    # The schema `main` cannot be dropped.
    lake.metadata("UPDATE hog_namespace SET name = 's'")
    session = lake.detached()
    session.run(f"{lake.attach_sql()}; {way}")
    assert lake.metadata("SELECT 1 FROM hog_table_version WHERE table_id = 1 AND end_snapshot IS NULL") == []


@pytest.mark.parametrize("default", ["", "1 +", "1, 2", "1; SELECT 2", "*", "(SELECT 1)", "absent(1)"])
def test_a_damaged_default_fails_only_the_inserts_that_need_it(lake, default):
    lake.metadata("UPDATE hoglake_column SET extension = ?", json.dumps({"default": default}))
    session = lake.connect()
    assert_others_work(session)
    assert session.value("SELECT count(s) FROM t") == 9
    session.fails("INSERT INTO t (i) VALUES (1)", "default | absent")
    session.run("ALTER TABLE t ALTER s SET DEFAULT 'b'; INSERT INTO t (i) VALUES (77)")
    assert session.column("SELECT s FROM t WHERE i = 77") == ["b"]


@pytest.mark.parametrize("labels", [[], ["b"]])
def test_an_enum_that_lacks_a_stored_label_is_an_error(lake, labels):
    lake.metadata("UPDATE hoglake_column SET extension = ?", json.dumps({"declared": {"enum": labels}}))
    session = lake.connect()
    assert_others_work(session)
    session.fails("FROM t", 'column "s"', ".parquet")
    session.run("DROP TABLE t")


def test_a_damaged_value_for_old_rows_is_named(lake, db):
    db.run("ALTER TABLE t ADD late INT DEFAULT 7")
    lake.metadata("""UPDATE hoglake_column SET extension = '{"initial_default": "seven"}' WHERE field_id = 5""")
    session = lake.connect()
    assert_others_work(session)
    session.fails("FROM t", "late", "seven")


@pytest.mark.parametrize("count", [4, 11])
def test_a_row_count_that_is_not_the_files_is_an_error(lake, count):
    lake.metadata("UPDATE hog_data_file SET record_count = ? WHERE table_id = 1", count)
    session = lake.connect()
    for use in ("FROM t", "SELECT sum(i) FROM t", "DELETE FROM t WHERE i = 2"):
        session.fails(use, "IO Error", ".parquet", "10 rows", str(count))
    assert_others_work(session)


def test_a_file_that_was_swapped_for_a_shorter_one_is_an_error(lake, db, tmp_path):
    added = tmp_path / "added.parquet"
    db.run(f"COPY (SELECT 2 AS v FROM range(5)) TO '{added}'; CALL hog_add_files('sound', '{added}')")
    db.run(f"COPY (SELECT 2 AS v FROM range(4)) TO '{tmp_path}/shorter.parquet'")
    shutil.copy(tmp_path / "shorter.parquet", added)
    lake.connect().fails("FROM sound", "IO Error", "added.parquet")


def test_a_vector_with_another_count_than_the_catalogs_is_named(lake):
    (vector,) = lake.stored_files(".puffin")
    lake.metadata("UPDATE hog_delete_file SET delete_count = 2")
    session = lake.connect()
    session.fails("FROM t", "IO Error", vector.name)
    assert_others_work(session)
