"""Servers, each started when a test first needs it."""

import contextlib

import pytest

from harness import Lake, servers


@pytest.fixture(scope="session")
def own_postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture
def s3_lake(catalog, tmp_path, s3):
    with contextlib.closing(Lake(catalog, tmp_path / "lake", s3=s3)) as lake:
        yield lake
