"""What views cost: a point query on a table beside none and many of them, and listing their columns."""

import contextlib
import sqlite3
import statistics
from collections.abc import Callable
from functools import partial

import psycopg
from common import Connection, Place, figure, new_place, options, print_header, print_row, spread, timed_query

TABLES = """
    CREATE TABLE points AS SELECT i AS id, i * 2 AS twice FROM range(10000) r(i);
    CREATE TABLE source (id INTEGER, name VARCHAR);
"""
POINT_QUERIES = {"plain": "SELECT twice FROM points WHERE id = 77", "prepared": "EXECUTE point(77)"}
LISTING = (
    "SELECT data_type, count(*) FROM duckdb_columns() WHERE table_name LIKE 'view_%' AND column_name = 'id' GROUP BY 1"
)
WIDEN = "ALTER TABLE source ALTER id TYPE BIGINT"


def open_lake(stack: contextlib.ExitStack, catalog: str, views: int) -> tuple[Place, Connection]:
    place = stack.enter_context(new_place(catalog))
    lake = stack.enter_context(place.open_hoglake())
    creations = "".join(f"CREATE VIEW view_{n} AS FROM source, points p(key) WHERE key > {n};" for n in range(views))
    lake.execute(f"{TABLES} BEGIN; {creations} COMMIT; PREPARE point AS SELECT twice FROM points WHERE id = $1")
    return place, lake


def expect_state(lake: Connection, state: str, views: int) -> None:
    timed_query(lake, "SELECT state, count(*) FROM hog_views('lake') GROUP BY 1", [(state, views)])


def interleave(actions: list[Callable[[], float]], rounds: int) -> list[list[float]]:
    """Times the actions in turn, starting each round with another, so that drift and order favour none."""
    samples: list[list[float]] = [[] for _ in actions]
    for turn in range(rounds):
        for step in range(len(actions)):
            index = (turn + step) % len(actions)
            samples[index].append(actions[index]())
    return samples


def point_queries(catalog: str, views: int, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        # A second lake without views shows how far two equal lakes differ.
        lakes = [open_lake(stack, catalog, count)[1] for count in (0, 0, views, views)]
        for lake in lakes:
            lake.execute(WIDEN)
        lakes[2].execute(f"CALL hog_revalidate_views('lake', max_views := {views})")
        expect_state(lakes[2], "current", views)
        expect_state(lakes[3], "pending", views)
        for kind, query in POINT_QUERIES.items():
            samples = interleave([partial(timed_query, lake, query, [(154,)]) for lake in lakes], rounds)
            base, *others = map(statistics.median, samples)
            print_row([catalog, kind, f"{base:.3f}", *(f"{other / base - 1:+.1%}" for other in others)])


def spoil_views(place: Place) -> None:
    """After this no view can be bound, so a listing that has a view's columns did not bind it."""
    spoil = "UPDATE hog_view SET sql = 'not a query'"
    if place.server is None:
        with contextlib.closing(sqlite3.connect(place.folder / "lake/catalog.sqlite")) as embedded, embedded:
            embedded.execute(spoil)
    else:
        with psycopg.connect(place.server) as server:
            server.execute(spoil.encode())


def listings(catalog: str, views: int, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        place, lake = open_lake(stack, catalog, views)
        lake.execute(WIDEN)
        stale = [timed_query(lake, LISTING, [("BIGINT", views)]) for _ in range(rounds)]
        revalidation = timed_query(
            lake, f"SELECT count(*) FROM hog_revalidate_views('lake', max_views := {views})", [(views,)]
        )
        current = [timed_query(lake, LISTING, [("BIGINT", views)]) for _ in range(rounds)]
        lake.close()
        spoil_views(place)
        with place.open_hoglake() as reopened:
            bound = views - sum(count for _, count in reopened.execute(LISTING).fetchall())
        print_row([catalog, spread(current), bound, spread(stale), figure(revalidation)])
        if bound:
            raise AssertionError(f"listing bound {bound} current views")


def main() -> None:
    chosen = options(__doc__)
    views, queries, lists = (20, 30, 2) if chosen.quick else (1000, 1500, 3)
    if chosen.only in "point queries":
        print("Point queries on a table, against a lake without views. The budget is 2%.\n")
        print_header("Catalog", "Query", "No views (ms)", "No views again", f"{views:,} current", f"{views:,} stale")
        for catalog in chosen.catalog:
            point_queries(catalog, views, queries)
        print()
    if chosen.only in "listings":
        print(f"Listing the columns of {views:,} views. The budget is to bind no current view.\n")
        print_header("Catalog", "Current (ms)", "Current views bound", "Stale (ms)", "Revalidating all (ms)")
        for catalog in chosen.catalog:
            listings(catalog, views, lists)


if __name__ == "__main__":
    main()
