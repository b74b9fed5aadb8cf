"""Macros, named types and sequences."""

import pytest

from harness.versions import SWEEP, branch_off


def test_macros_and_types_work_as_in_duckdb(lake, twins):
    twins.both("""
        CREATE SCHEMA s;
        CREATE TYPE mood AS ENUM ('sad', 'happy');
        CREATE TYPE s.pair AS STRUCT(a INT, m mood);
        CREATE MACRO plus(a, b := 10) AS a + b;
        CREATE MACRO s.pick(a) AS a, (a, b) AS b;
        CREATE MACRO eleven() AS 11;
        CREATE TABLE t (n INT DEFAULT eleven(), m mood, p s.pair);
        INSERT INTO t (m, p) VALUES ('happy', {a: 1, m: 'sad'});
        CREATE MACRO above(least) AS TABLE FROM t WHERE n > least;
        CREATE VIEW v AS SELECT plus(n, b := 1) AS n, 'sad'::mood AS m FROM above(0)
    """)
    twins.lake = lake.connect()
    twins.both("""
        FROM v;
        DESCRIBE t;
        SELECT s.pick(1), lake.s.pick(1, 2), enum_range(NULL::mood);
        SELECT function_name, function_type FROM duckdb_functions() WHERE database_name = 'lake';
        SELECT type_name FROM duckdb_types() WHERE database_name = 'lake' AND NOT internal;
        SHOW TABLES;
        CREATE MACRO IF NOT EXISTS plus(a) AS 0;
        BEGIN;
        CREATE OR REPLACE MACRO plus(a, b := 0) AS a - b;
        FROM v;
        ROLLBACK;
        FROM v;
        DROP MACRO s.pick
    """)
    twins.both_fail("SELECT s.pick(1);\nCREATE MACRO plus(a) AS a;\nCREATE TYPE mood AS INT")
    twins.lake.fails("DROP SCHEMA s", "pair", "CASCADE")
    twins.both("DROP SCHEMA s CASCADE")


def test_a_materialized_view_follows_its_macro(lake, db):
    db.run("""
        CREATE TABLE t AS FROM range(3); CREATE MACRO f(a) AS a + 1;
        CREATE MATERIALIZED VIEW m AS SELECT sum(f(range)) AS n FROM t;
        CREATE OR REPLACE MACRO f(a) AS a + 2
    """)
    other = lake.detached()
    other.run(f"{lake.attach_sql(alias='renamed')}; CALL hog_refresh('renamed')")
    assert db.rows("FROM m") == [(9,)]


def test_objects_are_part_of_versions(lake, db):
    db.run("CREATE MACRO f() AS 1; CREATE SEQUENCE ids; CALL hog_create_tag('lake', 'v')")
    work = branch_off(lake, db)
    work.run("CREATE OR REPLACE MACRO f() AS 2; CREATE TYPE word AS TEXT")
    drawn = [session.value("SELECT nextval('ids')") for session in (db, work)]
    assert (db.value("SELECT f()"), work.value("SELECT f()")) == (1, 2)
    db.run(f"CALL hog_merge_branch('lake', 'work'); {SWEEP}")
    assert db.rows("SELECT f(), 'a'::word") == [(2, "a")]
    db.run("DROP SEQUENCE ids; CALL hog_restore('lake', tag := 'v')")
    assert db.value("SELECT f()") == 1
    assert len({*drawn, lake.connect().value("SELECT nextval('ids')")}) == 3


def test_sequences_count_as_in_duckdb(twins):
    twins.both("""
        CREATE SEQUENCE up START 5 INCREMENT 3;
        CREATE SEQUENCE round MINVALUE 1 MAXVALUE 3 CYCLE;
        CREATE SEQUENCE down INCREMENT -1 MINVALUE -2 MAXVALUE 0;
        CREATE TABLE t (id BIGINT PRIMARY KEY DEFAULT nextval('up'), v INT);
        INSERT INTO t (v) FROM range(100);
        FROM t;
        SELECT currval('up');
        SELECT nextval('round') FROM range(7);
        SELECT nextval('down') FROM range(3);
        ALTER TABLE t ADD COLUMN n BIGINT DEFAULT nextval('lake.main.up');
        SELECT min(n), max(n), count(DISTINCT n) FROM t
    """)
    twins.both_fail("SELECT nextval('down');\nSELECT nextval('missing')")


def test_a_sequence_is_unique_across_processes_and_reserves_in_blocks(lake, db):
    db.run("CREATE SEQUENCE ids; CREATE TABLE t (id BIGINT DEFAULT nextval('ids'), v INT)")
    lake.run_in_processes(["INSERT INTO t (v) FROM range(20000); INSERT INTO t (v) VALUES (1)"] * 3)
    assert db.rows("SELECT count(*), count(DISTINCT id) FROM t") == [(60003, 60003)]
    db.run("SELECT nextval('ids')")
    reserved = lake.metadata("SELECT drawn FROM hoglake_sequence")
    db.run("SELECT nextval('ids') FROM range(10)")
    assert lake.metadata("SELECT drawn FROM hoglake_sequence") == reserved


def test_one_user_at_a_time_sees_no_gaps(lake):
    scripts = ["CREATE SEQUENCE ids; SELECT nextval('ids')", "SELECT nextval('ids')"]
    assert [lake.run_in_processes([script]) for script in scripts] == [["1"], ["2"]]


@pytest.mark.parametrize("create", ["CREATE MACRO x() AS 1", "CREATE SEQUENCE x", "CREATE TYPE x AS INT"])
def test_of_two_racing_definitions_one_wins(lake, db, create):
    other = lake.connect()
    for session in (db, other):
        session.run(f"BEGIN; {create}")
    assert [db.wins("COMMIT"), other.wins("COMMIT")] == [True, False]
