"""The network fails at the worst moment of a commit."""

import contextlib
import re
import select
import socket
import socketserver
import threading

import duckdb
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from harness import literal

pytestmark = pytest.mark.only("postgres")

WRITING_COMMIT = re.compile(rb"INSERT INTO \S*hog_snapshot\b.*\bCOMMIT\b", re.DOTALL)


class Relay(socketserver.BaseRequestHandler):
    """Passes bytes to the test's server and back, until `server.lose` says what to lose of the next commit."""

    def handle(self):
        sent = b""
        with socket.create_connection(self.server.upstream) as upstream, contextlib.suppress(ConnectionError):
            while True:
                source = select.select([self.request, upstream], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is upstream:
                    self.request.sendall(data)
                    continue
                sent = sent + data if self.server.lose else b""
                if WRITING_COMMIT.search(sent):
                    lose, self.server.lose = self.server.lose, None
                    if lose == "reply":
                        upstream.sendall(data)
                        upstream.shutdown(socket.SHUT_WR)
                        while upstream.recv(1 << 20):
                            pass
                    return
                upstream.sendall(data)


@pytest.fixture
def relay(lake):
    server = conninfo_to_dict(lake.conninfo)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.lose = True, None
        relay.upstream = (server["host"], int(server.get("port", 5432)))
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        yield relay
        relay.shutdown()


@pytest.fixture
def writer(lake, db, relay):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    relayed = make_conninfo(lake.conninfo, host="127.0.0.1", port=relay.server_address[1], sslmode="disable")
    session = lake.detached()
    session.run(f"ATTACH {literal('hoglake:postgres:' + relayed)} AS lake; USE lake")
    return session


def test_a_commit_whose_reply_is_lost_succeeds_once(db, relay, writer):
    relay.lose = "reply"
    writer.run("INSERT INTO t VALUES (2)")
    assert relay.lose is None
    assert db.column("FROM t") == writer.column("FROM t") == [1, 2]


def test_a_commit_that_never_arrived_is_not_reported_as_done(db, relay, writer):
    relay.lose = "request"
    expected = [1]
    with contextlib.suppress(duckdb.TransactionException):
        writer.run("INSERT INTO t VALUES (2)")
        expected.append(2)
    assert relay.lose is None
    assert db.column("FROM t") == writer.column("FROM t") == expected
