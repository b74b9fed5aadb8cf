"""The paths of added files: other spellings of one place, and other files under one path."""

import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import literal
from harness.earlier_build import as_added_by_an_earlier_build

pytestmark = pytest.mark.no_inline

SWEEP = "CALL hog_expire('lake', older_than := now()); CALL hog_cleanup('lake', orphans := true, older_than := now())"


def add(db, path, table="t"):
    return db.column(f"SELECT status FROM hog_add_files('{table}', {literal(path)})")


def write(path, values):
    pq.write_table(pa.table({"i": pa.array(values, pa.int64())}), path, compression="none")


def through_a_link(path, scratch):
    (scratch / "link").symlink_to(path.parent)
    return scratch / "link" / path.name


SPELLINGS = {
    "url": lambda path, _: f"file://{path}",
    "url with a host": lambda path, _: f"file://localhost{path}",
    "dots and slashes": lambda path, _: f"{path.parent}//../a/./{path.name}",
    "link": through_a_link,
}


@pytest.mark.parametrize("earlier", [False, True], ids=["now", "earlier build"])
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_cleanup_keeps_a_file_that_was_added_under_another_spelling(lake, db, tmp_path, spell, earlier):
    db.run("CREATE TABLE a AS FROM range(3) r(i); CREATE TABLE t (i BIGINT)")
    (path,) = lake.stored_files()
    spelled = spell(path, tmp_path)
    assert add(db, spelled) == ["added"]
    if earlier:
        as_added_by_an_earlier_build(lake, str(spelled))
    db.run(f"DROP TABLE a; {SWEEP}")
    assert lake.connect().column("FROM t") == [0, 1, 2]
    assert add(db, path) == ["skipped"]
    db.run(f"DROP TABLE t; {SWEEP}; {SWEEP}")
    assert path.exists()


@pytest.mark.parametrize("expired", [False, True])
def test_a_file_that_an_earlier_build_added_is_skipped(lake, db, tmp_path, expired):
    write(tmp_path / "a.parquet", [1, 2])
    db.run("CREATE TABLE t AS SELECT 0::BIGINT AS i")
    add(db, tmp_path / "a.parquet")
    as_added_by_an_earlier_build(lake)
    if expired:
        db.run(f"CALL hog_compact('t'); {SWEEP}")
    assert add(lake.connect(), tmp_path / "*.parquet") == ["skipped"]
    assert db.column("FROM t") == [0, 1, 2]


def test_a_folder_that_moved_and_left_a_link_is_not_added_again(db, tmp_path):
    (tmp_path / "old").mkdir()
    write(tmp_path / "old/a.parquet", [1])
    db.run("CREATE TABLE t (i BIGINT)")
    add(db, tmp_path / "old/*.parquet")
    shutil.move(tmp_path / "old", tmp_path / "new")
    (tmp_path / "old").symlink_to(tmp_path / "new")
    assert add(db, tmp_path / "old/*.parquet") + add(db, tmp_path / "new/*.parquet") == ["skipped"] * 2


def test_the_record_of_a_dropped_table_goes_with_it(lake, db, tmp_path):
    write(tmp_path / "a.parquet", [1])
    db.run("CREATE TABLE t (i BIGINT)")
    add(db, tmp_path / "a.parquet")
    db.run(f"DROP TABLE t; {SWEEP}")
    assert lake.metadata("SELECT count(*) FROM hoglake_addition") == [(0,)]


@pytest.mark.parametrize("values", [[100, 200, 300], [1, 6, 9], [1, 5, 9, 9]], ids=["bounds", "one value", "length"])
def test_an_overwritten_file_is_an_error_that_names_it(lake, db, tmp_path, values):
    path = tmp_path / "export.parquet"
    write(path, [1, 5, 9])
    db.run("CREATE TABLE t AS SELECT 0::BIGINT AS i")
    add(db, path)
    assert db.column("FROM t") == [0, 1, 5, 9]
    write(path, values)
    for session in (db, lake.connect()):
        for query in ("FROM t", "FROM t WHERE i = 5", "DELETE FROM t WHERE i > 4"):
            session.fails(query, "IO Error", path.name)
    db.fails(f"CALL hog_add_files('t', {literal(path)})", path.name, "overwritten")
    assert path.name in db.value("SELECT error FROM hog_compact('t')")
    assert path.name in db.value("SELECT samples[1] FROM hog_verify('lake', files := true) WHERE violations > 0")

    os.utime(path, (0, 0))
    db.run(f"CALL hog_drop_files('t', {literal(path)})")
    assert add(db, path) == ["added"]
    assert db.column("FROM t") == [0, *values]


def test_a_file_that_was_restored_with_another_time_is_the_same_file(db, tmp_path):
    path = tmp_path / "export.parquet"
    write(path, [1])
    db.run("CREATE TABLE t (i BIGINT)")
    add(db, path)
    write(path, [1])
    os.utime(path, (0, 0))
    assert (add(db, path), db.column("FROM t")) == (["skipped"], [1])


def test_a_truncate_in_the_same_transaction_makes_it_a_reload(db, tmp_path):
    add = f"CALL hog_add_files('reloaded', '{tmp_path}/x.parquet')"
    db.run(f"CREATE TABLE reloaded (i BIGINT); COPY (FROM range(3) r(i)) TO '{tmp_path}/x.parquet'; {add}")
    for _ in range(2):
        db.run(f"DELETE FROM reloaded WHERE i = 1; BEGIN; TRUNCATE reloaded; {add}; {add}; COMMIT; {add}")
        assert db.column("FROM reloaded") == [0, 1, 2]


def test_the_files_of_another_lake_are_refused(db, tmp_path):
    db.run(
        f"ATTACH 'hoglake:{tmp_path}/other' AS other; CREATE TABLE other.t AS SELECT 1 AS i; CREATE TABLE mine (i INT)"
    )
    db.fails(f"CALL hog_add_files('mine', '{tmp_path}/other/**/*.parquet')", "belongs to the lake", "copy the file")
