"""Refreshing materialized views after small inserts, against running their queries."""

import contextlib
import sqlite3
import statistics
import uuid
from dataclasses import dataclass

import common
import psycopg

VIEWS = {
    "grouped aggregate": """SELECT shop, count(*) AS n, sum(amount) AS total, max(amount) AS top
        FROM sales GROUP BY shop""",
    "aggregate over a join": """SELECT region, category, count(*) AS n, sum(amount) AS total
        FROM sales JOIN shops USING (shop) JOIN products USING (product) GROUP BY ALL""",
}
ROWS_PER_INSERT = 100


@dataclass
class Measures:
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
    return Measures(refreshes, archive)


def archive_cost_in_commit(place: common.Place) -> float:
    """`archive_ms` ends before the commit, whose batches carry two more statements. This times the like of them."""
    columns = (
        "catalog_id, schema_name, view_name, operation, version, outcome, started_at, elapsed_micros, archive_micros"
    )
    latest = """SELECT version, sha256 FROM hoglake_program WHERE catalog_id = 1 AND schema_name = 'main'
        AND view_name = 'view_0' AND operation = 'refresh' ORDER BY version DESC LIMIT 1"""
    insert = (
        f"INSERT INTO hoglake_program_run (refresh_id, {columns}) SELECT ?, {columns} FROM hoglake_program_run LIMIT 1"
    )
    ids = [uuid.uuid4() for _ in range(200)]

    def on_sqlite(catalog: sqlite3.Connection) -> None:
        for run in ids:
            catalog.execute(latest).fetchall()
            catalog.execute(insert, [str(run)])

    def on_postgres(catalog: psycopg.Connection) -> None:
        with catalog.pipeline():
            for run in ids:
                catalog.execute(latest.encode())
                catalog.execute(insert.replace("?", "%s").encode(), [run])

    if place.server is None:
        with contextlib.closing(sqlite3.connect(place.folder / "lake/catalog.sqlite")) as embedded:
            return common.milliseconds(lambda: on_sqlite(embedded)) / len(ids)
    with psycopg.connect(place.server) as server:
        return common.milliseconds(lambda: on_postgres(server)) / len(ids)


def report(catalog: str, rows: int, rounds: int, views: dict[str, str]) -> None:
    with common.new_place(catalog) as place:
        with place.open_hoglake() as connection:
            load(connection, rows)
            # Timed before the inserts, whose small files would slow the queries down.
            queries = [[common.timed_query(connection, query) for _ in range(3)] for query in views.values()]
            measures = [
                measure(connection, f"view_{at}", query, rows, rounds) for at, query in enumerate(views.values())
            ]
        in_commit = archive_cost_in_commit(place)
    for label, query, took in zip(views, queries, measures, strict=True):
        refresh, quarter = statistics.median(took.refresh), rounds // 4
        common.print_row(
            [
                catalog,
                label,
                f"{rows:,}",
                common.spread(query),
                common.spread(took.refresh),
                f"{statistics.median(query) / refresh:.1f}x",
                common.figure(statistics.mean(took.refresh[:quarter])),
                common.figure(statistics.mean(took.refresh[-quarter:])),
                f"{(took.archive + in_commit) / refresh:.1%}",
            ]
        )


def main() -> None:
    chosen = common.options(__doc__)
    sizes, rounds = ((20_000, 200_000), 8) if chosen.quick else ((2_000_000, 20_000_000), 200)
    views = {label: query for label, query in VIEWS.items() if chosen.only in label}
    means = ("Mean of first quarter, ms", "Of last quarter, ms")
    common.print_header("Catalog", "View", "Rows", "Query, ms", "Refresh, ms", "Speedup", *means, "Archiving")
    for catalog in chosen.catalog if views else []:
        for rows in sizes:
            report(catalog, rows, rounds, views)


if __name__ == "__main__":
    main()
