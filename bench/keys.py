"""Dedup tables, primary keys and indexes, each beside what it replaces. The two sides take turns."""

import random
import statistics
from collections.abc import Callable, Iterator

from common import Connection, new_place, options, print_header, print_row, spread, timed_query
from workloads import Lake, events

# Yields a workload, what it is compared with, and for each side a function that runs it once and returns milliseconds.
Comparisons = Iterator[tuple[str, str, Callable[[], float], Callable[[], float]]]

SCAN = "SELECT sum(id), sum(amount), max(at_time), count(DISTINCT host) FROM {}"
UPSERTS = 100


def dedup_scans(ours: Lake, _: Lake) -> Comparisons:
    rows = ours.size(10_000_000)
    with ours.open() as db:

        def scan(table: str) -> Callable[[], float]:
            return lambda: timed_query(db, SCAN.format(table), answer)

        def cold_scan(table: str) -> Callable[[], float]:
            def run() -> float:
                with ours.open() as fresh:
                    return timed_query(fresh, SCAN.format(table), answer)

            return run

        db.execute(f"CREATE TABLE plain AS {events(0, rows)}")
        db.execute("CREATE TABLE keyed WITH (dedup_key = 'id') AS FROM plain; CALL hog_compact('keyed')")
        answer = db.execute(SCAN.format("plain")).fetchall()
        yield "Scan of a compacted dedup table, 10 million rows", "A plain table", scan("keyed"), scan("plain")
        db.execute("INSERT INTO keyed FROM plain WHERE hash(id) % 100 = 0")
        yield "The same with 1% fresh duplicates, warm", "A plain table", scan("keyed"), scan("plain")
        yield "The same, cold", "A plain table", cold_scan("keyed"), cold_scan("plain")


def fill(db: Connection, definition: str, files: int, rows: int) -> None:
    db.execute(f"CREATE TABLE t ({definition}, n BIGINT, amount BIGINT)")
    for first in range(0, files * rows, rows):
        db.execute(f"INSERT INTO t SELECT md5(i::VARCHAR), i, hash(i) % 1000 FROM range({first}, {first + rows}) r(i)")


def upsert(db: Connection, system: str, rows: int, present: int) -> Callable[[], float]:
    """`present` of the keys are in the table."""
    rng = random.Random(present)

    def run() -> float:
        numbers = rng.sample(range(rows), present) + [-rng.getrandbits(60) for _ in range(UPSERTS - present)]
        source = f"SELECT md5(i::VARCHAR) AS k, i AS n, 7 AS amount FROM unnest({numbers}) r(i)"
        merge = f"MERGE INTO t USING ({source}) USING (k) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
        return timed_query(db, f"INSERT OR REPLACE INTO t {source}" if system == "hoglake" else merge, [(UPSERTS,)])

    return run


def upserts(ours: Lake, theirs: Lake) -> Comparisons:
    rows = ours.size(100_000)
    with ours.open() as db, theirs.open() as other:
        fill(db, "k VARCHAR PRIMARY KEY", 50, rows)
        fill(other, "k VARCHAR", 50, rows)
        for present in (0, UPSERTS // 2, UPSERTS):
            name = f"Upsert of 100 text keys into 5 million rows in 50 files, {present} present"
            sides = upsert(db, ours.system, 50 * rows, present), upsert(other, theirs.system, 50 * rows, present)
            yield name, "DuckLake's MERGE", *sides
        # Its filters and those of the smaller table do not quite fit in the cache.
        large = db.cursor().execute("CREATE SCHEMA lake.large; USE lake.large")
        fill(large, "k VARCHAR PRIMARY KEY", 500, rows)
        sides = upsert(large, ours.system, 500 * rows, UPSERTS // 2), upsert(db, ours.system, 50 * rows, UPSERTS // 2)
        yield "Upsert into 50 million rows in 500 files, 50 present", "5 million rows", *sides


def loads(ours: Lake, _: Lake) -> Comparisons:
    rows = ours.size(5_000_000)
    with ours.open() as db:
        db.execute(f"ATTACH '{ours.place.folder / 'native.db'}' AS native")

        def load(database: str, key_type: str, key: str) -> Callable[[], float]:
            def run() -> float:
                db.execute(f"CREATE OR REPLACE TABLE {database}.t (k {key_type} PRIMARY KEY, n BIGINT)")
                return timed_query(db, f"INSERT INTO {database}.t SELECT {key}, i FROM range({rows}) r(i)", [(rows,)])

            return run

        for name, key in (("ascending integers", ("BIGINT", "i")), ("random text", ("VARCHAR", "md5(i::VARCHAR)"))):
            yield f"Load of 5 million rows, keyed by {name}", "A native table", load("lake", *key), load("native", *key)


def lookups(ours: Lake, theirs: Lake) -> Comparisons:
    rows = ours.size(20_000)

    def look_up(db: Connection) -> Callable[[], float]:
        numbers = iter(random.Random(0).sample(range(200 * rows), 1000))

        def run() -> float:
            number = next(numbers)
            return timed_query(db, f"SELECT n FROM t WHERE k = md5('{number}')", [(number,)])

        return run

    with ours.open() as db, theirs.open() as other:
        fill(db, "k VARCHAR", 200, rows)
        fill(other, "k VARCHAR", 200, rows)
        db.execute("CREATE INDEX by_key ON t (k)")
        yield "Lookup of a random key in 4 million rows in 200 files", "DuckLake", look_up(db), look_up(other)


def main() -> None:
    chosen = options(__doc__)
    print_header("Workload", "Catalog", "hoglake, ms", "Compared with", "ms", "Times as long")
    for workload, runs in ((dedup_scans, 9), (upserts, 9), (loads, 3), (lookups, 21)):
        for catalog in chosen.catalog if chosen.only in workload.__name__ else ():
            with new_place(catalog) as first, new_place(catalog) as second:
                lakes = Lake("hoglake", first, chosen.quick), Lake("ducklake", second, chosen.quick)
                for name, rival, ours, theirs in workload(*lakes):
                    left, right = zip(*((ours(), theirs()) for _ in range(runs)), strict=True)
                    ratio = statistics.median(left) / statistics.median(right)
                    print_row([name, catalog, spread(list(left)), rival, spread(list(right)), f"{ratio:.3f}"])


if __name__ == "__main__":
    main()
