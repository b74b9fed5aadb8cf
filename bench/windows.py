"""Each window strategy beside the plain query, and the calibrated planner's choice.

1,000 series with 6 rows a second each arrive in one commit a minute. The window is an hour: 21.6 million rows.
It runs on one catalog, since the catalog does next to none of the work: with local files, then with distant S3.
"""

import dataclasses
import json
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from common import EXTENSION, Connection, connect, figure, literal, new_place, options, print_header, print_row
from distance import STORAGE_MILLISECONDS
from latency import at_distance

from harness.s3 import minio

SERIES = 1000
HOUR = 60
EVALUATIONS = 3
STRATEGIES = ("rebuild", "ingest", "keep")
QUERIES = {
    "counters": "count(*) AS n, min(ms) AS least, max(ms) AS most, avg(ms) AS mean",
    "p99": "count(*) AS n, approx_quantile(ms, 0.99) AS p99",
}


@dataclass(frozen=True)
class Timing:
    """In milliseconds. `cpu` is that of all threads, or `wall` if that is more: the time that the planner prices."""

    wall: float = 0
    cpu: float = 0

    def __sub__(self, other: "Timing") -> "Timing":
        return Timing(self.wall - other.wall, self.cpu - other.cpu)


def run(db: Connection, sql: str) -> tuple[Timing, list[Any]]:
    wall, cpu = time.perf_counter(), time.process_time()
    rows = db.execute(sql).fetchall()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Timing(wall * 1000, max(wall, cpu) * 1000), rows


def median(timings: Sequence[Timing]) -> Timing:
    return Timing(statistics.median(it.wall for it in timings), statistics.median(it.cpu for it in timings))


def minute(number: int) -> str:
    return f"TIMESTAMP '2024-01-01' + to_minutes({number})"


@dataclass
class Measured:
    """One workload."""

    name: str
    every: int
    plain: Timing = field(default_factory=Timing)
    evaluation: dict[str, Timing] = field(default_factory=dict)
    retained: dict[str, int] = field(default_factory=dict)
    # What the panes add to one commit.
    ingestion: Timing = field(default_factory=Timing)
    plan: dict[str, Any] = field(default_factory=dict)

    def cost(self, strategy: str) -> float:
        """In the planner's unit, with its prices for retained bytes."""
        price: float = self.plan["coefficients"]["lake_byte_second" if strategy == "ingest" else "memory_byte_second"]
        ingestion = self.ingestion.cpu / 60 if strategy == "ingest" else 0
        return self.evaluation[strategy].cpu / (60 * self.every) + ingestion + price * self.retained[strategy]

    def candidate(self, strategy: str) -> dict[str, Any]:
        candidates: list[dict[str, Any]] = self.plan["windows"][0]["candidates"]
        return next(it for it in candidates if it["strategy"] == strategy)


class Source:
    """Parquet files of a minute's rows each, which every workload adds to tables of its own."""

    def __init__(self, db: Connection, folder: str, series: int, rows_per_minute: int) -> None:
        self.db, self.folder, self.series, self.rows_per_minute = db, folder, series, rows_per_minute
        self.written: set[int] = set()

    def commit(self, table: str, number: int) -> Timing:
        path = f"{self.folder}/{number}.parquet"
        if number not in self.written:
            self.written.add(number)
            self.db.execute(
                f"COPY (SELECT {minute(number)} + to_microseconds(i * 60_000_000 // {self.rows_per_minute}) AS ts,"
                f" 'host-' || i % {self.series} AS host, (hash(i, {number}) % 100_000) / 100 AS ms"
                f" FROM range({self.rows_per_minute}) t(i)) TO {literal(path)}"
            )
        return run(self.db, f"CALL hog_add_files('{table}', {literal(path)})")[0]

    def create_window(self, name: str, table: str, aggregates: str, every: int, strategy: str) -> None:
        self.db.execute(
            f"CALL hog_create_window('{name}', 'SELECT host, {aggregates} FROM {table} GROUP BY host',"
            f" time_column := 'ts', lookback := to_minutes({HOUR}), every := to_minutes({every}),"
            f" strategy := '{strategy}')"
        )

    def evaluate(self, name: str, ending: int) -> tuple[Timing, list[Any]]:
        window = f"hog_window('{name}', ending := {minute(ending)})"
        return run(self.db, f"SELECT * EXCLUDE (window_start, window_end) FROM {window}")

    def check(self, name: str, actual: list[Any], expected: list[Any]) -> None:
        # The values are uniform up to 1000, and both quantiles are estimates.
        slack = 30 + 3000 * self.series / (HOUR * self.rows_per_minute) if name == "p99" else 1e-6
        for ours, plain in zip(sorted(actual), sorted(expected), strict=True):
            close = all(math.isclose(a, b, abs_tol=slack) for a, b in zip(ours[2:], plain[2:], strict=True))
            if ours[:2] != plain[:2] or not close:
                raise AssertionError(f"the window gave {ours}, and the plain query {plain}")

    def measure(self, name: str, aggregates: str, every: int) -> Measured:
        db, result = self.db, Measured(name, every)
        for table in ("bare", "fed"):
            db.execute(f"CREATE TABLE {table} (ts TIMESTAMP, host VARCHAR, ms DOUBLE)")
        for strategy in STRATEGIES:
            self.create_window(strategy, "fed", aggregates, every, strategy)

        overheads, timings = [], {kind: list[Timing]() for kind in ("plain", *STRATEGIES)}
        for ending in range(1, HOUR + EVALUATIONS * every + 1):
            bare = self.commit("bare", ending - 1)
            overheads.append(self.commit("fed", ending - 1) - bare)
            if ending == HOUR:
                self.evaluate("ingest", ending)
                self.evaluate("keep", ending)
            if ending <= HOUR or ending % every:
                continue
            rows = f"FROM bare WHERE ts >= {minute(ending - HOUR)} AND ts < {minute(ending)}"
            timing, expected = run(db, f"SELECT host, {aggregates} {rows} GROUP BY host")
            timings["plain"].append(timing)
            for kind in STRATEGIES:
                timing, actual = self.evaluate(kind, ending)
                self.check(name, actual, expected)
                timings[kind].append(timing)

        result.plain, result.ingestion = median(timings["plain"]), median(overheads)
        result.evaluation = {strategy: median(timings[strategy]) for strategy in STRATEGIES}
        result.retained = dict(db.execute("SELECT window_name, retained_bytes FROM hog_windows('lake')").fetchall())
        for strategy in STRATEGIES:
            db.execute(f"CALL hog_drop_window('{strategy}')")
        self.create_window("auto", "bare", aggregates, every, "auto")
        result.plan = json.loads(run(db, "FROM hog_explain_window('auto', format := 'json')")[1][0][0])
        db.execute("CALL hog_drop_window('auto'); DROP TABLE bare; DROP TABLE fed")
        return result


def print_strategies(results: Sequence[Measured]) -> None:
    names = ("Evaluation, ms", "Times faster", "Added to a commit, ms", "Retained, MB", "Cost", "Estimated cost")
    print_header("Query", "Panes", "Strategy", *names)
    for it in results:
        print_row([it.name, HOUR // it.every, "plain query", figure(it.plain.wall), *[""] * 5])
        for strategy, timing in it.evaluation.items():
            numbers = (
                timing.wall,
                it.plain.wall / timing.wall,
                it.ingestion.wall if strategy == "ingest" else 0,
                it.retained[strategy] / 1e6,
                it.cost(strategy),
                it.candidate(strategy)["cost"],
            )
            print_row(["", "", strategy, *map(figure, numbers)])


def print_choices(results: Sequence[Measured]) -> None:
    print_header("Query", "Panes", "Planner's choice", "Measured cheapest", "Costs more by", "Within 20%")
    for it in results:
        chosen = next(strategy for strategy in STRATEGIES if it.candidate(strategy)["chosen"])
        cheapest = min(STRATEGIES, key=it.cost)
        excess = it.cost(chosen) / it.cost(cheapest) - 1
        print_row([it.name, HOUR // it.every, chosen, cheapest, f"{excess:.0%}", "yes" if excess <= 0.2 else "no"])


def report(db: Connection, folder: str, quick: bool, only: str) -> None:
    db.execute("SET TimeZone = 'UTC'")
    costs = db.execute("CALL hog_calibrate('lake')").fetchall()
    print("Unit costs:", ", ".join(f"{unit} {cost:.2g}" for unit, cost in costs))
    source = Source(db, folder, *((20, 1200) if quick else (SERIES, SERIES * 6 * 60)))
    results = [source.measure(name, QUERIES[name], every) for name in QUERIES for every in (10, 1) if only in name]
    print(f"{HOUR * source.rows_per_minute:,} rows in the window. Costs are milliseconds per second.\n")
    print_strategies(results)
    print()
    print_choices(results)


def main() -> None:
    chosen = options(__doc__)
    with new_place(chosen.catalog[0]) as place, place.open_hoglake() as db:
        report(db, str(place.folder), chosen.quick, chosen.only)
    print(f"\nWith S3 {STORAGE_MILLISECONDS} ms away.")
    with minio() as s3, at_distance(s3.port, STORAGE_MILLISECONDS) as storage, new_place(chosen.catalog[0]) as place:
        setup = dataclasses.replace(s3, port=storage.port).setup
        location = literal(f"hoglake:postgres:{place.server}" if place.server else f"hoglake:{place.folder}/lake")
        with connect(EXTENSION) as db:
            db.execute(f"{setup}; ATTACH {location} AS lake (DATA_PATH {literal(s3.new_path())}); USE lake")
            report(db, s3.new_path().rstrip("/"), chosen.quick, chosen.only)


if __name__ == "__main__":
    main()
