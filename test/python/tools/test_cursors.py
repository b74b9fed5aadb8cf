"""Tools such as pandas and dlt write through cursors. What they write must be in the lake."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import hoglake
from harness import BAD_INPUT, literal


def to_sql(con, table, rows):
    """The calls that `DataFrame.to_sql(if_exists='append')` makes on a DB-API connection."""
    if not con.cursor().execute("SELECT name FROM sqlite_master WHERE name = ?", [table]).fetchall():
        con.cursor().execute(f'CREATE TABLE "{table}" (i INTEGER)')
    con.cursor().executemany(f'INSERT INTO "{table}" (i) VALUES (?)', rows)
    con.commit()


@pytest.mark.parametrize("alias", ["lake", 'a "b".c', "it's"])
def test_what_cursors_write_is_in_the_lake(lake, alias):
    with hoglake.connect(lake.location, alias=alias, data_path=lake.data_path) as con:
        to_sql(con, "t", [(1,), (2,)])
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda n: to_sql(con.cursor(), "t", [(n,)]), [3, 4]))
        con.cursor().execute("CREATE SCHEMA s; CREATE TABLE s.u AS SELECT 5")
        con.cursor().execute("CREATE MATERIALIZED VIEW total AS SELECT sum(i) FROM t")
        con.cursor().execute("CALL hog_compact('t'); CHECKPOINT")
        assert con.execute("RESET search_path; SELECT current_database()").fetchall() == [(alias,)]
        assert con.execute("FROM duckdb_tables() WHERE database_name = 'memory'").fetchall() == []
    db = lake.connect()
    assert (db.column("FROM t ORDER BY i"), db.value("FROM s.u"), db.value("FROM total")) == ([1, 2, 3, 4], 5, 10)


@pytest.mark.parametrize("options", [{"read_only": True}, {"snapshot_version": 2}], ids=str)
def test_a_cursor_on_a_read_only_lake_reads_it_and_cannot_write(lake, db, options):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    with hoglake.connect(lake.location, **options) as con:
        assert con.cursor().execute("FROM t").fetchall() == [(1,)]
        with pytest.raises(duckdb.Error, match="read-only"):
            to_sql(con, "u", [(1,)])


def test_what_setup_makes_stays(lake):
    setup = """
        CREATE SECRET login (TYPE hoglake, USER 'me'); CREATE TABLE scratch AS SELECT 1 AS i;
        ATTACH 'hoglake:second' AS other; CREATE TABLE other.t AS SELECT 2 AS i; CREATE VIEW other.v AS FROM other.t;
        SET lock_configuration = true
    """
    with hoglake.connect(lake.location, setup=setup, data_path=lake.data_path, maintenance=True) as con:
        cursor = con.cursor()
        cursor.execute("CREATE TABLE t AS FROM memory.scratch UNION ALL FROM other.v")
        assert cursor.execute("SELECT name FROM duckdb_secrets()").fetchall() == [("login",)]
        assert cursor.execute("USE other; FROM t").fetchall() == [(2,)]
        assert cursor.execute("USE lake; SELECT sum(i) FROM t").fetchall() == [(3,)]
    assert lake.connect().column("FROM t ORDER BY i") == [1, 2]


def test_other_lakes_work_after_the_default_one_is_detached(lake):
    with hoglake.connect("first") as con:
        hoglake.attach(con, lake.location, alias="other", data_path=lake.data_path)
        con.execute("USE other; DETACH lake; CREATE TABLE t AS SELECT 1 AS i")
        con.execute("CREATE MATERIALIZED VIEW total AS SELECT sum(i) FROM t; INSERT INTO t VALUES (2)")
        con.execute("REFRESH MATERIALIZED VIEW total; CALL hog_compact('t'); CREATE VIEW v AS FROM total")
        assert con.execute("FROM v").fetchall() == [(3,)]
        assert con.cursor().execute("USE other; FROM v").fetchall() == [(3,)]
        assert con.execute(f"SELECT count(*) FROM hog_scan({literal(lake.location)}, 't')").fetchall() == [(2,)]


def test_only_a_call_that_runs_on_a_lake_sets_the_default(db):
    def default():
        return db.connection.cursor().execute("SELECT current_database()").fetchone()[0]

    for name in ("memory", "temp", "system", "missing"):
        db.fails(f"CALL hog_set_default_database('{name}')", BAD_INPUT, "no lake is attached", name)
    db.run("EXPLAIN FROM hog_set_default_database('lake')")
    assert default() == "memory"
    db.run("CALL hog_set_default_database('LAKE')")
    assert default() == "lake"
