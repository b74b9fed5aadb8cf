"""Membership filters skip files, and never a row."""

import random

import pyarrow.parquet as pq
import pytest

from harness import literal
from harness.values import SCALARS

FILES, ROWS = 6, 1500


def trace(number):
    return f"md5('{number}')"


def fill(db, table="t"):
    for file in range(FILES):
        db.run(f"INSERT INTO {table} SELECT i, md5(i::VARCHAR) FROM range({file * ROWS}, {(file + 1) * ROWS}) r(i)")


@pytest.fixture
def indexed(db):
    db.run("CREATE TABLE t (n BIGINT, trace VARCHAR); CREATE INDEX by_trace ON t (trace)")
    fill(db)
    return db


def test_lookups_skip_files(lake, indexed):
    many = "SELECT md5(i::VARCHAR) AS trace FROM range(1400, 1600) r(i)"
    for db in (indexed, lake.connect("READ_ONLY")):
        for condition, files, total in [
            (f"trace = {trace(2000)}", 1, 2000),
            (f"trace = {trace(-1)}", 0, None),
            (f"trace IN ({trace(1)}, {trace(8000)})", 2, 8001),
            (f"trace IN ({', '.join(map(trace, range(100)))})", 1, 4950),
            (f"trace = {trace(1)} OR trace = {trace(8000)}", 2, 8001),
            (f"trace = {trace(1)} OR n = 8000", FILES, 8001),
            (f"trace IN ({many})", 2, sum(range(1400, 1600))),
            (f"trace NOT IN ({many}) AND n < 1500", 1, sum(range(1400))),
        ]:
            query = f"SELECT sum(n) FROM t WHERE {condition}"
            assert (db.value(query), db.files_read(query)[0]) == (total, files), condition
        assert db.files_read(f"SELECT n FROM t JOIN ({many}) USING (trace)") == (2, FILES)


def test_joins_keep_the_rows_without_a_match(twins):
    twins.both("CREATE TABLE t (n BIGINT, trace VARCHAR);\nCREATE INDEX by_trace ON t (trace)")
    twins.native.run("PRAGMA disable_optimizer")
    fill(twins.lake)
    fill(twins.native)
    twins.both("CREATE TABLE s AS SELECT i, nullif(md5(i::VARCHAR), md5('7')) AS trace FROM range(-20, 70) r(i)")
    for join in ("", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"):
        twins.both(f"""
            SELECT count(*), sum(n) FROM t {join} JOIN s USING (trace);
            SELECT count(*), sum(i) FROM s {join} JOIN t USING (trace);
            SELECT count(*), sum(n) FROM (FROM t ORDER BY n DESC LIMIT 8990) {join} JOIN s USING (trace);
            SELECT count(*), sum(r) FROM (SELECT *, rank() OVER (ORDER BY n DESC) r FROM t) {join} JOIN s USING (trace);
            SELECT count(*), sum(a.n) FROM t a {join} JOIN t b USING (trace) JOIN s ON s.trace = a.trace""")
    twins.both("""
        SELECT count(*) FROM t JOIN (FROM s WHERE i > 1000) USING (trace);
        SELECT count(*) FROM (FROM t UNION ALL FROM t) JOIN s USING (trace);
        SELECT i, (SELECT max(n) FROM t WHERE t.trace = s.trace) FROM s;
        WITH c AS (FROM t) SELECT (SELECT count(*) FROM c JOIN s USING (trace)), count(*) FROM c;
        WITH RECURSIVE r(i) AS (SELECT 1::BIGINT UNION SELECT n + 1000 FROM r JOIN t ON trace = md5(i::VARCHAR)) FROM r;
        PREPARE p AS SELECT sum(n) FROM t JOIN s USING (trace) WHERE i < $1;
        EXECUTE p(5);
        EXECUTE p(50)""")


def test_index_statements(twins):
    listing = "SELECT index_name, table_name, is_unique, is_primary, expressions, sql FROM duckdb_indexes()"
    twins.both(f"""
        CREATE TABLE t (a INTEGER, "b c" VARCHAR, l INTEGER[]);
        CREATE TABLE u (a INTEGER);
        INSERT INTO t VALUES (1, 'x', NULL), (1, 'y', NULL);
        CREATE INDEX i ON t (a);
        CREATE UNIQUE INDEX "J j" ON t ("b c", a);
        CREATE INDEX IF NOT EXISTS k ON u (a);
        DROP INDEX k;
        DROP INDEX IF EXISTS nothing;
        INSERT OR IGNORE INTO t VALUES (1, 'x', [1]);
        {listing}""")
    twins.lake.run("CREATE INDEX IF NOT EXISTS i ON u (a)")
    twins.both(listing)
    twins.both_fail("""
        CREATE INDEX I ON u (a);
        CREATE INDEX k ON t (nothing);
        CREATE INDEX k ON t (l);
        CREATE UNIQUE INDEX k ON t (a);
        DROP INDEX nothing;
        INSERT INTO t VALUES (1, 'x', NULL);
        ALTER TABLE t DROP COLUMN a""")
    twins.both(f"""
        BEGIN;
        DROP INDEX i;
        ROLLBACK;
        DROP INDEX "j J";
        INSERT INTO t VALUES (1, 'x', NULL);
        {listing};
        DROP TABLE t;
        {listing}""")
    for sql in ["CREATE INDEX k ON u ((a + 1))", "CREATE INDEX k ON u USING hnsw (a)"]:
        twins.lake.fails(sql, "Not implemented", "membership filter")
    twins.lake.fails("CREATE INDEX k ON u (a); COMMENT ON INDEX k IS 'text'", "Not implemented")


def test_a_lake_with_keys_is_copied_to_a_native_database(indexed):
    indexed.run("ALTER TABLE t ADD PRIMARY KEY (n); ATTACH ':memory:' AS copy; COPY FROM DATABASE lake TO copy")
    assert indexed.value(f"SELECT n FROM copy.t WHERE trace = {trace(77)}") == 77
    indexed.fails("INSERT INTO copy.t VALUES (1, 'x')", "Duplicate key")


def test_filters_follow_the_files(lake, db):
    query = f"SELECT n FROM t WHERE trace = {trace(2000)}"
    db.run("CREATE TABLE t (n BIGINT, trace VARCHAR) WITH (target_file_size = '120KB', row_group_size = 2048)")
    fill(db)
    db.run("CREATE INDEX by_trace ON t (trace)")
    assert db.files_read(query) == (1, FILES)
    db.run("INSERT INTO t SELECT i, md5(i::VARCHAR) FROM range(10000, 280000) r(i); UPDATE t SET n = -n WHERE n = 2000")
    db.run("CALL hog_compact('t')")
    assert db.value(query) == -2000
    assert db.files_read(query)[0] <= 2 < db.files_read(query)[1]
    db.run("CALL hog_expire('lake', older_than := now())")
    assert lake.metadata("SELECT count(DISTINCT data_file_id) FROM hoglake_filter") == [(db.files_read(query)[1],)]
    db.run("DROP INDEX by_trace")
    assert lake.metadata("SELECT count(*) FROM hoglake_filter") == [(0,)]


@pytest.mark.parametrize(
    "harm", ["DELETE FROM hoglake_filter", "UPDATE hoglake_filter SET entries = substr(entries, 5)"]
)
def test_a_file_without_a_sound_filter_is_read(lake, indexed, harm):
    query = f"SELECT n FROM t WHERE trace = {trace(2000)}"
    lake.metadata(harm)
    db = lake.connect()
    assert (db.value(query), db.files_read(query)) == (2000, (FILES, FILES))
    lake.metadata("DELETE FROM hoglake_filter")
    db.run("ALTER TABLE t SET (target_file_size = '1KB')")
    assert db.value("SELECT items FROM hog_maintain('lake') WHERE task = 'filters'") == FILES
    assert db.files_read(f"FROM t WHERE trace = {trace(-1)}")[0] == 0


def test_a_full_cache_keeps_the_filters_that_it_has(lake, db):
    db.run("SET hoglake_cache_size = '1MB'; CREATE TABLE t (n BIGINT, trace VARCHAR); CREATE INDEX i ON t (trace)")
    for file in range(8):
        db.run(f"INSERT INTO t SELECT {file}, md5(i || '/{file}') FROM range(40000) r(i)")
    absent = f"FROM t WHERE trace IN ({', '.join(map(trace, range(500)))})"
    assert db.files_read(absent) == (0, 8)
    assert db.files_read(f"{absent} AND n = 7") == (0, 8)
    lake.metadata("DELETE FROM hoglake_filter")
    assert 0 < db.files_read(absent)[0] <= 4


def test_an_added_column_and_a_promotion(lake, db):
    db.run("""CREATE TABLE t (i INTEGER, f FLOAT); INSERT INTO t VALUES (-5, 0.1), (9, 2); CREATE INDEX a ON t (i, f);
              ALTER TABLE t ALTER i TYPE BIGINT; ALTER TABLE t ALTER f TYPE DOUBLE""")
    assert db.value("SELECT count(*) FROM t WHERE i = -5 AND f = 0.1::FLOAT::DOUBLE") == 1
    db.run("BEGIN; ALTER TABLE t ADD c INTEGER DEFAULT 1; CREATE INDEX b ON t (c)")
    lake.connect().run("ALTER TABLE t ADD d INTEGER DEFAULT 2; CREATE INDEX d ON t (d)")
    assert db.value("SELECT count(*) FROM t WHERE c = 1") == 2
    db.run("ROLLBACK")
    assert db.value("SELECT count(*) FROM t WHERE d = 2") == 2


def test_an_index_of_a_dedup_table_finds_no_hidden_row(db):
    db.run("""CREATE TABLE t (k INTEGER, v VARCHAR) WITH (dedup_key = 'k'); CREATE INDEX i ON t (v);
              INSERT INTO t VALUES (1, 'm'), (2, 'a'), (3, 'z'); INSERT INTO t VALUES (1, 'b'), (4, 'y')""")
    assert db.rows("FROM t WHERE v IN ('m', 'z')") == [(3, "z")]


@pytest.mark.parametrize("scalar", SCALARS, ids=str)
def test_every_value_of_every_type_is_found(twins, tmp_path, scalar):
    rng, values = random.Random(0), [*scalar.values, f"NULL::{scalar.sql}"]
    twins.native.run("PRAGMA disable_optimizer")
    twins.both(f"CREATE TABLE t (id INTEGER, v {scalar.sql})")
    twins.lake.run("CREATE INDEX i ON t (v)")
    for number, chosen in enumerate([values, values[::2], rng.sample(values, 2)]):
        rows = f"SELECT {number} AS id, v FROM (VALUES ({'), ('.join(chosen)})) chosen(v)"
        if number != 1 or scalar.sql.startswith(("HUGEINT", "ENUM", "TIMESTAMP_S")):
            twins.both(f"INSERT INTO t {rows}")
            continue
        path = tmp_path / "other.parquet"
        twins.native.run(f"INSERT INTO t {rows}; COPY ({rows}) TO {literal(path)}")
        pq.write_table(pq.read_table(path, arrow_extensions_enabled=True), path)
        twins.lake.run(f"CALL hog_add_files('t', {literal(path)})")
    for value in scalar.values:
        other = rng.choice(values)
        twins.both(f"""SELECT id FROM t WHERE v = {value};
                       SELECT id FROM t JOIN (VALUES ({value}), ({other})) wanted(v) USING (v)""")

    twins.both(f"CREATE TABLE k (v {scalar.sql} PRIMARY KEY);\nINSERT INTO k SELECT DISTINCT v FROM t WHERE v NOTNULL")
    for value in scalar.values:
        twins.lake.fails(f"INSERT INTO k VALUES ({value})", "Duplicate key")
