"""What the tests of tags, restores, clones, branches and purges share."""

from typing import Any

from harness.lake import Lake
from harness.session import Session, literal
from harness.upkeep import CLEAN, CLEAN_ORPHANS, EXPIRE

# Leaves only what the latest snapshot and the pins need. The second round removes what the first has released.
SWEEP = f"CALL hog_compact('lake'); CALL {EXPIRE}; CALL {CLEAN}; CALL {EXPIRE}; CALL {CLEAN_ORPHANS}"


def on_branch(lake: Lake, name: str, options: str = "") -> Session:
    """A new DuckDB in which `lake` is the branch."""
    return lake.connect(f"BRANCH {literal(name)}{options}")


def branch_off(lake: Lake, db: Session, name: str = "work") -> Session:
    db.run("CALL hog_create_branch('lake', ?)", name)
    return on_branch(lake, name)


def contents(session: Session, table: str) -> list[tuple[Any, ...]]:
    """With the row ids."""
    return session.rows(f"SELECT rowid, * FROM {table} ORDER BY ALL")


def definition(session: Session, table: str) -> str:
    """The CREATE statement, without the table's name."""
    sql = session.value("SELECT sql FROM duckdb_tables() WHERE database_name = 'lake' AND table_name = ?", table)
    return str(sql).split("(", 1)[1].replace(f"ALTER TABLE {table} ", "")


def last_changes(session: Session, table: str, columns: str = "*", since: int | None = None) -> list[tuple[Any, ...]]:
    head = session.head()
    rows = f"SELECT * EXCLUDE (snapshot_id, rowid) FROM hog_changes({literal(table)}, {since or head - 1}, {head})"
    return session.rows(f"SELECT {columns} FROM ({rows}) ORDER BY ALL")


class Mirror:
    """A consumer that keeps a copy of a table by row id, and checks that each change fits it."""

    def __init__(self, session: Session, table: str) -> None:
        self.session, self.table = session, table
        self.rows: dict[int, tuple[Any, ...]] = {}
        self.check()

    def check(self) -> None:
        order = "snapshot_id, change_type IN ('insert', 'update_postimage')"
        self.session.run("BEGIN")
        for _, rowid, change, *values in self.session.rows(
            f"FROM hog_consume(?, 'mirror') ORDER BY {order}", self.table
        ):
            if change in ("delete", "update_preimage"):
                assert self.rows.pop(rowid) == tuple(values)
            else:
                assert rowid not in self.rows
                self.rows[rowid] = tuple(values)
        assert [(rowid, *row) for rowid, row in sorted(self.rows.items())] == contents(self.session, self.table)
        self.session.run("CALL hog_commit_offset(?, 'mirror', ?)", self.table, self.session.head())
        self.session.run("COMMIT")
