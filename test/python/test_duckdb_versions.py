"""Two versions of DuckDB on one lake, and each with the other's build."""

import contextlib
import os
import sys

import duckdb
import pytest

from harness import literal
from harness.other_duckdb import OtherDuckDB
from harness.session import check_message

VIEWS = {
    "totals": "SELECT host, count(*) AS n, sum(ms) AS total, avg(ms) AS mean, max(ms) AS top FROM r GROUP BY 1",
    "joined": "SELECT zone, r.id, ms * 2e0 AS twice, tag.kind FROM r JOIN hosts USING (host) WHERE ms % 3 <> 1",
    "ranked": "WITH slow AS (FROM r WHERE ms > 5) SELECT id, rank() OVER (PARTITION BY host ORDER BY ms) FROM slow",
    "spelled": "SELECT [id, 1] AS l, {a: ms} AS s, ms NOT IN (1, 2) AS rare, ts + INTERVAL 1 DAY AS due FROM r",
    "either": "SELECT host FROM r WHERE ms < 4 UNION SELECT zone FROM hosts UNION SELECT 'none'",
    "nested": "SELECT kind, count(DISTINCT host) AS hosts, NULL AS nothing FROM plain GROUP BY ROLLUP (kind)",
}
WINDOW = "SELECT host, count(*) AS n, sum(ms) AS total, approx_quantile(ms, 1) AS top FROM r GROUP BY host"
CREATE = [
    "CREATE TABLE r (id INT NOT NULL, ts TIMESTAMPTZ, host TEXT, ms INT, tag STRUCT(kind TEXT) DEFAULT {kind: 'web'}) "
    "PARTITIONED BY (day(ts))",
    "CREATE TABLE hosts AS SELECT 'h' || i AS host, 'z' || i % 2 AS zone FROM range(4) t(i)",
    "CREATE VIEW plain AS SELECT host, tag.kind, ms / 1e0 AS ms FROM lake.main.r",
    *(f"CREATE MATERIALIZED VIEW {name} AS {query}" for name, query in VIEWS.items()),
    f"CALL hog_create_window('recent', {literal(WINDOW)}, time_column := 'ts', lookback := '1 hour', "
    "every := '10 minutes', strategy := 'ingest')",
]


@pytest.fixture(scope="module")
def other():
    python = os.environ.get("HOGLAKE_TEST_OTHER_PYTHON")
    if not python:
        pytest.skip("HOGLAKE_TEST_OTHER_PYTHON names no Python with another version of DuckDB")
    found = OtherDuckDB(python)
    assert found.version != duckdb.__version__
    return found


@pytest.fixture(params=["created here", "created by the other"])
def sides(request, lake, other):
    """The lake's creator and its other user. Each runs statements, and gives the rows of the last."""

    def here(*statements):
        with contextlib.closing(lake.connect()) as db:
            return [[list(row) for row in db.rows(statement)] for statement in statements][-1]

    def there(*statements):
        return other.run(lake.attach_sql(), "USE lake", *statements)

    return (here, there) if request.param == "created here" else (there, here)


def changes(turn):
    return [
        "INSERT INTO r (id, ts, host, ms) SELECT i, '2025-03-01 11:00:00+00'::TIMESTAMPTZ + to_minutes(i % 60), "
        f"'h' || i % 4, i % 17 FROM range({turn * 100}, {turn * 100 + 100}) t(i)",
        f"UPDATE r SET ms = ms + 1, tag = {{kind: 'api'}} WHERE id % 10 = {turn}",
        f"DELETE FROM r WHERE id % 13 = {turn}",
        f"UPDATE hosts SET zone = 'moved{turn}' WHERE host = 'h{turn}'",
    ]


def differences(left, right):
    return f"(SELECT count(*) FROM ((({left}) EXCEPT ALL ({right})) UNION ALL (({right}) EXCEPT ALL ({left}))))"


def test_each_version_refreshes_and_reads_what_the_other_wrote(sides):
    creator, user = sides
    creator(*CREATE)
    window = "SELECT * EXCLUDE (window_start, window_end) FROM hog_window('recent', ending := '2025-03-01 12:00:00+00')"
    pairs = [(f"FROM {name}", query) for name, query in VIEWS.items()]
    pairs.append((window, WINDOW.replace("approx_quantile(ms, 1)", "max(ms)")))
    check = "SELECT (SELECT count(*) FROM plain), " + ", ".join(differences(*pair) for pair in pairs)
    refresh = "SELECT view_name, strategy FROM hog_refresh('lake', mode := 'incremental') ORDER BY 1"

    ids: set[int] = set()
    for turn, (writer, refresher) in enumerate([(creator, user), (user, creator), (user, user)]):
        writer(*changes(turn))
        ids = {i for i in ids | set(range(turn * 100, turn * 100 + 100)) if i % 13 != turn}
        assert refresher(refresh) == [[name, "incremental"] for name in sorted(VIEWS)]
        assert writer(check) == refresher(check) == [[len(ids)] + [0] * len(pairs)]
    assert creator("CALL hog_maintain('lake')", check) == user(check) == [[len(ids)] + [0] * len(pairs)]


def test_panes_that_one_version_built_are_reused_by_the_other(sides):
    creator, user = sides
    creator(*CREATE, changes(0)[0])
    evaluate = "FROM hog_window('recent', ending := '2025-03-01 12:00:00+00')"
    assert user(evaluate, "SELECT panes_built, panes_reused FROM hog_windows('lake')") == [[0, 6]]


def test_a_view_from_1_5_keeps_its_meaning_in_2_0(sides):
    old, new = sorted(sides, key=lambda side: side("SELECT version()"))
    old(
        "CREATE TABLE t (s TEXT, i INT)",
        "CREATE MATERIALIZED VIEW v AS SELECT s ~ 'b', 6 // i, list_transform([i], x -> x + 1) FROM t",
    )
    assert new("INSERT INTO t VALUES ('abc', 0)", "REFRESH MATERIALIZED VIEW v", "FROM v") == [[False, None, [1]]]


def test_1_5_refuses_a_match_that_it_would_read_in_another_way(sides):
    old, new = sorted(sides, key=lambda side: side("SELECT version()"))
    new("CREATE TABLE t AS SELECT 'abc' AS s", "CREATE MATERIALIZED VIEW v AS SELECT s ~ 'b' FROM t")
    assert old("INSERT INTO t VALUES ('b!')", "FROM v") == [[True]]
    with pytest.raises((duckdb.Error, AssertionError), match="regexp_matches"):
        old("REFRESH MATERIALIZED VIEW v")


def test_each_duckdb_refuses_the_build_for_the_other(other):
    this = OtherDuckDB(sys.executable)
    for host, build in [(this, other), (other, this)]:
        check_message(host.refusal(build.extension), [f"v{this.version}", f"v{other.version}"])
