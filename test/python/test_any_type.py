"""Every type of DuckDB's, and any name, as on a native table."""

import pytest

from harness import literal
from harness.versions import SWEEP, Mirror, branch_off, contents

ENCODED = {
    "INTERVAL": ["1 month", "30 days", "720 hours", "-1 microsecond", "1 month -29 days", "100000 years"],
    "TIMETZ": ["00:00:00+15:59", "12:00:00+02", "10:00:00+00", "09:00:00-05", "24:00:00-15:59"],
    "TIME_NS": ["00:00:00", "00:00:00.000000001", "23:59:59.999999999"],
    "BIT": ["0", "1", "00", "010", "1111111110"],
    "BIGNUM": ["-" + "9" * 60, "-10", "0", "9", "10", "9" * 60],
    "HUGEINT": [str(-(2**127)), "-1", "0", str(10**38), str(2**127 - 1)],
    "UHUGEINT": ["0", "255", "256", str(2**127), str(2**128 - 1)],
    "VARCHAR COLLATE NOCASE": ["a", "A", "b", "B", "_"],
}


@pytest.mark.parametrize("inline_limit", [None, 0])
def test_every_column_of_test_all_types_comes_back(lake, twins):
    twins.both("CREATE TABLE t AS SELECT COLUMNS(lambda c: c NOT IN ('empty_struct', 'tuple')) FROM test_all_types()")
    twins.both("INSERT INTO t FROM t;\nUPDATE t SET bool = NOT bool;\nDELETE FROM t WHERE rowid = 0")
    twins.lake.run(SWEEP)
    twins.lake = lake.connect()
    twins.both("FROM t;\nDESCRIBE t")


@pytest.mark.parametrize("sql_type", ENCODED)
def test_filters_order_and_views_go_by_the_value(lake, twins, sql_type):
    values = [f"{literal(text)}::{sql_type.split()[0]}" for text in ENCODED[sql_type]]
    twins.both(f"CREATE TABLE t (id INT, v {sql_type}, l {sql_type.split()[0]}[])")
    query = "SELECT count(*) AS n, min(id) AS id FROM t GROUP BY v"
    twins.lake.run(f"CREATE MATERIALIZED VIEW m AS {query}; ALTER TABLE t SET SORTED BY (v)")
    for number, value in enumerate([*values, "NULL"]):
        twins.both(f"INSERT INTO t VALUES ({number}, {value}, [{value}]), ({number + 50}, {value}, NULL)")
        twins.lake.run("REFRESH MATERIALIZED VIEW m")
    twins.native.run("PRAGMA disable_optimizer")
    for _ in range(2):
        for value in values:
            twins.both(";\n".join(f"FROM t WHERE v {test} {value}" for test in ("=", "<", ">=", "<>")))
        twins.both("SELECT id FROM t ORDER BY v DESC, id LIMIT 5", ordered=True)
        twins.both(f"DELETE FROM t WHERE v = {values[0]} AND id < 50")
        twins.lake.run(f"{SWEEP}; REFRESH MATERIALIZED VIEW m")
        assert sorted(twins.lake.rows("FROM m")) == sorted(twins.native.rows(query))


def test_unions_and_geometry(lake, twins):
    twins.both("""
        CREATE TABLE t (id INT, u UNION(n INT, s TEXT, l INT[]), g GEOMETRY, gs GEOMETRY[]);
        INSERT INTO t VALUES (1, 5, 'POINT (1 2)', ['LINESTRING (0 0, 1 1)']), (2, 'five', NULL, []);
        INSERT INTO t VALUES (3, union_value(n := NULL), 'POINT EMPTY', NULL),
            (4, NULL, NULL, [NULL]), (5, [5], NULL, NULL)
    """)
    twins.lake = lake.connect()
    twins.both("""
        SELECT *, union_tag(u) FROM t;
        SELECT id FROM t WHERE u.n = 5;
        SELECT id FROM t WHERE u IS NULL;
        SELECT id FROM t WHERE u.s IS NULL;
        SELECT id FROM t WHERE g = 'POINT (1 2)'::GEOMETRY
    """)


def test_nesting_has_a_limit_well_above_32(lake, twins):
    def nested(depth):
        wrappers = ["[{}]", "{{'a': {}}}", "MAP {{1: {}}}"]
        value = "7"
        for level in range(depth):
            value = wrappers[level % 3].format(value)
        return value

    twins.both(f"CREATE TABLE t AS SELECT {nested(33)} AS v")
    twins.lake = lake.connect()
    twins.both("FROM t")
    twins.lake.fails(f"CREATE TABLE deep AS SELECT {'[' * 60}1{']' * 60} AS v", "48 levels")


@pytest.mark.parametrize("name", ["2026 plan", "Größe.ä", "a\"b'c", "../x", "_hog_t", "x" * 300])
def test_any_text_names_a_schema_a_table_and_a_view(lake, twins, name):
    quoted = '"' + name.replace('"', '""') + '"'
    table, db = f"{quoted}.{quoted}", twins.lake
    twins.both(f"""
        CREATE SCHEMA {quoted};
        CREATE TABLE {table} (a INT PRIMARY KEY);
        INSERT INTO {table} VALUES (1), (2);
        CREATE VIEW main.{quoted} AS FROM {table}
    """)
    twins.both_fail(f"CREATE TABLE {table.upper() if name.isascii() else table} (b INT)")
    mirror = Mirror(db, table)
    db.run(f'CREATE MATERIALIZED VIEW {quoted}."the total" AS SELECT sum(a) FROM main.{quoted}')
    work = branch_off(lake, db)
    work.run(f'INSERT INTO {table} VALUES (3); CREATE TABLE "new one" AS SELECT 1')
    db.run(f"CALL hog_merge_branch('lake', 'work'); CALL hog_refresh('lake'); {SWEEP}")
    mirror.check()
    twins.native.run(f'INSERT INTO {table} VALUES (3); CREATE TABLE "new one" AS SELECT 1')
    assert db.rows(f'FROM {quoted}."the total"') == [(6,)]
    db.run(f'DROP VIEW {quoted}."the total"')
    twins.lake = lake.connect()
    twins.both(f"FROM main.{quoted};\nSELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = 'lake'")
    before, snapshot = contents(db, table), db.head()
    db.run(f"DROP TABLE {table}; CALL hog_restore({literal(table)}, snapshot := {snapshot})")
    assert contents(db, table) == before
    assert all(lake.data_path in file.resolve().parents for file in lake.folder.parent.rglob("*.parquet"))
