"""Servers, each started when a test first needs it."""

import contextlib

import pytest

from harness import Lake, servers
from harness.s3 import minio


@pytest.fixture(scope="session")
def s3():
    with minio() as server:
        yield server


@pytest.fixture(scope="session")
def own_postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture
def s3_lake(catalog, tmp_path, s3):
    with contextlib.closing(Lake(catalog, tmp_path / "lake", s3=s3)) as lake:
        yield lake
