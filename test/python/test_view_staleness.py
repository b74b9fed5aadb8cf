"""A view or window notices when its answer changes though no row of a source does."""

import shutil

import pytest

from harness import Lake, literal

TABLE = """CREATE TABLE t (ts TIMESTAMP, a INTEGER, b INTEGER);
    INSERT INTO t VALUES ('2024-01-01 00:10', 1, 10); INSERT INTO t VALUES ('2024-01-01 00:20', 2, 20)"""
WINDOW = "SELECT * EXCLUDE (window_start, window_end) FROM hog_window('w', ending := '2024-01-01 02:00:00+00')"


def create_window(db, query):
    db.run(
        f"CALL hog_create_window('w', {literal(query)}, time_column := 'ts', lookback := INTERVAL 2 HOUR, "
        "every := INTERVAL 1 HOUR)"
    )


def assert_catches_up(db, query):
    assert db.rows("FROM m ORDER BY ALL") != db.rows(f"FROM ({query}) ORDER BY ALL")
    assert db.value("SELECT stale FROM hog_materialized_views('lake')")
    assert db.value("SELECT strategy FROM hog_refresh('m', mode := 'incremental')") == "full"
    assert db.rows("FROM m ORDER BY ALL") == db.rows(f"FROM ({query}) ORDER BY ALL")
    assert db.value("SELECT strategy FROM hog_refresh('m')") == "skipped"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(x) AS n FROM v",
        "SELECT sum(x - y) AS n FROM v",
        "SELECT median(x) AS n FROM v",
        "SELECT sum(x) AS n FROM above",
        "SELECT x FROM v ORDER BY x LIMIT 1",
    ],
)
def test_the_column_list_of_a_plain_view_is_swapped(lake, db, query):
    db.run(f"{TABLE}; CREATE VIEW v(ts, x, y) AS FROM t; CREATE VIEW above AS FROM v")
    db.run(f"CREATE MATERIALIZED VIEW m AS {query}")
    create_window(db, query)
    assert db.rows(WINDOW) == db.rows(query)
    lake.connect().run("CREATE OR REPLACE VIEW v(ts, y, x) AS FROM t")
    assert_catches_up(db, query)
    assert db.rows(WINDOW) == db.rows(query)


def test_a_plain_view_that_is_replaced_by_itself_is_no_change_under_any_attach_name(lake, db):
    db.run(f"{TABLE}; CREATE VIEW v(ts, x) AS FROM t")
    db.run("CREATE MATERIALIZED VIEW m AS SELECT median(x) FROM v")
    db.run("CREATE OR REPLACE VIEW v(ts, x) AS FROM t")
    other = lake.detached()
    other.run(lake.attach_sql(alias="other"))
    assert other.value("SELECT strategy FROM hog_refresh('other.m')") == "skipped"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a, _hog_file AS seen FROM t",
        "SELECT a, T._HOG_POSITION AS seen FROM t",
        "SELECT max(_hog_snapshot) AS seen FROM t",
        "SELECT count(DISTINCT _hog_file.lower()) AS seen FROM t",
        "SELECT count(*) AS seen FROM t JOIN t AS other USING (_hog_file)",
        "FROM first_rows",
    ],
)
def test_a_source_is_compacted_under_a_virtual_column(db, query):
    db.run(f"{TABLE}; CREATE VIEW first_rows AS SELECT a FROM t WHERE _hog_position = 0")
    db.run(f"CREATE MATERIALIZED VIEW m AS {query}")
    assert db.value("SELECT strategy FROM hog_refresh('m')") == "skipped"
    db.run("CALL hog_compact('t')")
    assert_catches_up(db, query)


def test_compaction_keeps_row_ids(db):
    db.run(f"{TABLE}; CREATE MATERIALIZED VIEW m AS SELECT a, rowid AS id FROM t; CALL hog_compact('t')")
    assert db.value("SELECT strategy FROM hog_refresh('m')") == "skipped"


def test_an_ordinary_column_of_such_a_name_is_refreshed_incrementally(db):
    db.run("CREATE TABLE t AS SELECT 1 AS _hog_file; CREATE MATERIALIZED VIEW m AS SELECT sum(_hog_file) FROM t")
    db.run("INSERT INTO t VALUES (2); CALL hog_compact('t')")
    assert db.value("SELECT strategy FROM hog_refresh('m', mode := 'incremental')") == "incremental"
    assert db.value("FROM m") == 3


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(rowid) FROM (SELECT a + 5 AS rowid FROM t WHERE rowid > 0)",
        "SELECT a + 5 AS rowid, rowid + 1 AS seen FROM t",
        "SELECT a // 10 AS rowid, count(*) FROM t GROUP BY a // 10 HAVING max(rowid) > 0",
        "SELECT count(*) FROM (SELECT a AS rowid FROM t) WHERE EXISTS (FROM t WHERE a = rowid)",
    ],
)
def test_a_virtual_column_comes_before_an_alias_as_in_the_plain_query(db, query):
    db.run(f"{TABLE}; CREATE MATERIALIZED VIEW m AS {query}")
    db.run("INSERT INTO t (a) VALUES (3); CALL hog_refresh('m', mode := 'incremental')")
    assert sorted(db.rows("FROM m")) == sorted(db.rows(query))


@pytest.mark.parametrize("column", ["rowid", "_hog_snapshot"])
def test_a_commit_gives_virtual_columns_their_lasting_values(db, column):
    query = f"SELECT a, {column} AS seen FROM t"
    db.run(f"{TABLE}; CREATE MATERIALIZED VIEW m AS {query}")
    db.run("BEGIN; INSERT INTO t (a) VALUES (3); CALL hog_refresh('m')")
    assert db.value("SELECT strategy FROM hog_refresh('m')") == "skipped"
    db.run("COMMIT")
    assert_catches_up(db, query)


@pytest.mark.only("sqlite")
def test_a_lake_is_moved_under_its_file_names(lake, db, tmp_path):
    query = "SELECT _hog_file AS path FROM t"
    db.run(f"{TABLE}; CREATE MATERIALIZED VIEW m AS {query}")
    db.close()
    shutil.move(lake.folder, tmp_path / "moved")
    moved = Lake("sqlite", tmp_path / "moved")
    try:
        assert_catches_up(moved.connect(), query)
    finally:
        moved.close()


def test_a_named_type_in_a_cast_is_redefined(db):
    db.run(f"{TABLE}; CREATE TYPE memory.amount AS INTEGER")
    db.run("CREATE MATERIALIZED VIEW m AS SELECT sum((a / 4)::memory.amount)::DOUBLE FROM t")
    db.run("DROP TYPE memory.amount; CREATE TYPE memory.amount AS DOUBLE; CALL hog_refresh('m')")
    assert db.value("FROM m") == 0.75
