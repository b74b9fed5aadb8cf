"""A tag or an export keeps one snapshot's files, and nothing else."""

import contextlib
from pathlib import Path

import pytest

from harness import Session, literal
from harness.packages import stock_extension
from harness.session import BAD_INPUT, CONFLICT
from harness.upkeep import count, files_of, violations
from harness.versions import SWEEP, contents

IS_FENCED = "SELECT 1 FROM hoglake_feature WHERE name = 'pins'"


@pytest.mark.parametrize("inline_limit", [None, 0])
def test_a_tag_outlives_renames_drops_compaction_and_cleanup(lake, db):
    db.run("""
        CREATE SCHEMA s; CREATE TABLE s.t (i INTEGER PRIMARY KEY, v VARCHAR); CREATE TABLE u AS FROM range(3) r(i);
        INSERT INTO s.t SELECT i, i FROM range(10) r(i); INSERT INTO s.t VALUES (10, 'x'); DELETE FROM s.t WHERE i = 3;
        CREATE VIEW w AS SELECT sum(i) AS total FROM s.t; CREATE MATERIALIZED VIEW m AS SELECT count(*) AS n FROM u
    """)
    expected, at = contents(db, "s.t"), db.head()
    assert db.rows("CALL hog_create_tag('lake', 'v1.0')") == [("v1.0", at)]
    assert db.head() == at
    db.run(f"""
        DELETE FROM s.t WHERE i = 4; ALTER TABLE s.t DROP COLUMN v; ALTER TABLE s.t RENAME TO other; {SWEEP};
        DROP VIEW w; DROP SCHEMA s CASCADE; CREATE SCHEMA later; TRUNCATE u; REFRESH MATERIALIZED VIEW m; {SWEEP}
    """)
    for reader in (db, lake.connect("READ_ONLY")):
        for table in ("s.t AT (VERSION => 'v1.0')", f"s.t AT (VERSION => {at})", "hog_scan('s.t', tag := 'v1.0')"):
            assert contents(reader, table) == expected
        assert reader.rows("FROM w AT (VERSION => 'v1.0'), m AT (VERSION => 'v1.0')") == [(52, 3)]
        reader.fails(f"FROM u AT (VERSION => {at + 1})", "expired")
    tagged = lake.connect("TAG 'v1.0'")
    assert (contents(tagged, "s.t"), tagged.column("FROM u")) == (expected, [0, 1, 2])
    assert tagged.column("SELECT schema_name FROM duckdb_schemas() WHERE database_name = 'lake' ORDER BY 1") == [
        "main",
        "s",
    ]
    assert tagged.rows("SELECT table_name, row_count FROM hog_tables('lake') ORDER BY 1") == [
        ("m", 1),
        ("t", 10),
        ("u", 3),
    ]
    tagged.fails("INSERT INTO u VALUES (1)", "read-only")
    assert violations(db) == {}

    db.run(f"CALL hog_drop_tag('lake', 'v1.0'); {SWEEP}")
    tagged.fails("FROM u", "expired")
    db.fails("FROM u AT (VERSION => 'v1.0')", "Catalog Error", "tag 'v1.0' does not exist")
    assert (count(lake, "hog_data_file"), lake.metadata(IS_FENCED), violations(db)) == (1, [], {})
    assert len(lake.stored_files()) <= 1


@pytest.mark.no_inline
def test_a_tag_keeps_only_its_own_files_and_says_how_large_they_are(lake, db):
    db.run("CREATE TABLE t AS SELECT 0 AS i; CALL hog_create_tag('lake', 'first')")
    (kept,) = files_of(db, "t")
    assert db.column("SELECT retained_bytes FROM hog_tags('lake')") == [0]
    for n in range(1, 4):
        db.run(f"CREATE OR REPLACE TABLE t AS SELECT {n} AS i")
    db.run(SWEEP)
    assert lake.stored_files() == {kept} | files_of(db, "t")
    assert db.rows("SELECT name, snapshot_id, retained_bytes FROM hog_tags('lake')") == [
        ("first", 2, kept.stat().st_size)
    ]
    assert db.column("SELECT snapshot_id FROM hog_snapshots('lake')") == [db.head()]
    assert lake.metadata(IS_FENCED)


def test_tags_are_part_of_the_transaction(db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; BEGIN; CALL hog_create_tag('lake', 'undone'); ROLLBACK")
    db.run("BEGIN; CALL hog_create_tag('lake', 'before'); INSERT INTO t VALUES (2)")
    assert db.rows("CALL hog_create_tag('lake', 'after')") == [("after", None)]
    db.fails("CALL hog_create_tag('lake', 'after')", "already exists")
    db.run("ROLLBACK; BEGIN; CALL hog_create_tag('lake', 'before'); INSERT INTO t VALUES (2)")
    db.run("CALL hog_create_tag('lake', 'after'); COMMIT")
    assert db.rows("SELECT name, snapshot_id FROM hog_tags('lake')") == [("after", 3), ("before", 2)]

    db.run(f"TRUNCATE t; {SWEEP}; BEGIN; CALL hog_drop_tag('lake', 'before'); CALL hog_drop_tag('lake', 'after')")
    db.run(f"CALL hog_create_tag('lake', 'after', snapshot := 2); COMMIT; {SWEEP}")
    assert (db.column("FROM t AT (VERSION => 'after')"), violations(db)) == ([1], {})


def test_a_tag_loses_a_race_for_its_name_or_with_expiry(lake, db):
    other = lake.connect()
    db.run("CREATE TABLE t AS SELECT 1 AS i; BEGIN; CALL hog_create_tag('lake', 'a')")
    other.run("CALL hog_create_tag('lake', 'a', snapshot := 1)")
    db.fails("COMMIT", "tag 'a' already exists")
    db.run("BEGIN; CALL hog_create_tag('lake', 'b')")
    other.run(f"TRUNCATE t; {SWEEP}")
    db.fails("COMMIT", CONFLICT, "expired")
    assert db.column("SELECT name FROM hog_tags('lake')") == ["a"]


@pytest.mark.only("sqlite")
def test_mistakes_with_tags_are_explained(lake, db):
    db.run(f"CREATE TABLE t AS SELECT 1 AS i; INSERT INTO t VALUES (2); {SWEEP}")
    odd = 'it\'s "é"; DROP TABLE t --'
    db.run("CALL hog_create_tag('lake', ?)", odd)
    assert db.column(f"FROM t AT (VERSION => {literal(odd)})") == [1, 2]
    for call, message in [
        (f"hog_create_tag('lake', {literal(odd)})", "already exists"),
        ("hog_create_tag('lake', '2026')", "try 'v2026'"),
        ("hog_create_tag('lake', '')", "1 to 128"),
        ("hog_create_tag('lake', 'x' || chr(0))", "control character"),
        ("hog_create_tag('lake', NULL)", "not NULL"),
        ("hog_create_tag('lake', 'x', snapshot := 2)", "expired"),
        ("hog_create_tag('lake', 'x', snapshot := 99)", "does not exist"),
        ("hog_create_tag('lake', 'x', snapshot := 3, tag := 'y')", "only one of"),
        ("hog_create_tag('lake', 'x', tag := 'y')", "tag 'y' does not exist"),
        ("hog_drop_tag('lake', 'y')", "tag 'y' does not exist"),
    ]:
        db.fails(f"CALL {call}", BAD_INPUT, message)
    lake.detached().fails(lake.attach_sql("TAG 'y'"), "tag 'y' does not exist")
    lake.connect("READ_ONLY").fails("CALL hog_create_tag('lake', 'x')", "read-only")


def test_verify_finds_a_tag_that_has_lost_its_rows(lake, db):
    db.run(
        f"CREATE TABLE t AS SELECT 1 AS i; CALL hog_flush('t'); CALL hog_create_tag('lake', 'a'); DROP TABLE t; {SWEEP}"
    )
    (file,) = lake.stored_files()
    file.unlink()
    lake.metadata("DELETE FROM hog_column")
    assert {"files", "pins"} <= set(violations(db))


def test_an_export_holds_its_files_until_it_is_dropped(lake, db):
    db.run(
        "CREATE TABLE t AS FROM range(5) r(i); DELETE FROM t WHERE i = 1; CREATE TABLE other AS SELECT 1; "
        "CALL hog_flush('lake')"
    )
    location = db.value("SELECT metadata_location FROM hog_export_iceberg('t')")
    (unrelated,) = files_of(db, "other")
    db.run(f"DROP TABLE t; DROP TABLE other; {SWEEP}")
    listed = "SELECT metadata_location, schema_name, table_name, retained_bytes > 0 FROM hog_exports('lake')"
    assert (db.rows(listed), unrelated.exists(), violations(db)) == ([(location, "main", "t", True)], False, {})
    with contextlib.closing(Session.native()) as reader:
        reader.run(f"LOAD {literal(stock_extension('avro'))}; LOAD {literal(stock_extension('iceberg'))}")
        assert reader.column(f"FROM iceberg_scan({literal(location)}) ORDER BY i") == [0, 2, 3, 4]

    for wrong in (str(Path(location).parent), location.replace("/t/", "/t/../../"), "nonsense"):
        db.fails(f"CALL hog_drop_export('lake', {literal(wrong)})", "has no export")
    db.run(f"CALL hog_drop_export('lake', {literal(location)}); {SWEEP}")
    assert [path.name for path in lake.stored_files("") if path.is_file()] == ["hoglake-owner.json"]
    assert (db.rows(listed), violations(db)) == ([], {})
