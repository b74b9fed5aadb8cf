"""A dbt-duckdb plugin that loads the wheel's extension. A profile names it with `plugins: [{module: hoglake.dbt}]`."""

from typing import Any

import duckdb
from dbt.adapters.duckdb.credentials import DuckDBCredentials
from dbt.adapters.duckdb.plugins import BasePlugin

from hoglake._connection import load


class Plugin(BasePlugin):  # type: ignore[misc]  # mypy runs without dbt.
    def update_connection_config(self, creds: DuckDBCredentials, config: dict[str, Any]) -> None:
        config.setdefault("allow_unsigned_extensions", True)

    def configure_connection(self, conn: duckdb.DuckDBPyConnection) -> None:
        load(conn)
