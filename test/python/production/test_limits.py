"""What is within the stated limits works, at a cost in proportion, and what is beyond them is refused."""

import re
from pathlib import Path

import pytest

from harness import BAD_INPUT


def columns(count):
    return ", ".join(f"c{n} INT" for n in range(count))


def nested(depth):
    return "INT" + "[]" * (depth - 1)


LIMITS = {
    "columns": (10_000, lambda size: f"CREATE TABLE t ({columns(size)})"),
    "nesting": (8, lambda size: f"CREATE TABLE t (c {nested(size)})"),
    "table name": (128, lambda size: f"CREATE TABLE {'t' * size} (c INT)"),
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


def test_nesting_far_beyond_the_limit_does_not_exhaust_the_stack(db):
    db.fails(f"CREATE TABLE t (c {nested(900)})", f"{BAD_INPUT} | Parser Error")


@pytest.mark.only("sqlite")
def test_too_many_files_are_refused_before_any_is_opened(db, tmp_path):
    db.run("CREATE TABLE t (i INT)")
    db.fails(f"CALL hog_add_files('t', repeat(['{tmp_path}/absent'], 1000001))", BAD_INPUT, "1000000")


def wide_table(size):
    row = ", ".join(f"i + {n} AS c{n}" for n in range(size))
    return f"CREATE TABLE t AS SELECT {row} FROM range(9) r(i); DELETE FROM t WHERE c0 = 1; FROM t WHERE c1 = 5"


def many_files(size):
    return (
        f"CREATE TABLE t PARTITIONED BY (i) AS FROM range({size}) r(i); SELECT sum(i) FROM t; DELETE FROM t WHERE i > 0"
    )


def many_tables(size):
    tables = "".join(f"CREATE TABLE t{n} (i INT); " for n in range(size))
    return f"BEGIN; {tables} COMMIT; SELECT count(*) FROM duckdb_columns()"


def many_statements(size):
    inserts = "".join(f"INSERT INTO t VALUES ({n}); " for n in range(size))
    return f"BEGIN; CREATE TABLE t (i INT); {inserts} COMMIT; SELECT sum(i) FROM t"


def cost(lake, schema, sql):
    """The processor time, and the growth in peak memory in kB, of a new process. Other load changes neither much."""
    shell = lake.shell()
    shell.run(f"SET threads = 1; CREATE SCHEMA {schema}; USE {schema}; CREATE TABLE warm AS SELECT 1; FROM warm")
    process = Path(f"/proc/{shell.process.pid}")

    def used():
        ticks = (process / "stat").read_text().rsplit(")")[-1].split()[11:13]
        return sum(map(int, ticks)), int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1])

    before = used()
    shell.run(sql)
    return [after - earlier for after, earlier in zip(used(), before, strict=True)]


@pytest.mark.parametrize(
    ("work", "usual"), [(wide_table, 200), (many_files, 150), (many_tables, 100), (many_statements, 50)]
)
def test_ten_times_the_size_costs_about_ten_times_as_much(lake, work, usual):
    """Quadratic work would cost a hundred times as much. The floors are for costs too small to measure."""
    ticks, memory = cost(lake, "usual", work(usual))
    large_ticks, large_memory = cost(lake, "large", work(10 * usual))
    assert large_ticks < 25 * max(ticks, 5)
    assert large_memory < 25 * max(memory, 4096)
