"""`hoglake shell`: DuckDB's own shell, or a plain prompt for a DuckDB that has published none."""

import contextlib
import os
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import NoReturn

import duckdb

from hoglake._connection import AttachOption, attach_statement, extension_path, literal
from hoglake._output import run_script


def stock_shell() -> Path | None:
    """The program in the `duckdb-cli` package, if it is of the version that the extension was built for."""
    try:
        package = metadata.distribution("duckdb-cli")
    except metadata.PackageNotFoundError:
        return None
    program = Path(str(package.locate_file("duckdb_cli/duckdb")))
    return program if package.version == duckdb.__version__ and program.is_file() else None


def exec_shell(
    program: Path, location: str, options: Mapping[str, AttachOption], setup: str | None, as_json: bool
) -> NoReturn:
    """Replaces this process by the shell. The statements travel in memory, as `ps` would show their secrets."""
    lines = [
        f".output {os.devnull}",
        f"LOAD {literal(extension_path())};",
        f"{setup}\n;" if setup else "",
        f"{attach_statement(location, 'lake', options)};",
        "USE lake;",
        ".output",
        # An error ends a script, but not an interactive session.
        ".bail off" if sys.stdin.isatty() else "",
    ]
    with open(os.memfd_create("hoglake", flags=0), "w", encoding="utf-8") as script:
        print(*lines, sep="\n", file=script, flush=True)
        mode = ["-json"] if as_json else []
        os.execv(program, [str(program), "-unsigned", "-bail", *mode, "-cmd", f".read /dev/fd/{script.fileno()}"])


def prompt(con: duckdb.DuckDBPyConnection, as_json: bool) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (importing it gives `input` its editing and history)
    print("The lake is attached as `lake`. End each statement with a semicolon, and leave with Ctrl-D.")
    while True:
        try:
            script = input("lake> ")
            while script.strip() and not is_complete(script):
                script += "\n" + input("  ... ")
            run_script(con, script, as_json)
        except EOFError:
            print()
            return
        except duckdb.Error as error:
            print(error, file=sys.stderr)
        except (KeyboardInterrupt, RuntimeError) as error:
            if not is_interrupt(error):
                raise
            print()


def is_complete(script: str) -> bool:
    """Whether its last token is a semicolon."""
    tokens = duckdb.tokenize(script)
    return bool(tokens) and script.encode()[tokens[-1][0] :].startswith(b";")


def is_interrupt(error: BaseException) -> bool:
    """During a statement, DuckDB turns Ctrl-C into a RuntimeError."""
    return isinstance(error, KeyboardInterrupt) or str(error) == "Query interrupted"
