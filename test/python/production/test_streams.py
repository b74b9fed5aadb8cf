"""DELETE, UPDATE and compaction beside blind appends."""

import itertools
import random
import time

import pytest

from harness import CONFLICT
from harness.crew import at_work
from harness.upkeep import EXPIRE, violations
from harness.workload import seeds

LATE = "INSERT INTO t VALUES (1, 3, 'late')"
COMPACT = "CALL hog_compact('t')"
UNCOVERING = {
    "delete": "DELETE FROM t WHERE k = 1",
    "lower order": "UPDATE t SET version = 0 WHERE k = 1",
    "other key": "UPDATE t SET k = 7 WHERE k = 1",
    "merge": "MERGE INTO t USING (SELECT 1 AS k) USING (k) WHEN MATCHED THEN DELETE",
}


def overtaken(lake, db, statement, *others):
    """A transaction that has run `statement`, after which `others` have committed."""
    db.run("""
        CREATE OR REPLACE TABLE t (k INTEGER, version INTEGER, v VARCHAR)
            WITH (dedup_key = 'k', dedup_order = 'version');
        INSERT INTO t VALUES (1, 1, 'hidden'), (1, 5, 'shown'), (2, 5, 'other')
    """)
    writer = lake.connect()
    writer.run(f"BEGIN; {statement}")
    db.run("; ".join(others))
    return writer


@pytest.mark.parametrize("case", UNCOVERING)
def test_a_late_duplicate_is_uncovered_unless_a_compaction_has_removed_it(lake, db, case):
    overtaken(lake, db, UNCOVERING[case], LATE).run("COMMIT")
    assert db.column("SELECT v FROM t WHERE k = 1") == ["late"]
    for upkeep in ([COMPACT], [COMPACT, "CREATE OR REPLACE TABLE later (i INTEGER)", f"CALL {EXPIRE}"]):
        overtaken(lake, db, UNCOVERING[case], LATE, *upkeep).fails("COMMIT", CONFLICT)
        assert db.column("SELECT v FROM t WHERE k = 1") == ["shown"]


def test_a_late_duplicate_of_another_key_is_no_conflict(lake, db):
    overtaken(lake, db, "DELETE FROM t WHERE k = 2", LATE, COMPACT).run("COMMIT")
    assert db.rows("FROM t") == [(1, 5, "shown")]


def test_an_updated_row_that_an_append_had_hidden_comes_back_as_an_insert(lake, db):
    writer = overtaken(lake, db, UNCOVERING["other key"], "INSERT INTO t VALUES (1, 9, 'newer')")
    writer.run("COMMIT")
    feed = f"SELECT change_type, k, v FROM hog_changes('t', {db.head() - 2}, {db.head()}) ORDER BY snapshot_id, rowid"
    assert db.rows(feed) == [("delete", 1, "shown"), ("insert", 1, "newer"), ("insert", 7, "shown")]


@pytest.mark.parametrize("upkeep", [[], [COMPACT]], ids=["alone", "compacted"])
@pytest.mark.parametrize("statement", ["TRUNCATE t", "DELETE FROM t"])
def test_rows_appended_beside_a_truncate_survive_it(lake, db, statement, upkeep):
    appended = "INSERT INTO t VALUES (1, 9, 'newer'), (3, 1, 'new')"
    writer = overtaken(lake, db, statement, appended, *upkeep)
    before = db.head()
    writer.run("COMMIT")
    for reader in (db, writer, lake.connect()):
        assert reader.column("SELECT v FROM t ORDER BY k") == ["newer", "new"]
        assert reader.value("SELECT count(*) FROM t") == 2
        assert reader.rows(f"SELECT change_type, v FROM hog_changes('t', {before}, {db.head()})") == [
            ("delete", "other")
        ]
    assert violations(db) == {}


def test_a_truncate_does_not_lose_a_late_duplicate(lake, db):
    overtaken(lake, db, "TRUNCATE t", LATE).run("COMMIT")
    assert db.column("SELECT v FROM t") == ["late"]
    overtaken(lake, db, "TRUNCATE t", LATE, COMPACT).fails("COMMIT", CONFLICT)
    assert db.column("SELECT v FROM t ORDER BY k") == ["shown", "other"]


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("keyed", [False, True], ids=["plain", "dedup"])
def test_changes_never_fail_beside_appenders_and_a_compactor_that_are_killed(lake, db, keyed, seed):
    """The keys from -999 to 0 are the editor's. Each batch spans them, with a new key and one of 1, 2 and 3."""
    chance = random.Random(seed)
    batches, edits = itertools.count(1), itertools.count(1)
    appended, edited, in_doubt = set(), set(), set()
    db.run(f"""
        CREATE TABLE t (k INTEGER, batch INTEGER, v INTEGER) {"WITH (dedup_key = 'k')" * keyed};
        INSERT INTO t SELECT -i, 0, 0 FROM range(1000) r(i)
    """)
    start = db.head()

    def attempt(shell, sql, name, acknowledged):
        in_doubt.add(name)
        shell.run(sql)
        in_doubt.remove(name)
        acknowledged.add(name)

    def append(shell):
        n = next(batches)
        attempt(shell, f"INSERT INTO t VALUES ({-1000 - n}, {n}, 0), ({1 + n % 3}, {n}, 0)", n, appended)

    def edit(shell):
        """Also updates rows that the appenders are replacing."""
        n = next(edits)
        sql = f"BEGIN; DELETE FROM t WHERE k = {-n}; UPDATE t SET v = v + 1 WHERE k IN (0, 1); COMMIT"
        attempt(shell, sql, -n, edited)

    def compact(shell):
        assert "failed" not in shell.run("SELECT status FROM hog_compact('t')")

    def paced(work):
        return lambda shell: (time.sleep(0.01), work(shell))

    with at_work(lake, [paced(work) for work in (append, append, edit, compact)]) as crew:
        for place in chance.sample(range(4), 8, counts=[2] * 4):
            crew.kill(place, [lambda: len(appended), lambda: len(edited)], growth=1, delay=chance.random() * 0.1)
            if place == 3:
                lake.metadata("UPDATE hog_compaction_claim SET expires_at = claimed_at")

    landed = db.column("SELECT batch FROM t WHERE k < -1000 ORDER BY rowid")
    assert sorted(set(landed) - in_doubt) == sorted(n for n in landed if n not in in_doubt) == sorted(appended)
    deleted = set(range(-999, 1)) - set(db.column("SELECT k FROM t WHERE batch = 0"))
    assert deleted - in_doubt == edited
    assert db.column("SELECT v FROM t WHERE k = 0") == [len(deleted)]
    shown = {1 + n % 3: n for n in landed}.values() if keyed else landed
    assert db.column("SELECT batch FROM t WHERE k > 0 ORDER BY batch") == sorted(shown)
    net = f"""
        SELECT k, batch, v, sum(if(change_type IN ('insert', 'update_postimage'), 1, -1)) AS n
        FROM hog_changes('t', {start - 1}, {db.head()}) GROUP BY ALL HAVING n <> 0 ORDER BY ALL
    """
    assert db.rows(net) == db.rows("SELECT *, 1 FROM t ORDER BY ALL")
    assert violations(db) == {}
