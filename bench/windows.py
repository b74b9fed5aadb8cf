"""Each window strategy beside the plain query, the planner's choice, and the cost coefficients that the timings imply.

1,000 series with 6 rows a second each arrive in one commit a minute. The window is an hour: 21.6 million rows.
It runs on one catalog, since the catalog does next to none of the work.
"""

import json
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common import Connection, figure, literal, new_place, options, print_header, print_row

SERIES = 1000
HOUR = 60
EVALUATIONS = 3
STRATEGIES = ("rebuild", "ingest", "keep")
QUERIES = {
    "counters": "count(*) AS n, min(ms) AS least, max(ms) AS most, avg(ms) AS mean",
    "p99": "count(*) AS n, approx_quantile(ms, 0.99) AS p99",
}
COUNTER_STATES = 5


@dataclass(frozen=True)
class Timing:
    """In milliseconds. `cpu` is that of all threads."""

    wall: float = 0
    cpu: float = 0

    def __sub__(self, other: "Timing") -> "Timing":
        return Timing(self.wall - other.wall, self.cpu - other.cpu)


def run(db: Connection, sql: str) -> tuple[Timing, list[Any]]:
    wall, cpu = time.perf_counter(), time.process_time()
    rows = db.execute(sql).fetchall()
    return Timing((time.perf_counter() - wall) * 1000, (time.process_time() - cpu) * 1000), rows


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
    # What the panes add to one commit, and an evaluation of `keep` that has no pane to build.
    ingestion: Timing = field(default_factory=Timing)
    merging: Timing = field(default_factory=Timing)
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

    def __init__(self, db: Connection, folder: Path, series: int, rows_per_minute: int) -> None:
        self.db, self.folder, self.series, self.rows_per_minute = db, folder, series, rows_per_minute
        folder.mkdir()

    def commit(self, table: str, number: int) -> Timing:
        path = self.folder / f"{number}.parquet"
        if not path.exists():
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

        overheads, timings = [], {kind: list[Timing]() for kind in ("plain", "merging", *STRATEGIES)}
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
            for kind in (*STRATEGIES, "merging"):
                timing, actual = self.evaluate("keep" if kind == "merging" else kind, ending)
                self.check(name, actual, expected)
                timings[kind].append(timing)

        result.plain, result.merging, result.ingestion = map(median, (timings["plain"], timings["merging"], overheads))
        result.evaluation = {strategy: median(timings[strategy]) for strategy in STRATEGIES}
        result.retained = dict(db.execute("SELECT window_name, retained_bytes FROM hog_windows('lake')").fetchall())
        for strategy in STRATEGIES:
            db.execute(f"CALL hog_drop_window('{strategy}')")
        self.create_window("auto", "bare", aggregates, every, "auto")
        result.plan = json.loads(run(db, "FROM hog_explain_window('auto', format := 'json')")[1][0][0])
        db.execute("CALL hog_drop_window('auto'); DROP TABLE bare; DROP TABLE fed")
        return result

    def rebuild_count(self, ending: int) -> float:
        """The CPU time of the least that a window can do."""
        self.db.execute("CREATE TABLE bare (ts TIMESTAMP, host VARCHAR, ms DOUBLE)")
        self.db.execute(f"CALL hog_add_files('bare', {literal(self.folder / '*.parquet')})")
        self.create_window("count", "bare", "count(*)", 1, "rebuild")
        timing = median([self.evaluate("count", ending)[0] for _ in range(EVALUATIONS + 2)])
        self.db.execute("CALL hog_drop_window('count'); DROP TABLE bare")
        return timing.cpu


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


def print_coefficients(source: Source, tiny: Source, counters: Measured, p99: Measured) -> None:
    """From the two workloads with 60 panes, and from files of one row, which leave only the fixed costs."""
    fixed = tiny.measure("counters", QUERIES["counters"], 1)
    statement, count = tiny.rebuild_count(-HOUR), source.rebuild_count(HOUR)
    open_file = (fixed.evaluation["rebuild"].cpu - statement) / HOUR
    rows, states = HOUR * source.rows_per_minute, HOUR * source.series
    state_row = (counters.evaluation["rebuild"].cpu - count) / rows / (COUNTER_STATES - 1)
    reading = p99.evaluation["ingest"].cpu - p99.merging.cpu - HOUR * open_file
    implied = {
        "statement": statement,
        "open_file": open_file,
        "scan_row": (count - statement - HOUR * open_file) / rows - state_row,
        "state_row": state_row,
        "sketch_row": (p99.evaluation["rebuild"].cpu - count) / rows,
        "merge_state": (counters.merging.cpu - statement) / states / (1 + COUNTER_STATES),
        "merge_value": (p99.merging.cpu - counters.merging.cpu) / (p99.retained["keep"] / 8),
        "commit": fixed.ingestion.cpu,
        "lake_byte": reading / p99.retained["keep"],
    }
    print_header("Coefficient, CPU ms", "Implied", "In use")
    for name, value in implied.items():
        print_row([name, f"{value:.2g}", f"{counters.plan['coefficients'][name]:.2g}"])


def main() -> None:
    chosen = options(__doc__)
    with new_place(chosen.catalog[0]) as place, place.open_hoglake() as db:
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        source = Source(db, place.folder / "rows", *((20, 1200) if chosen.quick else (SERIES, SERIES * 6 * 60)))
        wanted = [(name, every) for name in QUERIES for every in (10, 1) if chosen.only in name]
        results = {(name, every): source.measure(name, QUERIES[name], every) for name, every in wanted}
        print(f"{HOUR * source.rows_per_minute:,} rows in the window. Costs are CPU milliseconds per second.\n")
        print_strategies(list(results.values()))
        print()
        print_choices(list(results.values()))
        if not chosen.only:
            print()
            print_coefficients(
                source, Source(db, place.folder / "tiny", 1, 1), results["counters", 1], results["p99", 1]
            )


if __name__ == "__main__":
    main()
