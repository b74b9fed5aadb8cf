"""Filters, joins and MERGE find the same rows as on a native table, where Parquet has dictionaries and Bloom filters.

The Parquet reader skips row groups by those and by its own bounds, after hoglake has chosen the files.
"""

import random

import pyarrow.parquet as pq
import pytest

from harness.lake import CATALOGS
from harness.session import assert_same, literal
from harness.values import SCALARS
from harness.workload import seeds

# Enough copies of each value for a writer to use a dictionary, without which DuckDB writes no Bloom filter.
REPEATS = 40
# The types that another writer's Parquet file cannot hold as they are.
NOT_IN_OTHER_FILES = ("HUGEINT", "ENUM", "TIMESTAMP_S")


def rows_of(values, first_id):
    listed = ", ".join(f"({value})" for value in values)
    return f"""SELECT ({first_id} + row_number() OVER ())::INTEGER AS id, v, {{v: v}} AS s, [v] AS l, MAP {{1: v}} AS m
        FROM (VALUES {listed}) chosen(v), range({REPEATS})"""


def fill(twins, scalar, rng, writer, folder):
    """Several files, each with some of the values."""
    sql, values = scalar.sql, [*scalar.values, f"NULL::{scalar.sql}"]
    twins.both(f"CREATE TABLE t (id INTEGER, v {sql}, s STRUCT(v {sql}), l {sql}[], m MAP(INTEGER, {sql}))")
    for number, chosen in enumerate([values, *(rng.sample(values, size) for size in (1, 2, 3))]):
        rows = rows_of(chosen, 1000 * number)
        if writer == "hoglake":
            twins.both(f"INSERT INTO t {rows}")
            continue
        path = folder / f"{number}.parquet"
        twins.native.run(f"INSERT INTO t {rows}; COPY ({rows}) TO {literal(path)}")
        if writer == "pyarrow":
            leaves = {} if sql == "BOOLEAN" else {leaf: {"ndv": 100} for leaf in ("v", "s.v", "l.list.element")}
            table = pq.read_table(path, arrow_extensions_enabled=True)
            pq.write_table(table, path, row_group_size=3 * REPEATS // 2, bloom_filter_options=leaves)
        twins.lake.run(f"CALL hog_add_files('t', {literal(path)})")


def conditions(scalar, rng):
    for a in scalar.values:
        b = rng.choice(scalar.values)
        yield from (f"v = {a}", f"s.v = {a}", f"v IN (SELECT {a})")
        others = [f"{column} {test}" for column in ("v", "s.v", "l[1]", "m[1]") for test in comparisons(a, b)]
        others += [f"s {test}" for test in comparisons(f"{{v: {a}}}", f"{{v: {b}}}")]
        others += [f"l {test}" for test in comparisons(f"[{a}]", f"[{b}]")]
        others += [f"v = {a} OR v = {b}", f"v = {a} OR v IS NULL", f"list_contains(l, {a})", f"m = MAP {{1: {a}}}"]
        yield from rng.sample(others, 4)


def comparisons(a, b):
    operators = ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM")
    yield from (f"{operator} {a}" for operator in operators)
    yield from (f"IN ({a}, {b})", f"IN (SELECT {a} UNION ALL SELECT {b})", "IS NULL", "IS NOT NULL")


def compare(twins, scalar, rng, writer, folder):
    # The native side must not skip anything.
    twins.native.run("PRAGMA disable_optimizer")
    fill(twins, scalar, rng, writer, folder)
    for condition in conditions(scalar, rng):
        query = f"SELECT count(*), sum(id) FROM t WHERE {condition}"
        assert_same(twins.lake.text(query), twins.native.text(query), query)

    a, b, c = rng.choices(scalar.values, k=3)
    twins.both(f"""CREATE TABLE one AS SELECT {a} AS v;
        SELECT id FROM t JOIN one USING (v);
        MERGE INTO t USING one USING (v) WHEN MATCHED THEN UPDATE SET id = -id WHEN NOT MATCHED THEN INSERT BY NAME;
        UPDATE t SET id = id + 1 WHERE v = {b};
        DELETE FROM t WHERE v = {c};
        SELECT id FROM t""")


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("scalar", SCALARS, ids=str)
def test_files_that_hoglake_wrote(lake, twins, tmp_path, scalar, seed):
    compare(twins, scalar, random.Random(f"{lake.catalog} {scalar} {seed}"), "hoglake", tmp_path)


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("scalar", [it for it in SCALARS if not it.sql.startswith(NOT_IN_OTHER_FILES)], ids=str)
def test_added_files(lake, twins, tmp_path, scalar, seed):
    """The two catalogs take different writers, and swap them with each seed."""
    writer = ("duckdb", "pyarrow")[(CATALOGS.index(lake.catalog) + seed) % 2]
    compare(twins, scalar, random.Random(f"{writer} {scalar} {seed}"), writer, tmp_path)


@pytest.mark.no_inline
def test_a_blob_is_found_in_a_file_with_a_bloom_filter(twins):
    twins.both("CREATE TABLE t AS SELECT unhex(md5((i % 10)::VARCHAR)) AS k FROM range(1000) r(i)")
    path = twins.lake.value("SELECT path FROM hog_files('t')")
    assert twins.lake.value("SELECT bloom_filter_length FROM parquet_metadata(?)", path) > 0
    assert twins.lake.value("SELECT count(*) FROM t WHERE k = unhex(md5('3'))") == 100
    twins.both("""MERGE INTO t USING (SELECT unhex(md5('3')) AS k) USING (k) WHEN NOT MATCHED THEN INSERT;
        FROM t""")


def test_a_filter_does_not_fail_on_a_deleted_value(twins):
    """The value is still in its file's dictionary."""
    twins.both("""CREATE TABLE t AS SELECT ['1', '2', 'two'][i % 3 + 1] AS v, i % 3 AS n FROM range(900) r(i);
        DELETE FROM t WHERE v = 'two';
        SELECT count(*) FROM t WHERE v::INTEGER = 2;
        SELECT count(*) FROM t WHERE (126 + n)::TINYINT = 127""")
