"""Generated columns, collations, and sort orders by expressions."""

from harness.versions import SWEEP, Mirror


def test_a_generated_column_follows_its_inputs(lake, twins):
    twins.both("""
        CREATE TABLE t (a INT PRIMARY KEY, twice AS (a * 2 + b), b INT, label TEXT GENERATED ALWAYS AS ('n' || twice));
        INSERT INTO t VALUES (1, 1), (2, NULL)
    """)
    db = twins.lake
    mirror = Mirror(db, "t")
    db.run("CREATE MATERIALIZED VIEW m AS SELECT label, sum(twice) AS n FROM t GROUP BY label")
    twins.both("""
        UPDATE t SET b = 10 WHERE twice = 3;
        INSERT INTO t (b, a) VALUES (5, 2), (6, 3) ON CONFLICT DO UPDATE SET b = excluded.b;
        MERGE INTO t USING (VALUES (3), (4)) s(a) USING (a) WHEN MATCHED THEN UPDATE SET b = 0
            WHEN NOT MATCHED THEN INSERT (a, b) VALUES (s.a, 1);
        DELETE FROM t WHERE label = 'n6';
        FROM t
    """)
    twins.both_fail("UPDATE t SET twice = 1;\nINSERT INTO t (a, twice) VALUES (9, 9);\nALTER TABLE t DROP COLUMN b")
    mirror.check()
    db.run(f"REFRESH MATERIALIZED VIEW m; {SWEEP}")
    assert set(db.rows("FROM m")) == set(twins.native.rows("SELECT label, sum(twice) FROM t GROUP BY label"))
    twins.both("ALTER TABLE t RENAME b TO c")
    twins.lake = lake.connect()
    twins.both("INSERT INTO t VALUES (7, 7);\nFROM t;\nFROM t WHERE twice > 10;\nDESCRIBE t")


def test_collations_compare_group_and_join(lake, twins):
    twins.both("""
        CREATE TABLE t (a TEXT COLLATE NOCASE, b TEXT COLLATE NOACCENT.NOCASE);
        INSERT INTO t VALUES ('Apple', 'É'), ('Zoo', 'z');
        INSERT INTO t VALUES ('apple', 'e');
        CREATE VIEW v AS FROM t
    """)
    twins.lake = lake.connect()
    twins.both("""
        FROM v WHERE a = 'APPLE';
        FROM t WHERE b IN ('E');
        SELECT count(*) FROM t GROUP BY a;
        SELECT count(*) FROM t x JOIN t y USING (b);
        DELETE FROM t WHERE a > 'b';
        FROM t
    """)


def test_a_sort_order_takes_expressions(lake, db):
    db.run("CREATE TABLE t (a INT, s TEXT) SORTED BY (lower(s), a % 3)")
    db.run("INSERT INTO t VALUES (1, 'b'), (2, 'A'), (3, 'B')")
    assert db.column("SELECT a FROM t") == [2, 3, 1]
    db.run("ALTER TABLE t RENAME a TO n; ALTER TABLE t SET SORTED BY (-n); INSERT INTO t VALUES (0, ''), (9, '')")
    lake.connect().run("CALL hog_compact('lake')")
    assert db.column("SELECT n FROM t") == [9, 3, 2, 1, 0]
    db.fails("ALTER TABLE t DROP COLUMN n", "sort")
    db.fails("ALTER TABLE t SET SORTED BY (missing + 1)", "missing")


def test_analyze_and_vacuum_succeed(twins):
    twins.both("CREATE TABLE t AS FROM range(3)")
    twins.lake.run("ANALYZE t; VACUUM t; VACUUM ANALYZE t(range); ANALYZE")
    twins.both_fail("ANALYZE missing")


def test_a_value_that_depends_on_the_time_zone_places_no_row(db):
    columns = "ts TIMESTAMPTZ, stamp AS (ts::TIMESTAMP), day AS (stamp::DATE)"
    for clause in ("PARTITIONED BY (day)", "WITH (dedup_key = 'day')"):
        db.fails(f"CREATE TABLE t ({columns}) {clause}", "day", "time zone")


def test_a_computed_default_misses_no_concurrent_row(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS a; BEGIN; ALTER TABLE t ADD COLUMN id UUID DEFAULT uuid()")
    lake.connect().run("INSERT INTO t VALUES (2)")
    db.fails("COMMIT", "conflict")
    db.run("ALTER TABLE t ADD COLUMN s TEXT DEFAULT 'a' || chr(0)")
    assert lake.connect().column("SELECT s FROM t") == ["a\0"] * 2
