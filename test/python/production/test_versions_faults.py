"""Cleanup never removes a file that a tag, a clone or a branch refers to, whoever races with it or dies."""

import contextlib
import functools
import itertools
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.crew import at_work
from harness.session import check_message
from harness.shell import FailedError
from harness.upkeep import CLEAN, CLEAN_ORPHANS, EXPIRE, count, die_at, violations
from harness.versions import SWEEP, branch_off, on_branch

KILLS = int(os.environ.get("HOGLAKE_TEST_KILLS", 25))
DIGEST = "SELECT count(*) || 'x' || coalesce(bit_xor(hash(id, v)) % 1000000000, 0) FROM {} WHERE id >= 0"
# What losing a race looks like.
LOST = (
    "TransactionContext Error | does not exist | expired | has been dropped | cannot revert | "
    "nothing to revert | hog_purge | cannot purge"
)


class Racer:
    """The name of each tag, clone and branch ends in the digest of its rows, so the lake carries its own model."""

    def __init__(self, lake, shell, chance, numbers):
        self.lake, self.shell, self.chance, self.numbers = lake, shell, chance, numbers

    def name(self, kind):
        self.shell.run("BEGIN")
        return f"{kind}{next(self.numbers)}_{self.shell.run(DIGEST.format('t'))[0]}"

    def trim(self, listing, drop):
        names = self.shell.run(listing)
        if len(names) > 3:
            self.shell.run(drop.format(self.chance.choice(names)))

    def write(self):
        n = next(self.numbers)
        self.shell.run(f"SET hoglake_inline_limit = {self.chance.choice([0, 65536])}")
        self.shell.run(f"INSERT INTO t SELECT 10 * {n} + i, {n} FROM range(10) r(i)")
        self.shell.run(f"DELETE FROM t WHERE id % 17 = {n % 17}; UPDATE t SET v = {n} WHERE id % 19 = {n % 19}")

    def tag(self):
        self.shell.run(f"CALL hog_create_tag('lake', '{self.name('tag')}'); COMMIT")
        self.trim("SELECT name FROM hog_tags('lake')", "CALL hog_drop_tag('lake', '{}')")

    def clone(self):
        self.shell.run(f"CALL hog_clone('t', '{self.name('clone')}'); COMMIT")
        self.trim("SELECT table_name FROM hog_tables('lake') WHERE table_name LIKE 'clone%'", "DROP TABLE {}")

    def branch(self):
        name = self.name("branch")
        self.shell.run(f"CALL hog_create_branch('lake', '{name}'); COMMIT")
        self.shell.run(f"DETACH DATABASE IF EXISTS b; {self.lake.attach_sql(f'BRANCH {name!r}', alias='b')}")
        # The digest of `t` leaves these rows out.
        self.shell.run(f"INSERT INTO b.t VALUES (-{next(self.numbers)}, 0); CALL hog_compact('b.t')")
        self.shell.run(f"CALL hog_merge_branch('lake', '{name}')")
        self.shell.run(f"CALL {EXPIRE.replace('lake', 'b')}; CALL {CLEAN.replace('lake', 'b')}")
        self.trim("SELECT name FROM hog_branches('lake')", "CALL hog_drop_branch('lake', '{}')")

    def undo(self):
        tags = self.shell.run("SELECT name FROM hog_tags('lake')")
        last = self.shell.run(
            "SELECT max(snapshot_id) FROM hog_snapshots('lake') WHERE changes::VARCHAR NOT LIKE '%clone%'"
        )
        restores = [f"CALL hog_restore('t', tag := '{tag}')" for tag in tags]
        self.shell.run(self.chance.choice([*restores, f"CALL hog_revert('lake', coalesce({last[0] or 0}, 0))"]))

    def maintain(self):
        self.shell.run(
            self.chance.choice(
                ["CALL hog_compact('lake')", "CALL hog_flush('lake')", "CALL hog_purge('t')", "SELECT 1"]
            )
        )

    def clean(self):
        self.shell.run(f"CALL {EXPIRE}; CALL {self.chance.choice([CLEAN, CLEAN, CLEAN_ORPHANS])}")


def audit(lake):
    """Returns how many of each kind it read."""
    db, checked = lake.connect(), Counter()
    tables = db.column("SELECT table_name FROM hog_tables('lake') WHERE table_name LIKE 'clone%'")
    sources = [(name, db, name) for name in tables]
    sources += [(name, db, f"t AT (VERSION => '{name}')") for name in db.column("SELECT name FROM hog_tags('lake')")]
    sources += [(name, on_branch(lake, name), "t") for name in db.column("SELECT name FROM hog_branches('lake')")]
    for name, reader, table in sources:
        assert reader.value(DIGEST.format(table)) == name.split("_")[1], name
        checked[name[:3]] += 1
    assert db.value("SELECT count(*) - count(DISTINCT id) FROM t") == 0
    assert violations(db) == {}
    for reader in {db, *(reader for _, reader, _ in sources)}:
        reader.close()
    return checked


def test_all_operations_race_with_cleanup_and_are_killed(lake, db):
    """Run long with HOGLAKE_TEST_KILLS=1000."""
    db.run("CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT); INSERT INTO t VALUES (0, 0)")
    chance, numbers, done, checked = random.Random(KILLS), itertools.count(1), Counter(), Counter()
    steps = [Racer.write, Racer.write, Racer.tag, Racer.clone, Racer.branch, Racer.undo, Racer.maintain]

    def race(steps, pause, shell):
        try:
            (step := chance.choice(steps))(Racer(lake, shell, chance, numbers))
            done[step.__name__] += 1
        except FailedError as error:
            check_message(str(error), [LOST])
            with contextlib.suppress(FailedError):
                shell.run("ROLLBACK")
        time.sleep(pause)

    jobs = [functools.partial(race, *role) for role in [(steps, 0), (steps, 0), ([Racer.clean], 0.2)]]
    for first in range(0, KILLS, 10):
        with at_work(lake, jobs) as crew:
            for _ in range(first, min(first + 10, KILLS)):
                crew.kill(chance.randrange(3), [done.total], growth=4, delay=chance.random() * 0.05)
                lake.metadata("UPDATE hog_compaction_claim SET expires_at = claimed_at")
        checked += audit(lake)
    db.run(SWEEP)
    assert (checked + audit(lake)).keys() == {"tag", "clo", "bra"}


@pytest.mark.parametrize("point", ["branch.release.before_commit", "branch.release.after_commit"])
def test_the_release_of_a_dropped_branch_is_finished_by_the_next_cleanup(lake, db, point):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    branch_off(lake, db).run("INSERT INTO t VALUES (2); CALL hog_flush('lake')")
    db.run("CALL hog_drop_branch('lake', 'work')")
    die_at(lake, point, f"CALL {CLEAN}")
    db.run(f"CALL {CLEAN}")
    assert (db.column("FROM t"), len(lake.stored_files()), count(lake, "hog_catalog"), violations(db)) == (
        [1],
        1,
        1,
        {},
    )


def test_a_first_attach_that_dies_leaves_the_branch_as_it_was(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; CALL hog_create_branch('lake', 'work')")
    die_at(lake, "branch.before_catalog", lake.attach_sql("BRANCH 'work'", alias="work"))
    assert count(lake, "hog_catalog") == 1
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: on_branch(lake, "work").run(f"INSERT INTO t VALUES ({n})"), [2, 3, 4]))
    assert (on_branch(lake, "work").column("FROM t ORDER BY i"), violations(db)) == ([1, 2, 3, 4], {})
