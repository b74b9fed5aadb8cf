"""How the time to add a folder of hive partitions grows with its files."""

import shutil
import statistics
from pathlib import Path

from common import Place, figure, literal, new_place, options, print_header, print_row, timed_query
from workloads import events

ROUNDS = 3


def add_folder(place: Place, files: int) -> float:
    folder, sample = Path(place.folder) / f"in{files}", Path(place.folder) / "sample.parquet"
    times = []
    with place.open_hoglake() as db:
        db.execute(f"COPY ({events(0, 20)}) TO {literal(sample)}")
        for part in range(files):
            (folder / f"part={part}").mkdir(parents=True)
            shutil.copy(sample, folder / f"part={part}/0.parquet")
        for _ in range(ROUNDS):
            db.execute(f"CREATE OR REPLACE TABLE t PARTITIONED BY (part) AS SELECT *, 0 AS part FROM ({events(0, 0)})")
            times.append(timed_query(db, f"CALL hog_add_files('t', {literal(folder)})"))
            timed_query(db, "SELECT count(*), count(DISTINCT part) FROM t", [(20 * files, files)])
    return statistics.median(times)


def main() -> None:
    chosen = options(__doc__)
    print_header("Files", *chosen.catalog)
    for files in (100, 200) if chosen.quick else (1000, 10_000):
        times = []
        for catalog in chosen.catalog:
            with new_place(catalog) as place:
                times.append(figure(add_folder(place, files)))
        print_row([f"{files:,}", *times])


if __name__ == "__main__":
    main()
