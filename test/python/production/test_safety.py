"""DuckDB's sandbox binds hoglake, and users' text stays text."""

import os

import pytest

from harness import BAD_INPUT, literal

FORBIDDEN = "Permission Error"
AWKWARD = [
    "it's",
    'a"b',
    "'); DROP TABLE hog_snapshot; --",
    "../../out",
    "/root",
    "a/b\\c",
    "..",
    "$1 {now} ? %s",
    "*\n",
]


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def sandbox(session, *folders):
    session.run(f"SET allowed_directories = [{', '.join(map(literal, folders))}]; SET enable_external_access = false")


def files_outside(lake, tmp_path):
    files = (path for path in tmp_path.rglob("*") if path.is_file() and not path.name.startswith("catalog.sqlite"))
    return [path for path in files if lake.data_path not in path.parents]


def test_no_lake_is_made_or_opened_without_external_access(lake):
    session = lake.detached()
    sandbox(session)
    session.fails(lake.attach_sql(), FORBIDDEN)
    assert not lake.folder.exists()
    lake.connect().run("CREATE TABLE t AS SELECT 1 AS i")
    for options in ("", "READ_ONLY"):
        session.fails(lake.attach_sql(options), FORBIDDEN)
    session.fails(f"FROM hog_scan({literal(lake.location)}, 't')", FORBIDDEN)


def test_an_attached_lake_obeys_a_later_sandbox(lake, db):
    db.run("CREATE TABLE t AS FROM range(3) r(i)")
    session, files = lake.connect(), lake.stored_files()
    sandbox(session)
    for sql in ("FROM t", "INSERT INTO t VALUES (1)", "DELETE FROM t WHERE i = 1", "CREATE TABLE u AS SELECT 1"):
        session.fails(sql, FORBIDDEN)
    assert lake.stored_files() == files


def test_a_lake_works_in_an_allowed_directory_and_reaches_no_further(lake, db, tmp_path):
    outside = tmp_path / "outside.parquet"
    db.run(f"COPY (SELECT 7 AS i) TO '{outside}'; CREATE TABLE far (i INT); CALL hog_add_files('far', '{outside}')")
    sandbox(db, lake.folder)
    db.run("CREATE TABLE t AS FROM range(3) r(i); DELETE FROM t WHERE i = 0; UPDATE t SET i = 5 WHERE i = 1")
    assert sorted(db.column("FROM t")) == [2, 5]
    db.fails("FROM far", FORBIDDEN)
    for path in (outside, f"{lake.folder}/../outside.parquet", f"{tmp_path}/*.parquet"):
        db.fails(f"CALL hog_add_files('t', '{path}')", FORBIDDEN)


@pytest.mark.only("sqlite")
def test_an_embedded_lake_attaches_only_inside_an_allowed_directory(lake, tmp_path):
    allowed, other = tmp_path / "allowed", tmp_path / "allowed_not"
    allowed.mkdir()
    other.mkdir()
    (allowed / "link").symlink_to(other)
    session = lake.detached()
    sandbox(session, allowed)
    session.run(f"ATTACH 'hoglake:{allowed}/lake' AS lake; CREATE TABLE lake.t AS SELECT 1")
    for place in (other, allowed / "../allowed_not", allowed / "link"):
        session.fails(f"ATTACH 'hoglake:{place}/lake' AS other", FORBIDDEN)
        session.fails(f"ATTACH 'hoglake:{allowed}/second' AS other (DATA_PATH '{place}/data')", FORBIDDEN)
    assert os.listdir(other) == []


@pytest.mark.only("sqlite")
def test_a_disabled_file_system_is_not_reached_around(lake):
    session = lake.detached()
    session.run("SET disabled_filesystems = 'LocalFileSystem'")
    session.fails(lake.attach_sql(), FORBIDDEN)
    assert not lake.folder.exists()


@pytest.mark.no_inline
def test_awkward_text_is_kept_as_it_is(lake, db, tmp_path):
    for n, text in enumerate(AWKWARD):
        column, value = quote(text), literal(text)
        db.run(f"""
            BEGIN;
            CALL hog_set_commit_info('lake', author := {value}, message := {value}, idempotency_key := {value});
            CREATE TABLE t{n} ({column} VARCHAR DEFAULT {value}, e ENUM({value}), n INT)
                PARTITIONED BY ({column}) SORTED BY ({column}) WITH (dedup_key = {literal(column)});
            COMMENT ON TABLE t{n} IS {value}; COMMENT ON COLUMN t{n}.{column} IS {value};
            INSERT INTO t{n} (e, n) VALUES ({value}, 1), ({value}, 2);
            ALTER TABLE t{n} ALTER {column} SET NOT NULL;
            COMMIT;
            CALL hog_commit_offset('t{n}', {value}, {db.head() + 1})
        """)
    reader = lake.connect()
    for n, text in enumerate(AWKWARD):
        assert reader.rows(f"FROM hog_scan('t{n}', dedup := true) WHERE {quote(text)} = ?", text) == [(text, text, 2)]
    for query in (
        "SELECT comment FROM duckdb_tables()",
        "SELECT comment FROM duckdb_columns() WHERE comment = column_name",
        "SELECT author FROM hog_snapshots('lake') WHERE author = message",
        "SELECT consumer FROM hog_offsets('lake')",
    ):
        assert sorted(reader.column(query)) == sorted(AWKWARD), query
    assert files_outside(lake, tmp_path) == []
    assert len(lake.stored_files()) == len(AWKWARD)


def test_awkward_names_of_objects_stay_text(lake, db, tmp_path):
    for name in map(quote, AWKWARD):
        db.run(f"CREATE SCHEMA {name}; CREATE TABLE {name}.{name} AS SELECT 1 AS i")
    db.run("CALL hog_flush('lake')")
    reader = lake.connect()
    assert [reader.value(f"FROM lake.{name}.{name}") for name in map(quote, AWKWARD)] == [1] * len(AWKWARD)
    assert (files_outside(lake, tmp_path), len(lake.stored_files())) == ([], len(AWKWARD))


def test_the_name_of_a_lake_and_of_its_metadata_schema_may_be_awkward(lake):
    session = lake.detached()
    name = AWKWARD[2] + '"$1{now}'
    options = lake.options + (f", METADATA_SCHEMA {literal(name)}" if lake.catalog == "postgres" else "")
    session.run(f"{lake.attach_sql(options, quote(name))}; CREATE TABLE {quote(name)}.t AS SELECT 1 AS i")
    session.run(f"ALTER TABLE {quote(name)}.t ALTER i SET NOT NULL")
    assert session.column("SELECT row_count FROM hog_tables(?)", name) == [1]


def test_a_nul_is_data_in_a_value_and_refused_in_metadata(lake, db):
    nul = "('a' || chr(0) || 'b')"
    db.run(f"CREATE TABLE t AS SELECT {nul} AS s")
    assert lake.connect().column(f"FROM t WHERE s = {nul}") == ["a\0b"]
    head = db.head()
    for sql in (
        f"CREATE TABLE p PARTITIONED BY (s) AS SELECT {nul} AS s",
        f"CALL hog_commit_offset('t', {nul}, {head})",
        f"CALL hog_add_files('t', {nul})",
        f"ALTER TABLE t SET (dedup_key = {nul})",
        f"FROM hog_scan({nul})",
        f"FROM hog_scan({nul}, 't')",
        f"CALL hog_set_commit_info('lake', author := {nul}); INSERT INTO t VALUES ('c')",
    ):
        db.fails(sql, f"{BAD_INPUT} | NUL character")
    assert db.head() == head
