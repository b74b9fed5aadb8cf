"""URLs on a real S3 server: other spellings of one object, keys that cannot be opened, and credentials."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import S3FileSystem

from harness import BAD_INPUT, literal
from harness.earlier_build import as_added_by_an_earlier_build
from harness.servers import LOOPBACK

pytestmark = pytest.mark.no_inline

SWEEP = "CALL hog_expire('lake', older_than := now()); CALL hog_cleanup('lake', orphans := true, older_than := now())"

SPELLINGS = {
    "s3a": lambda path: path.replace("s3:", "s3a:"),
    "s3n": lambda path: path.replace("s3:", "s3n:"),
    "query": lambda path: path + "?s3_region=us-east-1",
}


@pytest.fixture
def lake(s3_lake):
    return s3_lake


def add(db, path):
    return db.column(f"SELECT status FROM hog_add_files('t', {literal(path)})")


@pytest.mark.parametrize("earlier", [False, True], ids=["now", "earlier build"])
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_cleanup_keeps_an_object_that_was_added_under_another_spelling(lake, db, spell, earlier):
    db.run("CREATE TABLE a AS FROM range(3) r(i); CREATE TABLE t (i BIGINT)")
    path = db.value("SELECT path FROM hog_files('a')")
    db.run(f"CALL hog_add_files('t', {literal(spell(path))})")
    if earlier:
        as_added_by_an_earlier_build(lake, spell(path))
    db.run(f"DROP TABLE a; {SWEEP}")
    assert lake.connect().column("FROM t") == [0, 1, 2]
    assert add(db, path) == ["skipped"]


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_an_object_that_is_queued_for_removal_cannot_be_added(db, spell):
    db.run("CREATE TABLE a AS FROM range(3) r(i); CREATE TABLE t (i BIGINT)")
    path = db.value("SELECT path FROM hog_files('a')")
    db.run("DROP TABLE a; CALL hog_expire('lake', older_than := now())")
    db.fails(f"CALL hog_add_files('t', {literal(spell(path))})", "queued for removal")


def test_an_object_that_an_earlier_build_queued_is_kept(lake, db, s3):
    db.run("CREATE TABLE a AS FROM range(3) r(i); CREATE TABLE t (i BIGINT)")
    path, other = db.value("SELECT path FROM hog_files('a')"), s3.new_path() + "/other.parquet"
    db.run(f"COPY a TO '{other}'; CALL hog_add_files('t', '{other}')")
    db.run("DROP TABLE a; CALL hog_expire('lake', older_than := now())")
    as_added_by_an_earlier_build(lake, path.replace("s3://", f"http://{LOOPBACK}:{s3.port}/"))
    assert db.rows("SELECT removed, still_referenced FROM hog_cleanup('lake', older_than := now())") == [(0, 1)]


def test_a_glob_does_not_leave_out_an_object_that_cannot_be_opened(db, s3):
    store = S3FileSystem(
        access_key=s3.key, secret_key=s3.secret, region="us-east-1", endpoint_override=f"http://{LOOPBACK}:{s3.port}"
    )
    folder = s3.new_path()
    for name in ("fine", "what?"):
        pq.write_table(pa.table({"i": [1]}), f"{folder.removeprefix('s3://')}/{name}.parquet", filesystem=store)
    db.run("CREATE TABLE t (i BIGINT)")
    db.fails(f"CALL hog_add_files('t', '{folder}/*.parquet')", "what?.parquet")
    assert db.rows("FROM t") == []


def test_an_overwritten_object_is_an_error_that_names_it(db, s3):
    path = s3.new_path() + "/export.parquet"
    db.run(f"COPY (SELECT 1 AS i) TO '{path}'; CREATE TABLE t (i BIGINT); CALL hog_add_files('t', '{path}'); FROM t")
    db.run(f"COPY (SELECT 2 AS i) TO '{path}'")
    db.fails("FROM t", "export.parquet", "overwritten")


def test_objects_have_the_right_checksums(db):
    db.run("CREATE TABLE t AS SELECT hash(i) AS h FROM range(1_200_000) r(i); DELETE FROM t WHERE rowid = 1")
    assert db.value("SELECT sum(violations) FROM hog_verify('lake', files := true)") == 0


def test_credentials_in_a_url_are_refused_and_not_repeated(lake, db, s3, tmp_path):
    folder = s3.new_path()
    db.run(f"COPY (SELECT 1 AS i) TO '{folder}/a.parquet'; CREATE TABLE t (i BIGINT)")
    keys, host = f"?s3_access_key_id={s3.key}&s3_secret_access_key={s3.secret}", f"{LOOPBACK}:{s3.port}"
    for url in (
        f"{folder}/a.parquet{keys}",
        f"{folder}/*.parquet{keys}",
        f"{folder}/a.parquet?s3_session_token={s3.secret}",
        f"http://{host}/lakes/a.parquet?X-Amz-Signature={s3.secret}",
        f"http://{s3.key}:{s3.secret}@{host}/lakes/a.parquet",
    ):
        for sql in (
            f"CALL hog_add_files('t', '{url}')",
            f"ATTACH 'hoglake:{tmp_path}/other' AS other (DATA_PATH '{url}')",
        ):
            assert s3.secret not in db.fails(sql, BAD_INPUT, "CREATE SECRET")
    assert db.rows("FROM t") == []
    assert not (tmp_path / "other").exists()

    # What an earlier build stored still opens, and is not shown.
    add(db, f"{folder}/a.parquet")
    as_added_by_an_earlier_build(lake, f"{folder}/a.parquet{keys}")
    db = lake.connect()
    assert db.rows("SELECT i, _hog_file FROM t") == [(1, f"{folder}/a.parquet")]
    assert db.column("SELECT path FROM hog_files('t')") == [f"{folder}/a.parquet"]
    assert add(db, f"{folder}/a.parquet") == ["skipped"]
    assert lake.metadata("SELECT place FROM hoglake_addition") == [(f"{folder}/a.parquet",)]


def test_a_data_path_overlaps_its_other_spelling(lake, db, tmp_path):
    alias = lake.data_location.replace("s3:", "s3a:")
    db.fails(f"ATTACH 'hoglake:{tmp_path}/other' AS other (DATA_PATH '{alias}/inner')", "overlaps")
