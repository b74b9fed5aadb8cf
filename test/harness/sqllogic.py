"""Runs a file in DuckDB's sqllogictest dialect on one lake. test/README.md lists the records."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pytest

from harness.lake import CATALOGS, Lake
from harness.packages import MAJOR_VERSION
from harness.session import BAD_INPUT, CONFLICT, Session, TextRow, Twins, check_message, split

VERSIONS = ("duckdb1", "duckdb2")
VERSION = f"duckdb{MAJOR_VERSION}"
# What `onlyif` and `skipif` can name.
SETUPS = {(catalog, version) for catalog in CATALOGS for version in VERSIONS}


@dataclass
class Record:
    line: int
    header: str
    setups: set[tuple[str, str]]
    sql: str = ""
    expected: list[str] = field(default_factory=list)
    body: list["Record"] = field(default_factory=list)


def parse(lines: Iterator[tuple[int, str]], in_loop: bool = False) -> list[Record]:
    records: list[Record] = []
    setups = SETUPS
    for number, line in lines:
        if not line.strip() or line.startswith("#"):
            continue
        word, *arguments = line.split()
        if word in ("onlyif", "skipif"):
            assert arguments[0] in CATALOGS + VERSIONS, f"line {number}: {word} takes one of {CATALOGS + VERSIONS}"
            setups = {setup for setup in setups if (arguments[0] in setup) == (word == "onlyif")}
            continue
        if word == "endloop":
            assert in_loop, f"line {number}: endloop without a loop"
            return records
        record = Record(number, line, setups)
        setups = SETUPS
        records.append(record)
        if word in ("loop", "foreach"):
            record.body = parse(lines, in_loop=True)
        elif word not in ("restart", "mark"):
            block = []
            while (following := next(lines, (0, ""))[1]).strip():
                block.append(following)
            divider = block.index("----") if "----" in block else len(block)
            record.sql, record.expected = "\n".join(block[:divider]), block[divider + 1 :]
    assert not in_loop, "a loop has no endloop"
    return records


def split_causes(script: str) -> list[tuple[str, list[str]]]:
    """The statements of a script, each with the texts of the `-> text` lines that follow it."""
    statements: list[tuple[str, list[str]]] = []
    for index, part in enumerate(re.split(r"^-> (.*)$", script, flags=re.MULTILINE)):
        if index % 2:
            statements[-1][1].append(part)
        else:
            statements += [(statement.strip(), []) for statement in split(part)]
    return statements


def names_a_cause(expected: str) -> bool:
    """Whether it says more than the kind of error, which a typo in the statement could raise too."""
    return expected == CONFLICT or not any(re.fullmatch(r"[\w ]+ Error", choice) for choice in expected.split(" | "))


def show(row: TextRow) -> list[str]:
    return ["NULL" if value is None else value or "(empty)" for value in row]


def cell_matches(actual: str, expected: str) -> bool:
    for prefix, wanted in (("<REGEX>:", True), ("<!REGEX>:", False)):
        if expected.startswith(prefix):
            return bool(re.fullmatch(expected.removeprefix(prefix), actual, re.DOTALL)) == wanted
    return actual == expected


class Runner:
    def __init__(self, path: Path, lake: Lake, scratch: Path) -> None:
        self.path = path
        self.lake = lake
        self.variables = {
            "LOCATION": lake.location.replace("'", "''"),
            "OPTIONS": lake.options,
            "DATA_PATH": lake.data_location,
            "SCRATCH": str(scratch),
            "BAD_INPUT": BAD_INPUT,
            "CONFLICT": CONFLICT,
        }
        self.sessions = {"": lake.connect()}
        self.natives = {"": Session.native()}

    def run(self) -> None:
        with contextlib.closing(self.natives[""]):
            self.run_records(parse(enumerate(self.path.read_text().splitlines(), start=1)), {})

    def run_records(self, records: list[Record], loops: dict[str, str]) -> None:
        def expand(text: str) -> str:
            return re.sub(r"\$\{(\w+)\}", lambda name: (self.variables | loops)[name[1]], text)

        for record in records:
            if (self.lake.catalog, VERSION) not in record.setups:
                continue
            match expand(record.header).split():
                case ["loop", name, start, end]:
                    for number in range(int(start), int(end)):
                        self.run_records(record.body, loops | {name: str(number)})
                case ["foreach", name, *values]:
                    for value in values:
                        self.run_records(record.body, loops | {name: value})
                case header:
                    sql = expand(record.sql)
                    try:
                        self.run_record(header, sql, [expand(line) for line in record.expected])
                    except (AssertionError, duckdb.Error) as error:
                        where = f"{self.path}:{record.line} {loops or ''}"
                        raise pytest.fail.Exception(f"{where}\n{sql}\n\n{error}", pytrace=False) from None

    def run_record(self, header: list[str], sql: str, expected: list[str]) -> None:
        match header:
            case ["statement", "ok", *name]:
                for statement in split(sql):
                    self.session(name).run(statement)
            case ["statement", "error", *name]:
                for statement, causes in split_causes(sql):
                    assert any(map(names_a_cause, expected + causes)), f"say why this must fail: {statement}"
                    self.session(name).fails(statement, *expected, *causes)
            case ["statement", "maybe", *name]:
                assert any(map(names_a_cause, expected)), "say why this may fail"
                try:
                    self.session(name).run(sql)
                except duckdb.Error as error:
                    check_message(str(error), expected)
            case ["query", columns, "rowsort", *name]:
                self.query(self.session(name), sql, len(columns), expected, sort=True)
            case ["query", columns, *name]:
                self.query(self.session(name), sql, len(columns), expected, sort=False)
            case ["both", "error", *name]:
                self.twins(name).both_fail(sql)
            case ["both", "ordered", *name]:
                self.twins(name).both(sql, ordered=True)
            case ["both", *name]:
                self.twins(name).both(sql)
            case ["files", read, "of", total, *name]:
                for query in split(sql):
                    counts = self.session(name).files_read(query) or (0, int(total))
                    assert counts == (int(read), int(total)), f"{query}\nread {counts[0]} of {counts[1]} files"
            case ["mark", variable, *name]:
                self.variables[variable] = str(self.session(name).head())
            case ["restart"]:
                self.sessions[""].close()
                self.sessions = {"": self.lake.connect()}
            case _:
                raise AssertionError(f"unknown record: {' '.join(header)}")

    def session(self, name: list[str]) -> Session:
        return named(self.sessions, name)

    def twins(self, name: list[str]) -> Twins:
        return Twins(self.session(name), named(self.natives, name))

    @staticmethod
    def query(session: Session, sql: str, columns: int, expected: list[str], sort: bool) -> None:
        result = session.text(sql)
        assert len(result.names) == columns, f"expected {columns} columns, got {result.names}"
        actual, wanted = [show(row) for row in result.rows], [line.split("\t") for line in expected]
        if sort:
            actual, wanted = sorted(actual), sorted(wanted)
        same_shape = list(map(len, actual)) == list(map(len, wanted))
        same = same_shape and all(all(map(cell_matches, *pair)) for pair in zip(actual, wanted, strict=True))
        assert same, "\n".join(["expected:", *expected, "got:", *("\t".join(row) for row in actual[:50])])


def named(sessions: dict[str, Session], words: list[str]) -> Session:
    name = " ".join(words)
    if name not in sessions:
        sessions[name] = sessions[""].connect()
    return sessions[name]
