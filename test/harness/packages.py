"""DuckDB's own programs and extensions. Not every version has them as Python packages."""

from importlib.resources import files

import duckdb
import pytest

MAJOR_VERSION = int(duckdb.__version__.split(".")[0])


def _file(package: str, path: str) -> str:
    try:
        return str(files(package) / path)
    except ModuleNotFoundError:
        pytest.skip(f"the package {package} is not installed for DuckDB {duckdb.__version__}")


def cli() -> str:
    """The stock CLI, or a skip."""
    return _file("duckdb_cli", "duckdb")


def stock_extension(name: str) -> str:
    """The file of one of DuckDB's extensions, or a skip."""
    return _file(f"duckdb_extension_{name}", f"extensions/v{duckdb.__version__}/{name}.duckdb_extension")
