"""Unique keys between transactions and processes."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import CONFLICT
from harness.session import check_message
from harness.shell import DiedError, FailedError

UPSERT = "INSERT OR REPLACE INTO t VALUES {}"


@pytest.fixture
def other(lake, db):
    db.run("CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t SELECT i, 0 FROM range(50) r(i)")
    return lake.connect()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("INSERT INTO t VALUES (100, 1), (300, 1)", "INSERT INTO t VALUES (200, 2), (300, 2)"),
        (UPSERT.format("(300, 1)"), "INSERT OR IGNORE INTO t VALUES (300, 2)"),
        ("INSERT INTO t VALUES (300, 1)", "UPDATE t SET id = 300 WHERE id = 1"),
        ("UPDATE t SET id = 300, v = 1 WHERE id = 1", "INSERT INTO t VALUES (300, 2)"),
        ("INSERT INTO t VALUES (300, 1); CALL hog_compact('t')", "INSERT INTO t VALUES (300, 2)"),
        ("INSERT INTO t VALUES (300, 1)", "INSERT INTO t SELECT i, 2 FROM range(100, 30000) r(i)"),
        ("INSERT INTO t VALUES (300, 1)", "TRUNCATE t; INSERT INTO t VALUES (300, 2)"),
        ("DELETE FROM t WHERE id = 300; INSERT INTO t VALUES (300, 1)",) * 2,
        (
            "INSERT INTO t VALUES (300, 1); CALL hog_compact('t'); CREATE TABLE u (i INTEGER); "
            "CALL hog_expire('lake', older_than := now())",
            "INSERT INTO t VALUES (300, 2)",
        ),
    ],
)
def test_of_two_writers_of_one_key_the_first_lands(db, other, first, second):
    db.run(f"BEGIN; {second}")
    other.run(first)
    db.fails("COMMIT", CONFLICT, 'duplicate key "id: 300"')
    assert db.rows("FROM t WHERE id = 300") == [(300, 1)]


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t VALUES ({0} + 100, 1), ({0} + 300, 1)",
        UPSERT.format("({0}, 1), ({0} + 20, 1), ({0} + 100, 1), ({0} + 300, 1)"),
        "INSERT OR REPLACE INTO t SELECT 2 * i + {0}, 1 FROM range(25000) r(i)",
        "UPDATE t SET v = 1 WHERE id % 2 = {0}",
        "UPDATE t SET id = id + 100 WHERE id % 2 = {0}",
        "DELETE FROM t WHERE id IN ({0}, {0} + 20); INSERT INTO t VALUES ({0}, 1), ({0} + 20, 1)",
    ],
)
@pytest.mark.parametrize("afterwards", ["SELECT 1", "CALL hog_compact('t')"])
def test_writers_of_different_keys_do_not_conflict(twins, other, statement, afterwards):
    twins.native.run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t SELECT i, 0 FROM range(50) r(i)"
    )
    twins.lake.run(f"BEGIN; {statement.format(0)}")
    other.run(f"BEGIN; {statement.format(1)}; COMMIT; {afterwards}")
    twins.lake.run("COMMIT")
    twins.native.run(f"{statement.format(0)}; {statement.format(1)}")
    twins.both("FROM t")


@pytest.mark.parametrize("constrain", ["ALTER TABLE p ADD PRIMARY KEY (id)", "CREATE UNIQUE INDEX i ON p (id)"])
@pytest.mark.parametrize("constraint_is_first", [True, False])
def test_a_new_key_conflicts_with_rows_that_it_has_not_seen(db, other, constrain, constraint_is_first):
    db.run("CREATE TABLE p AS SELECT 1 AS id")
    first, second = (constrain, "INSERT INTO p VALUES (1)")[:: 1 if constraint_is_first else -1]
    db.run(f"BEGIN; {second}")
    other.run(first)
    db.fails("COMMIT", CONFLICT)


def test_two_transactions_cannot_give_indexes_one_name(db, other):
    db.run("CREATE TABLE a (k INTEGER); CREATE TABLE b (k INTEGER); BEGIN; CREATE INDEX same ON a (k)")
    other.run("CREATE UNIQUE INDEX SAME ON b (k)")
    db.fails("COMMIT", CONFLICT, 'an index named "same"')
    db.run("BEGIN; DROP INDEX same; CREATE INDEX same ON a (k)")
    other.run("CREATE INDEX another ON t (id)")
    db.run("COMMIT")
    assert db.column("SELECT table_name FROM duckdb_indexes() WHERE index_name ILIKE 'same'") == ["a"]


def test_racing_processes_that_are_killed(lake, db, other):
    """Each key is inserted once, and each acknowledged insert is the one that stays."""
    shells = [lake.shell() for _ in range(3)]
    acknowledged = {}

    def insert(writer):
        rng = random.Random(writer)
        while True:
            keys = [len(acknowledged) + 50 + offset for offset in rng.sample(range(6), 2)]
            try:
                shells[writer].run(f"INSERT INTO t VALUES ({keys[0]}, {writer}), ({keys[1]}, {writer})")
            except FailedError as refusal:
                check_message(str(refusal), ["duplicate key"])
            except DiedError:
                return
            else:
                assert [acknowledged.setdefault(key, writer) for key in keys] == [writer, writer]

    with ThreadPoolExecutor(len(shells)) as pool:
        running = [pool.submit(insert, writer) for writer in range(len(shells))]
        for shell in shells:
            time.sleep(0.5)
            other.run("CALL hog_compact('t')")
            shell.process.kill()
        for writer in running:
            writer.result()
    rows = db.rows("FROM t WHERE id >= 50")
    assert len(dict(rows)) == len(rows) >= len(acknowledged) > 0
    assert acknowledged.items() <= dict(rows).items()
