"""Two-phase creation: `hog_prepare_table`, files from anyone, then `hog_publish_table` or `hog_abort_table`."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import BAD_INPUT, CONFLICT, Session, literal
from harness.upkeep import CLEAN, CLEAN_ORPHANS, EXPIRE, ago, call, count, die_at, plant, violations
from harness.values import SCALARS


class Prepared:
    def __init__(self, db, name="t", query="SELECT 0::BIGINT AS i"):
        self.db = db
        ((self.id, self.folder, self.field_ids),) = db.rows("CALL hog_prepare_table(?, ?)", name, query)
        self.publish = f"CALL hog_publish_table('lake', '{self.id}')"
        self.abort = f"CALL hog_abort_table('lake', '{self.id}')"

    def write(self, name, query="FROM range(3) r(i)"):
        """From a DuckDB that knows nothing of the lake."""
        path = Path(self.folder, name)
        path.parent.mkdir(exist_ok=True)
        writer = Session.native()
        writer.run(f"COPY ({query}) TO {literal(path)} (FORMAT parquet, FIELD_IDS ?)", self.field_ids)
        writer.close()
        return path


@pytest.fixture
def table(db):
    """Prepared, with one file of three rows."""
    prepared = Prepared(db)
    prepared.write("a.parquet")
    return prepared


def states(lake):
    return lake.metadata("SELECT state, reason FROM hog_table_creation ORDER BY state")


def test_the_table_appears_whole_in_one_snapshot_and_repeats_change_nothing(lake, db):
    before = db.head()
    table = Prepared(db)
    table.write("b.parquet", "FROM range(3, 5) r(i)")
    table.write("a.parquet")
    pq.write_table(pa.table({"i": [5]}), f"{table.folder}without-ids-or-suffix")
    assert (db.head(), db.rows("SHOW TABLES")) == (before, [])

    other = lake.connect()
    other.run("CALL hog_set_commit_info('lake', author := 'loader')")
    result = [("main", "t", "committed", before + 1, 3, 6)]
    assert other.rows(table.publish) == result
    table.write("late.parquet")
    assert db.rows(table.publish) == db.rows("CALL hog_publish_table('lake', ?)", uuid.UUID(table.id)) == result
    db.fails(table.abort, BAD_INPUT, "has already been published", "DROP TABLE")

    assert db.rows("SELECT rowid, i FROM t ORDER BY i") == [(i, i) for i in range(6)]
    assert db.files_read("FROM t WHERE i = 4") == (1, 3)
    newer = db.rows(
        "SELECT author, map_keys(changes).list_sort() FROM hog_snapshots('lake') WHERE snapshot_id > ?", before
    )
    assert newer == [("loader", ["table_created", "table_inserted_into"])]
    assert table.folder.endswith(f"/data/{db.value('SELECT table_uuid FROM hog_tables(?)', 'lake')}/")
    assert violations(db) == {}

    db.run("DROP TABLE t")
    assert (db.rows(table.publish), db.rows("SHOW TABLES")) == (result, [])


def test_the_definition_is_stored_as_the_format_has_it(lake, db):
    Prepared(db, query="SELECT 1.5::DECIMAL(4, 1) AS d, ['a'] AS l")
    ((definition,),) = lake.metadata("SELECT CAST(definition AS TEXT) FROM hog_table_creation")
    element = {"name": "element", "type": "string", "type_params": None, "nullable": True}
    columns = [
        {"name": "d", "type": "decimal", "type_params": {"precision": 4, "scale": 1}, "nullable": True},
        {"name": "l", "type": "list", "type_params": None, "nullable": True, "children": [element]},
    ]
    assert json.loads(definition) == {"version": 2, "namespace": "main", "name": "t", "columns": columns}


def test_an_empty_folder_makes_an_empty_table(db):
    assert db.rows(Prepared(db).publish)[0][4:] == (0, 0)
    assert db.rows("INSERT INTO t VALUES (1); FROM t") == [(1,)]


@pytest.mark.parametrize(
    ("query", "as_written"),
    [
        ("""SELECT [1, NULL] AS l, {x: 1, "y z": [MAP {1: {q: 2}}]} AS s, [[1], []] AS ll, 7::VARIANT AS v""", "*"),
        ('''SELECT 1 AS "Order Date", 2 AS "größe", count(*), 4 AS "a.b", {"x""y": 5} AS "it's"''', "*"),
        ("SELECT 1 AS key, 2 AS value", "*"),
        ("SELECT sum(1) AS h, [1, 2]::INT[2] AS a, 'b'::ENUM('b', 'a') AS e", "h::DECIMAL(38) AS h, a::INT[] AS a, e"),
        ("SELECT 1 AS _hog_x", "_hog_x AS c_hog_x"),
    ],
    ids=["nested", "odd names", "names of a map", "declared types", "reserved name"],
)
def test_columns_keep_their_names_types_and_ids(db, query, as_written):
    table = Prepared(db, query=query)
    table.write("a.parquet", f"SELECT {as_written} FROM ({query})")
    db.run(table.publish)
    assert db.text("FROM t") == db.text(query)
    first = db.text(query).names[0]
    db.run(f'ALTER TABLE t RENAME "{first}" TO renamed')
    assert db.text("FROM t").rows == db.text(query).rows


@pytest.mark.only("sqlite")
def test_every_scalar_type_survives_copy(db):
    # DuckDB's COPY writes a HUGEINT as DOUBLE, and refuses some infinite timestamps.
    columns = [[it for it in scalar.values if "infinity" not in it] for scalar in SCALARS if scalar.sql != "HUGEINT"]
    query = "SELECT " + ", ".join(f"unnest([{', '.join(values)}]) AS c{n}" for n, values in enumerate(columns))
    table = Prepared(db, query=query)
    table.write("a.parquet", query)
    db.run(table.publish)
    assert db.text("FROM t") == db.text(query)


def test_scratch_files_and_markers_are_left_out(db, table):
    for name in (".hidden.parquet", "_temporary/x.parquet", "b.parquet.tmp", "tmp_a.parquet", "_metadata"):
        table.write(name)
    Path(table.folder, "_SUCCESS").touch()
    plant(Path(table.folder, "notes.txt"))
    kept = [table.write("sub/c.parquet"), table.write("tmp_other.parquet")]
    db.run(table.publish)
    assert sorted(db.column("SELECT path FROM hog_files('t')")) == [f"{table.folder}a.parquet", *map(str, kept)]


def test_a_bad_file_is_named_and_can_be_mended(lake, db, table):
    bad = table.write("b.parquet")
    whole = bad.read_bytes()
    for content in (b"", whole[: len(whole) // 2], b"id,name\n1,not Parquet\n"):
        bad.write_bytes(content)
        db.fails(table.publish, BAD_INPUT, "b.parquet")
    for columns, said in [({"i": ["text"]}, "does not fit"), ({"i": [1], "extra": [1]}, "extra")]:
        pq.write_table(pa.table(columns), bad)
        db.fails(table.publish, BAD_INPUT, "b.parquet", said)
    assert (db.rows("SHOW TABLES"), states(lake)) == ([], [("prepared", None)])
    bad.write_bytes(whole)
    assert db.rows(table.publish)[0][4:] == (2, 6)


def test_racing_publishers_all_get_the_one_result(lake, db, table):
    before = db.head()
    assert lake.run_in_processes([table.publish] * 4) == [f"main,t,committed,{before + 1},1,3"] * 4
    assert (db.head(), db.value("SELECT count(*) FROM t")) == (before + 1, 3)


def test_of_two_racing_for_one_name_one_is_rejected(lake, db):
    tables = [Prepared(lake.connect()) for _ in range(2)]

    def publish(table):
        try:
            return table.db.rows(table.publish)[0][2]
        except duckdb.CatalogException as error:
            return str(error)

    with ThreadPoolExecutor() as pool:
        refusal, success = sorted(pool.map(publish, tables))
    assert (success, "target_exists" in refusal) == ("committed", True)
    assert states(lake) == [("committed", None), ("rejected", "target_exists")]


@pytest.mark.parametrize(("point", "landed"), [("commit.before_metadata", False), ("commit.reply", True)])
def test_a_publisher_that_dies_can_be_followed_by_another(lake, db, table, point, landed):
    die_at(lake, point, table.publish)
    assert bool(db.rows("SHOW TABLES")) == landed
    db.run(table.publish)
    assert db.value("SELECT count(*) FROM t") == 3


def test_abort_queues_the_files_for_cleanup(lake, db, table):
    table.write("sub/.scratch.parquet")
    assert call(db, CLEAN_ORPHANS).removed == 0
    assert db.rows(table.abort) == [("main", "t", "aborted", "client_abort", 2)]
    assert db.rows(table.abort) == [("main", "t", "aborted", "client_abort", 0)]
    db.fails(table.publish, BAD_INPUT, "aborted", "Prepare it again")
    table.write("straggler.parquet")
    assert db.rows(table.abort)[0][4] == 1
    assert (call(db, CLEAN).removed, lake.stored_files()) == (3, set())


@pytest.mark.parametrize("noticed_by", ["publish", "cleanup"])
def test_a_lapsed_creation_is_aborted_and_its_files_go(lake, db, table, noticed_by):
    lake.metadata("UPDATE hog_table_creation SET expires_at = ?", ago(lake, minutes=1))
    if noticed_by == "cleanup":
        assert call(db, "hog_cleanup('lake')").creations_expired == 1
    db.fails(table.publish, BAD_INPUT, "expired", "Prepare it again")
    assert states(lake) == [("aborted", "expired")]
    if noticed_by == "publish":
        assert db.rows(table.abort) == [("main", "t", "aborted", "expired", 1)]
    assert (call(db, CLEAN).removed, lake.stored_files()) == (1, set())


@pytest.mark.parametrize(
    ("meanwhile", "undone", "reason"),
    [
        ("CREATE TABLE s.T (x INT)", "DROP TABLE s.t", "target_exists"),
        ("CREATE VIEW s.t AS SELECT 1", "DROP VIEW s.t", "target_exists"),
        ("DROP SCHEMA s", "CREATE SCHEMA s", "namespace_changed"),
        ("DROP SCHEMA s; CREATE SCHEMA s", "SELECT 1", "namespace_changed"),
    ],
)
def test_a_rejection_is_final_and_keeps_the_files_until_abort(lake, db, meanwhile, undone, reason):
    db.run("CREATE SCHEMA s")
    table = Prepared(db, "lake.s.t")
    file = table.write("a.parquet")
    for change in (meanwhile, undone):
        db.run(change)
        db.fails(table.publish, BAD_INPUT, reason, table.folder, "hog_abort_table")
    assert (call(db, CLEAN).removed, lake.stored_files()) == (0, {file})
    assert db.rows(table.abort) == [("s", "t", "rejected", reason, 1)]


def test_publishing_joins_an_explicit_transaction(lake, db, table):
    other, pending = lake.connect(), [("main", "t", "pending", None, 1, 3)]
    for ending in ("ROLLBACK", "COMMIT"):
        db.run("BEGIN")
        assert db.rows(table.publish) == db.rows(table.publish) == pending
        db.run("DELETE FROM t WHERE i = 0; INSERT INTO t VALUES (9); ALTER TABLE t SET PARTITIONED BY (i)")
        assert (other.rows("SHOW TABLES"), states(lake)) == ([], [("prepared", None)])
        db.run(ending)
    assert other.column("FROM t ORDER BY i") == [1, 2, 9]
    assert other.rows(table.publish) == [("main", "t", "committed", db.head(), 1, 3)]
    assert violations(db) == {}


def test_one_transaction_can_replace_a_table_by_a_prepared_one(db):
    db.run("CREATE TABLE t AS SELECT 7 AS i")
    table = Prepared(db, "staged")
    table.write("a.parquet")
    db.run(f"BEGIN; {table.publish}; DROP TABLE t; ALTER TABLE staged RENAME TO t; COMMIT")
    assert (db.column("SHOW TABLES"), db.column("FROM t")) == (["t"], [0, 1, 2])


@pytest.mark.parametrize("rival", ["publish", "abort"])
def test_a_transaction_conflicts_with_whoever_ends_the_creation_first(lake, db, table, rival):
    db.run(f"BEGIN; {table.publish}")
    lake.connect().run(getattr(table, rival))
    db.fails("COMMIT", CONFLICT)
    assert count(lake, "hog_data_file") == (rival == "publish")
    assert Path(table.folder, "a.parquet").exists()


def test_preparing_and_aborting_outlast_a_rollback(lake, db):
    db.run("BEGIN; CREATE SCHEMA s")
    db.fails("CALL hog_prepare_table('s.t', 'SELECT 1 AS i')", BAD_INPUT, "commit it first")
    db.run("ROLLBACK; BEGIN")  # In DuckDB 2.0 any error aborts a transaction.
    Prepared(db, "kept")
    db.run(f"{Prepared(db).abort}; ROLLBACK")
    assert states(lake) == [("aborted", "client_abort"), ("prepared", None)]


def test_a_read_only_lake_and_explain_change_nothing(lake, db, table):
    reader = lake.connect("READ_ONLY")
    for sql in ("CALL hog_prepare_table('u', 'SELECT 1 AS i')", table.publish, table.abort):
        reader.fails(sql, "read-only")
        db.run(f"EXPLAIN {sql}")
    assert states(lake) == [("prepared", None)]


def test_bad_arguments_are_refused(lake, db):
    db.run("CREATE TABLE taken (i INT)")
    for arguments, said in [
        ("'TAKEN', 'SELECT 1 AS i'", "already exists"),
        ("'memory.t', 'SELECT 1 AS i'", "attached lake"),
        ("'t', 'DROP TABLE taken'", "one SELECT"),
        ("'t', 'SELECT 1 AS a, 2 AS A'", "already exists"),
        ("'t', 'SELECT (1, 2) AS i'", "unnamed | names"),
        ("'t', NULL", "not NULL"),
    ]:
        db.fails(f"CALL hog_prepare_table({arguments})", BAD_INPUT, said)
    for function in ("hog_publish_table", "hog_abort_table"):
        db.fails(f"CALL {function}('lake', 'seven')", BAD_INPUT, "invalid operation id")
        db.fails(f"CALL {function}('lake', uuid())", BAD_INPUT, "has no operation")
    assert states(lake) == []


@pytest.mark.parametrize(("change", "files_left"), [("DROP TABLE t", 0), ("CALL hog_compact('t')", 1)])
def test_the_lake_owns_published_files_and_reclaims_them(lake, db, table, change, files_left):
    written = {Path(table.folder, "a.parquet"), table.write("b.parquet")}
    db.run(table.publish)
    assert call(db, CLEAN_ORPHANS).removed == 0
    db.run(f"{change}; CALL {EXPIRE}")
    assert set(map(Path, call(db, CLEAN).paths)) == written
    assert (len(lake.stored_files()), violations(db)) == (files_left, {})
