"""Every scalar type keeps its edge values, and no filter on it loses a row to pruning."""

import random

import pytest

from harness.session import assert_same
from harness.values import SCALARS, Scalar
from harness.workload import seeds


@pytest.fixture(params=SCALARS, ids=str)
def scalar(request):
    return request.param


def test_values_survive_alone_and_nested(lake, twins, scalar):
    sql = scalar.sql
    twins.both(f"CREATE TABLE t (v {sql}, s STRUCT(v {sql}), l {sql}[], m MAP(INTEGER, {sql}))")
    rows = ", ".join(f"({v}, {{v: {v}}}, [{v}, NULL], MAP {{1: {v}}})" for v in [*scalar.values, f"NULL::{sql}"])
    twins.both(f"INSERT INTO t VALUES {rows};\nUPDATE t SET v = s.v WHERE rowid % 2 = 0")
    twins.lake = lake.connect()
    twins.both("FROM t;\nDESCRIBE t")


def random_filter(rng: random.Random, scalar: Scalar, depth: int = 0) -> str:
    if depth < 2 and rng.random() < 0.25:
        left, right = (random_filter(rng, scalar, depth + 1) for _ in range(2))
        return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
    a, b = rng.choices(scalar.values, k=2)
    tests = [f"{operator} {a}" for operator in ("=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM")]
    tests += [f"IN ({a}, {b})", f"NOT IN ({a}, {b})", f"BETWEEN {a} AND {b}", f"IN (SELECT unnest([{a}, {b}]))"]
    tests += ["IS NULL", "IS NOT NULL"]
    if scalar.sql == "VARCHAR":
        tests += [f"^@ {a}", f"LIKE left({a}, {rng.choice([1, 70, 290])}) || '%'"]
    return f"{rng.choice(['v', 'v', 's.v'])} {rng.choice(tests)}"


@pytest.mark.parametrize("seed", seeds(1))
def test_pruning_never_changes_a_result(lake, twins, scalar, seed):
    """One table holds files under every layout, so that each filter meets bounds and each kind of partition value."""
    rng = random.Random(f"{lake.catalog} {scalar} {seed}")
    values = [*scalar.values, f"NULL::{scalar.sql}"]
    twins.both(f"CREATE TABLE t (id INTEGER, v {scalar.sql}, s STRUCT(v {scalar.sql}))")
    ids = iter(range(10_000))

    def insert(chosen):
        twins.both("INSERT INTO t VALUES " + ", ".join(f"({next(ids)}, {v}, {{v: {v}}})" for v in chosen))

    for size in (1, 1, 2, 2, 3):
        insert(rng.choices(values, k=size))
    for term in ("v", *scalar.transforms):
        twins.lake.run(f"ALTER TABLE t SET PARTITIONED BY ({term})")
        insert(values)

    # The native side must not prune either: DuckDB's own statistics are not what is being tested.
    twins.native.run("PRAGMA disable_optimizer")
    queries = [f"SELECT id FROM t WHERE {random_filter(rng, scalar)}" for _ in range(20)]
    queries += [f"SELECT id FROM t WHERE v = {value}" for value in scalar.values]
    queries += [f"SELECT id FROM t ORDER BY v {direction}, id LIMIT 3" for direction in ("ASC", "DESC NULLS FIRST")]
    queries += ["SELECT count(*) FROM t WHERE v IN (SELECT max(v) FROM t UNION ALL SELECT min(v) FROM t)"]
    readers = [twins.lake, lake.connect()]
    for query in queries:
        assert_same(rng.choice(readers).text(query), twins.native.text(query), query)
