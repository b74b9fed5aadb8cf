"""The DuckDB of a given Python, in processes of its own. Run as a program, this file is that other side."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import duckdb

import hoglake


class OtherDuckDB:
    def __init__(self, python: str) -> None:
        self.python = python
        self.version, self.extension = self._ask("describe")

    def run(self, *statements: str) -> list[list[Any]]:
        """Runs them in a new process with hoglake loaded, and gives the rows of the last."""
        answer = self._ask(f"LOAD '{self.extension}'", *statements)
        assert isinstance(answer, list), answer
        return answer

    def refusal(self, extension: str) -> str:
        """The error of loading that file, after which the connection still answered."""
        answer = self._ask(f"LOAD '{extension}'")
        assert isinstance(answer, str), f"DuckDB {self.version} loaded {extension}"
        return answer

    def _ask(self, *arguments: str) -> Any:
        variables = {name: value for name, value in os.environ.items() if name != "HOGLAKE_EXTENSION"}
        variables["PYTHONPATH"] = str(Path(hoglake.__file__).parents[1])
        done = subprocess.run([self.python, "-P", __file__, *arguments], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr}"
        return json.loads(done.stdout)


def answer(statements: list[str]) -> object:
    if statements == ["describe"]:
        return duckdb.__version__, str(hoglake.extension_path())
    with duckdb.connect(config={"allow_unsigned_extensions": True, "autoinstall_known_extensions": False}) as con:
        con.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        try:
            return [con.execute(statement).fetchall() for statement in statements][-1]
        except duckdb.Error as error:
            con.execute("SELECT 1")
            return str(error)


if __name__ == "__main__":
    json.dump(answer(sys.argv[1:]), sys.stdout, default=str)
