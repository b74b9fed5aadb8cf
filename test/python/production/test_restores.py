"""A catalog that is restored gives out its snapshot ids again. No attached process may mistake one for the other."""

import random
import shutil
import subprocess

import pytest

from harness import CONFLICT, Lake
from harness.backup import restore
from harness.copies import dump_catalog, restore_catalog
from harness.servers import program
from harness.session import ROOT
from harness.workload import seeds

ROWS = "SELECT i FROM t ORDER BY i"


@pytest.fixture
def backup(lake, db, tmp_path):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    dump_catalog(lake, tmp_path / "backup")
    return tmp_path / "backup"


@pytest.mark.parametrize("later_commits", [0, 1, 2])
@pytest.mark.parametrize("expiry", [False, True])
def test_the_cache_is_dropped(lake, db, backup, later_commits, expiry):
    db.run("INSERT INTO t VALUES (2)")
    assert db.column(ROWS) == [1, 2]
    restore_catalog(backup, lake)
    other, rows = lake.connect(), [1, 3, 5][: later_commits + 1]
    for i in rows[1:]:
        other.run(f"INSERT INTO t VALUES ({i})")
    if expiry:
        other.run("CALL hog_expire('lake', older_than := now())")
    assert db.column(ROWS) == rows
    assert db.value("DELETE FROM t WHERE i % 2 = 0") == 0
    assert other.column(ROWS) == rows


def test_a_writer_that_never_read_its_own_commit(lake, db, backup):
    db.run("FROM t; INSERT INTO t VALUES (2)")
    restore_catalog(backup, lake)
    lake.connect().run("INSERT INTO t VALUES (3)")
    assert db.column(ROWS) == [1, 3]


@pytest.mark.only("sqlite")
def test_a_folder_that_is_put_back(lake, db, tmp_path):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    shutil.copytree(lake.folder, tmp_path / "backup")
    db.run("INSERT INTO t VALUES (2); FROM t")
    shutil.rmtree(lake.folder)
    shutil.copytree(tmp_path / "backup", lake.folder)
    lake.run_in_processes(["INSERT INTO t VALUES (3)"])
    db.run("INSERT INTO t VALUES (4)")
    assert db.column(ROWS) == [1, 3, 4]
    db.close()
    assert lake.connect().column(ROWS) == [1, 3, 4]


@pytest.mark.parametrize("noticed_by", ["the transaction", "another connection"])
@pytest.mark.parametrize(
    ("before", "after"),
    [("DELETE FROM t WHERE i = 2", "COMMIT"), ("INSERT INTO t VALUES (4)", "COMMIT"), ("FROM t", "FROM u")],
)
def test_an_open_transaction_is_a_conflict(lake, db, backup, noticed_by, before, after):
    lake.connect().run("INSERT INTO t VALUES (2); CREATE TABLE u AS SELECT 'old' AS s")
    db.run(f"BEGIN; {before}")
    restore_catalog(backup, lake)
    lake.connect().run("INSERT INTO t VALUES (3); CREATE TABLE u AS SELECT 'new' AS s")
    if noticed_by == "another connection":
        assert db.connect().column(ROWS) == [1, 3]
    db.fails(after, CONFLICT, "restored or failed over")
    if after != "COMMIT":
        db.run("ROLLBACK")
    assert (db.column(ROWS), db.column("FROM u")) == ([1, 3], ["new"])


def test_a_pinned_snapshot_keeps_its_meaning_or_fails(lake, db, backup):
    kept = lake.connect(f"SNAPSHOT_VERSION {db.head()}")
    db.run("INSERT INTO t VALUES (2)")
    lost = lake.connect(f"SNAPSHOT_VERSION {db.head()}")
    assert (kept.column(ROWS), lost.column(ROWS)) == ([1], [1, 2])
    restore_catalog(backup, lake)
    db.run("INSERT INTO t VALUES (3)")
    assert kept.column(ROWS) == [1]
    lost.fails(ROWS, "no longer has the snapshot")


@pytest.mark.parametrize("seed", seeds(1))
def test_two_histories_of_the_same_shape(lake, db, backup, seed):
    """Each history gives the same ids to other tables, views and rows. `db` must see what a new attach sees."""
    chance = random.Random(seed)
    reads = [
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_catalog = 'lake' ORDER BY ALL",
        *(f"FROM {name} ORDER BY ALL" for name in ("t", "v", "m", "hog_changes('t', 2, 4)", "t AT (VERSION => 3)")),
        "SELECT * EXCLUDE (window_start, window_end) FROM hog_window('w', ending := TIMESTAMP '2030-01-01 01:00')",
    ]
    for _ in range(3):
        n, other = chance.randrange(10**6), lake.connect()
        other.run(f"""
            INSERT INTO t VALUES ({n}); ALTER TABLE t ADD COLUMN c{n} INTEGER DEFAULT {n};
            CREATE TABLE e AS SELECT TIMESTAMP '2030-01-01 00:30' AS ts, {n} AS x, 0 AS y{n};
            CREATE VIEW v AS SELECT {n} AS v{n}; CREATE MATERIALIZED VIEW m AS SELECT sum(i) + {n} AS s FROM t;
            CALL hog_create_window('w', 'SELECT sum(x) + {n} AS s FROM e', time_column := 'ts',
                lookback := INTERVAL 1 HOUR, every := INTERVAL 1 MINUTE)
        """)
        for _ in range(3):
            assert [db.rows(read) for read in reads] == [other.rows(read) for read in reads]
        restore_catalog(backup, lake)


@pytest.mark.only("postgres")
def test_nothing_is_read_or_removed_while_a_dump_is_being_loaded(lake, db, backup):
    lake.metadata("DROP SCHEMA public CASCADE; CREATE SCHEMA public")

    def load(*options):
        subprocess.run([program("pg_restore"), *options, "--dbname", lake.conninfo, backup], check=True)

    load("--section=pre-data")
    load("--data-only", "--table=hog_catalog", "--table=hoglake_catalog", "--table=hoglake_ownership")
    for statement in ("FROM t", "CALL hog_cleanup('lake', orphans := true, older_than := now())"):
        db.fails(statement, "a restore has not finished")
    restore_catalog(backup, lake)
    assert db.column(ROWS) == [1]


def test_a_backup_from_before_an_upgrade(lake, tmp_path):
    restore(ROOT / f"test/fixtures/1/{lake.catalog}.tar.xz", lake)
    dump_catalog(lake, tmp_path / "backup")
    db = lake.connect()
    tables = db.rows("FROM hog_tables('lake')")
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    restore_catalog(tmp_path / "backup", lake)
    assert db.rows("FROM hog_tables('lake')") == tables
    db.fails("CREATE TABLE t AS SELECT 2 AS i", "older backup", "attach it again")
    lake.connect().run("CREATE TABLE t AS SELECT 3 AS i")
    db.run("INSERT INTO t VALUES (4)")
    assert db.column(ROWS) == [3, 4]


def test_a_reader_that_attached_before_hoglakes_own_tables_existed(lake, db):
    """Such is a catalog that only the service has written to."""
    db.run("CREATE TABLE t (i INTEGER)")
    db.close()
    listing = (
        "sqlite_schema WHERE type = 'table' AND"
        if lake.catalog == "sqlite"
        else "(SELECT tablename AS name FROM pg_tables) t WHERE"
    )
    for (table,) in lake.metadata(f"SELECT name FROM {listing} name LIKE 'hoglake_%' AND name <> 'hoglake_catalog'"):
        lake.metadata(f"DROP TABLE {table}" + " CASCADE" * (lake.catalog == "postgres"))
    lake.metadata("DROP TABLE hoglake_catalog")
    (lake.data_path / "hoglake-owner.json").unlink()
    reader = lake.connect("READ_ONLY")
    assert reader.rows("FROM t") == []
    lake.connect().run("""
        INSERT INTO t VALUES (1); ALTER TABLE t ADD COLUMN "a b" INTEGER DEFAULT 7;
        CREATE VIEW v (x, y) AS FROM t; CREATE MATERIALIZED VIEW m AS SELECT sum(i) FROM t
    """)
    assert reader.rows('SELECT i, "a b" FROM t') == reader.rows("SELECT x, y FROM v") == [(1, 7)]
    assert reader.value("SELECT count(*) FROM hog_materialized_views('lake')") == 1
    lake.metadata("INSERT INTO hoglake_feature SELECT catalog_id, 'future', 'reader' FROM hog_catalog")
    reader.fails("FROM t", "future")


@pytest.mark.only("postgres")
def test_a_refused_attach_leaves_an_empty_database_empty(lake, db, tmp_path):
    """As when a job starts between `createdb` and the loading of a dump."""
    empty = lake.closing(Lake("postgres", tmp_path / "empty"))
    empty.detached().fails(empty.attach_sql(lake.options), "overlaps")
    assert empty.metadata("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


@pytest.mark.parametrize(
    "missing", ["hog_column", "hog_data_file", "hog_table", "hog_table_stats", "hog_table_version"]
)
def test_a_catalog_that_was_restored_in_part_removes_no_orphans(lake, db, missing):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    db.close()
    files = lake.stored_files()
    lake.metadata(f"DELETE FROM {missing}")
    sweep = "CALL hog_cleanup('lake', orphans := true, older_than := now())"
    lake.connect().fails(sweep, "incomplete", missing, "restore it again")
    assert lake.stored_files() == files
