"""Direct SQL on a lake's catalog database, behind the extension's back. Parameters are `?` in both dialects."""

import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any, Protocol

import psycopg


class Metadata(Protocol):
    def __call__(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]: ...

    def close(self) -> None: ...


class PostgresMetadata:
    def __init__(self, location: str) -> None:
        self._connection = psycopg.connect(location, autocommit=True, application_name="harness")

    def __call__(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        if parameters:
            sql = sql.replace("%", "%%").replace("?", "%s")
        cursor = self._connection.execute(sql.encode(), parameters or None)
        return cursor.fetchall() if cursor.description else []

    def close(self) -> None:
        self._connection.close()


class SqliteMetadata:
    def __init__(self, file: Path) -> None:
        client = Path(__file__).with_name("sqlite_client.py")
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", client, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __call__(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        pickle.dump((sql, parameters), requests)
        requests.flush()
        reply: list[tuple[Any, ...]] | Exception = pickle.load(replies)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        self._process.communicate()
