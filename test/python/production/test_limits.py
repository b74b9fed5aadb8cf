"""What is within the stated limits works, and what is beyond them is refused."""

import base64
import random

import pytest

from harness import BAD_INPUT


def columns(count):
    return ", ".join(f"c{n} INT" for n in range(count))


def nested(depth):
    return "INT" + "[]" * (depth - 1)


LIMITS = {
    "columns": (10_000, lambda size: f"CREATE TABLE t ({columns(size)})"),
    "nesting": (48, lambda size: f"CREATE TABLE t (c {nested(size)})"),
    "table name": (16_384, lambda size: f"CREATE TABLE {'t' * size} (c INT)"),
    "column name": (16_384, lambda size: f"CREATE TABLE t ({'c' * size} INT)"),
    "comment": (16_384, lambda size: f"COMMENT ON TABLE base IS '{'c' * size}'"),
    "view": (4 << 20, lambda size: f"CREATE VIEW v AS SELECT '{'v' * (size - 14)}' AS c"),
    "default": (4 << 20, lambda size: f"ALTER TABLE base ALTER s SET DEFAULT '{'d' * (size - 2)}'"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_reached_and_not_passed(lake, db, name):
    limit, statement = LIMITS[name]
    db.run("CREATE TABLE base (s VARCHAR)")
    head = db.head()
    db.fails(statement(limit + 1), BAD_INPUT, str(limit))
    assert db.head() == head
    db.run(statement(limit))
    listing = "SELECT table_name, column_name, data_type, column_default FROM duckdb_columns() WHERE NOT internal"
    assert (db.head(), lake.connect().rows(listing)) == (head + 1, db.rows(listing))


def noise(size):
    """Text that Postgres cannot compress to fit an index."""
    return base64.b64encode(random.Random(size).randbytes(size)).decode()[:size]


def test_a_long_partition_value_is_refused_by_its_statement(lake, db):
    db.run("CREATE TABLE t (a VARCHAR, b VARCHAR) PARTITIONED BY (a, b)")
    for _ in range(2):
        db.run("INSERT INTO t VALUES ($1, $1)", noise(2600))
    db.run("CALL hog_compact('t'); CALL hog_maintain('lake')")
    for size in (2601, 6000):
        db.run("BEGIN")
        db.fails(f"INSERT INTO t VALUES ('', '{noise(size)}')", "at most 2600 bytes", f"has {size}", "bucket(")
        db.run("ROLLBACK")
    db.run(f"ALTER TABLE t SET PARTITIONED BY (bucket(4, b)); INSERT INTO t VALUES ('', '{noise(6000)}')")
    assert lake.connect().column("SELECT b FROM t ORDER BY len(b)") == [noise(2600), noise(2600), noise(6000)]


def test_nesting_far_beyond_the_limit_does_not_exhaust_the_stack(db):
    db.fails(f"CREATE TABLE t (c {nested(900)})", f"{BAD_INPUT} | Parser Error")


@pytest.mark.only("sqlite")
def test_too_many_files_are_refused_before_any_is_opened(db, tmp_path):
    db.run("CREATE TABLE t (i INT)")
    db.fails(f"CALL hog_add_files('t', repeat(['{tmp_path}/absent'], 1000001))", BAD_INPUT, "1000000")
