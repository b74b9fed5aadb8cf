"""A lake on a primary with a streaming standby, both in its list of hosts."""

import contextlib
import re
import signal

import pytest

from harness import Lake
from harness.relay import Fate, Relay
from harness.servers import LOOPBACK
from harness.standby import ask, on_hosts, primary_and_standby

COMMIT = re.compile(rb"INSERT INTO \S*hog_snapshot\b.*\bCOMMIT\b", re.DOTALL)
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'hoglake'"


@pytest.fixture
def servers():
    with primary_and_standby() as pair:
        yield pair


@pytest.fixture
def lake(servers, tmp_path):
    primary, standby = servers
    with contextlib.closing(Lake("postgres", tmp_path / "lake", server=primary.conninfo)) as lake:
        with contextlib.closing(lake.connect()) as db:
            db.run("CREATE TABLE t AS SELECT 1 AS i")
        standby.catch_up()
        yield lake


def reach(lake, *ports):
    lake.location = f"postgres:{on_hosts(lake.conninfo, *ports)} sslmode=disable"


def close_at_commit(relay):
    """The commit arrives, but from then on the server cannot be reached."""

    def judge(piece):
        if not COMMIT.search(piece):
            return Fate.PASS
        relay.close()
        return Fate.LOSE_REPLY

    relay.judge = judge


@pytest.mark.parametrize("promoted", [False, True], ids=["standby", "promoted"])
def test_a_lost_reply_is_not_looked_up_on_a_server_that_lacks_the_commit(lake, servers, promoted):
    primary, standby = servers
    standby.fall_behind()
    if promoted:
        standby.promote()
    with contextlib.closing(Relay(LOOPBACK, primary.port)) as relay:
        reach(lake, relay.port, standby.port)
        db = lake.connect()

        close_at_commit(relay)
        assert "was not committed" not in db.fails("INSERT INTO t VALUES (2)", "unknown whether")
    reach(lake, primary.port)
    assert lake.connect().column("FROM t") == [1, 2]


def test_a_lost_reply_is_found_on_a_promoted_standby_that_has_the_commit(lake, servers):
    primary, standby = servers
    with (
        contextlib.closing(Relay(LOOPBACK, primary.port)) as first,
        contextlib.closing(Relay(LOOPBACK, standby.port)) as second,
    ):
        reach(lake, first.port, second.port)
        db = lake.connect()

        def fail_over(_):
            second.judge = lambda _: Fate.PASS
            standby.catch_up()
            standby.promote()
            return Fate.PASS

        close_at_commit(first)
        second.judge = fail_over
        db.run("INSERT INTO t VALUES (2)")
        assert db.column("FROM t") == [1, 2]


def test_a_lake_that_writes_waits_for_a_primary(lake, servers):
    primary, standby = servers
    reach(lake, primary.port, standby.port)
    db, reader = lake.connect(), lake.connect("READ_ONLY")
    standby.fall_behind()
    db.run("INSERT INTO t VALUES (2)")
    primary.stop(signal.SIGQUIT)
    db.fails("FROM t", "standby", "READ_ONLY")
    assert reader.column("FROM t") == [1]
    primary.start()
    db.run("INSERT INTO t VALUES (3)")
    assert db.column("FROM t") == [1, 2, 3]


def test_a_lake_that_writes_passes_over_a_standby(lake, servers):
    primary, standby = servers
    reach(lake, standby.port, primary.port)
    db = lake.connect()
    db.run("INSERT INTO t VALUES (2)")
    assert db.column("FROM t") == [1, 2]


def test_a_standby_that_stands_in_at_attach_is_not_kept(lake, servers):
    primary, standby = servers
    reach(lake, primary.port, standby.port)
    primary.stop()
    db = lake.connect()
    assert db.column("FROM t") == [1]
    primary.start()
    db.run("INSERT INTO t VALUES (2)")
    assert (db.column("FROM t"), ask(standby, CONNECTIONS)) == ([1, 2], 0)
