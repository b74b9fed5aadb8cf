"""A place for one lake, on either catalog, and the ways a test reaches it."""

import contextlib
import os
import subprocess
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from harness.metadata import Metadata, PostgresMetadata, SqliteMetadata
from harness.packages import cli
from harness.s3 import S3
from harness.session import EXTENSION, Session, literal
from harness.shell import Shell

CATALOGS = ("sqlite", "postgres")
COMMIT_LOCK_CLASS = 4740871


class Lake:
    """The lake itself does not exist until something attaches it. On Postgres it has a database to itself."""

    # Run in each DuckDB before it attaches the lake.
    settings = ""

    def __init__(self, catalog: str, folder: Path, s3: S3 | None = None, server: str | None = None) -> None:
        """With `s3` the files are there, and not in `data_path`. `server` replaces the usual Postgres server."""
        self.catalog = catalog
        self.folder = folder
        self.data_path = folder / "data"
        self.s3 = s3
        self.data_location = s3.new_path() if s3 else str(self.data_path)
        self._cleanup = contextlib.ExitStack()
        if catalog == "sqlite":
            self.sqlite_file = folder / "catalog.sqlite"
            self.location = str(folder)
            self.options = f"DATA_PATH {literal(self.data_location)}" if s3 else "CREATE_IF_NOT_EXISTS true"
        else:
            self.conninfo = self._create_database(server or os.environ.get("HOGLAKE_TEST_POSTGRES"))
            self.location = f"postgres:{self.conninfo}"
            self.options = f"DATA_PATH {literal(self.data_location)}"

    def _create_database(self, server: str | None) -> str:
        if not server:
            pytest.fail("HOGLAKE_TEST_POSTGRES names no server. `make test` starts one.", pytrace=False)
        name = f"hoglake_test_{uuid.uuid4().hex}"

        def admin(sql: str) -> None:
            with contextlib.closing(PostgresMetadata(server)) as connection:
                connection(sql)

        admin(f"CREATE DATABASE {name}")
        self._cleanup.callback(admin, f"DROP DATABASE {name} WITH (FORCE)")
        return make_conninfo(server, dbname=name)

    def close(self) -> None:
        self._cleanup.close()

    def closing(self, other: "Lake") -> "Lake":
        """Closes `other` along with this one."""
        return self._cleanup.enter_context(contextlib.closing(other))

    def attach_sql(self, options: str | None = None, alias: str = "lake") -> str:
        """`options` replaces those that create the lake."""
        options = self.options if options is None else options
        return f"ATTACH {literal('hoglake:' + self.location)} AS {alias}" + (f" ({options})" if options else "")

    def detached(self) -> Session:
        """A new DuckDB instance with hoglake loaded and nothing attached."""
        session = self._cleanup.enter_context(contextlib.closing(Session.with_hoglake()))
        if self.s3:
            session.run(self.s3.setup)
        if self.settings:
            session.run(self.settings)
        return session

    def shell(self, variables: Mapping[str, str] = {}, wrapper: Sequence[str] = (), attach: bool = True) -> Shell:
        """A process of its own that uses this lake. `variables` join its environment, and `wrapper` runs it."""
        shell = self._cleanup.enter_context(contextlib.closing(Shell(variables, wrapper)))
        if self.s3:
            shell.run(self.s3.setup)
        if self.settings:
            shell.run(self.settings)
        if attach:
            shell.run(f"{self.attach_sql()}; USE lake")
        return shell

    def connect(self, options: str | None = None) -> Session:
        """A new DuckDB instance that uses this lake as `lake`. It shares no cache with any other."""
        session = self.detached()
        session.run(f"{self.attach_sql(options)}; USE lake")
        return session

    def run_in_processes(self, scripts: list[str], limit: Callable[[int], None] | None = None) -> list[str]:
        """Attaches and runs each script in a stock CLI of its own, all at once. Returns their CSV output.

        `limit` is called with each process's id before that process is given its script.
        """
        command = [cli(), "-unsigned", "-bail", "-csv", "-noheader", "-init", os.devnull]
        pipe = subprocess.PIPE
        processes = [subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) for _ in scripts]
        for process in processes:
            self._cleanup.callback(process.kill)
            if limit:
                limit(process.pid)

        def finish(process: subprocess.Popen[str], script: str) -> str:
            assert not self.s3, "use `shell` for a lake on S3"
            output, errors = process.communicate(
                f"LOAD {literal(EXTENSION)};\n{self.settings};\n{self.attach_sql()};\nUSE lake;\n{script};\n"
            )
            assert process.returncode == 0, f"exit status {process.returncode}: {errors}"
            return output.strip()

        with ThreadPoolExecutor(len(scripts)) as pool:
            return list(pool.map(finish, processes, scripts))

    def open_metadata(self) -> Metadata:
        metadata = SqliteMetadata(self.sqlite_file) if self.catalog == "sqlite" else PostgresMetadata(self.conninfo)
        self._cleanup.callback(metadata.close)
        return metadata

    @cached_property
    def metadata(self) -> Metadata:
        return self.open_metadata()

    @contextlib.contextmanager
    def commit_lock(self) -> Iterator[Metadata]:
        """Holds the lock as another writer would, and commits what that writer did."""
        writer = self.open_metadata()
        if self.catalog == "sqlite":
            writer("BEGIN IMMEDIATE")
        else:
            writer("BEGIN")
            writer(f"SELECT pg_advisory_xact_lock(({COMMIT_LOCK_CLASS}::bigint << 32) | catalog_id) FROM hog_catalog")
        try:
            yield writer
        finally:
            writer("COMMIT")

    def stored_files(self, suffix: str = ".parquet") -> set[Path]:
        """What is on disk under the data path, whether the catalog knows it or not."""
        return set(self.data_path.rglob(f"*{suffix}"))

    def resolve(self, stored_path: str) -> Path:
        """A path from a catalog row; an embedded lake keeps them relative to its folder."""
        return self.folder / stored_path
