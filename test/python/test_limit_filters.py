"""DuckDB pushes the filters of joins below a LIMIT or a DISTINCT ON, which then picks other rows. No lake does."""

import pytest

from harness import Session, literal

TABLES = """
CREATE TABLE {0}t AS SELECT i, i % 2 AS g, TIMESTAMP '2024-01-01' + to_milliseconds(i) AS ts FROM range(20000) r(i);
CREATE TABLE {0}k AS FROM (VALUES (1::BIGINT), (15000), (15001)) v(i);
CREATE TABLE {0}far AS SELECT 15000::BIGINT AS i
"""
RECURSIVE = "WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n FROM r) "

# Each with the values of i that it must return.
QUERIES = {
    "limit": ("SELECT i FROM (FROM t LIMIT 5) JOIN far USING (i)", []),
    "top-n": ("SELECT i FROM (FROM t ORDER BY i LIMIT 5) JOIN far USING (i)", []),
    "offset": ("SELECT i FROM (FROM t ORDER BY i LIMIT 5000 OFFSET 14999) JOIN k USING (i)", [15000, 15001]),
    "percent": ("SELECT i FROM (FROM t ORDER BY i LIMIT 50%) JOIN k USING (i)", [1]),
    "distinct on": ("SELECT i FROM (SELECT DISTINCT ON (g) i FROM t ORDER BY i) JOIN far USING (i)", []),
    "in": ("SELECT i FROM (FROM t ORDER BY i LIMIT 5) WHERE i IN (FROM far)", []),
    "inequality": ("SELECT a.i FROM (FROM t ORDER BY i LIMIT 5) a JOIN far ON a.i >= far.i", []),
    "union": (
        "SELECT i FROM ((SELECT i FROM t ORDER BY i LIMIT 5) UNION ALL SELECT i FROM t) JOIN far USING (i)",
        [15000],
    ),
    "recursive": (f"{RECURSIVE}SELECT i FROM (FROM t ORDER BY i LIMIT 5) JOIN far USING (i) WHERE 1 IN (FROM r)", []),
}


@pytest.mark.parametrize("name", QUERIES)
def test_queries_views_and_windows_have_only_rows_within_the_limit(db: Session, name: str) -> None:
    query, expected = QUERIES[name]
    db.run(TABLES.format(""))
    db.run(f"CREATE MATERIALIZED VIEW v AS {query}; CREATE VIEW plain AS {query}")
    assert sorted(db.column("FROM v")) == expected
    db.run("INSERT INTO t VALUES (20000, 0, '2024-01-01 00:30'); UPDATE far SET i = i; UPDATE k SET i = i")
    for mode in ["incremental", "full"]:
        db.run(f"CALL hog_refresh('v', mode := '{mode}')")
        assert sorted(db.column("FROM v")) == expected, mode
    db.run(
        f"CALL hog_create_window('w', {literal(query)}, time_column := 'ts', lookback := INTERVAL 1 HOUR, "
        "every := INTERVAL 1 HOUR)"
    )
    for reader in ["SELECT i FROM hog_window('w', ending := '2024-01-01 01:00:00+00')", "FROM plain", query]:
        assert sorted(db.column(reader)) == expected, reader


def test_a_view_of_native_tables_has_only_rows_within_the_limit(db: Session) -> None:
    db.run(TABLES.format("memory."))
    db.run("CREATE MATERIALIZED VIEW v AS SELECT i FROM (FROM memory.t ORDER BY i LIMIT 5) JOIN memory.far USING (i)")
    assert db.column("FROM v") == []


def three_files(db: Session) -> None:
    db.run("CREATE TABLE t (i BIGINT); CREATE TABLE k AS SELECT 15000::BIGINT AS i; SET threads = 1")
    for start in [0, 10000, 20000]:
        db.run(f"INSERT INTO t FROM range({start}, {start + 10000})")


def test_the_filter_of_a_top_n_does_not_pass_a_limit(db: Session) -> None:
    three_files(db)
    # The first branch sets the bound before the second reads its files.
    last = "(FROM t ORDER BY i + 0 DESC LIMIT 1)"
    assert db.column(f"FROM (FROM k UNION ALL {last}) ORDER BY i LIMIT 1") == [15000]
    db.run("INSERT INTO t VALUES (NULL); INSERT INTO t FROM range(-9, 0)")
    assert db.column("FROM (FROM t LIMIT 8000 OFFSET 0) ORDER BY i LIMIT 1") == [0]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT t.i FROM t FULL JOIN (FROM k UNION ALL SELECT 25000) k ON t.i = k.i ORDER BY 1 NULLS FIRST", 0),
        ("SELECT t.i FROM (FROM k UNION ALL SELECT 1) k LEFT JOIN t ON t.i = k.i ORDER BY 1 NULLS FIRST", 1),
        (
            "SELECT n FROM (SELECT i, 1 AS n FROM k UNION ALL SELECT i, count(*) FROM t GROUP BY ROLLUP (i)) "
            "ORDER BY i NULLS FIRST",
            30000,
        ),
    ],
)
def test_the_filter_of_a_top_n_changes_no_row_with_null(db: Session, query: str, expected: int) -> None:
    three_files(db)
    db.run(f"CREATE MATERIALIZED VIEW v AS {query} LIMIT 1")
    assert db.value("FROM v") == db.value(f"{query} LIMIT 1") == expected


def test_other_filters_still_skip_files(db: Session) -> None:
    three_files(db)
    assert db.files_read("FROM (FROM t JOIN k USING (i) LIMIT 5) a JOIN (VALUES (15000)) b(i) USING (i)") == (2, 4)
    assert db.files_read("FROM t JOIN (FROM k ORDER BY i LIMIT 1) USING (i)") == (2, 4)
    assert db.files_read("FROM (FROM t ORDER BY i LIMIT 5) ORDER BY i DESC LIMIT 1") == (1, 3)
