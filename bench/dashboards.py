"""Hourly views, real-time reads, rewritten queries and TPC-H as views, each against the plain query."""

import contextlib
import statistics
from functools import partial

from common import Connection, figure, literal, new_place, options, print_header, print_row, timed_query
from views import interleave
from workloads import tpch_files, tpch_queries

HOURLY = {
    "count(DISTINCT)": "count(DISTINCT visitor)",
    "median": "median(ms)",
    "arg_max": "arg_max(visitor, ts)",
    "approx_count_distinct": "approx_count_distinct(visitor)",
}
TOTALS = "SELECT date_trunc('day', ts) AS day, site, count(*) AS n, sum(ms) AS total FROM hits GROUP BY ALL"
ROLLUP = "SELECT date_trunc('month', ts) AS month, avg(ms) FROM hits WHERE site < 40 GROUP BY ALL"
# Each is 0.1% of the orders at scale 1. TPC-H's own refresh functions change adjacent ones.
CHANGED_ORDERS = {"tpch, adjacent orders": "{} <= 6000", "tpch, scattered orders": "hash({}) % 1000 = 0"}
ROUNDS = 9


def hits(start: int, count: int) -> str:
    """Five rows a second."""
    return f"""SELECT TIMESTAMP '2024-01-01' + to_milliseconds(200 * i) AS ts, (hash(i) % 50)::INT AS site,
        (hash(i, 1) % 100000)::INT AS visitor, (hash(i, 2) % 1000)::INT AS ms
        FROM range({start}, {start + count}) r(i)"""


def plain(db: Connection, query: str) -> float:
    db.execute("SET hoglake_view_rewrite = false")
    elapsed = min(timed_query(db, query) for _ in range(2))
    db.execute("RESET hoglake_view_rewrite")
    return elapsed


def compare(catalog: str, name: str, rows: int, query: float, samples: list[float]) -> None:
    ours = statistics.median(samples)
    print_row([catalog, name, f"{rows:,}", figure(query), figure(ours), figure(query / ours)])


def fresh_views(catalog: str, rows: int) -> None:
    with new_place(catalog) as place, place.open_hoglake() as db:
        db.execute(f"CREATE TABLE hits AS {hits(0, rows)}")
        starts = iter(range(rows, 2 * rows, 100))
        for name, value in HOURLY.items():
            query = f"SELECT time_bucket(INTERVAL 1 HOUR, ts) AS hour, {value} AS value FROM hits GROUP BY 1"
            db.execute(f"CREATE MATERIALIZED VIEW v AS {query}")
            took, samples = plain(db, query), []
            for _ in range(ROUNDS):
                db.execute(f"INSERT INTO hits {hits(next(starts), 100)}")
                samples.append(timed_query(db, "SELECT strategy FROM hog_refresh('v')", [("incremental",)]))
            compare(catalog, f"Refresh, {name}", rows, took, samples)
            db.execute("DROP VIEW v")
        db.execute(f"CREATE MATERIALIZED VIEW v REALTIME AS {TOTALS}; INSERT INTO hits {hits(next(starts), 100)}")
        reads = (("Real-time read", "FROM v", TOTALS), ("Rewrite", TOTALS, TOTALS), ("Rollup", ROLLUP, ROLLUP))
        for name, read, query in reads:
            db.execute("SET hoglake_view_rewrite = false")
            expected = db.execute(f"{query} ORDER BY ALL").fetchall()
            took = plain(db, query)
            compare(
                catalog, name, rows, took, [timed_query(db, f"{read} ORDER BY ALL", expected) for _ in range(ROUNDS)]
            )


def unmatched(catalog: str, rows: int, views: int) -> None:
    """The views aggregate the query's own table, so that each is compared with it."""
    query = "SELECT site, max(visitor) FROM hits GROUP BY 1"
    with contextlib.ExitStack() as stack:
        lakes = [stack.enter_context(stack.enter_context(new_place(catalog)).open_hoglake()) for _ in range(2)]
        view = "CREATE MATERIALIZED VIEW v{0} AS SELECT site, sum(ms + {0}) FROM hits GROUP BY 1;"
        for db, count in zip(lakes, (0, views), strict=True):
            db.execute(f"CREATE TABLE hits AS {hits(0, 0)}; BEGIN; {''.join(map(view.format, range(count)))} COMMIT")
            db.execute(f"INSERT INTO hits {hits(0, rows)}")
        without, beside = map(statistics.median, interleave([partial(timed_query, db, query) for db in lakes], 300))
        print(f"{catalog}: {views:,} views add {beside / without - 1:+.1%} to a query of {figure(without)} ms")


def tpch(catalog: str, quick: bool, condition: str) -> None:
    with new_place(catalog) as place, place.open_hoglake() as db:
        for file in tpch_files(quick):
            db.execute(f"CREATE TABLE {file.stem} AS FROM {literal(file)}")
        insert, delete = "", ""
        for table, key in (("orders", "o_orderkey"), ("lineitem", "l_orderkey")):
            chosen = f"FROM {table} WHERE {condition.format(key)}"
            db.execute(f"CREATE TEMP TABLE some_{table} AS {chosen}")
            insert, delete = f"{insert} INSERT INTO {table} FROM some_{table};", f"{delete} DELETE {chosen};"
        queries = [query.rstrip().rstrip(";") for query in tpch_queries()]
        times = [plain(db, query) for query in queries]
        for number, query in enumerate(queries):
            db.execute(f"CREATE MATERIALIZED VIEW q{number} AS {query}")
        shares = []
        for change in (delete, insert):
            db.execute(change)
            shares.append([timed_query(db, f"CALL hog_refresh('q{at}')") / took for at, took in enumerate(times)])
    print_header("TPC-H query", "Query, ms", "Refresh after deletes, as a share of that", "After inserts")
    for at, row in enumerate(zip(times, *shares, strict=True)):
        print_row([at + 1, *map(figure, row)])
    print_row(["Median", "", *(figure(statistics.median(it)) for it in shares)])


def main() -> None:
    chosen = options(__doc__)
    sizes = (20_000, 600_000) if chosen.quick else (2_000_000, 20_000_000)
    for catalog in chosen.catalog:
        if chosen.only in "fresh views":
            print_header("Catalog", "Workload", "Rows", "Query, ms", "From the view, ms", "Times faster")
            for rows in sizes:
                fresh_views(catalog, rows)
        if chosen.only in "unmatched":
            unmatched(catalog, sizes[0], 10 if chosen.quick else 1000)
        for name, condition in CHANGED_ORDERS.items():
            if chosen.only in name:
                print(f"\n{name}")
                tpch(catalog, chosen.quick, condition)


if __name__ == "__main__":
    main()
