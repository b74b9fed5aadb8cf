"""Copying and restoring a catalog with the tools that users have, and leaving its files where they are."""

import contextlib
import shutil
import sqlite3
import subprocess
from pathlib import Path

from harness.lake import Lake
from harness.servers import program


def dump_catalog(lake: Lake, file: Path) -> None:
    """The lake may be attached."""
    if lake.catalog == "sqlite":
        lake.metadata("VACUUM INTO ?", str(file))
    else:
        subprocess.run([program("pg_dump"), "--format=custom", "--file", file, lake.conninfo], check=True)


def restore_catalog(file: Path, lake: Lake) -> None:
    """Replaces whatever catalog `lake` has, under any process that has it attached."""
    if lake.catalog == "sqlite":
        lake.folder.mkdir(exist_ok=True)
        with (
            contextlib.closing(sqlite3.connect(file)) as source,
            contextlib.closing(sqlite3.connect(lake.sqlite_file)) as target,
        ):
            source.backup(target)
    else:
        lake.metadata("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        subprocess.run([program("pg_restore"), "--exit-on-error", "--dbname", lake.conninfo, file], check=True)


def copy_catalog(lake: Lake, folder: Path) -> Lake:
    """A copy in another folder or database, closed along with `lake`. It names the same data path."""
    copy = lake.closing(Lake(lake.catalog, folder))
    copy.s3, copy.options = lake.s3, ""
    copy.data_path, copy.data_location = lake.data_path, lake.data_location
    dump = folder.with_suffix(".dump")
    dump_catalog(lake, dump)
    if lake.catalog == "sqlite":
        folder.mkdir()
        shutil.move(dump, copy.sqlite_file)
    else:
        restore_catalog(dump, copy)
    return copy
