"""Materialized views and windows stay right whatever functions and settings the process that runs them has."""

from collections.abc import Callable

import pytest
from duckdb.sqltypes import BIGINT

from harness import Lake, Session, literal
from harness.queries import assert_view_is_current

TABLE = "CREATE TABLE t AS SELECT TIMESTAMPTZ '2024-01-01 00:10:00+00' AS ts, 3::BIGINT AS i, 1e0 AS x"
INSERT = "INSERT INTO t VALUES ('2024-01-01 01:10:00+00', 4, 2)"
ANSWER = "SELECT * EXCLUDE (window_start, window_end) FROM hog_window('{}', ending := '2024-01-01 02:00:00+00')"


def window(query: str, strategy: str, name: str = "w") -> str:
    return (
        f"CALL hog_create_window('{name}', {literal(query)}, time_column := 'ts', lookback := INTERVAL 2 HOUR, "
        f"every := INTERVAL 1 HOUR, strategy := '{strategy}')"
    )


def define(db: Session, name: str, function: Callable[[int], int]) -> None:
    db.connection.create_function(name, function, [BIGINT], BIGINT)


def in_python(db: Session, name: str) -> None:
    define(db, name, lambda i: 100 * i)


def as_macro(db: Session, name: str) -> None:
    db.run(f"CREATE MACRO memory.{name}(i) AS 100 * i::BIGINT")


def test_a_python_function_is_no_built_in(db: Session) -> None:
    query, rate = "SELECT sum(converted(i)) FROM t", [2]
    define(db, "Converted", lambda i: rate[0] * i)
    db.run(f"{TABLE}; CREATE VIEW plain AS {query}; CREATE MATERIALIZED VIEW v AS FROM plain; {window(query, 'auto')}")
    for strategy in ["ingest", "keep"]:
        db.fails(window(query, strategy, "other"), "converted(), which a user has defined")
    for changes, rate[0], expected in [("SELECT 1", 10, 30), (INSERT, 100, 700)]:
        db.run(changes)
        assert db.rows("SELECT stale, reason FROM hog_materialized_views('lake')") == [
            (True, "it calls converted(), which a user has defined")
        ]
        assert db.value("SELECT strategy FROM hog_refresh('v', mode := 'incremental')") == "full"
        assert db.value("FROM v") == db.value(ANSWER.format("w")) == expected


def test_a_plain_view_is_listed_with_the_type_that_a_python_function_has_now(db: Session) -> None:
    in_python(db, "f")
    db.run(f"{TABLE}; CREATE VIEW plain AS SELECT f(i) AS a FROM t")
    db.connection.remove_function("f")
    db.connection.create_function("f", lambda i: str(i), [BIGINT], db.connection.sqltype("VARCHAR"))
    assert db.value("SELECT data_type FROM duckdb_columns() WHERE table_name = 'plain'") == "VARCHAR"


@pytest.mark.parametrize("redefine", [in_python, as_macro])
@pytest.mark.parametrize("strategy", ["ingest", "keep"])
def test_a_built_in_is_redefined_later(
    lake: Lake, db: Session, redefine: Callable[[Session, str], None], strategy: str
) -> None:
    query = "SELECT sum(even(i)) AS a FROM t"
    db.run(f"{TABLE}; CREATE MATERIALIZED VIEW v AS {query}; {window(query, strategy)}")
    assert db.value(ANSWER.format("w")) == 4
    redefine(db, "even")
    db.run(f"{INSERT}; REFRESH MATERIALIZED VIEW v")
    assert db.value("FROM v") == db.value(ANSWER.format("w")) == 700

    other = lake.connect()
    other.run("REFRESH MATERIALIZED VIEW v")
    assert other.value("FROM v") == other.value(ANSWER.format("w")) == 8


def test_a_function_that_only_the_refresh_program_calls_is_redefined(db: Session) -> None:
    query = "SELECT sum(i), sum(x) FROM t"
    db.run(f"{TABLE}; CREATE MATERIALIZED VIEW v AS {query}")
    as_macro(db, "sign")
    db.run(f"{INSERT}; CREATE MACRO memory.abs(x) AS 0; DELETE FROM t WHERE i = 3; REFRESH MATERIALIZED VIEW v")
    assert_view_is_current(db, "v", query)
    assert "which a user has redefined" in db.value("SELECT reason FROM hog_materialized_views('lake')")


def test_functions_that_a_query_does_not_call_cost_it_nothing(db: Session) -> None:
    in_python(db, "um")
    as_macro(db, "i")
    query = "SELECT sum(i), max(ts + INTERVAL 1 DAY), max(to_json(i) ->> '$'), max(list_sum([i])) FROM t"
    db.run(f"{TABLE}; CREATE MATERIALIZED VIEW v AS {query}; {window(query, 'ingest')}; {INSERT}")
    assert db.value("SELECT strategy FROM hog_refresh('v', mode := 'incremental')") == "incremental"
    db.run(f"SELECT count(*) FROM ({ANSWER.format('w')})")
    assert db.value("SELECT panes_reused FROM hog_windows('lake')") == 2


@pytest.mark.parametrize("strategy", ["rebuild", "ingest", "keep"])
def test_a_locked_configuration_does_not_stop_the_settings_of_creation(lake: Lake, db: Session, strategy: str) -> None:
    query = "SELECT hour(ts) AS h, year(ts) AS y, sum(i / 2) AS half FROM t GROUP BY ALL ORDER BY h"
    db.run(TABLE)
    db.run(
        "SET TimeZone = 'Asia/Tokyo'; SET Calendar = 'buddhist'; SET integer_division = true;SET default_order = 'DESC'"
    )
    db.run(f"CREATE MATERIALIZED VIEW v AS {query}; {window(query, strategy)}")

    locked, expected = lake.connect(), [(10, 2567, 2), (9, 2567, 1)]
    locked.run(f"SET lock_configuration = true; {INSERT}; REFRESH MATERIALIZED VIEW v")
    assert locked.rows("FROM v ORDER BY h DESC") == locked.rows(ANSWER.format("w")) == expected
    assert locked.value("SELECT panes_reused FROM hog_windows('lake')") == (2 if strategy == "ingest" else 0)
    locked.run("CALL hog_explain_window('w'); CALL hog_refresh('v', mode := 'full'); CHECKPOINT lake")
    assert locked.rows("SELECT hour(ts), year(ts), i / 2 FROM t WHERE i = 3") == [(0, 2024, 1.5)]
    locked.fails("SET TimeZone = 'Asia/Tokyo'", "the configuration has been locked")


def test_a_locked_configuration_does_not_stop_a_default_collation(lake: Lake, db: Session) -> None:
    db.run("CREATE TABLE s AS SELECT 'a' AS name; SET default_collation = 'nocase'")
    db.run("CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s WHERE name = 'A'")
    locked = lake.connect()
    locked.run("SET lock_configuration = true; INSERT INTO s VALUES ('a'); REFRESH MATERIALIZED VIEW v")
    assert locked.value("FROM v") == 2
