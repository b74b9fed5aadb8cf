"""hoglake and DuckLake with their defaults, with Postgres 1 ms away and S3 25 ms away."""

import contextlib
import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from common import Connection, literal, new_place, options, print_header, print_row, spread, timed_query
from latency import Distant, at_distance
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from workloads import Lake, create_events, events

from harness.s3 import S3, minio

CATALOG_MILLISECONDS = 1
STORAGE_MILLISECONDS = 25
SYSTEMS = ("hoglake", "ducklake")
ROWS_PER_FILE = 50_000
TOTALS = "SELECT count(*), sum(amount), max(host) FROM {}"


@dataclass(frozen=True)
class Sample:
    workload: str
    milliseconds: float
    catalog_requests: int
    storage_requests: int


@dataclass(frozen=True)
class DistantLake:
    local: Lake
    catalog: Distant
    storage: Distant
    s3: S3
    data_path: str

    def connect(self) -> Connection:
        return self.local.connect().execute(dataclasses.replace(self.s3, port=self.storage.port).setup)

    def attach(self) -> str:
        server = make_conninfo(self.local.place.server or "", port=self.catalog.port)
        location = literal(f"{self.local.system}:postgres:{server}")
        return f"ATTACH {location} AS lake (DATA_PATH {literal(self.data_path)}); USE lake"

    def open(self) -> Connection:
        return self.connect().execute(self.attach())

    def measure(self, workload: str, db: Connection, sql: str, expected: Sequence[Any]) -> Sample:
        catalog, storage = self.catalog.requests, self.storage.requests
        before = catalog.value, storage.value
        elapsed = timed_query(db, sql, expected)
        return Sample(workload, elapsed, catalog.value - before[0], storage.value - before[1])

    def read_cold(self, workload: str, rows: str) -> Iterator[Sample]:
        """Each sample attaches the lake in a new DuckDB and scans `t`, which must hold the result of `rows`."""
        with self.connect() as db:
            expected = db.execute(TOTALS.format(f"({rows})")).fetchall()
        for _ in range(self.local.size(5)):
            with self.connect() as db:
                yield self.measure(workload, db, f"{self.attach()}; {TOTALS.format('t')}", expected)


def stream(lake: DistantLake, rows: int, commits: int) -> Iterator[Sample]:
    count = lake.local.size(commits)
    with lake.open() as db:
        create_events(db)
        for n in range(count):
            yield lake.measure(f"Commit {rows} rows", db, f"INSERT INTO t {events(n * rows, rows)}", [(rows,)])
    yield from lake.read_cold(f"ATTACH and read {commits} commits of {rows} rows", events(0, count * rows))


def small_commits(lake: DistantLake) -> Iterator[Sample]:
    yield from stream(lake, rows=5, commits=200)
    with lake.open() as db:
        for n in range(lake.local.size(40)):
            yield lake.measure("Update 1 row", db, f"UPDATE t SET amount = -1 WHERE id = {n * 5}", [(1,)])


def larger_commits(lake: DistantLake) -> Iterator[Sample]:
    yield from stream(lake, rows=500, commits=60)


def files(lake: DistantLake) -> Iterator[Sample]:
    """The deletes run where the files have been scanned, so that both systems have them cached."""
    count = lake.local.size(40)
    rows, rounds = events(0, count * ROWS_PER_FILE), range(lake.local.size(5))
    with lake.open() as db:
        create_events(db)
        for n in range(count):
            db.execute(f"INSERT INTO t {events(n * ROWS_PER_FILE, ROWS_PER_FILE)}")
    yield from lake.read_cold("Cold scan of 40 files of 50,000 rows", rows)
    deletes = [("Delete 5 rows in each of them", f"id % 10000 = {n}", 5) for n in rounds]
    deletes += [("Delete 1% in each", f"id % 100 = {50 + n}", ROWS_PER_FILE // 100) for n in rounds]
    with lake.open() as db:
        db.execute("SELECT sum(id) FROM t")
        for workload, condition, per_file in deletes:
            yield lake.measure(workload, db, f"DELETE FROM t WHERE {condition}", [(count * per_file,)])
    deleted = " OR ".join(condition for _, condition, _ in deletes)
    yield from lake.read_cold("Cold scan after those deletes", f"FROM ({rows}) WHERE NOT ({deleted})")


WORKLOADS: list[Callable[[DistantLake], Iterator[Sample]]] = [small_commits, larger_commits, files]


def report(workload: str, by_system: list[list[Sample]]) -> None:
    times = [[sample.milliseconds for sample in samples] for samples in by_system]
    ours, theirs = map(statistics.median, times)
    requests = [
        f"{statistics.median_low(it.catalog_requests for it in samples)} / "
        f"{statistics.median_low(it.storage_requests for it in samples)}"
        for samples in by_system
    ]
    by_mean = statistics.mean(times[1]) / statistics.mean(times[0])
    print_row([workload, *map(spread, times), f"{theirs / ours:.2f}", f"{by_mean:.2f}", *requests])


def main() -> None:
    chosen = options(__doc__)
    requests = (f"{system}'s requests, catalog / S3" for system in ("hoglake", "DuckLake"))
    print_header("Workload", "hoglake, ms", "DuckLake, ms", "Times faster", "By the mean", *requests)
    with minio() as s3, at_distance(s3.port, STORAGE_MILLISECONDS) as storage:
        for workload in (workload for workload in WORKLOADS if chosen.only in workload.__name__):
            measured: dict[str, list[list[Sample]]] = defaultdict(lambda: [[] for _ in SYSTEMS])
            with contextlib.ExitStack() as stack:
                places = [stack.enter_context(new_place("postgres")) for _ in SYSTEMS]
                port = int(str(conninfo_to_dict(places[0].server or "")["port"]))
                catalog = stack.enter_context(at_distance(port, CATALOG_MILLISECONDS))
                lakes = (Lake(system, place, chosen.quick) for system, place in zip(SYSTEMS, places, strict=True))
                runs = [workload(DistantLake(lake, catalog, storage, s3, s3.new_path())) for lake in lakes]
                for turn in zip(*runs, strict=True):
                    for system, sample in enumerate(turn):
                        measured[sample.workload][system].append(sample)
            for name, by_system in measured.items():
                report(name, by_system)


if __name__ == "__main__":
    main()
