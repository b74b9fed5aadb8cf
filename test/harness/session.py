"""A connection to stock DuckDB, and a pair of them that must behave alike."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from hoglake import extension_path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / os.environ.get("HOGLAKE_CACHE", "build")
EXTENSION = extension_path()

# The kinds of error that blame the statement, as against the data, the storage or another writer.
BAD_INPUT = "Binder Error | Invalid Input Error | Not implemented Error | Catalog Error"
CONFLICT = "TransactionContext Error"

# A crash in DuckDB, a panic that hoglake caught, and what Rust prints for a panic on any of hoglake's threads.
CRASH = re.compile(r"INTERNAL Error|FATAL Error|internal error in hoglake|panicked at src/")

TextRow = tuple[str | None, ...]


def literal(value: object) -> str:
    """A SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"


def split(script: str) -> list[str]:
    """The statements of a script, in which each but the last ends its line with a semicolon."""
    return [statement for statement in re.split(r";[ \t]*\n", script) if statement.strip()]


def check_message(message: str, expected: Sequence[str]) -> None:
    """Each expected text must occur, in any letter case; ` | ` separates alternatives."""
    said = message.split("\nLINE ")[0]  # DuckDB's echo of the statement would match any name in it
    assert not CRASH.search(said), message
    for text in expected:
        if text.startswith("<REGEX>:"):
            assert re.fullmatch(text.removeprefix("<REGEX>:"), said, re.DOTALL), f"expected {text!r}, got: {message}"
        else:
            found = any(choice.lower() in said.lower() for choice in text.split(" | "))
            assert found, f"expected {text!r} in: {message}"


@dataclass
class Result:
    names: list[str]
    types: list[str]
    rows: list[TextRow]


class Session:
    """One connection. Those made by `connect` share its DuckDB instance, and close with it."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self._siblings: list[Session] = []
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET python_enable_replacements = false")

    @classmethod
    def with_hoglake(cls) -> "Session":
        session = cls(duckdb.connect(config={"allow_unsigned_extensions": True, "autoinstall_known_extensions": False}))
        session.run(f"LOAD {literal(EXTENSION)}")
        return session

    @classmethod
    def native(cls) -> "Session":
        """A DuckDB without hoglake, in which `lake` is an ordinary database."""
        session = cls(duckdb.connect(config={"autoinstall_known_extensions": False}))
        session.run("ATTACH ':memory:' AS lake (STORAGE_VERSION 'v1.5.0'); USE lake")
        return session

    def connect(self) -> "Session":
        sibling = Session(self.connection.cursor())
        self._siblings.append(sibling)
        if sibling.value("SELECT count(*) FROM duckdb_databases() WHERE database_name = 'lake'"):
            sibling.run("USE lake")
        return sibling

    def close(self) -> None:
        for sibling in self._siblings:
            sibling.close()
        self.connection.close()

    def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, parameters or None).fetchall()

    def run(self, sql: str, *parameters: object) -> None:
        self.rows(sql, *parameters)

    def column(self, sql: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.rows(sql, *parameters)]

    def value(self, sql: str, *parameters: object) -> Any:
        (only,) = self.column(sql, *parameters)
        return only

    def head(self) -> int:
        return int(self.value("SELECT snapshot_id FROM hog_current_snapshot('lake')"))

    def text(self, sql: str) -> Result:
        """Runs one statement, and gives each value as its cast to VARCHAR."""
        if self.connection.extract_statements(sql)[0].type == duckdb.StatementType.SELECT:
            relation = self.connection.sql(sql)
            casts = ", ".join(f"#{position + 1}::VARCHAR" for position in range(len(relation.columns)))
            return Result(relation.columns, list(map(str, relation.types)), relation.project(casts).fetchall())
        rows = self.rows(sql)
        description = self.connection.description or []
        names, types = [column[0] for column in description], [str(column[1]) for column in description]
        return Result(names, types, [tuple(map(_render, row, types)) for row in rows])

    def fails(self, sql: str, *expected: str) -> str:
        """Asserts an ordinary error whose message passes `check_message`, and returns the message."""
        try:
            self.run(sql)
        except duckdb.Error as error:
            message = str(error)
        else:
            raise AssertionError(f"expected an error from: {sql}")
        check_message(message, expected)
        return message

    def wins(self, sql: str) -> bool:
        """Runs a statement that may lose a race, but not fail in any other way."""
        try:
            self.run(sql)
        except duckdb.TransactionException as error:
            check_message(str(error), [CONFLICT])
            return False
        return True

    def files_read(self, query: str) -> tuple[int, int] | None:
        """Files read and files in the table, summed over the query's scans; None if the plan needs no scan."""
        ((_, plan),) = self.rows(f"EXPLAIN (ANALYZE, FORMAT json) {query}")
        scans = re.findall(r"Files Read\W+(\d+) of (\d+)", plan)
        return (sum(int(read) for read, _ in scans), sum(int(total) for _, total in scans)) if scans else None


def _render(value: object, sql_type: str) -> str | None:
    """The text of a value that only reached Python as an object: a result of DML, CALL or EXECUTE."""
    if value is None:
        return None
    if type(value) in (int, str):
        return str(value)
    with duckdb.connect() as plain:
        plain.execute("SET TimeZone = 'UTC'")
        return str(plain.execute(f"SELECT ?::{sql_type}::VARCHAR", [value]).fetchall()[0][0])


def assert_same(actual: Result, expected: Result, context: str, ordered: bool = False) -> None:
    assert (actual.names, actual.types) == (expected.names, expected.types), (
        f"{context}\nlake:   {actual.names} {actual.types}\nnative: {expected.names} {expected.types}"
    )
    extra, missing = Counter(actual.rows) - Counter(expected.rows), Counter(expected.rows) - Counter(actual.rows)
    assert not extra | missing, (
        f"{context}\nonly in the lake: {list(extra.elements())[:10]}\nonly native: {list(missing.elements())[:10]}"
    )
    assert not ordered or actual.rows == expected.rows, f"{context}\nthe rows come in another order"


@dataclass
class Twins:
    """A lake and a native database that are given the same SQL."""

    lake: Session
    native: Session

    def both(self, script: str, ordered: bool = False) -> None:
        """Each statement must succeed on both, with the same column names, types and rows."""
        for sql in split(script):
            expected = self.native.text(sql)
            assert_same(self.lake.text(sql), expected, sql, ordered)

    def both_fail(self, script: str) -> None:
        """Each statement must fail on both, with the same kind of error."""
        for sql in split(script):
            self.lake.fails(sql, self.native.fails(sql).split(":")[0])
