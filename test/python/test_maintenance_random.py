"""No order of maintenance steps changes what any kept snapshot reads."""

import contextlib
import itertools

import pytest

from harness.upkeep import CLEAN, CLEAN_ORPHANS, EXPIRE, files_of, violations
from harness.workload import Workload, seeds


def step(sql):
    return lambda workload: workload.on_lake(sql)


def expire_some(workload):
    times = workload.twins.lake.column("SELECT snapshot_time::VARCHAR FROM hog_snapshots('lake')")
    workload.on_lake(f"CALL hog_expire('lake', older_than := '{workload.random.choice(times)}')")
    workload.check_history(workload.twins.lake)


def compact(workload):
    workload.script.append("CALL hog_compact('lake')")
    assert workload.twins.lake.column("SELECT error FROM hog_compact('lake') WHERE error IS NOT NULL") == []


def verify(workload):
    assert violations(workload.twins.lake) == {}


STEPS = [compact, compact, expire_some, expire_some, verify, step("CHECKPOINT lake")]
STEPS += [step(f"CALL {it}") for it in (CLEAN, CLEAN_ORPHANS, "hog_hydrate('lake')", "hog_reindex('lake')")]


def several_steps(workload):
    for chosen in workload.random.sample(STEPS, 3):
        chosen(workload)
        workload.history.setdefault(workload.twins.lake.head(), workload.history[max(workload.history)])


@pytest.mark.parametrize("seed", seeds(2))
def test_a_maintained_lake_equals_the_native_database(lake, db, seed):
    with contextlib.closing(Workload(db, 200 + seed, between=[several_steps])) as workload:
        workload.run(transactions=25)
        workload.check_history(lake.connect())
        for finish in (compact, step(f"CALL {EXPIRE}"), step(f"CALL {CLEAN}"), verify):
            finish(workload)
        workload.history[db.head()] = workload.history[max(workload.history)]
        workload.check_history(lake.connect())
        assert lake.stored_files() == {path for name in workload.tables for path in files_of(db, name)}


def test_kept_versions_read_as_they_did_after_the_steps_in_every_order(lake, db):
    db.run("CREATE TABLE meters (id INTEGER, reading INTEGER)")
    reader, noted, ids = lake.connect(), {}, itertools.count(step=3)
    middle = "SELECT snapshot_time::VARCHAR FROM hog_snapshots('lake') ORDER BY snapshot_id DESC LIMIT 1 OFFSET 2"
    steps = ["hog_compact('lake')", "hog_expire('lake', older_than := '{}')", CLEAN_ORPHANS]
    for function in itertools.chain(*itertools.permutations(steps)):
        n = next(ids)
        for sql in (
            f"INSERT INTO meters SELECT i, -i FROM range({n}, {n + 3}) r(i)",
            f"DELETE FROM meters WHERE id IN ({n}, {n - 2})",
        ):
            db.run(sql)
            noted[db.head()] = db.rows("SELECT rowid, * FROM meters ORDER BY id")
        db.run(f"CALL {function.format(db.value(middle))}")
        for version in reader.column("SELECT snapshot_id FROM hog_snapshots('lake')"):
            expected = noted.get(max((at for at in noted if at <= version), default=None))
            if expected is not None:
                assert reader.rows(f"SELECT rowid, * FROM meters AT (VERSION => {version}) ORDER BY id") == expected
    assert violations(db) == {}
