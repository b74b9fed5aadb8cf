"""Checksums find damaged files, and hog_drop_files takes lost ones out of their table."""

import os
import zlib
from pathlib import Path

import pytest

from harness import BAD_INPUT, CONFLICT, literal

pytestmark = pytest.mark.no_inline

VERIFY = "SELECT violations, samples FROM hog_verify('lake', files := true) WHERE check_name = 'files'"
MARKED = 0x1122334455667788


def files_of(db, table="t"):
    return [Path(path) for path in db.column(f"SELECT path FROM hog_files('{table}')")]


def flip(path, sought):
    """Changes one bit, and returns what the file held before."""
    before = path.read_bytes()
    changed = bytearray(before)
    changed[before.rindex(sought) if path.suffix == ".puffin" else before.index(sought)] ^= 1
    path.write_bytes(changed)
    return before


@pytest.fixture
def marked(db):
    """A table of two files. The first has a value that is stored as it is."""
    db.run("CREATE TABLE t (i BIGINT) WITH (compression = 'uncompressed')")
    db.run(f"INSERT INTO t VALUES (0), ({MARKED}), ({2**62}); INSERT INTO t VALUES (1)")
    return files_of(db)[0]


def test_every_written_file_has_the_crc32_of_its_bytes(lake, db):
    db.run("""
        CREATE TABLE t PARTITIONED BY (p) AS SELECT i % 2 AS p, i FROM range(100) r(i);
        UPDATE t SET i = -i WHERE i < 10;
        CALL hog_compact('t');
        CREATE TABLE large AS SELECT hash(i) AS h FROM range(1_200_000) r(i)
    """)
    stored = lake.metadata("""
        SELECT path, crc32 FROM hog_data_file JOIN hoglake_file_checksum USING (data_file_id)
    """)
    on_disk = lake.stored_files()
    assert {lake.resolve(path): crc for path, crc in stored} == {it: zlib.crc32(it.read_bytes()) for it in on_disk}
    assert db.rows(VERIFY) == [(0, [])]
    (large,) = files_of(db, "large")
    assert large.stat().st_size > 8 << 20, "it is compared in several pieces"
    flip(large, large.read_bytes()[9_000_000:9_000_016])
    assert db.rows(VERIFY)[0][0] == 1


def test_a_flipped_bit_is_found_and_is_not_compacted(lake, db, marked):
    sound = flip(marked, MARKED.to_bytes(8, "little"))
    assert MARKED + 1 in db.column("FROM t")
    ((violations, (sample,)),) = db.rows(VERIFY)
    assert (violations, marked.name in sample, "checksum" in sample) == (1, True, True)
    ((status, error),) = db.rows("SELECT status, error FROM hog_compact('t')")
    assert (status, marked.name in error, "checksum" in error) == ("failed", True, True)
    assert marked in files_of(db)

    # The damaged bytes that DuckDB may have cached must not get into the new file.
    marked.write_bytes(sound)
    assert db.column("SELECT status FROM hog_compact('t')") == ["compacted"]
    assert lake.connect().column("FROM t") == [0, MARKED, 2**62, 1]


def test_files_without_checksums_pass_and_are_compacted(lake, db, marked):
    lake.metadata("DELETE FROM hoglake_file_checksum")
    assert db.rows(VERIFY) == [(0, [])]
    assert db.column("SELECT status FROM hog_compact('t')") == ["compacted"]


@pytest.fixture
def lost(db):
    """`t` holds 1 to 29 in three files. This is the first, from which 0 was deleted."""
    db.run("CREATE TABLE t (i BIGINT, at_time TIMESTAMP)")
    for start in (0, 10, 20):
        db.run(
            f"INSERT INTO t SELECT i, '2024-01-01'::TIMESTAMP + to_seconds(i) FROM range({start}, {start + 10}) r(i)"
        )
    db.run("DELETE FROM t WHERE i = 0")
    return files_of(db)[0]


def drop(path):
    return f"FROM hog_drop_files('t', {literal(path)})"


@pytest.mark.parametrize("with_vector", [False, True])
def test_a_lost_file_is_dropped(lake, lost, with_vector):
    for path in [lost, *(lake.stored_files(".puffin") if with_vector else [])]:
        path.unlink()
    db = lake.connect()
    before = db.head()
    db.fails("FROM t", lost.name, "hog_drop_files")
    db.run("BEGIN")
    assert db.rows(drop(lost)) == [(str(lost), 9)]
    assert db.rows("SELECT count(*), min(i) FROM t") == [(20, 10)]
    db.run("ROLLBACK")
    assert (db.head(), db.value("SELECT count(*) FROM t")) == (before, 29)

    db.run(f"BEGIN; DELETE FROM t WHERE i = 29; {drop(lost)}; INSERT INTO t (i) VALUES (30); COMMIT")
    for session in (db, lake.connect()):
        assert session.column("SELECT i FROM t") == [*range(10, 29), 30]
        assert session.value("SELECT count(*) FROM t") == 20
        assert session.value("SELECT sum(violations) FROM hog_verify('lake', files := true)") == 0
        session.fails(f"FROM t AT (VERSION => {before})", lost.name)
    db.run("CALL hog_compact('t'); CALL hog_expire('lake', older_than := now())")
    db.run("CALL hog_cleanup('lake', older_than := now())")
    assert lake.stored_files() == set(files_of(db))
    assert lake.metadata("SELECT count(*) FROM hoglake_lost_file") == [(0,)]


def test_a_lost_file_of_a_dedup_table_does_not_break_the_listing(lake, db, lost):
    db.run("ALTER TABLE t SET (dedup_key = 'i'); CREATE TABLE u AS SELECT 1 AS i")
    lost.unlink()
    db = lake.connect()
    listing = "SELECT table_name, row_count FROM hog_tables('lake') ORDER BY ALL"
    assert db.rows(listing) == [("t", None), ("u", 1)]
    db.run(drop(lost))
    assert db.rows(listing) == [("t", 20), ("u", 1)]


def test_the_feed_never_lists_rows_of_a_dropped_file(lake, db, lost):
    before = db.head()
    db.run(f"CALL hog_commit_offset('t', 'mirror', {before}); {drop(lost)}")
    after = db.head()
    db.run("INSERT INTO t (i) VALUES (30)")
    for query in (f"FROM hog_changes('t', {before}, {after})", "SELECT count(*) FROM hog_consume('t', 'mirror')"):
        lake.connect().fails(query, lost.name, "resync")
    assert db.column(f"SELECT i FROM hog_changes('t', {after}, {db.head()})") == [30]
    assert sorted(db.column("SELECT i FROM hog_consume('t', 'mirror', resync := true)")) == list(range(10, 31))


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_materialized_view_is_computed_again(lake, db, lost, in_transaction):
    db.run("CREATE MATERIALIZED VIEW total AS SELECT sum(i) AS s FROM t")
    lost.unlink()
    db, steps = lake.connect(), f"{drop(lost)}; CALL hog_refresh('total', mode := 'incremental')"
    db.run(f"BEGIN; {steps}; COMMIT" if in_transaction else steps)
    assert db.value("FROM total") == sum(range(10, 30))
    db.run("INSERT INTO t (i) VALUES (100); REFRESH MATERIALIZED VIEW total")
    assert db.value("FROM total") == sum(range(10, 30)) + 100


def test_a_drop_conflicts_with_a_change_of_the_same_file(lake, db, lost):
    other = lake.connect()
    db.run(f"BEGIN; {drop(lost)}")
    other.run("DELETE FROM t WHERE i = 9")
    db.fails("COMMIT", CONFLICT)
    other.run("BEGIN; UPDATE t SET i = -1 WHERE i = 8")
    db.run(drop(lost))
    other.fails("COMMIT", CONFLICT)
    assert db.value("SELECT min(i) FROM t") == 10


def test_what_cannot_be_dropped(lake, db, lost):
    (vector,) = lake.stored_files(".puffin")
    db.fails(f"CALL hog_drop_files('t', [{literal(lost)}, 'elsewhere.parquet'])", BAD_INPUT, "elsewhere.parquet")
    db.fails(drop(vector), BAD_INPUT, "deletion vector", lost.name)
    db.fails("CALL hog_drop_files('t', NULL::VARCHAR)", BAD_INPUT, "NULL")
    lake.connect("READ_ONLY").fails(drop(lost), "read-only")
    db.run(f"EXPLAIN {drop(lost)}; BEGIN; INSERT INTO t (i) VALUES (30)")
    db.fails(drop(files_of(db)[-1]), BAD_INPUT, "roll back")
    db.run("ROLLBACK")
    assert db.value("SELECT count(*) FROM t") == 29


def test_a_dropped_file_that_turns_up_must_be_moved_to_be_added(lake, db, tmp_path):
    db.run("CREATE TABLE found AS SELECT 1 AS i")
    path = db.value("SELECT path FROM hog_files('found')")
    db.run("CALL hog_drop_files('found', ?)", path)
    db.fails(f"CALL hog_add_files('found', '{path}')", "cleanup will remove it", "another path")
    os.rename(path, tmp_path / "found.parquet")
    db.run(f"CALL hog_add_files('found', '{tmp_path}/found.parquet')")
    assert db.column("FROM found") == [1]
