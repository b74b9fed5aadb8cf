"""Long streams of small writes with no maintenance: what they leave behind, and whether they slow down."""

import statistics
from collections.abc import Callable, Iterator

from common import Connection, Place, figure, milliseconds, new_place, options, print_header, print_row, timed_query
from workloads import create_events, events

Findings = Iterator[tuple[str, str]]


def stored(place: Place) -> list[int]:
    """The size of each data file, deletion vector and pack."""
    return [path.stat().st_size for path in place.folder.rglob("*.p*")]


def inline_bytes(db: Connection) -> int:
    return int(db.execute("SELECT inline_bytes FROM hog_status('lake')").fetchall()[0][0])


def first_and_last(samples: list[float]) -> str:
    """Means, so that the commits that merge or pack count."""
    tenth = max(len(samples) // 10, 1)
    return f"{figure(statistics.mean(samples[:tenth]))} / {figure(statistics.mean(samples[-tenth:]))}"


def commits(place: Place, scale: int) -> Findings:
    count, writes, scans, most, heads = 20_000 // scale, [], [], 0, {}
    with place.open_hoglake() as db:
        create_events(db)
        for n in range(count):
            writes.append(timed_query(db, f"INSERT INTO t {events(n, 1)}", [(1,)]))
            if n % 23 == 0:
                scans.append(timed_query(db, "SELECT count(host) FROM t WHERE amount >= 0", [(n + 1,)]))
                most = max(most, inline_bytes(db))
                heads[n] = db.execute("FROM hog_current_snapshot('lake')").fetchall()[0][0]
    with place.open_hoglake() as db:
        for n, head in heads.items():
            timed_query(db, f"SELECT count(DISTINCT id) FROM t AT (VERSION => {head})", [(n + 1,)])
    yield "20,000 commits of 1 row: a commit in the first / last tenth, ms", first_and_last(writes)
    yield "The slowest commit, ms", figure(max(writes))
    yield "A scan in the first / last tenth, ms", first_and_last(scans)
    yield "Files on storage at the end", str(len(stored(place)))
    yield "The most inline bytes in the catalog, MiB", figure(most / 2**20)


def one_transaction(place: Place, scale: int) -> Findings:
    with place.open_hoglake() as db:
        db.execute("CREATE TABLE t (id INTEGER, n INTEGER); BEGIN")
        rows = [(n, 0) for n in range(500)]
        elapsed = milliseconds(lambda: db.executemany("INSERT INTO t VALUES (?, ?)", rows).execute("COMMIT"))
        timed_query(db, "SELECT record_count FROM hog_files('t')", [(500,)])
        yield "`executemany` of 500 rows, which make one file, ms", figure(elapsed)
        times = []
        for count in (1000 // scale, 4000 // scale):
            updates = "UPDATE t SET n = n + 1 WHERE id = 7;" * count
            times.append(timed_query(db, f"BEGIN; {updates} COMMIT"))
        timed_query(db, "SELECT sum(n) FROM t", [(5000 // scale,)])
        yield "1,000 / 4,000 updates of one row in a transaction, ms", " / ".join(map(figure, times))


def small_deletes(place: Place, scale: int) -> Findings:
    with place.open_hoglake() as db:
        db.execute(f"CREATE TABLE t AS FROM range({5_000_000 // scale}) r(i); DELETE FROM t WHERE i % 10 = 3")
        before = sum(stored(place)) + inline_bytes(db)
        for n in range(100):
            timed_query(db, f"DELETE FROM t WHERE i BETWEEN {n * 10 + 4} AND {n * 10 + 7}", [(4,)])
        added = sum(stored(place)) + inline_bytes(db) - before
        yield "What 100 deletes of 4 rows add to a file with 500,000 deleted rows, MiB", figure(added / 2**20)


WORKLOADS: list[Callable[[Place, int], Findings]] = [commits, one_transaction, small_deletes]


def main() -> None:
    chosen = options(__doc__)
    print_header("Measurement", *chosen.catalog)
    for workload in (workload for workload in WORKLOADS if chosen.only in workload.__name__):
        columns = []
        for catalog in chosen.catalog:
            with new_place(catalog) as place:
                columns.append(dict(workload(place, 20 if chosen.quick else 1)))
        for name in columns[0]:
            print_row([name, *(column[name] for column in columns)])


if __name__ == "__main__":
    main()
