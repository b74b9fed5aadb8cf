"""What the benchmarks share: lakes on either catalog, timing, and tables of results."""

import argparse
import contextlib
import importlib.util
import os
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import psycopg

import hoglake

EXTENSION = hoglake.extension_path()
BUILD = Path(__file__).resolve().parents[1] / "build"
CATALOGS = ("embedded", "postgres")

Connection = duckdb.DuckDBPyConnection


def options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    parser.add_argument("--catalog", choices=CATALOGS, action="append", help="only this catalog")
    parser.add_argument("--only", default="", help="only the workloads whose names contain this")
    chosen = parser.parse_args()
    chosen.catalog = chosen.catalog or list(CATALOGS)
    return chosen


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def packaged_extension(name: str) -> Path:
    """One of DuckDB's signed extensions for 1.5.5, from its Python package."""
    package = importlib.util.find_spec(f"duckdb_extension_{name}")
    if not package or not package.origin:
        raise SystemExit(f"The package duckdb-extension-{name} is missing. `make bench` installs it.")
    return next(Path(package.origin).parent.rglob(f"{name}.duckdb_extension"))


def connect(*extensions: Path) -> Connection:
    connection = duckdb.connect(config={"allow_unsigned_extensions": True, "autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    for extension in extensions:
        connection.execute(f"LOAD {literal(extension)}")
    return connection


@dataclass(frozen=True)
class Place:
    """A folder, and on Postgres a database, that a lake may use."""

    folder: Path
    server: str | None

    def attach_hoglake(self) -> str:
        if self.server is None:
            return f"ATTACH {literal(f'hoglake:{self.folder}/lake')} AS lake"
        return (
            f"ATTACH {literal(f'hoglake:postgres:{self.server}')} AS lake (DATA_PATH {literal(self.folder / 'data')})"
        )

    def open_hoglake(self) -> Connection:
        return connect(EXTENSION).execute(f"{self.attach_hoglake()}; USE lake")


@contextlib.contextmanager
def new_place(catalog: str) -> Iterator[Place]:
    # The system's temporary folder may be in memory, where syncing costs nothing.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder:
        if catalog == "embedded":
            yield Place(Path(folder), None)
            return
        server, database = os.environ["HOGLAKE_TEST_POSTGRES"], f"bench_{uuid.uuid4().hex}"
        with psycopg.connect(server, autocommit=True) as admin:
            admin.execute(f"CREATE DATABASE {database}".encode())
            try:
                yield Place(Path(folder), f"{server} dbname={database}")
            finally:
                admin.execute(f"DROP DATABASE {database} WITH (FORCE)".encode())


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def timed_query(connection: Connection, sql: str, expected: Sequence[Any] | None = None) -> float:
    """How long `sql` takes. It must return the rows `expected`, if they are given."""
    start = time.perf_counter()
    rows = connection.execute(sql).fetchall()
    elapsed = (time.perf_counter() - start) * 1000
    if expected is not None and rows != list(expected):
        raise AssertionError(f"{sql} returned {rows[:5]}, not {expected[:5]}")
    return elapsed


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def spread(samples: Sequence[float]) -> str:
    """The median, and in brackets the first and third quartile."""
    if len(samples) < 2:
        return figure(samples[0])
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return f"{figure(median)} ({figure(low)} to {figure(high)})"


def print_header(*names: str) -> None:
    print_row(names)
    print("|---" * len(names) + "|")


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
