"""A process that has a lake attached may fork, as `multiprocessing` and preforking servers do."""

import subprocess
import sys
import textwrap

import pytest

from harness.session import EXTENSION, literal

PRELUDE = """
import duckdb, os, signal, sys, traceback

def connect(options=None):
    # One thread: DuckDB itself cannot close a database whose threads were lost in a fork.
    con = duckdb.connect(config={"allow_unsigned_extensions": True, "threads": 1})
    if duckdb.__version__.startswith("2."):
        con.execute("SET async_threads = 0")
    con.execute(LOAD)
    con.execute(ATTACH if options is None else ATTACH[:-1] + f", {options})")
    return con.execute("USE lake")

def fork(work):
    child = os.fork()
    if child == 0:
        signal.alarm(120)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return child

def join(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)

class Signal:
    def __init__(self):
        self.ends = os.pipe()
    def send(self):
        os.write(self.ends[1], b".")
    def wait(self):
        os.read(self.ends[0], 1)
"""


@pytest.fixture
def run(lake, db):
    """Runs a script in a Python of its own, and returns the rows of `t` afterwards."""
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    db.close()

    def run(script):
        names = f"LOAD, ATTACH = {f'LOAD {literal(EXTENSION)}'!r}, {lake.attach_sql()!r}\n"
        subprocess.run([sys.executable, "-c", names + PRELUDE + textwrap.dedent(script)], check=True, timeout=200)
        after = lake.connect()
        assert after.rows("FROM hog_verify('lake', files := true) WHERE violations > 0") == []
        return after.column("SELECT i FROM t ORDER BY i")

    return run


def test_a_childs_own_connection_outlives_the_parents(run):
    script = """
        parent, opened, closed = connect(), Signal(), Signal()
        parent.execute("INSERT INTO t VALUES (2)")
        def child():
            own = connect()
            opened.send()
            closed.wait()
            own.execute("INSERT INTO t VALUES (3)")
        started = fork(child)
        opened.wait()
        parent.close()
        closed.send()
        join(started)
    """
    assert run(script) == [1, 2, 3]


def test_children_use_and_close_an_inherited_connection(run):
    script = """
        con = connect()
        con.execute("FROM t").fetchall()
        def insert(first):
            for i in range(first, first + 10):
                con.execute("INSERT INTO t VALUES (?)", [i])
        children = [fork(lambda: (insert(first), con.close())) for first in (10, 20, 30)]
        insert(40)
        join(*children)
        assert con.execute("SELECT count(*) FROM t").fetchall() == [(41,)]
    """
    assert run(script) == [1, *range(10, 50)]


@pytest.mark.parametrize("ending", ["con.close()", "con.execute('ROLLBACK')", "refused('COMMIT')"])
def test_an_open_transaction_stays_the_parents(run, ending):
    script = f"""
        con, committed = connect(), Signal()
        con.execute("BEGIN; INSERT INTO t VALUES (2)")
        def refused(sql):
            try:
                con.execute(sql)
            except duckdb.TransactionException as error:
                assert "forked" in str(error), error
            else:
                raise AssertionError(sql)
        children = [fork(lambda: (committed.wait(), {ending}))]
        join(fork(lambda: refused("INSERT INTO t VALUES (3)")))
        con.execute("COMMIT")
        committed.send()
        join(*children)
    """
    assert run(script) == [1, 2]


def test_forks_beside_a_busy_maintenance_thread(run):
    script = """
        con = connect("MAINTENANCE")
        con.execute("SET GLOBAL hoglake_maintenance_interval = '20 milliseconds'")
        for i in range(2, 22):
            join(fork(lambda: connect().execute("INSERT INTO t VALUES (?)", [i])))
    """
    assert run(script) == list(range(1, 22))


@pytest.mark.only("sqlite")
def test_a_child_does_not_keep_its_dead_parents_locks(run, lake):
    """The parent dies under the write lock, and its idle child lives on until the next writer is done."""
    script = """
        written = Signal()
        def parent():
            os.environ["HOGLAKE_FAILPOINTS"] = "commit.before_metadata=abort"
            con = connect()
            fork(written.wait)
            con.execute("INSERT INTO t VALUES (2)")
        assert os.WIFSIGNALED(os.waitpid(fork(parent), 0)[1])
        try:
            connect().execute("SET hoglake_lock_timeout = '5 seconds'; INSERT INTO t VALUES (3)")
        finally:
            written.send()
    """
    assert run(script) == [1, 3]
