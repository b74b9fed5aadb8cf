"""What tags, clones, restores and branches cost on a table of many files, and in a lake of many tables."""

import statistics
from collections.abc import Callable, Iterator

from common import Place, figure, literal, new_place, options, print_header, print_row, timed_query
from growth import grow
from workloads import events

Samples = Iterator[tuple[str, float]]
ROUNDS = 5


def attach_branch(place: Place, name: str) -> str:
    location = f"{place.folder}/lake" if place.server is None else f"postgres:{place.server}"
    return f"ATTACH {literal(f'hoglake:{location}')} AS {name} (BRANCH {literal(name)})"


def many_files(place: Place, scale: int) -> Samples:
    rows = 200_000 // scale
    with place.open_hoglake() as db:
        db.execute(f"CREATE TABLE t PARTITIONED BY (part) AS SELECT *, id // 20 AS part FROM ({events(0, 0)})")
        db.execute("SET hoglake_inline_limit = 0")
        for start in range(0, rows, 2000):
            db.execute(f"INSERT INTO t SELECT *, id // 20 FROM ({events(start, 2000)})")
        timed_query(db, "SELECT count(*) FROM hog_files('t')", [(rows // 20,)])
    for n in range(ROUNDS):
        # Each is timed in a new DuckDB, which has not cached the list of files.
        for name, before, sql, table in [
            ("Tag", "", f"CALL hog_create_tag('lake', 'v{n}')", f"t AT (VERSION => 'v{n}')"),
            ("Clone", "", f"CALL hog_clone('t', 'copy{n}')", f"copy{n}"),
            ("Restore after `DELETE` of all rows", "DELETE FROM t", f"CALL hog_restore('t', tag := 'v{n}')", "t"),
            ("Restore after `DROP TABLE`", "DROP TABLE t", f"CALL hog_restore('t', tag := 'v{n}')", "t"),
            (
                "A branch's first write to it",
                f"CALL hog_create_branch('lake', 'b{n}')",
                f"{attach_branch(place, f'b{n}')}; INSERT INTO b{n}.t (part) VALUES (0)",
                "t",
            ),
            ("Merging that write", "", f"CALL hog_merge_branch('lake', 'b{n}')", "t"),
        ]:
            with place.open_hoglake() as db:
                db.execute(before)
            with place.open_hoglake() as db:
                yield f"10,000 files: {name}", timed_query(db, sql)
                rows += "merge" in sql
                timed_query(db, f"SELECT count(*) FROM {table}", [(rows,)])


def branches(place: Place, tables: int, label: str) -> Samples:
    with place.open_hoglake() as db:
        db.execute("CREATE TABLE large AS SELECT 1::BIGINT AS id")
    grow(place, files=2 * tables, snapshots=10, tables=tables - 1)
    with place.open_hoglake() as db:
        for n in range(ROUNDS):
            yield f"{label}: create a branch", timed_query(db, f"CALL hog_create_branch('lake', 'b{n}')")
            yield f"{label}: its first attach", timed_query(db, attach_branch(place, f"b{n}"))
            timed_query(db, f"FROM b{n}.large WHERE id < 5", [(1,)])


def few_tables(place: Place, _: int) -> Samples:
    return branches(place, 10, "10 tables")


def many_tables(place: Place, scale: int) -> Samples:
    return branches(place, 10_000 // scale, "10,000 tables")


WORKLOADS: list[Callable[[Place, int], Samples]] = [many_files, few_tables, many_tables]


def main() -> None:
    chosen = options(__doc__)
    print_header("Milliseconds", *chosen.catalog)
    for workload in (workload for workload in WORKLOADS if chosen.only in workload.__name__):
        samples: dict[str, dict[str, list[float]]] = {}
        for catalog in chosen.catalog:
            with new_place(catalog) as place:
                for name, elapsed in workload(place, 20 if chosen.quick else 1):
                    samples.setdefault(name, {}).setdefault(catalog, []).append(elapsed)
        for name, by_catalog in samples.items():
            print_row([name, *(figure(statistics.median(times)) for times in by_catalog.values())])


if __name__ == "__main__":
    main()
