"""Distinct counts in panes, local days, series of windows, and measured unit costs."""

import json

import pytest

from harness import literal

STRATEGIES = ["rebuild", "ingest", "keep"]
VALUES = """k, count(DISTINCT u) AS users, count(DISTINCT u::TEXT) FILTER (u > 9) AS high, arg_max(u, ts) AS latest,
    count(DISTINCT ['0', '-0', 'nan', NULL][1 + u % 4]::DOUBLE) AS odd"""


def create(db, query, strategy, lookback, every, more=""):
    db.run(
        f"CALL hog_create_window('w', {literal(query)}, time_column := 'ts', strategy := '{strategy}',"
        f" lookback := INTERVAL {lookback}, every := INTERVAL {every}{more})"
    )


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("zone", "first", "kind"),
    [("Europe/Paris", "2024-03-27", "TIMESTAMPTZ"), ("America/Havana", "2024-10-30", "TIMESTAMP_NS")],
)
def test_a_series_of_local_days_through_a_clock_change(db, strategy, zone, first, kind):
    rows = f"""SELECT TIMESTAMP '{first}' + to_minutes(20 * range) + to_seconds({{}}), range % 2,
        nullif(hash(range) % 90, 1) FROM range(600)"""
    db.run(f"CREATE TABLE t (ts {kind}, k INT, u INT); INSERT INTO t {rows.format(0)}")
    create(db, f"SELECT {VALUES} FROM t GROUP BY k", strategy, "2 DAY", "1 DAY", f", time_zone := '{zone}'")
    start, end = (f"timezone('{zone}', TIMESTAMP '{first}' + INTERVAL {days} DAY)" for days in (1, 8))
    for change in ("FROM t", f"INSERT INTO t {rows.format(1)}", "DELETE FROM t WHERE u % 5 = 0"):
        db.run(change)
        actual = db.rows(f"""SELECT timezone('{zone}', window_end)::DATE, * EXCLUDE (window_start, window_end)
            FROM hog_window('w', starting := {start}, ending := {end})""")
        expected = db.rows(f"""SELECT DATE '{first}' + n::INT AS day, {VALUES} FROM t, range(1, 9) r(n)
            WHERE timezone('{zone}', ts::TIMESTAMP::TIMESTAMPTZ)::DATE BETWEEN day - 2 AND day - 1 GROUP BY ALL""")
        assert sorted(actual) == sorted(expected)
        assert [row[0] for row in actual] == sorted(row[0] for row in actual)
    db.fails(f"FROM hog_window('w', ending := '{first} 00:00:00+00')", "midnight", zone)
    db.fails(f"FROM hog_window('w', starting := {end}, ending := {start})", "after")
    db.fails("FROM hog_window('w', starting := '1900-01-01')", "10,000")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_approximate_distinct_count_is_close(db, strategy):
    db.run(
        "CREATE TABLE t AS SELECT TIMESTAMP '2024-01-01' + to_seconds(range) AS ts, range % 30000 AS u"
        " FROM range(86400)"
    )
    create(db, "SELECT approx_count_distinct(u), approx_count_distinct(u % 100) FROM t", strategy, "1 DAY", "1 HOUR")
    ((many, few),) = db.rows("SELECT #3, #4 FROM hog_window('w', ending := '2024-01-02')")
    assert (many, few) == (pytest.approx(30000, rel=0.07), 100)
    assert db.rows("SELECT #3, #4 FROM hog_window('w', ending := '2020-01-02')") == [(0, 0)]
    assert db.value("SELECT retained_bytes > 0 FROM hog_windows('lake')") == (strategy != "rebuild")


def test_a_bad_zone_is_refused(db):
    db.run("CREATE TABLE t (ts TIMESTAMP)")
    call = "CALL hog_create_window('w', 'SELECT count(*) FROM t', time_column := 'ts', lookback := INTERVAL 1 DAY"
    db.fails(f"{call}, every := INTERVAL 1 DAY, time_zone := 'Mars''')", "unknown time_zone")
    db.fails(f"{call}, every := INTERVAL 1 HOUR, time_zone := 'Europe/Paris')", "whole days")


def test_measured_costs_are_kept_and_nothing_else_is(lake, db):
    db.run("CREATE TABLE t (ts TIMESTAMP)")
    create(db, "SELECT count(*) FROM t", "auto", "1 DAY", "1 HOUR")
    explain = "FROM hog_explain_window('w', format := 'json')"
    built_in, head = json.loads(db.value(explain))["coefficients"], db.head()
    measured = dict(db.rows("CALL hog_calibrate('lake')"))
    assert json.loads(lake.connect().value(explain))["coefficients"] == pytest.approx(measured)
    assert measured != built_in
    assert min(measured.values()) > 0
    assert (db.head(), lake.stored_files(), db.column("SHOW TABLES")) == (head, set(), ["t"])
