"""Ranking the rows of a dedup table for a reader: on every type of key, with few means, and reading few files."""

import contextlib
from pathlib import Path

import pytest

from harness.upkeep import files_of
from harness.values import SCALARS

pytestmark = pytest.mark.no_inline


@pytest.mark.parametrize("scalar", SCALARS, ids=str)
def test_keys_and_orders_of_each_type_compare_as_in_duckdb(twins, scalar):
    """Each resend is a file of its own, so that its bounds decide which files it is ranked against."""
    db, values = twins.lake, [*scalar.values, f"NULL::{scalar.sql}"]
    first = ", ".join(f"({value}, {n})" for n, value in enumerate(values))
    resent = [f"({value}, {100 + n})" for n, value in enumerate(values) if n % 3 != 1 or "0.0'" in value]
    twins.native.run(f"CREATE TABLE sent (v {scalar.sql}, n INTEGER); INSERT INTO sent VALUES {first}")
    db.run(f"CREATE TABLE t (v {scalar.sql}, n INTEGER) WITH (dedup_key = 'v'); INSERT INTO t VALUES {first}")
    db.run("CALL hog_compact('t')")
    for row in reversed(resent):
        db.run(f"INSERT INTO t VALUES {row}")
        twins.native.run(f"INSERT INTO sent VALUES {row}")
        latest = twins.native.column("SELECT arg_max(n, rowid) FROM sent GROUP BY v ORDER BY 1")
        assert db.column("SELECT n FROM t ORDER BY n") == latest, row
    net = "SELECT n FROM hog_changes('t', 2, ?) GROUP BY n HAVING sum(if(change_type = 'insert', 1, -1)) = 1 ORDER BY n"
    assert db.column(net, db.head()) == latest
    db.run("CALL hog_compact('t')")
    assert db.column("SELECT n FROM hog_scan('t', dedup := false) ORDER BY n") == latest

    # Every pair of values competes for a key of its own.
    pairs = f"FROM (VALUES {first}) a(v, n), (VALUES {first}) b(v, n), (VALUES (0), (1)) s(side)"
    rows = f"SELECT 100 * a.n + b.n AS k, if(side = 0, a.v, b.v) AS v, side {pairs} ORDER BY side"
    db.run(f"CREATE TABLE ordered WITH (dedup_key = 'k', dedup_order = 'v') AS {rows}")
    twins.native.run(f"""
        CREATE TABLE ordered AS FROM ({rows})
        QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC NULLS LAST, side DESC) = 1
    """)
    twins.both("SELECT k, side FROM ordered")


def resend(db):
    """Leaves the keys 0 to 2999 with `v` = 2 below 100, 1 below 1000 and 0 from there on."""
    db.run("CREATE TABLE t (k BIGINT, v INTEGER) WITH (dedup_key = 'k')")
    for version, keys in enumerate([3000, 1000, 100]):
        db.run(f"INSERT INTO t SELECT i, {version} FROM range({keys}) r(i)")


def assert_reads_right(reader, last):
    assert reader.rows("FROM t WHERE k IN (5, 500, 2500) ORDER BY k") == [(5, 2), (500, 1), (2500, 0)]
    assert reader.rows("SELECT count(*), sum(v) FROM t") == [(3000, 1100)]
    assert reader.rows(f"SELECT count(*), sum(v) FROM t AT (VERSION => {last - 1})") == [(3000, 1000)]
    assert reader.value("SELECT row_count FROM hog_tables('lake')") == 3000
    feed = f"SELECT change_type, count(*) FROM hog_changes('t', {last - 2}, {last}) GROUP BY ALL ORDER BY ALL"
    assert reader.rows(feed) == [("delete", 1100), ("insert", 1100)]


@pytest.mark.parametrize("size", ["0B", "2KB"])
def test_rankings_need_no_room_in_the_cache(db, size):
    db.run(f"SET hoglake_cache_size = '{size}'")
    resend(db)
    for _ in range(2):
        assert_reads_right(db, db.head())
    db.run("BEGIN; DELETE FROM t WHERE v = 2; UPDATE t SET v = 3 WHERE v = 1")
    for ending in ("COMMIT", "CALL hog_compact('t')", "SELECT 1"):
        assert db.rows("SELECT count(*), sum(v) FROM t") == [(2900, 2700)]
        db.run(ending)


def test_a_reader_writes_nothing(lake, db):
    resend(db)
    last, files = db.head(), lake.stored_files("")
    assert_reads_right(lake.connect("READ_ONLY"), last)
    assert (db.head(), lake.stored_files("")) == (last, files)
    assert lake.metadata("SELECT * FROM hoglake_distinct_file") == []
    db.run("INSERT INTO t VALUES (5, 9)")
    assert_reads_right(lake.connect(f"READ_ONLY, SNAPSHOT_VERSION {last}"), last)


@contextlib.contextmanager
def without(paths):
    """Whatever opens one of these files fails."""
    for path in paths:
        path.rename(path.with_suffix(".away"))
    yield
    for path in paths:
        path.with_suffix(".away").rename(path)


@pytest.fixture
def ranges(db):
    """A compacted table. Returns its three files, which hold the keys from 0, from 10,000 and from 20,000."""
    db.run("CREATE TABLE t (k BIGINT, v UBIGINT) WITH (dedup_key = 'k')")
    for start in (0, 10_000, 20_000):
        db.run(f"INSERT INTO t SELECT i, hash(i) FROM range({start}, {start + 5000}) r(i)")
    db.run("ALTER TABLE t SET (target_file_size = '20KB'); CALL hog_compact('t')")
    paths = db.column("SELECT _hog_file FROM t GROUP BY ALL ORDER BY min(k)")
    assert len(paths) == 3
    return list(map(Path, paths))


def test_a_compacted_table_is_not_ranked(lake, db, ranges):
    db.run("INSERT INTO t VALUES (1, 0), (20001, 0); CALL hog_compact('t'); DELETE FROM t WHERE k = 2")
    with without(files_of(db, "t")):
        reader = lake.connect()
        assert reader.value("SELECT count(*) FROM t") == 14_999
        assert reader.value("SELECT row_count FROM hog_tables('lake')") == 14_999


def test_a_new_file_is_ranked_against_the_files_that_it_overlaps(lake, db, ranges):
    with without(ranges):
        db.run("INSERT INTO t VALUES (10001, 0), (10002, 0); INSERT INTO t VALUES (7000, 0)")
    with without([ranges[0], ranges[2]]):
        assert lake.connect().value("SELECT count(*) FROM t") == 15_001
        changes = f"SELECT k FROM hog_changes('t', {db.head() - 2}, {db.head()}) WHERE change_type = 'delete'"
        assert sorted(lake.connect().column(changes)) == [10001, 10002]
        assert lake.connect().rows("SELECT error, duplicates_removed FROM hog_compact('t')") == [(None, 2)]


def test_a_scan_ranks_only_for_the_files_that_it_reads(lake, db, ranges):
    db.run("INSERT INTO t VALUES (1, 0); INSERT INTO t VALUES (20001, 0)")
    (resent,) = map(Path, db.column("SELECT _hog_file FROM t WHERE k = 1"))
    with without(files_of(db, "t") - {ranges[0], resent}):
        assert lake.connect().rows("FROM t WHERE k = 1") == [(1, 0)]


def test_a_ranking_is_kept_and_extended(db, ranges):
    db.run("SET enable_external_file_cache = false; INSERT INTO t VALUES (1, 0), (20001, 0)")
    assert db.value("SELECT count(*) FROM t") == 15_000
    with without(files_of(db, "t")):
        assert db.connect().value("SELECT count(*) FROM t") == 15_000
    db.run("INSERT INTO t VALUES (10001, 0), (10002, 0), (16000, 0)")
    with without([ranges[0], ranges[2]]):
        assert db.value("SELECT count(*) FROM t") == 15_001


def test_files_are_known_to_be_distinct_only_from_their_compaction_on(lake, db, ranges):
    db.run("INSERT INTO t SELECT i, hash(i) FROM range(4999, 10_001) r(i)")
    before = db.head()
    db.run("CALL hog_compact('t')")
    assert files_of(db, "t") > set(ranges)
    marks = lake.metadata("SELECT since FROM hoglake_distinct_file ORDER BY data_file_id")
    assert len(marks) == len(files_of(db, "t"))
    assert before < marks[-1][0] <= db.head()
    assert lake.connect().value(f"SELECT count(*) FROM t AT (VERSION => {before})") == 20_000
