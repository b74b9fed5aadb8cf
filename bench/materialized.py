"""Refreshing materialized views after small inserts, against running their queries."""

import statistics
from dataclasses import dataclass

import common

VIEWS = {
    "grouped aggregate": "SELECT shop, count(*) AS n, sum(amount) AS total, max(amount) AS top FROM sales GROUP BY shop",
    "aggregate over a join": """SELECT region, category, count(*) AS n, sum(amount) AS total
        FROM sales JOIN shops USING (shop) JOIN products USING (product) GROUP BY ALL""",
}
ROWS_PER_INSERT = 100


@dataclass
class Measures:
    query: list[float]
    refresh: list[float]
    archive: float


def sales(start: int, count: int) -> str:
    return f"""SELECT i AS id, (hash(i) % 1000)::INT AS shop, (hash(i, 1) % 10000)::INT AS product,
        (hash(i, 2) % 10000)::INT AS amount FROM range({start}, {start + count}) r(i)"""


def load(connection: common.Connection, rows: int) -> None:
    connection.execute(f"""
        CREATE TABLE shops AS SELECT i::INT AS shop, 'region ' || i % 20 AS region FROM range(1000) r(i);
        CREATE TABLE products AS SELECT i::INT AS product, 'category ' || i % 25 AS category FROM range(10000) r(i);
        CREATE TABLE sales AS {sales(0, rows)}""")


def measure(connection: common.Connection, name: str, query: str, rows: int, rounds: int) -> Measures:
    connection.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
    # Timed before the inserts, whose small files would only slow the query down.
    queries = [common.timed_query(connection, query) for _ in range(3)]
    refreshes = []
    for done in range(rounds):
        connection.execute(f"INSERT INTO sales {sales(rows + done * ROWS_PER_INSERT, ROWS_PER_INSERT)}")
        refresh = f"SELECT strategy FROM hog_refresh('{name}')"
        refreshes.append(common.timed_query(connection, refresh, [("incremental",)]))

    common.timed_query(connection, f"FROM {name} ORDER BY ALL", connection.execute(f"{query} ORDER BY ALL").fetchall())
    ((versions, archive),) = connection.execute(
        """SELECT count(DISTINCT program_version), median(archive_ms) FROM hog_refresh_history('lake')
           WHERE view_name = ? AND operation = 'refresh'""",
        [name],
    ).fetchall()
    if versions != 1:
        raise AssertionError(f"{rounds} like refreshes stored {versions} programs")
    return Measures(queries, refreshes, archive)


def main() -> None:
    chosen = common.options(__doc__)
    sizes, rounds = ((20_000, 200_000), 8) if chosen.quick else ((2_000_000, 20_000_000), 200)
    common.print_header(
        "Catalog", "View", "Rows", "Query, ms", "Refresh, ms", "Speedup", "First quarter", "Last quarter", "Archiving"
    )
    for catalog in chosen.catalog:
        for rows in sizes:
            with common.new_place(catalog) as place, place.open_hoglake() as connection:
                load(connection, rows)
                for number, (label, query) in enumerate(VIEWS.items()):
                    if chosen.only not in label:
                        continue
                    took = measure(connection, f"view_{number}", query, rows, rounds)
                    refresh, quarter = statistics.median(took.refresh), rounds // 4
                    common.print_row(
                        [
                            catalog,
                            label,
                            f"{rows:,}",
                            common.spread(took.query),
                            common.spread(took.refresh),
                            f"{statistics.median(took.query) / refresh:.1f}x",
                            common.figure(statistics.median(took.refresh[:quarter])),
                            common.figure(statistics.median(took.refresh[-quarter:])),
                            f"{took.archive / refresh:.1%}",
                        ]
                    )


if __name__ == "__main__":
    main()
