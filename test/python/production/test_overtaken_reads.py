"""Whatever expiry and cleanup overtake gets a conflict, and succeeds when it is run again."""

import pytest

from harness import CONFLICT
from harness.upkeep import CLEAN, EXPIRE

pytestmark = pytest.mark.no_inline

# Each column has pages of its own, far from the footer.
FILL = "INSERT INTO t SELECT i, hash(i) // 4096, hash(-i) // 4096 FROM range({}, {}) r(i)"
REFRESH = "CALL hog_refresh('m', mode := '{}')"
QUERY = "SELECT sum(a) AS total FROM t"


@pytest.fixture(params=["local", "s3"])
def place(request, catalog):
    return request.getfixturevalue("lake" if request.param == "local" else "s3_lake")


@pytest.fixture
def other(place):
    """The process that maintains the lake. The view `m` is behind by an insert and a delete."""
    db = place.connect()
    db.run(f"""CALL hog_set_retention('lake', NULL, consumer_floor := false);
        CREATE TABLE t (i BIGINT, a BIGINT, b BIGINT); {FILL.format(0, 20_000)};
        CREATE MATERIALIZED VIEW m AS {QUERY}; CALL hog_commit_offset('t', 'job', 3);
        {FILL.format(20_000, 40_000)}; DELETE FROM t WHERE i = 7""")
    return db


def sweep(other, step):
    other.run(f"{step}; CALL {EXPIRE}; CALL {CLEAN}")


COMPACT = "CALL hog_compact('t')"
# What the reader has loaded by then, and what removes the thing that it needs next.
OVERTAKEN = {
    "nothing": ("FROM hog_current_snapshot('lake')", COMPACT),
    "file lists": ("SELECT count(*) FROM t; SELECT count(*) FROM m; FROM hog_materialized_views('lake')", COMPACT),
    "footers": ("SELECT sum(i) FROM t; FROM m; FROM hog_materialized_views('lake')", COMPACT),
    "all but a vector": ("SELECT count(*) FROM t; FROM m", "DELETE FROM t WHERE i = 8"),
}


@pytest.mark.parametrize(("loaded", "step"), OVERTAKEN.values(), ids=OVERTAKEN)
def test_a_query_and_a_refresh(place, other, loaded, step):
    statements = [QUERY, REFRESH.format("incremental"), REFRESH.format("full"), "DELETE FROM t WHERE a % 999 = 0"]
    readers = [place.connect() for _ in statements]
    for reader in readers:
        reader.run(f"BEGIN; {loaded}")
    sweep(other, step)
    for reader, statement in zip(readers, statements, strict=True):
        reader.fails(statement, CONFLICT, "expired")
        reader.run("ROLLBACK")
    readers[1].run(REFRESH.format("incremental"))
    assert other.rows("FROM m") == other.rows(QUERY)


def test_the_feed(place, other):
    reader, head = place.connect(), other.head()
    reader.run("BEGIN; SELECT count(*) FROM t")
    sweep(other, COMPACT)
    reader.fails("FROM hog_consume('t', 'job')", CONFLICT, "expired")
    # What had expired before the transaction began is the caller's mistake, and trying again would not help.
    reader.run("ROLLBACK")
    reader.fails("FROM hog_consume('t', 'job')", "Invalid Input Error", "expired")
    reader.fails(f"FROM hog_changes('t', 1, {head})", "Invalid Input Error", "expired")


@pytest.mark.parametrize("suffix", [".parquet", ".puffin"])
def test_a_file_that_is_lost_is_not_blamed_on_expiry(lake, db, suffix):
    db.run(f"CREATE TABLE t AS FROM range(9) r(a); DELETE FROM t WHERE a = 1; CALL {EXPIRE}")
    (path,) = lake.stored_files(suffix)
    path.unlink()
    lake.connect().fails(QUERY, "IO Error", path.name, "hog_drop_files")
