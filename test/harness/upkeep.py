"""What the tests of expiry, cleanup and the other maintenance share."""

import os
import signal
import subprocess
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

from harness.lake import Lake
from harness.packages import cli
from harness.servers import wait_until
from harness.session import EXTENSION, Session, literal

EXPIRE = "hog_expire('lake', older_than := now())"
CLEAN = "hog_cleanup('lake', older_than := now())"
CLEAN_ORPHANS = "hog_cleanup('lake', orphans := true, older_than := now())"
LIVE_FILES = "SELECT path FROM hog_files(?)"


def call(session: Session, function: str) -> SimpleNamespace:
    """The one row of a function, by column name, without the columns that hold a time."""
    (row,) = session.rows(f"SELECT COLUMNS(lambda name: name NOT LIKE '%\\_at' ESCAPE '\\') FROM {function}")
    names = [column[0] for column in session.connection.description or []]
    return SimpleNamespace(**dict(zip(names, row, strict=True)))


def files_of(session: Session, table: str) -> set[Path]:
    return set(map(Path, session.column(LIVE_FILES, table)))


def violations(session: Session) -> dict[str, list[str]]:
    """The samples of each check that fails."""
    failed = "SELECT check_name, samples FROM hog_verify('lake', files := true) WHERE status <> 'pass'"
    return dict(session.rows(failed))


def ago(lake: Lake, **length: float) -> object:
    """A past time as the catalog stores it."""
    moment = datetime.now(UTC) - timedelta(**length)
    return moment if lake.catalog == "postgres" else int(moment.timestamp() * 1e6)


def insert(lake: Lake, table: str, **row: object) -> None:
    """Adds a row to the lake's one catalog, as another writer would."""
    ((row["catalog_id"],),) = lake.metadata("SELECT catalog_id FROM hog_catalog")
    lake.metadata(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values())


def claim_group(lake: Lake, expires_at: object) -> None:
    """Claims a group of no files for compaction."""
    key, files = str(uuid.uuid4()), "{}" if lake.catalog == "postgres" else "[]"
    times = {"claimed_at": ago(lake, days=1), "expires_at": expires_at}
    insert(lake, "hog_compaction_claim", table_id=1, group_key=key, claimant=key, input_file_ids=files, **times)


def count(lake: Lake, rows: str) -> int:
    return int(lake.metadata(f"SELECT count(*) FROM {rows}")[0][0])


def stored(lake: Lake, path: Path) -> str:
    """What the catalog would call `path`."""
    return str(path.relative_to(lake.folder) if lake.catalog == "sqlite" else path)


def plant(path: Path, days_old: float = 0) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"left behind")
    os.utime(path, (time.time() - days_old * 86400,) * 2)
    return path


def run_with_fail_point(lake: Lake, setting: str, script: str) -> subprocess.CompletedProcess[str]:
    """Runs `script` in a process of its own, with `HOGLAKE_FAILPOINTS` set to `setting`."""
    return subprocess.run(
        [cli(), "-unsigned", "-bail", "-csv", "-noheader", "-init", os.devnull],
        input=f"LOAD {literal(EXTENSION)};\n{lake.attach_sql()};\nUSE lake;\n{script};\n",
        env=os.environ | {"HOGLAKE_FAILPOINTS": setting},
        cwd=lake.folder.parent,
        capture_output=True,
        text=True,
        check=False,
    )


def die_at(lake: Lake, point: str, script: str) -> None:
    ended = run_with_fail_point(lake, f"{point}=abort", script)
    assert ended.returncode == -signal.SIGABRT, f"{point} was not reached: {ended.stderr}"
    # Until the server notices, the dead process still holds its locks.
    locks = "pg_locks JOIN pg_database ON oid = database WHERE locktype = 'advisory' AND datname = current_database()"
    wait_until(lambda: lake.catalog == "sqlite" or count(lake, locks) == 0)
