"""A writer that falls silent under the commit lock loses it. One that is only slow keeps it.

The server waits for 20 seconds, so all the cases run side by side, each on a lake of its own.
"""

import contextlib
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Lake, packages, servers
from harness.relay import Fate, Relay, Stall
from harness.servers import LOOPBACK, wait_until
from harness.shell import FailedError

COMMIT = re.compile(rb"INSERT INTO \S*hog_snapshot\b.*\bCOMMIT\b", re.DOTALL)
LOCKS = """
    SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
MINUTE = 60


def offset_of(kind, batch):
    """Where the batch's first message of that kind starts."""
    offset = 0
    while batch[offset : offset + 1] != kind:
        offset += 1 + int.from_bytes(batch[offset + 1 : offset + 5], "big")
    return offset


def wait_for_the_server(lake):
    """No other writer is there, so it is the server that frees the lock."""
    deadline = time.monotonic() + MINUTE
    wait_until(lambda: time.sleep(0.2) or not lake.metadata(LOCKS) or time.monotonic() > deadline)
    assert not lake.metadata(LOCKS)


def suspended(lake, port):
    other = lake.connect()
    other.run("CREATE TABLE t AS SELECT 1 AS i")
    lake.location += f" port={port}"
    writer = lake.shell()
    with ThreadPoolExecutor(1) as pool:
        try:
            with lake.commit_lock():
                insert = pool.submit(writer.run, "INSERT INTO t VALUES (2)")
                wait_until(lambda: lake.metadata(LOCKS.replace("AND granted", "AND NOT granted")))
                writer.process.send_signal(signal.SIGSTOP)
            wait_until(lambda: lake.metadata(LOCKS))
            wait_for_the_server(lake)
            other.run("INSERT INTO t VALUES (3)")
        finally:
            writer.process.send_signal(signal.SIGCONT)
        with pytest.raises(FailedError, match="lost the connection"):
            insert.result()
    writer.run("INSERT INTO t VALUES (4)")
    assert other.column("FROM t") == [1, 3, 4]


def cut_off(lake, port, position, by_server):
    other = lake.connect()
    other.run("CREATE TABLE t AS SELECT 1 AS i; SET hoglake_lock_timeout = '22 s'")
    stalled = threading.Event()
    with ThreadPoolExecutor(1) as pool, contextlib.closing(Relay(LOOPBACK, port)) as relay:
        lake.location += f" port={relay.port} sslmode=disable"
        writer = lake.connect()
        relay.judge = lambda piece: (stalled.set() or Stall(position(piece))) if COMMIT.search(piece) else Fate.PASS
        pool.submit(writer.run, "INSERT INTO t VALUES (2)")
        assert stalled.wait(MINUTE)
        assert lake.metadata(LOCKS)
        if by_server:
            wait_for_the_server(lake)
        other.run("INSERT INTO t VALUES (3)")
    assert other.column("FROM t") == [1, 3]


def slow(lake, port):
    """It pauses under the lock for longer than the server waits."""
    lake.location += f" port={port}"
    writer = lake.shell({"HOGLAKE_FAILPOINTS": "commit.before_metadata=pause"})
    writer.run("CREATE TABLE t AS SELECT 1 AS i")
    assert writer.run("FROM t") == ["1"]


def test_the_commit_lock_is_freed_within_a_minute(own_postgres, tmp_path):
    packages.cli()  # A skip in one of the threads would count as a failure.
    cases = {
        "suspended": suspended,
        "slow": slow,
        "before the batch": lambda lake, port: cut_off(lake, port, lambda _: 0, by_server=True),
        "in the values": lambda lake, port: cut_off(lake, port, lambda it: offset_of(b"B", it) + 9, by_server=True),
        "before COMMIT": lambda lake, port: cut_off(lake, port, lambda it: it.rindex(b"COMMIT"), by_server=True),
        # Postgres has no timer here, and the next writer has to ask.
        "before Execute": lambda lake, port: cut_off(lake, port, lambda it: offset_of(b"E", it), by_server=False),
    }
    with contextlib.ExitStack() as stack:
        ports = {"direct": own_postgres.port, "pooled": stack.enter_context(servers.pgbouncer(own_postgres))}
        running, pool = {}, ThreadPoolExecutor(len(cases) * len(ports))
        for name, case in cases.items():
            for route, port in ports.items():
                lake = Lake("postgres", tmp_path / f"{name} {route}", server=own_postgres.conninfo)
                running[name, route] = pool.submit(case, stack.enter_context(contextlib.closing(lake)), port)
        assert {name: repr(error) for name, case in running.items() if (error := case.exception())} == {}
