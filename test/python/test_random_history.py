"""Random DDL, DML and rollbacks leave a lake equal to a native database at every snapshot."""

import contextlib

import pytest

from harness.workload import Workload, seeds


@pytest.mark.parametrize("seed", seeds(4))
def test_every_snapshot_equals_the_native_database(lake, db, seed):
    with contextlib.closing(Workload(db, seed)) as workload:
        workload.run(transactions=25)
        workload.check_history(db)
        workload.check_history(lake.connect())


def test_a_reader_with_a_warm_cache_follows_another_writer(lake, db):
    reader = lake.connect()
    with contextlib.closing(Workload(db, seed=100)) as workload:
        for _ in range(20):
            workload.run(transactions=1)
            for name, expected in workload.history[db.head()].items():
                assert sorted(reader.text(f"FROM {name}").rows, key=str) == sorted(expected.rows, key=str)


def test_a_cache_too_small_for_anything_changes_no_result(db):
    db.run("SET hoglake_cache_size = '1KB'")
    with contextlib.closing(Workload(db, seed=101)) as workload:
        workload.run(transactions=15)
        workload.check_history(db)
