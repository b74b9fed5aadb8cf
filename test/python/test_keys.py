"""PRIMARY KEY, UNIQUE and CHECK, beside a native table."""

import random

import duckdb
import pytest

from harness import literal
from harness.workload import seeds

USERS = "CREATE TABLE t (id BIGINT PRIMARY KEY, email VARCHAR UNIQUE, age INTEGER CHECK (age >= 0))"
THREE_USERS = f"{USERS};\nINSERT INTO t VALUES (1, 'a', 10), (2, 'b', 20), (3, NULL, NULL)"


def test_a_violation_has_the_native_kind_and_changes_nothing(twins, lake):
    twins.both(THREE_USERS)
    head, files = twins.lake.head(), lake.stored_files()
    twins.both_fail("""
        INSERT INTO t VALUES (4, 'd', 1), (1, 'e', 1);
        INSERT INTO t VALUES (4, 'd', 1), (4, 'e', 1);
        INSERT INTO t VALUES (4, 'a', 1);
        INSERT INTO t VALUES (NULL, 'd', 1);
        INSERT INTO t VALUES (4, 'd', -1);
        INSERT INTO t SELECT i % 29999 + 10, NULL, 1 FROM range(30000) r(i);
        INSERT INTO t SELECT i + 3, NULL, 1 FROM range(30000) r(i);
        UPDATE t SET id = 2 WHERE id = 1;
        UPDATE t SET id = 9;
        UPDATE t SET email = 'b' WHERE id = 3;
        UPDATE t SET age = age - 15;
        INSERT INTO t VALUES (1, 'b', 1) ON CONFLICT (id) DO UPDATE SET email = excluded.email;
        INSERT INTO t VALUES (1, 'a', 1) ON CONFLICT (id) DO UPDATE SET age = -1;
        INSERT INTO t VALUES (9, 'a', 1) ON CONFLICT (id) DO NOTHING;
        INSERT INTO t VALUES (1, 'a', 1) ON CONFLICT (age) DO NOTHING;
        INSERT OR REPLACE INTO t VALUES (1, 'a', 1);
        MERGE INTO t USING (VALUES (7)) s(n) ON id = n WHEN NOT MATCHED THEN INSERT VALUES (1, 'z', 1);
        MERGE INTO t USING (VALUES (1)) s(n) ON id = n WHEN MATCHED THEN UPDATE SET id = 2;
        MERGE INTO t USING (VALUES (7)) s(n) ON id = n WHEN NOT MATCHED THEN INSERT VALUES (7, 'z', -1)""")
    twins.both("FROM t")
    assert (twins.lake.head(), lake.stored_files()) == (head, files)


def test_a_violation_names_the_key(db):
    db.run(f"{THREE_USERS}; CREATE TABLE p (a INTEGER, b VARCHAR, PRIMARY KEY (b, a)); INSERT INTO p VALUES (1, 'x')")
    db.fails("INSERT INTO t VALUES (2, 'z', 1)", 'Duplicate key "id: 2" violates primary key constraint')
    db.fails("INSERT INTO t VALUES (9, 'b', 1)", 'Duplicate key "email: b" violates unique constraint')
    db.fails(
        "INSERT INTO t VALUES (9, 'z', -1)", "CHECK constraint failed on table t with expression CHECK((age >= 0))"
    )
    db.fails("INSERT INTO p VALUES (1, 'y'), (2, 'x'), (1, 'x')", 'Duplicate key "b: x, a: 1"')


def test_upserts_and_updates_of_keys(twins):
    twins.both(f"""{THREE_USERS};
        INSERT INTO t VALUES (4, NULL, 0), (5, NULL, NULL);
        INSERT INTO t VALUES (1, 'x', 1), (6, 'f', 6), (7, 'b', 7) ON CONFLICT DO NOTHING RETURNING *;
        INSERT OR IGNORE INTO t VALUES (2, 'y', 2), (8, 'h', 8);
        INSERT INTO t VALUES (1, 'a', 5), (2, 'b', 50), (9, 'i', 9)
            ON CONFLICT (id) DO UPDATE SET age = excluded.age WHERE excluded.age > age RETURNING id, age;
        INSERT INTO t AS old (email, id) VALUES ('a', 100) ON CONFLICT (email) DO UPDATE SET id = old.id + excluded.id;
        UPDATE t SET id = id + 1000 RETURNING id;
        UPDATE t SET email = email WHERE id < 1005;
        FROM t;
        CREATE TABLE p (a INTEGER, b VARCHAR, v INTEGER DEFAULT 7, PRIMARY KEY (a, b));
        INSERT INTO p VALUES (1, 'x', 1), (1, 'y', 2), (2, 'x', 3);
        INSERT OR REPLACE INTO p VALUES (1, 'y', 20), (2, 'y', 40) RETURNING *;
        INSERT OR REPLACE INTO p BY NAME SELECT 'x' AS b, 2 AS a, 30 AS v;
        INSERT OR REPLACE INTO p (a, b) VALUES (1, 'x'), (5, 'x');
        FROM p;
        BEGIN;
        DELETE FROM p WHERE a = 1;
        INSERT INTO p VALUES (1, 'x', 100);
        INSERT OR REPLACE INTO p VALUES (1, 'x', 101);
        UPDATE p SET b = 'y' WHERE a = 1;
        COMMIT;
        FROM p""")


def test_a_transaction_cannot_repeat_its_own_key(twins):
    twins.both(f"{USERS};\nBEGIN;\nINSERT INTO t VALUES (1, 'a', 1), (9, 'z', 1);\nINSERT INTO t VALUES (5, 'e', 1)")
    twins.both_fail("INSERT INTO t VALUES (9, 'b', 1)")
    twins.both("ROLLBACK;\nFROM t")


def test_listings(twins):
    twins.both(f"""{USERS};
        CREATE TABLE p (a INTEGER, "b c" VARCHAR, c INTEGER, PRIMARY KEY (a, "b c"), UNIQUE (c, a), CHECK (a < c));
        SELECT table_name, constraint_type, constraint_text, expression, constraint_column_indexes,
            constraint_column_names, constraint_name FROM duckdb_constraints();
        FROM information_schema.table_constraints;
        FROM information_schema.key_column_usage;
        FROM information_schema.check_constraints;
        DESCRIBE t;
        DESCRIBE p;
        SELECT table_name, has_primary_key, index_count, check_constraint_count, sql FROM duckdb_tables()""")


def test_alters(twins):
    twins.both("""
        CREATE TABLE t (a INTEGER, b INTEGER CHECK (t.b > 0), c INTEGER, s STRUCT(x INTEGER), CHECK (a <> c));
        INSERT INTO t VALUES (1, 1, 5, NULL), (1, 2, NULL, NULL)""")
    twins.both_fail("""
        ALTER TABLE t ADD PRIMARY KEY (a);
        ALTER TABLE t ADD PRIMARY KEY (c);
        ALTER TABLE t ADD PRIMARY KEY (s);
        ALTER TABLE t ADD PRIMARY KEY (missing);
        ALTER TABLE t DROP COLUMN c;
        ALTER TABLE t ALTER c TYPE BIGINT""")
    twins.both("ALTER TABLE t RENAME a TO z;\nALTER TABLE t RENAME c TO a;\nALTER TABLE t ADD PRIMARY KEY (z, b)")
    twins.both_fail("""
        INSERT INTO t VALUES (1, 2, 3, NULL);
        INSERT INTO t VALUES (NULL, 3, 3, NULL);
        INSERT INTO t VALUES (3, 3, 3, NULL);
        INSERT INTO t VALUES (3, 0, 4, NULL);
        ALTER TABLE t ADD PRIMARY KEY (b);
        ALTER TABLE t DROP COLUMN b""")
    twins.both("""
        CREATE TABLE u (a INTEGER CHECK (a > 0), b INTEGER);
        ALTER TABLE u DROP COLUMN a;
        ALTER TABLE u ADD COLUMN a INTEGER;
        INSERT INTO u VALUES (0, 0)""")


def test_constraints_outlive_renames_promotions_and_the_process(lake, db):
    db.run("""CREATE TABLE t (id INTEGER PRIMARY KEY, s STRUCT(x INTEGER, y INTEGER), CHECK ((t.s).x > 0));
              INSERT INTO t VALUES (1, (1, 1)), (3, (1, 1));
              ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME s TO "r s"; ALTER TABLE u ALTER id TYPE BIGINT""")
    other = lake.connect()
    other.fails("INSERT INTO u VALUES (3, (1, 1))", "Duplicate key")
    other.fails("INSERT INTO u VALUES (2, (0, 1))", "CHECK constraint failed")
    other.fails('ALTER TABLE u RENAME "r s".x TO z', "Catalog Error", "CHECK constraint depends on it")
    other.fails("ALTER TABLE u ALTER id DROP NOT NULL", "Catalog Error", "PRIMARY KEY depends on it")
    assert lake.metadata("SELECT required_of FROM hoglake_feature WHERE name = 'constraints'") == [("writer",)]


def test_refusals(db):
    db.run("CREATE TABLE t (id INTEGER PRIMARY KEY); CREATE TABLE d (id INTEGER) WITH (dedup_key = 'id')")
    db.fails("CREATE TABLE c (parent INTEGER REFERENCES t (id))", "Not implemented", "no foreign keys")
    for sql in [
        "ALTER TABLE t SET (dedup_key = 'id')",
        "ALTER TABLE d ADD PRIMARY KEY (id)",
        "CREATE UNIQUE INDEX i ON d (id)",
        "CREATE TABLE b (id INTEGER UNIQUE) WITH (dedup_key = 'id')",
    ]:
        db.fails(sql, "Binder Error", "cannot have both a dedup_key")
    db.fails("INSERT OR IGNORE INTO d VALUES (1)", "Binder Error", "dedup_key")


def test_a_check_uses_only_what_every_process_has(db):
    db.run("CREATE TEMP MACRO ok(x) AS x > 0; CREATE TYPE memory.main.mood AS ENUM ('sad')")
    for check, name in [("ok(k)", "ok"), ("k::VARCHAR::memory.main.mood IS NOT NULL", "mood")]:
        prepare = f"FROM hog_prepare_table('t', 'SELECT 1 AS k', constraints := 'CHECK ({check})')"
        for sql in [f"CREATE TABLE t (k INTEGER CHECK ({check}))", prepare]:
            db.fails(sql, "Binder Error", f'uses "{name}", which is not part of DuckDB')
    db.run("CREATE TABLE t (k INTEGER CHECK (nullif(k, 0) IS NOT NULL AND abs(k) < 9)); INSERT INTO t VALUES (1)")
    db.fails("INSERT INTO t VALUES (0)", "Constraint Error")


def test_copies_and_exports_keep_the_dedup_rule(db, tmp_path):
    db.run(f"""
        CREATE TABLE d ("it's, a key;" INTEGER, s STRUCT(o INTEGER), v INTEGER)
            WITH (dedup_key = '"it''s, a key;"', dedup_order = 's.o');
        INSERT INTO d VALUES (1, {{o: 2}}, 20), (1, {{o: 1}}, 10);
        EXPORT DATABASE lake TO {literal(tmp_path / "out")} (FORMAT parquet);
        ATTACH {literal(f"hoglake:{tmp_path}/imported")} AS imported;
        ATTACH {literal(f"hoglake:{tmp_path}/copied")} AS copied;
        COPY FROM DATABASE lake TO copied; COPY FROM DATABASE lake TO memory;
        USE imported""")
    db.run(f"IMPORT DATABASE {literal(tmp_path / 'out')}")
    for database, expected in [("imported", [20]), ("copied", [20]), ("memory", [0, 20])]:
        db.run(f"INSERT INTO {database}.d VALUES (1, {{o: 0}}, 0)")
        assert db.column(f"SELECT v FROM {database}.d ORDER BY v") == expected


def test_a_key_need_not_include_the_partition_columns(db):
    db.run("""CREATE TABLE t (id INTEGER PRIMARY KEY, day INTEGER) PARTITIONED BY (day);
              INSERT INTO t VALUES (1, 1), (2, 2); INSERT OR REPLACE INTO t VALUES (1, 3)""")
    db.fails("INSERT INTO t VALUES (2, 9)", "Duplicate key")
    db.fails("INSERT INTO t VALUES (5, 8), (5, 9)", "Duplicate key")
    assert db.rows("FROM t ORDER BY id") == [(1, 3), (2, 2)]


def test_text_keys_compare_by_their_bytes(db):
    db.run("SET GLOBAL default_collation = 'nocase'; CREATE TABLE t (k VARCHAR PRIMARY KEY)")
    db.run("INSERT INTO t SELECT c || i FROM range(11000) r(i), (VALUES ('a'), ('A')) v(c)")
    assert db.value("SELECT count(*) FROM t") == 22000


def write_parquet(db, path, rows):
    db.run(f"COPY (SELECT id::BIGINT id, email::VARCHAR email, age FROM (VALUES {rows}) v(id, email, age)) TO '{path}'")
    return literal(path)


BAD_ROWS = [
    ("(8, 'h', 1), (1, 'z', 1)", 'Duplicate key "id: 1"'),
    ("(8, 'h', 1), (9, 'h', 1)", 'Duplicate key "email: h"'),
    ("(8, 'h', -1)", "CHECK constraint failed"),
    ("(NULL, 'h', 1)", "NULL"),
]


@pytest.mark.parametrize("load", ["COPY t FROM {}", "CALL hog_add_files('t', {}, defer_stats := true)"])
def test_files_are_checked(db, tmp_path, load):
    db.run(f"{THREE_USERS}; ALTER TABLE t RENAME age TO years; ALTER TABLE t RENAME years TO age")
    for number, (rows, message) in enumerate(BAD_ROWS):
        db.fails(load.format(write_parquet(db, tmp_path / f"{number}.parquet", rows)), "Constraint Error", message)
    db.run(load.format(write_parquet(db, tmp_path / "good.parquet", "(8, NULL, 1), (9, NULL, NULL)")))
    db.fails("INSERT INTO t VALUES (9, 'z', 1)", "Duplicate key")
    assert db.column("SELECT id FROM t ORDER BY id") == [1, 2, 3, 8, 9]


def test_two_phase_creation(db):
    prepare = """SELECT operation_id, write_path FROM hog_prepare_table('t',
                 'SELECT 1::BIGINT AS id, ''a'' AS email, 1 AS age', constraints := {})"""
    db.fails(prepare.format("'CHECK (nothing > 0)'"), "Binder Error", "nothing")
    db.fails(prepare.format("'PRIMARY KEY (nothing)'"), "Binder Error", "nothing")
    db.fails(prepare.format("'CHECK (COLUMNS(*) IS NULL)'"), "Binder Error", "STAR")
    db.fails(prepare.format("'x INTEGER'"), "Binder Error", "must be a list")
    rules = literal("PRIMARY KEY (id), UNIQUE (email), CHECK (age >= 0)")
    ((operation, folder),) = db.rows(prepare.format(rules))
    write_parquet(db, f"{folder}a.parquet", "(1, 'a', 1)")
    for rows, message in BAD_ROWS:
        write_parquet(db, f"{folder}b.parquet", rows)
        db.fails(f"CALL hog_publish_table('lake', '{operation}')", "Constraint Error", message)
    write_parquet(db, f"{folder}b.parquet", "(2, 'b', 1)")
    db.run(f"CALL hog_publish_table('lake', '{operation}')")
    db.fails("INSERT INTO t VALUES (2, 'z', 1)", "Duplicate key")


def random_statement(rng):
    def value(top):
        return "NULL" if rng.random() < 0.05 else rng.randrange(top)

    def rows():
        keys = rng.sample([(a, b) for a in range(12) for b in "xy"], rng.randint(1, 4))
        return ", ".join(f"({a}, '{b}', {value(150)}, {rng.randrange(-1, 30)})" for a, b in keys)

    some = f"a % {rng.randint(3, 9)} = {rng.randrange(3)}"
    return rng.choice(
        [
            f"INSERT INTO t VALUES {rows()}",
            f"INSERT INTO t VALUES {rows()} ON CONFLICT (a, b) DO NOTHING RETURNING a, b",
            f"INSERT INTO t VALUES {rows()} ON CONFLICT (a, b) DO UPDATE SET v = excluded.v WHERE v < excluded.v",
            f"INSERT INTO t VALUES {rows()} ON CONFLICT (a, b) DO UPDATE SET v = v + excluded.v RETURNING *",
            f"UPDATE t SET a = {rng.randrange(12)} WHERE a = {rng.randrange(12)}",
            f"UPDATE t SET u = {value(150)} WHERE a = {rng.randrange(12)} AND b = 'x'",
            f"UPDATE t SET v = v - 3 WHERE {some}",
            f"DELETE FROM t WHERE {some}",
            f"MERGE INTO t USING (VALUES {rows()}) s(a, b, u, v) USING (a, b) "
            "WHEN MATCHED AND s.v < 5 THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v "
            "WHEN NOT MATCHED THEN INSERT VALUES (s.a, s.b, NULL, s.v)",
        ]
    )


@pytest.mark.parametrize("seed", seeds(2))
def test_random_statements(twins, lake, seed):
    rng, db = random.Random(seed), twins.lake
    twins.both("CREATE TABLE t (a INTEGER, b VARCHAR, u INTEGER UNIQUE, v INTEGER CHECK (v >= 0), PRIMARY KEY (a, b))")
    db.run(
        rng.choice(["SELECT 1", "ALTER TABLE t SET PARTITIONED BY (bucket(2, v))", "SET hoglake_cache_size = '1KB'"])
    )
    db.run("CREATE MATERIALIZED VIEW totals AS SELECT b, count(*) AS n, sum(v) AS v FROM t GROUP BY b")
    for _ in range(40):
        twins.both("BEGIN")
        for sql in [random_statement(rng) for _ in range(rng.choice([1, 1, 3]))]:
            try:
                expected = twins.native.text(sql)
            except duckdb.ConstraintException:
                db.fails(sql, "Constraint Error")
                twins.both("ROLLBACK")
                break
            assert sorted(db.text(sql).rows, key=str) == sorted(expected.rows, key=str), sql
        else:
            twins.both("FROM t;\nCOMMIT")
        if rng.random() < 0.15:
            db.run("CALL hog_compact('t')")
        twins.both(f"FROM t WHERE a IN ({rng.randrange(12)}, {rng.randrange(12)}) OR u = {rng.randrange(150)}")
    db.run("CALL hog_refresh('totals', mode := 'incremental')")
    assert db.rows("FROM totals ORDER BY b") == twins.native.rows(
        "SELECT b, count(*), sum(v) FROM t GROUP BY b ORDER BY b"
    )
    assert lake.connect().rows("FROM t ORDER BY a, b") == twins.native.rows("FROM t ORDER BY a, b")
