"""A whole lake in one archive, as docs/operations.md says to back it up."""

import subprocess
import tarfile
from pathlib import Path

from harness.lake import Lake
from harness.servers import program

DUMP = "catalog.sql"
# A Postgres catalog holds absolute paths, and the lake is restored to another folder.
FOLDER = "@FOLDER@"


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def back_up(lake: Lake, archive: Path) -> None:
    """Nothing may have a SQLite lake attached."""
    if lake.catalog == "postgres":
        command = [program("pg_dump"), "--inserts", "--no-owner", "--no-privileges", lake.conninfo]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        # Only psql knows the first kind of line, and only newer servers the second.
        lines = (line for line in dump.splitlines(True) if not line.startswith(("\\", "SET transaction_timeout")))
        (lake.folder / DUMP).write_text("".join(lines).replace(str(lake.folder), FOLDER))
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(lake.folder, ".", filter=_anonymous)


def restore(archive: Path, lake: Lake) -> None:
    with tarfile.open(archive) as packed:
        packed.extraction_filter = getattr(tarfile, "data_filter", None)
        packed.extractall(lake.folder)
    if lake.catalog == "postgres":
        lake.open_metadata()((lake.folder / DUMP).read_text().replace(FOLDER, str(lake.folder)))
