"""hoglake in this DuckDB beside hoglake in 1.5.5. Each runs in a process of its own, and they take turns."""

import itertools
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator

import duckdb
import workloads
from common import BUILD, new_place, options, print_header, print_row, spread
from ducklake import in_turns
from workloads import FAILED_COMMITS, Lake

BASELINE = BUILD / "venv/bin/python"
SERVE = "serve"


def serve(workload: str, catalog: str, quick: str) -> None:
    """For each line of input, takes one turn and prints its samples."""
    with new_place(catalog) as place:
        turns = in_turns(getattr(workloads, workload)(Lake("hoglake", place, json.loads(quick))))
        while sys.stdin.readline() and (turn := next(turns, None)) is not None:
            print(json.dumps(turn), flush=True)


def turns_in(python: object, *arguments: str) -> Iterator[list[tuple[str, float]]]:
    command = [str(python), __file__, SERVE, *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin
        assert process.stdout
        while True:
            print(file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                break
            yield json.loads(line)
    if process.returncode != 0:
        raise SystemExit(f"{arguments[0]} failed in {python}")


def main() -> None:
    chosen = options(__doc__)
    if not (BUILD / "venv/bench.installed").exists():
        raise SystemExit("DuckDB 1.5.5 is not set up for benchmarks. Run `make bench BENCH=ducklake` first.")
    print_header("Workload", "Catalog", "1.5.5, ms", f"{duckdb.__version__}, ms", "Times as long")
    names = [workload.__name__ for workload in workloads.ALL if chosen.only in workload.__name__]
    for workload, catalog in itertools.product(names, chosen.catalog):
        measured: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        runs = [turns_in(python, workload, catalog, json.dumps(chosen.quick)) for python in (BASELINE, sys.executable)]
        for turns in itertools.zip_longest(*runs, fillvalue=()):
            for version, turn in enumerate(turns):
                for name, elapsed in turn:
                    measured[name][version].append(elapsed)
        for name, (old, new) in measured.items():
            if name == FAILED_COMMITS:
                print_row(["Of those, commits that failed", catalog, int(sum(old)), int(sum(new))])
            else:
                ratio = statistics.median(new) / statistics.median(old)
                print_row([name, catalog, spread(old), spread(new), f"{ratio:.2f}"])


if __name__ == "__main__":
    if sys.argv[1:2] == [SERVE]:
        serve(*sys.argv[2:])
    else:
        main()
