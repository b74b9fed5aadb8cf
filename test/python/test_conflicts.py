"""What happens to a transaction that another one overtakes."""

import pytest

from harness import CONFLICT

SETUP = """
CREATE SCHEMA s;
CREATE TABLE other (i INT);
CREATE TABLE carts (id INT, v INT);
INSERT INTO carts SELECT i, 0 FROM range(1, 5) r(i)
"""


def insert(key, v=0):
    return f"INSERT INTO carts (id, v) VALUES ({key}, {v})"


def delete(key):
    return f"DELETE FROM carts WHERE id = {key}"


def update(key):
    return f"UPDATE carts SET v = v + 1 WHERE id = {key}"


def upsert(key):
    return (
        f"MERGE INTO carts USING (SELECT {key} AS k) ON id = k "
        "WHEN MATCHED THEN UPDATE SET v = v + 1 WHEN NOT MATCHED THEN INSERT (id, v) VALUES (k, 0)"
    )


# The statement that commits first, and the one that it overtakes.
COMPATIBLE = {
    "two appends": (insert(5), insert(5)),
    "append after delete": (delete(1), insert(5)),
    "append after update": (update(1), insert(5)),
    "append after truncate": ("TRUNCATE carts", insert(5)),
    "append after add column": ("ALTER TABLE carts ADD COLUMN w INT", insert(5)),
    "append after add column with a constant": ("ALTER TABLE carts ADD COLUMN w INT DEFAULT 2", insert(5)),
    "append after rename column": ("ALTER TABLE carts RENAME v TO w", insert(5)),
    "append after comment": ("COMMENT ON TABLE carts IS 'hello'", insert(5)),
    "append after a not null that it meets": ("ALTER TABLE carts ALTER v SET NOT NULL", insert(5)),
    "append after promotion": ("ALTER TABLE carts ALTER id TYPE BIGINT", insert(5)),
    "deletes of different rows of a file": (delete(1), delete(2)),
    "updates of different rows of a file": (update(1), update(2)),
    "update after delete of another row": (delete(1), update(2)),
    "delete after append out of its range": (insert(50), delete(2)),
    "update after append out of its range": (insert(50), update(2)),
    "upserts of different keys": (upsert(50), upsert(2)),
    "different tables": ("DROP TABLE other", delete(2)),
    "different new tables": ("CREATE TABLE a AS SELECT 1 AS i", "CREATE TABLE b AS SELECT 2 AS i"),
}

# The same, and the name that the loser's error must give.
CONFLICTING = {
    "updates of one row": (update(1), update(1), "carts"),
    "update of a deleted row": (delete(1), update(1), "carts"),
    "delete of an updated row": (update(1), delete(1), "carts"),
    "delete after append in its range": (insert(2), delete(2), "carts"),
    "update after append in its range": (insert(9), "UPDATE carts SET v = 1", "carts"),
    "update after a row moved into its range": ("UPDATE carts SET id = 2 WHERE id = 1", update(2), "carts"),
    "deletes that matched nothing": (f"{delete(7)}; {insert(7)}", f"{delete(7)}; {insert(7)}", "carts"),
    "updates that matched nothing": (insert(7), f"{update(7)}; {insert(7)}", "carts"),
    "upserts of one new key": (upsert(7), upsert(7), "carts"),
    "update after truncate": ("TRUNCATE carts", update(1), "carts"),
    "append after drop": ("DROP TABLE carts", insert(5), "carts"),
    "append after replace": ("CREATE OR REPLACE TABLE carts (id INT, v INT)", insert(5), "carts"),
    "append of null after not null": ("ALTER TABLE carts ALTER v SET NOT NULL", insert(5, "NULL"), "carts"),
    "append after a computed default": ("ALTER TABLE carts ADD COLUMN w INT DEFAULT 1 + 1", insert(5), "carts"),
    "not null after append of null": (insert(5, "NULL"), "ALTER TABLE carts ALTER v SET NOT NULL", "carts"),
    "delete after drop": ("DROP TABLE carts", delete(1), "carts"),
    "alter after drop": ("DROP TABLE carts", "ALTER TABLE carts ADD COLUMN w INT", "carts"),
    "two alters": ("ALTER TABLE carts ADD COLUMN w INT", "ALTER TABLE carts ADD COLUMN x INT", "carts"),
    "replace after append": (insert(5), "CREATE OR REPLACE TABLE carts AS FROM carts", "carts"),
    "one table name": ("CREATE TABLE fresh (i INT)", "CREATE TABLE fresh AS SELECT 1 AS j", "fresh"),
    "one table name in two cases": ("CREATE TABLE fresh (i INT)", 'CREATE TABLE "FRESH" (j INT)', "fresh"),
    "rename to a taken name": ("CREATE TABLE fresh (i INT)", "ALTER TABLE carts RENAME TO fresh", "fresh"),
    "one schema name": ("CREATE SCHEMA fresh", "CREATE SCHEMA fresh", "fresh"),
    "create in a dropped schema": ("DROP SCHEMA s", "CREATE TABLE s.fresh AS SELECT 1 AS i", "schema"),
    "drop of a schema that got a table": ("CREATE TABLE s.fresh (i INT)", "DROP SCHEMA s", "schema"),
}


def assert_all_tables_equal(twins):
    twins.both("SHOW ALL TABLES")
    for schema, name in twins.native.rows("SELECT schema_name, table_name FROM duckdb_tables()"):
        twins.both(f"FROM {schema}.{name};\nSELECT count(*) FROM {schema}.{name}")


@pytest.mark.parametrize("case", COMPATIBLE)
def test_both_commit(lake, twins, case):
    first, second = COMPATIBLE[case]
    twins.both(SETUP)
    twins.lake.run(f"BEGIN; {second}")
    lake.connect().run(first)
    twins.lake.run("COMMIT")

    # The overtaken statement used the names from before the other's rename.
    for sql in (second, first) if "RENAME" in first else (first, second):
        twins.native.run(sql)
    assert_all_tables_equal(twins)
    twins.both("FROM carts WHERE id = 5")


@pytest.mark.parametrize("case", CONFLICTING)
def test_the_second_loses_and_leaves_nothing(lake, twins, case):
    first, second, name = CONFLICTING[case]
    twins.both(SETUP)
    before = lake.stored_files("")
    twins.lake.run(f"BEGIN; {second}")
    losers_files = {path for path in lake.stored_files("") - before if path.is_file()}
    lake.connect().run(f"BEGIN; {first}; COMMIT")
    twins.lake.fails("COMMIT", CONFLICT, name)

    twins.native.run(first)
    assert_all_tables_equal(twins)
    assert not losers_files & lake.stored_files("")


@pytest.mark.parametrize("order", [(2, 500), (500, 2)])
def test_overlapping_deletes_bring_no_row_back(lake, db, order):
    db.run("CREATE TABLE carts AS FROM range(1000) r(id)")
    winner, overtaken = db, lake.connect()
    for session, size in zip((winner, overtaken), order, strict=True):
        session.run(f"BEGIN; DELETE FROM carts WHERE id < {size}")
    winner.run("COMMIT")
    if not overtaken.wins("COMMIT"):
        overtaken.run(f"DELETE FROM carts WHERE id < {order[1]}")
    assert db.column("FROM carts") == list(range(500, 1000))
    assert db.value("SELECT count(*) FROM carts") == 500


def test_an_append_overtaken_by_a_new_layout_is_never_misfiled(lake, db):
    db.run("CREATE TABLE t (a INT, b INT) PARTITIONED BY (a); BEGIN; INSERT INTO t VALUES (1, 2)")
    lake.connect().run("ALTER TABLE t SET PARTITIONED BY (b)")
    if not db.wins("COMMIT"):
        db.run("INSERT INTO t VALUES (1, 2)")
    assert db.rows("FROM t WHERE b = 2") == db.rows("FROM t WHERE a = 1") == [(1, 2)]
