"""Servers, each started when a test first needs it."""

import contextlib
import dataclasses

import pytest

from harness import Lake, servers
from harness.relay import Relay


@pytest.fixture(scope="session")
def own_postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture
def s3_lake(catalog, tmp_path, s3):
    with contextlib.closing(Lake(catalog, tmp_path / "lake", s3=s3)) as lake:
        yield lake


@pytest.fixture
def s3_relay(s3):
    with contextlib.closing(Relay(servers.LOOPBACK, s3.port)) as relay:
        yield relay


@pytest.fixture
def relayed_lake(catalog, tmp_path, s3, s3_relay):
    with contextlib.closing(Lake(catalog, tmp_path / "lake", s3=dataclasses.replace(s3, port=s3_relay.port))) as lake:
        yield lake
