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


def read_and_insert(key):
    return f"INSERT INTO carts (id, v) SELECT {key}, max(v) FROM carts"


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
    "delete after a reader's append out of its range": (read_and_insert(50), delete(2)),
    "update after a reader's append out of its range": (read_and_insert(50), update(2)),
    "upserts of different keys": (upsert(50), upsert(2)),
    "different tables": ("DROP TABLE other", delete(2)),
    "different new tables": ("CREATE TABLE a AS SELECT 1 AS i", "CREATE TABLE b AS SELECT 2 AS i"),
}

# A blind append that commits first, and the statement that counts as having come before it.
PASSING = {
    "delete": (insert(2, 9), delete(2)),
    "delete of nothing": (insert(7, 9), f"{delete(7)}; {insert(8)}"),
    "delete and insert": (insert(2, 9), f"{delete(2)}; {insert(2)}"),
    "delete without a filter": (insert(2, 9), "DELETE FROM carts"),
    "truncate": (insert(2, 9), "TRUNCATE carts"),
    "truncate and insert": (insert(2, 9), f"TRUNCATE carts; {insert(2)}"),
    "update": (insert(2, 9), update(2)),
    "update without a filter": (insert(9), "UPDATE carts SET v = 1"),
    "update of nothing": (insert(7, 9), f"{update(7)}; {insert(7)}"),
    "merge that updates": (insert(2, 9), upsert(2)),
    "merge that inserts": (insert(7, 9), upsert(7)),
    "append that read another table": ("INSERT INTO carts SELECT 2, count(*) FROM other", delete(2)),
    "append that changed another table": (f"DELETE FROM other WHERE i = 1; {insert(2, 9)}", delete(2)),
    "append after a query in an earlier transaction": (f"FROM carts; COMMIT; BEGIN; {insert(2, 9)}", delete(2)),
}

# Statements that conflict, the first to commit first, and the name that the loser's error must give.
CONFLICTING = {
    "updates of one row": (update(1), update(1), "carts"),
    "update of a deleted row": (delete(1), update(1), "carts"),
    "delete of an updated row": (update(1), delete(1), "carts"),
    "delete after a reader's append in its range": (read_and_insert(2), delete(2), "carts"),
    "update after a reader's append in its range": (read_and_insert(9), "UPDATE carts SET v = 1", "carts"),
    "merge after a reader's append in its range": (read_and_insert(7), upsert(7), "carts"),
    "truncate after a reader's append": (read_and_insert(9), "TRUNCATE carts", "carts"),
    "truncate after update": (update(1), "TRUNCATE carts", "carts"),
    "delete after append that followed a query": (f"FROM carts; {insert(2)}", delete(2), "carts"),
    "delete after append that followed a count": (f"SELECT count(*) FROM carts; {insert(2)}", delete(2), "carts"),
    "deletes and inserts of one key": (f"{delete(1)}; {insert(1)}", f"{delete(1)}; {insert(1)}", "carts"),
    "update after a row moved into its range": ("UPDATE carts SET id = 2 WHERE id = 1", update(2), "carts"),
    "deletes that matched nothing": (f"{delete(7)}; {insert(7)}", f"{delete(7)}; {insert(7)}", "carts"),
    "updates that matched nothing": (read_and_insert(7), f"{update(7)}; {insert(7)}", "carts"),
    "upserts of one new key": (upsert(7), upsert(7), "carts"),
    "update after truncate": ("TRUNCATE carts", update(1), "carts"),
    "append after drop": ("DROP TABLE carts", insert(5), "carts"),
    "append after replace": ("CREATE OR REPLACE TABLE carts (id INT, v INT)", insert(5), "carts"),
    "append of null after not null": ("ALTER TABLE carts ALTER v SET NOT NULL", insert(5, "NULL"), "carts"),
    "append after a computed default": (
        "ALTER TABLE carts ADD COLUMN w INT DEFAULT (random() < 2)::INT",
        insert(5),
        "carts",
    ),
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


@pytest.mark.parametrize("case", PASSING)
def test_a_change_comes_before_a_blind_append_that_overtakes_it(lake, twins, case):
    append, change = PASSING[case]
    twins.both(SETUP)
    twins.lake.run(f"BEGIN; {change}")
    lake.connect().run(f"BEGIN; {append}; COMMIT")
    twins.lake.run("COMMIT")

    twins.native.run(f"{change}; BEGIN; {append}; COMMIT")
    assert_all_tables_equal(twins)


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
