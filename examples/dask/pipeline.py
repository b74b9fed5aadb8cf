"""Loads one table from many Dask workers: creates it in two phases, appends to it, and compacts it.

    python pipeline.py 'postgres:host=db dbname=meta' --data-path /mnt/shared/lake [--scheduler ADDRESS]

Any task may run twice, and so may the whole program.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import product
from typing import Any

import duckdb
from distributed import Client

import hoglake

DAYS = [date(2026, 3, 1) + timedelta(days) for days in range(4)]
BATCHES = range(1, 4)
# Stands for whatever a worker reads: a thousand events of one day.
EVENTS = """
    SELECT $day::DATE AS day, $batch::INTEGER AS batch, i AS id, {kind: 'click', tags: ['web', i::VARCHAR]} AS detail
    FROM range(1000) r(i)
"""
SHAPE = EVENTS.replace("$day", "NULL").replace("$batch", "NULL")


@dataclass(frozen=True)
class Lake:
    """Travels to the workers, which a connection cannot. The password comes from PGPASSWORD or ~/.pgpass on each."""

    location: str
    data_path: str | None

    def connect(self) -> duckdb.DuckDBPyConnection:
        return hoglake.connect(self.location, data_path=self.data_path)


def write_file(day: date, folder: str, field_ids: dict[str, Any]) -> None:
    """Needs no catalog. The file is named after the task, so a retry replaces it."""
    with duckdb.connect() as con:
        parameters = {"day": day, "batch": 0, "path": f"{folder}{day}.parquet", "ids": field_ids}
        con.execute(f"COPY ({EVENTS}) TO $path (FIELD_IDS $ids)", parameters)


def append(task: tuple[date, int], lake: Lake) -> None:
    """The key is made of the task's arguments, so a retry adds nothing."""
    day, batch = task
    with lake.connect() as con:
        con.begin()
        keyed = "SELECT replayed FROM hog_set_commit_info('lake', idempotency_key := ?)"
        ((replayed,),) = con.execute(keyed, [f"events/{day}/{batch}"]).fetchall()
        if not replayed:
            con.execute(f"INSERT INTO events {EVENTS}", {"day": day, "batch": batch})
        con.commit()


def compact(day: date, lake: Lake) -> None:
    with lake.connect() as con:
        groups = con.execute("SELECT error FROM hog_compact('events', partition := ?)", [f"day={day}"]).fetchall()
    if errors := [error for (error,) in groups if error]:
        raise RuntimeError(errors[0])


def on_workers(client: Client, function: Callable[..., None], tasks: Iterable[object], **shared: Any) -> None:
    client.gather(client.map(function, list(tasks), retries=2, pure=False, **shared))


def create(client: Client, con: duckdb.DuckDBPyConnection) -> None:
    ((operation, folder, field_ids),) = con.execute("CALL hog_prepare_table('events', ?)", [SHAPE]).fetchall()
    try:
        on_workers(client, write_file, DAYS, folder=folder, field_ids=field_ids)
    except BaseException:
        con.execute("CALL hog_abort_table('lake', ?)", [operation])
        raise
    con.begin()
    con.execute("CALL hog_publish_table('lake', ?)", [operation])
    con.execute("ALTER TABLE events SET PARTITIONED BY (day)")
    con.commit()


def run(client: Client, lake: Lake) -> None:
    with lake.connect() as con:

        def report(step: str) -> None:
            ((rows, files),) = con.execute("SELECT sum(record_count), count(*) FROM hog_files('events')").fetchall()
            print(f"{step}: {rows} rows in {files} files")

        if ("events",) not in con.execute("SHOW TABLES").fetchall():
            create(client, con)
            report("created")
        on_workers(client, append, product(DAYS, BATCHES), lake=lake)
        report("appended")
        # The published files are in no partition. One worker moves them, perhaps into days that others have finished.
        for _ in range(2):
            on_workers(client, compact, DAYS, lake=lake)
        report("compacted")


def local_cluster() -> Client:
    return Client(host="127.0.0.1", dashboard_address=None, n_workers=2, threads_per_worker=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("location", help="a Postgres location")
    parser.add_argument("--data-path", help="where a new lake keeps its files; every worker must reach it")
    parser.add_argument("--scheduler", help="a running cluster; without it, two workers start on this machine")
    args = parser.parse_args()
    with Client(args.scheduler) if args.scheduler else local_cluster() as client:
        run(client, Lake(args.location, args.data_path))


if __name__ == "__main__":
    main()
