"""A literal or a name means in a materialized view and in a window what it means in the plain query."""

import os
import random

import pytest

from harness import Session, literal, packages, spelling

TABLE = """
CREATE TABLE t (ts TIMESTAMP, id INTEGER, a INTEGER, b INTEGER, tiny TINYINT, l INTEGER[], s STRUCT(n INTEGER));
INSERT INTO t VALUES ('2024-01-01 00:10', 1, 10, 3, 127, [1, 2], {n: 7}), ('2024-01-01 00:20', 2, 8, 4, 1, [3], {n: 8})
"""
CHANGES = """
INSERT INTO t VALUES ('2024-01-01 01:10', 3, 2000000000, 7, 127, [4], {n: 9}),
    ('2024-01-01 01:20', 4, 9, 1, 0, [], NULL);
DELETE FROM t WHERE id = 2
"""

LITERALS = [
    "4.", "-4.", "0.", "1_0.", "004.50", "00.5", ".5", "0.50", "4e0", "4.E0", "-0e0", "1e400", "4_000",
    "2147483648", "-2147483648", "9223372036854775808", "12345678901234567890123.", "0012345678901234567890123.5",
    "1234567890123456789012345678901234567890.", "'4'", "$$4$$", "E'\\x34'", "N'4'", "true", "NULL",
]  # fmt: skip

# DuckDB 1.5 names the field after the column.
FIELD = "a" if packages.MAJOR_VERSION == 1 else "a := a"

INCREMENTAL = [
    "SELECT count(*) FROM t WHERE a // 4. > 2",
    "SELECT max(100. * a / b), sum(a // 04.) FROM t",
    "SELECT "
    + ", ".join(f"max(typeof({text}) || ({text})::VARCHAR) AS c{n}" for n, text in enumerate(LITERALS))
    + " FROM t",
    "SELECT sum((~b) + 1), sum((@(b - 9)) - 1), sum((-b) ^ 2), sum(- -b) FROM t",
    "SELECT max(tiny + one), max(typeof(coalesce(tiny, one))) FROM (SELECT *, 1 AS one FROM t)",
    f"SELECT max(to_json(struct_pack(id, b))::VARCHAR), max(to_json(struct_insert(s, {FIELD}))::VARCHAR) FROM t",
    "SELECT SUM(list_sum(list_transform(L, lambda e: E + T.Id))), Max(S.N) FROM T",
    "SELECT sum(list_sum(list_transform(l, lambda b: b + 1))) FROM t",
]
# What these mean turns on details of DuckDB's binder, so they are left to it.
OTHERS = [
    "SELECT max(to_json(struct_pack(ID))::VARCHAR) FROM t",
    "SELECT max(to_json(struct_pack(ID))::VARCHAR) FROM (SELECT ID FROM t)",
    "SELECT to_json(struct_pack(ID))::VARCHAR, count(*) FROM t GROUP BY id",
    "SELECT max(to_json(struct_pack(#2))::VARCHAR) FROM t",
    "SELECT max(j) FROM (SELECT id AS other, to_json(struct_pack(other))::VARCHAR AS j FROM t)",
    "SELECT sum(list_sum(list_transform(l, lambda B: b))) FROM t",
    "SELECT sum(list_sum(list_transform(l, lambda b: B))) FROM t",
    "SELECT sum(list_sum([b FOR B IN l])) FROM t",
    "SELECT sum(list_sum(list_transform([{n: id}], lambda s: s.n))) FROM t",
]


def assert_same_rows(db: Session, stored: str, query: str) -> None:
    actual, expected = db.text(stored), db.text(query)
    assert (actual.types, sorted(actual.rows)) == (expected.types, sorted(expected.rows)), query


@pytest.mark.parametrize("query", INCREMENTAL + OTHERS, ids=range(len(INCREMENTAL + OTHERS)))
def test_a_view_and_a_window_equal_their_query(db: Session, query: str) -> None:
    db.run(TABLE)
    db.run(f"CREATE MATERIALIZED VIEW v AS {query}")
    strategy = "ingest" if query in INCREMENTAL else "auto"
    db.run(
        f"CALL hog_create_window('w', {literal(query)}, time_column := 'ts', lookback := INTERVAL 2 HOUR, "
        f"every := INTERVAL 1 HOUR, strategy := '{strategy}')"
    )
    db.run(CHANGES)
    used = db.value("SELECT strategy FROM hog_refresh('v', mode := 'incremental')")
    assert_same_rows(db, "FROM v", query)
    window = "SELECT * EXCLUDE (window_start, window_end) FROM hog_window('w', ending := '2024-01-01 02:00:00+00')"
    assert_same_rows(db, window, query)
    assert used == "incremental" or query in OTHERS


def test_a_view_whose_text_is_lost_keeps_its_meaning(db):
    """DuckDB gives an extension only the syntax tree of a view from Python's relations, or from certain scripts."""
    rng = random.Random(1)
    expressions = [
        "10 // 4.",
        "(~1) + 1",
        "(@ -2) - 3",
        "04.5",
        "-004.",
        ".5",
        "-.50",
        "0.",
        "1e0",
        "- -4.",
        "(3!) + 1",
    ]
    expressions += [spelling.any_literal(rng) for _ in range(int(os.environ.get("HOGLAKE_TEST_SEEDS", "4")) * 20)]
    for expression in expressions:
        query = f"SELECT typeof(x), x::VARCHAR FROM (SELECT {expression} AS x)"
        db.run(f"SELECT 1; CREATE OR REPLACE VIEW v AS {query}; CREATE OR REPLACE MATERIALIZED VIEW m AS SELECT 1")
        assert db.rows("FROM v") == db.rows(query), expression


def test_so_does_a_default(twins):
    twins.both("""
        CREATE TABLE d (i INT, a DOUBLE DEFAULT 10 // 4., b INT DEFAULT (~1) + 1, c TEXT DEFAULT typeof(04.5));
        INSERT INTO d (i) VALUES (1);
        FROM d
    """)
