"""Real-time views and query rewrite. The plain query is the oracle."""

import random

import pytest

from harness import Session
from harness.queries import Changes, Queries, assert_same_rows, assert_view_is_current
from harness.versions import SWEEP, branch_off
from harness.workload import seeds

SALES = """
    CREATE TABLE sales (ts TIMESTAMPTZ, shop INT, tag TEXT, amount DECIMAL(9, 2), ms DOUBLE);
    CREATE TABLE shops AS SELECT range::INT AS shop, 'r' || range % 2 AS region FROM range(4);
    CREATE MACRO some_sales(seed, n) AS TABLE
        SELECT TIMESTAMPTZ '2024-03-28 00:00:00+00' + to_minutes((hash(i, seed) % 9000)::INT) AS ts,
            nullif(hash(i, seed, 1) % 5, 4) AS shop, ['a', 'B', NULL][1 + (i % 3)] AS tag,
            nullif(hash(i, seed, 2) % 50, 7) / 4 AS amount, hash(i, seed, 3) % 64 / 8 AS ms FROM range(n) t(i);
    INSERT INTO sales FROM some_sales(0, 300);
    SET hoglake_view_rewrite_rows = 0
"""
TOTALS = "SELECT shop, count(*) AS n, sum(amount) AS total, max(amount) AS top FROM sales GROUP BY shop"
HOURLY = """SELECT date_trunc('hour', ts) AS hour, shop, tag, count(*) AS n, sum(amount) AS total, max(amount) AS top,
    var_pop(ms) AS spread, count(*) FILTER (ms > 3) AS slow FROM sales GROUP BY ALL"""


def is_rewritten(db: Session, query: str, view: str) -> bool:
    """Also compares its rows with those of the plain query."""
    rewritten, plan = db.connection.sql(query), db.rows(f"EXPLAIN (FORMAT json) {query}")[0][1]
    types, rows = rewritten.types, rewritten.fetchall()
    db.run("SET hoglake_view_rewrite = false")
    plain = db.connection.sql(query)
    assert types == plain.types, query
    assert_same_rows(rows, plain.fetchall(), query)
    db.run("RESET hoglake_view_rewrite")
    return view in plan


def test_a_real_time_view_is_right_for_every_reader_and_snapshot(lake, db):
    db.run(f"{SALES}; CREATE MATERIALIZED VIEW v REALTIME AS {TOTALS}; SET hoglake_view_rewrite = false")
    db.run("CREATE MATERIALIZED VIEW above REALTIME AS SELECT sum(n) AS n FROM v; PREPARE p AS SELECT sum(n) FROM v")
    history = {}
    for change in (
        "INSERT INTO sales FROM some_sales(1, 5)",
        "DELETE FROM sales WHERE amount > 11",
        "REFRESH MATERIALIZED VIEW v",
        "UPDATE sales SET shop = 9 WHERE shop = 1",
        SWEEP,
    ):
        db.run(change)
        head, count = db.head(), db.value("SELECT count(*) FROM sales")
        history[head] = db.rows(f"{TOTALS} ORDER BY ALL")
        for reader in (db, lake.connect("READ_ONLY")):
            assert_view_is_current(reader, "v", TOTALS)
            assert_view_is_current(reader, "hog_scan('v')", TOTALS)
            nested = "SELECT (SELECT (SELECT sum(n) FROM v WHERE n > -a.i - b.i) FROM range(1) b(i)) FROM range(1) a(i)"
            assert [reader.value(it) for it in ("FROM above", nested)] == [count] * 2
        assert (db.value("EXECUTE p"), db.head()) == (count, head)
        if change != SWEEP:
            assert {at: db.rows(f"FROM v AT (VERSION => {at}) ORDER BY ALL") for at in history} == history
    branch = branch_off(lake, db)
    for session in (branch, db):
        session.run("BEGIN; INSERT INTO sales FROM some_sales(2, 5); DELETE FROM sales WHERE shop = 0")
        assert_view_is_current(session, "v", TOTALS)
        session.run("COMMIT")
        assert_view_is_current(session, "v", TOTALS)
    db.run("ALTER MATERIALIZED VIEW v SET NOT REALTIME")
    assert db.rows("FROM v ORDER BY ALL") != db.rows(f"{TOTALS} ORDER BY ALL")


@pytest.mark.no_inline
def test_a_real_time_read_opens_only_the_changes_and_keeps_its_settings(db):
    daily = "SELECT ts::DATE AS day, count(*) AS n FROM sales GROUP BY 1"
    db.run(f"{SALES}; INSERT INTO sales FROM some_sales(1, 50); SET TimeZone = 'Asia/Tokyo'")
    db.run(f"CREATE MATERIALIZED VIEW v REALTIME AS {daily}; INSERT INTO sales FROM some_sales(2, 5)")
    assert db.files_read("FROM v")[0] == 2
    expected = db.rows("SELECT ts::DATE, count(ts) FROM (FROM sales LIMIT 999) GROUP BY 1 ORDER BY 1")
    db.run("SET TimeZone = 'UTC'")
    assert db.rows("FROM v ORDER BY day") == expected
    db.fails("SELECT rowid FROM v", "real-time")


def test_a_real_time_view_whose_columns_changed_says_so(db):
    db.run("CREATE TABLE t AS SELECT 1 AS a; CREATE MATERIALIZED VIEW v REALTIME AS FROM t; ALTER TABLE t ADD b INT")
    db.fails("FROM v", "REFRESH")
    db.run("REFRESH MATERIALIZED VIEW v; INSERT INTO t VALUES (2, 3)")
    assert db.rows("FROM v ORDER BY a") == [(1, None), (2, 3)]


@pytest.mark.parametrize("seed", seeds(1))
def test_generated_views_in_real_time_and_as_rewrites(db, catalog, seed):
    seed = 5000 + 2 * seed + (catalog == "postgres")
    changes, queries = Changes(db, seed), Queries(db, seed)
    changes.create_tables()
    db.run("SET hoglake_view_rewrite_rows = 0")
    views = {f"v{number}": queries.text(1 + number % 3) for number in range(5)}
    views |= {f"a{number}": queries.aggregate(0).sql for number in range(3)}
    try:
        for view, query in views.items():
            changes.run(f"CREATE MATERIALIZED VIEW {view} REALTIME AS {query}")
        for step in range(4):
            changes.step()
            for view, query in views.items():
                is_rewritten(db, query, view)
                db.run("SET hoglake_view_rewrite = false")
                assert_view_is_current(db, view, query)
                db.run("RESET hoglake_view_rewrite")
            if step == 1:
                changes.run("CALL hog_refresh('lake')")
    except Exception as error:
        error.add_note("The lake was given:\n" + ";\n".join(queries.views + changes.script))
        raise


ROLLED_UP = [
    HOURLY,
    TOTALS,
    "SELECT avg(amount), count(amount), stddev_pop(ms) FROM sales",
    "SELECT ts::DATE, count(*) FILTER (ms > 3) FROM sales WHERE shop IN (1, 2) GROUP BY 1 HAVING max(amount) > 3",
    "SELECT date_trunc('month', ts), upper(tag), count(*) FROM sales s GROUP BY ALL",
    "SELECT time_bucket(INTERVAL 6 HOUR, ts), sum(amount) FROM sales WHERE ts >= '2024-03-30 05:00:00' GROUP BY 1",
    "SELECT count(*), sum(amount) FROM sales WHERE shop = 77",
    "SELECT region, n FROM shops JOIN (SELECT shop, count(*) AS n FROM sales GROUP BY 1) USING (shop)",
    "SELECT shop FROM sales GROUP BY shop",
]
LEFT_ALONE = [
    "SELECT shop, count(*) FROM sales WHERE amount > 3 GROUP BY 1",
    "SELECT count(*) FROM sales WHERE ts >= '2024-03-30 05:30:00'",
    "SELECT count(*) FROM sales WHERE ts > '2024-03-30 05:00:00'",
    "SELECT date_trunc('minute', ts), count(*) FROM sales GROUP BY 1",
    "SELECT shop, min(amount) FROM sales GROUP BY 1",
    "SELECT count(DISTINCT amount), sum(DISTINCT amount) FROM sales",
    "SELECT shop, sum(amount + 1) FROM sales GROUP BY 1",
    "SELECT shop, count(*) FROM sales GROUP BY ROLLUP (shop)",
    "SELECT count(*) FROM sales WHERE shop < random() + 9",
    "SELECT count(*) FROM sales a, sales b WHERE a.shop = b.shop",
    "SELECT count(*) FROM sales LEFT JOIN shops USING (shop)",
    "SELECT shop, count(*) FROM sales AT (VERSION => {created}) GROUP BY 1",
    "SELECT count(*) FROM sales GROUP BY tag COLLATE nocase",
    "SELECT count(*) FROM sales WHERE rowid % 2 = 0",
]


def test_what_is_rewritten_and_what_is_not(db):
    db.run(f"{SALES}; CREATE MATERIALIZED VIEW hourly_view AS {HOURLY}")
    created = db.head()
    for change in ("FROM shops", "INSERT INTO sales FROM some_sales(1, 9)", "DELETE FROM sales WHERE amount > 11"):
        db.run(change)
        assert [query for query in ROLLED_UP if not is_rewritten(db, query, "hourly_view")] == []
        assert [it for it in LEFT_ALONE if is_rewritten(db, it.format(created=created), "hourly_view")] == []
    db.run("BEGIN; INSERT INTO sales FROM some_sales(2, 9)")
    is_rewritten(db, TOTALS, "hourly_view")
    db.run("ROLLBACK; SET TimeZone = 'Asia/Kolkata'")
    assert not is_rewritten(db, HOURLY, "hourly_view")
    db.run("SET TimeZone = 'UTC'; RESET hoglake_view_rewrite_rows")
    assert not is_rewritten(db, HOURLY, "hourly_view")


def test_a_join_is_rewritten_until_a_column_means_something_else(db):
    query = "SELECT region, sum(amount) AS total FROM sales JOIN shops USING (shop) WHERE tag = 'a' GROUP BY 1"
    db.run(f"{SALES}; CREATE MATERIALIZED VIEW by_region AS {query}; UPDATE shops SET region = 'x' WHERE shop = 1")
    assert is_rewritten(db, query, "by_region")
    assert is_rewritten(db, "SELECT sum(amount) FROM shops a, sales b WHERE tag = 'a' AND a.shop = b.shop", "by_region")
    assert not is_rewritten(db, query.replace("'a'", "'B'"), "by_region")
    db.run("ALTER TABLE sales DROP amount; ALTER TABLE sales RENAME ms TO amount")
    assert not is_rewritten(db, query, "by_region")


@pytest.mark.parametrize("seed", seeds(2))
def test_generated_rollups_through_clock_changes(db, seed):
    pick = random.Random(seed)
    zone = ["Europe/Paris", "UTC", "Australia/Lord_Howe", "Asia/Kathmandu", "Atlantic/Azores"][seed % 5]
    cuts = [f"date_trunc('{unit}', ts)" for unit in ("hour", "day", "week", "month")] + ["ts::DATE"]
    cuts += [f"time_bucket(INTERVAL {width}, ts)" for width in ("30 MINUTE", "2 HOUR", "5 HOUR", "1 DAY", "2 DAY")]
    calls = ["count(*)", "sum(amount)", "avg(amount)", "max(ms)", "count(tag)", "median(ms)", "count(DISTINCT tag)"]
    db.run(f"SET TimeZone = '{zone}'; {SALES}")
    for number in range(4):
        keys, kept = [pick.choice(cuts), "shop"], pick.sample(calls, 4)
        named = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(keys + kept))
        db.run(f"CREATE OR REPLACE MATERIALIZED VIEW the_view AS SELECT {named} FROM sales GROUP BY ALL")
        db.run(f"INSERT INTO sales FROM some_sales({number}, 6); DELETE FROM sales WHERE ms = {pick.randrange(12)}")
        assert is_rewritten(db, f"SELECT {named} FROM sales GROUP BY ALL", "the_view")
        for _ in range(12):
            groups = pick.sample([*cuts, "hour(ts)", "dayofweek(ts)", "shop", "shop % 2"], pick.randrange(3))
            limit = f"ts {pick.choice(['<', '>=', '<='])} '2024-03-31 0{pick.randrange(4)}:00:00'"
            where = pick.choice(["true", "true", "shop > 1", limit])
            values = ", ".join([*groups, pick.choice(kept)])
            is_rewritten(db, f"SELECT {values} FROM sales WHERE {where} GROUP BY ALL", "the_view")
        db.run("SET hoglake_view_rewrite = false; CALL hog_refresh('the_view', mode := 'incremental')")
        assert_view_is_current(db, "the_view", f"SELECT {named} FROM sales GROUP BY ALL")
        db.run("RESET hoglake_view_rewrite")


def test_a_readers_macros_and_zone_change_nothing(db):
    db.run("""
        CREATE TABLE t AS SELECT 10 AS x, now() AS ts; SET hoglake_view_rewrite_rows = 0;
        CREATE MATERIALIZED VIEW totals REALTIME AS SELECT sum(x) AS total, count(x) AS n FROM t;
        CREATE MATERIALIZED VIEW past REALTIME AS FROM t WHERE ts <= now();
        INSERT INTO t VALUES (5, NULL); CREATE TEMP MACRO sum(x) AS min(x)
    """)
    assert (db.rows("FROM totals"), db.value("SELECT count(x) FROM t")) == ([(15, 2)], 2)
    db.run("SET TimeZone = 'Asia/Tokyo'; BEGIN; INSERT INTO t VALUES (1, now() + INTERVAL 1 MICROSECOND)")
    assert db.value("SELECT count(*) FROM past") == 1
