"""Prints results as tables or as JSON. DuckDB formats the values, so every type prints as it does in SQL."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, cast

import duckdb

from hoglake._connection import literal

NUMERIC = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\)")
# DuckDB writes NaN and the infinities bare, which JSON does not allow. Strings are matched in order to skip them.
STRING_OR_NON_FINITE = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")|-?Infinity|NaN')
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
BATCH = 2048


def run_script(con: duckdb.DuckDBPyConnection, script: str, as_json: bool) -> None:
    """Runs the statements in turn, and prints the rows of those that return some."""
    for statement in con.extract_statements(script):
        result: duckdb.DuckDBPyRelation | None = con.sql(statement)
        if result is None or is_status_only(statement, result):
            continue
        if statement.type == duckdb.StatementType.EXPLAIN and not as_json:
            print(*(plan for _, plan in result.fetchall()), sep="\n")
        else:
            show(result, as_json)


def is_status_only(statement: duckdb.Statement, result: duckdb.DuckDBPyRelation) -> bool:
    """Whether `result` only says that the statement ran. 1.5 gives one for CHECKPOINT, and 2.0 for every command."""
    if result.columns == ["Count"] and duckdb.ExpectedResultType.CHANGED_ROWS in statement.expected_result_type:
        text = statement.query.encode().lower()
        keywords = (start for start, kind in duckdb.tokenize(statement.query) if kind == duckdb.token_type.keyword)
        return not any(text.startswith(b"returning", start) for start in keywords)
    return result.columns == ["Success"] and statement.type != duckdb.StatementType.SELECT and not result.fetchall()


def show(result: duckdb.DuckDBPyRelation, as_json: bool) -> None:
    if as_json:
        show_json(result)
    else:
        numeric = [NUMERIC.fullmatch(str(kind)) is not None for kind in result.types]
        show_table(result.columns, text_rows(result), numeric)


def show_record(result: duckdb.DuckDBPyRelation) -> None:
    """One wide row, with a line for each column."""
    (row,) = text_rows(result)
    show_table(["name", "value"], list(zip(result.columns, row, strict=True)), [False, False])


def text_rows(result: duckdb.DuckDBPyRelation) -> list[tuple[str, ...]]:
    casts = (f"coalesce(#{position + 1}::VARCHAR, 'NULL')" for position in range(len(result.columns)))
    return result.project(", ".join(casts)).fetchall()


def show_table(names: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[bool]) -> None:
    lines = [[CONTROL.sub(lambda found: repr(found[0])[1:-1], cell) for cell in row] for row in (names, *rows)]
    widths = [max(map(width, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * size for size in widths])
    for line in lines:
        cells = ((cell, " " * (size - width(cell))) for cell, size in zip(line, widths, strict=True))
        aligned = (gap + cell if right else cell + gap for (cell, gap), right in zip(cells, numeric, strict=True))
        print("  ".join(aligned).rstrip())


def width(text: str) -> int:
    """The columns that `text` takes on a terminal."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(it) in "WF") for it in text if not unicodedata.combining(it))


def show_json(result: duckdb.DuckDBPyRelation) -> None:
    """An array with an object on each line, printed as the rows arrive."""
    pairs = (f"{literal(name)}, #{position + 1}" for position, name in enumerate(distinct(result.columns)))
    objects = result.project(f"json_object({', '.join(pairs)})")
    before = "["
    for batch in batches(objects):
        text = ",\n".join(row for (row,) in batch)
        if "NaN" in text or "Infinity" in text:
            text = STRING_OR_NON_FINITE.sub(lambda found: found[1] or f'"{found[0]}"', text)
        print(before, text, sep="", end="")
        before = ",\n"
    print("[]" if before == "[" else "]")


def batches(result: duckdb.DuckDBPyRelation) -> Iterator[list[tuple[str]]]:
    """The rows of one run. A relation has `fetchmany` in DuckDB 1.5, and `iter_rows` in its place in 2.0."""
    if not hasattr(type(result), "iter_rows"):
        return iter(lambda: result.fetchmany(BATCH), [])
    rows = cast(Any, result).iter_rows(BATCH)
    return iter(lambda: list(itertools.islice(rows, BATCH)), [])


def distinct(names: Sequence[str]) -> Iterator[str]:
    """A repeated key would hide a column from most JSON readers."""
    used = set()
    for name in names:
        key, count = name, 0
        while key in used or (count and key in names):
            count += 1
            key = f"{name}_{count}"
        used.add(key)
        yield key
