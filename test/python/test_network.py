"""What crosses the network to Postgres: how many round trips, and what happens when a commit's is lost."""

import contextlib
import re

import duckdb
import pytest
from psycopg.conninfo import conninfo_to_dict

from harness.relay import Fate, Relay

pytestmark = pytest.mark.only("postgres")

WRITING_COMMIT = re.compile(rb"INSERT INTO \S*hog_snapshot\b.*\bCOMMIT\b", re.DOTALL)


@pytest.fixture
def relay(lake):
    server = conninfo_to_dict(lake.conninfo)
    with contextlib.closing(Relay(server["host"], int(server.get("port", 5432)))) as relay:
        yield relay


@pytest.fixture
def remote(lake, db, relay):
    """A second DuckDB, which reaches the catalog through the relay."""
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    lake.location += f" host=127.0.0.1 port={relay.port} sslmode=disable"
    return lake.connect()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("FROM t WHERE i = 1", 1),
        ("SELECT count(*) FROM t JOIN t u USING (i)", 1),
        ("INSERT INTO t VALUES (2)", 3),
        ("UPDATE t SET i = i WHERE i = 1", 3),
        ("BEGIN; INSERT INTO t VALUES (2); FROM t; INSERT INTO t VALUES (3); COMMIT", 3),
    ],
)
def test_round_trips_of_a_warm_statement(relay, remote, sql, expected):
    """Each batch goes out in one write, and the next only after its reply."""
    remote.run(sql)
    sent = []
    relay.judge = lambda piece: sent.append(piece) or Fate.PASS
    remote.run(sql)
    assert len(sent) == expected


def lose_next_commit(relay, fate):
    """Returns a list that gets the commit."""
    lost, sent = [], bytearray()

    def judge(piece):
        sent.extend(piece)
        if lost or not WRITING_COMMIT.search(sent):
            return Fate.PASS
        lost.append(piece)
        return fate

    relay.judge = judge
    return lost


def test_a_commit_whose_reply_is_lost_succeeds_once(db, relay, remote):
    lost = lose_next_commit(relay, Fate.LOSE_REPLY)
    remote.run("INSERT INTO t VALUES (2)")
    assert lost
    assert db.column("FROM t") == remote.column("FROM t") == [1, 2]


def test_a_commit_that_never_arrived_is_not_reported_as_done(db, relay, remote):
    lost = lose_next_commit(relay, Fate.LOSE_REQUEST)
    with pytest.raises(duckdb.TransactionException, match="was not committed"):
        remote.run("INSERT INTO t VALUES (2)")
    assert lost
    assert db.column("FROM t") == remote.column("FROM t") == [1]
