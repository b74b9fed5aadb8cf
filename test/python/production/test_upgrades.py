"""Lakes that earlier builds made, and lakes restored from a backup, read right and take writes."""

import contextlib
import shutil

import pytest

from harness import Lake
from harness.backup import back_up, restore
from harness.bank import MAINTENANCE, Bank
from harness.earlier_build import as_consumed_by_an_earlier_build
from harness.session import ROOT
from harness.sqllogic import Runner
from harness.upkeep import EXPIRE, violations

KEPT = sorted((ROOT / "test/fixtures").glob("*/contents.slt"))


@pytest.mark.parametrize("contents", KEPT, ids=lambda path: path.parent.name)
def test_a_kept_lake(lake, tmp_path, contents):
    restore(contents.with_name(f"{lake.catalog}.tar.xz"), lake)
    # In format version 1, the marker does not say where the catalog is.
    if lake.catalog == "postgres" and contents.parent.name != "1":
        lake.connect("TAKE_OVER").close()
    # The first release showed a dedup table's stored rows, so its script takes the changelog's upgrade step.
    script = tmp_path / contents.name
    script.write_text(contents.read_text().replace("FROM readings\n", "FROM hog_scan('readings', dedup := false)\n"))
    Runner(script, lake, tmp_path).run()


def test_the_newest_kept_lake_has_every_migration(lake):
    """Fails when a migration is added, until test/fixtures/make_lakes.py has made lakes that use it."""
    restore(KEPT[-1].with_name(f"{lake.catalog}.tar.xz"), lake)
    versions = {(int(path.name[:4]),) for path in (ROOT / "sql" / lake.catalog).glob("*.sql")}
    assert set(lake.metadata("SELECT version FROM hoglake_migration")) == versions


def test_a_view_and_panes_that_counted_duplicates_end_up_right(lake):
    """The first release read a dedup table like any other. So its lake is as if `requests` had always had a key."""
    restore(KEPT[0].with_name(f"{lake.catalog}.tar.xz"), lake)
    lake.metadata("""UPDATE hog_table_version SET properties = '{"dedup_key": "2"}' WHERE name = 'requests'""")
    db = lake.connect()
    window = "SELECT n, slowest FROM hog_window('recent', ending := '2024-01-01 00:20:00+00')"
    assert db.rows("SELECT host, ms FROM requests ORDER BY host") == [(0, 10), (1, 20)]
    assert db.rows(window) == [(2, 20)]
    assert db.rows("FROM totals ORDER BY host") == [(0, 12, 4), (1, 4, 2)]
    assert db.value("SELECT strategy FROM hog_refresh('totals', mode := 'incremental')") == "full"
    assert db.rows("FROM totals ORDER BY host") == [(0, 10, 10), (1, 20, 20)]

    db.run("INSERT INTO requests VALUES ('2024-01-01 00:01:00+00', 1, 5)")
    assert db.value("SELECT strategy FROM hog_refresh('totals', mode := 'incremental')") == "incremental"
    assert db.rows("FROM totals ORDER BY host") == [(0, 10, 10), (1, 5, 5)]
    for upkeep in ("SELECT 1", "CALL hog_compact('lake')", "CALL hog_maintain('lake')"):
        db.run(upkeep)
        assert db.rows(window) == lake.connect().rows(window) == [(2, 10)]
    assert violations(db) == {}


def test_files_that_the_first_release_deduplicated_are_not_ranked_again(lake):
    restore(KEPT[0].with_name(f"{lake.catalog}.tar.xz"), lake)
    deduplicated = lake.metadata("SELECT data_file_id, rule FROM hoglake_deduped_file")
    assert lake.connect("READ_ONLY").rows("FROM readings ORDER BY host") == [("a", 2, 20), ("b", 2, 40)]
    db = lake.connect()
    assert lake.metadata("SELECT data_file_id, rule FROM hoglake_distinct_file") == deduplicated != []
    assert db.rows("SELECT duplicates_removed FROM hog_compact('readings')") == [(1,)]


@pytest.mark.parametrize("upkeep", ["SELECT 1", f"CALL hog_compact('t'); CALL {EXPIRE}"], ids=["as left", "compacted"])
def test_a_consumer_that_was_given_duplicates_is_given_their_deletes_until_it_moves_on(lake, db, upkeep):
    db.run("CREATE TABLE t (k INTEGER, v VARCHAR) WITH (dedup_key = 'k')")
    db.run("INSERT INTO t VALUES (1, 'hidden a'), (2, 'hidden b'), (3, 'c'); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    offset = db.head()
    db.run(f"CALL hog_commit_offset('t', 'old', {offset})")
    as_consumed_by_an_earlier_build(lake)
    db.run(f"CALL hog_commit_offset('t', 'new', {offset})")

    def consume(consumer, more=""):
        return db.rows(f"SELECT change_type, v FROM hog_consume('t', '{consumer}'{more}) ORDER BY ALL")

    duplicates, changes = [("delete", "hidden a"), ("delete", "hidden b")], [("delete", "a"), ("insert", "a2")]
    assert (consume("old"), consume("new")) == (duplicates, [])
    db.run(f"INSERT INTO t VALUES (1, 'a2'); {upkeep}")
    assert (consume("old"), consume("new")) == (sorted(duplicates + changes), changes)
    assert consume("old", ", resync := true") == [("insert", "a2"), ("insert", "b"), ("insert", "c")]
    for ending, left in [("ROLLBACK", sorted(duplicates + changes)), ("COMMIT", changes)]:
        db.run(f"BEGIN; CALL hog_commit_offset('t', 'old', {offset})")
        assert consume("old") == changes
        db.run(ending)
        assert consume("old") == left


def test_an_offset_that_an_earlier_build_moved_last_counts_as_its_own(lake, db):
    db.run("CREATE TABLE t (k INTEGER, v VARCHAR) WITH (dedup_key = 'k'); INSERT INTO t VALUES (1, 'hidden')")
    db.run(f"CALL hog_commit_offset('t', 'job', {db.head()}); INSERT INTO t VALUES (1, 'shown')")
    lake.metadata("UPDATE hog_consumer_offset SET committed_snapshot = ?", db.head())
    assert db.rows("SELECT change_type, v FROM hog_consume('t', 'job')") == [("delete", "hidden")]
    db.run("CALL hog_drop_consumer('lake', 'job')")
    assert lake.metadata("SELECT * FROM hoglake_distinct_offset") == []


def test_a_backup_restores(lake, db, tmp_path):
    bank = Bank(db)
    bank.pay()
    db.run("; ".join(MAINTENANCE))
    bank.pay()
    db.close()
    back_up(lake, tmp_path / "backup.tar.xz")
    shutil.rmtree(lake.folder)
    with contextlib.closing(Lake(lake.catalog, tmp_path / "restored")) as restored:
        restore(tmp_path / "backup.tar.xz", restored)
        bank.session = restored.connect("TAKE_OVER" if lake.catalog == "postgres" else None)
        bank.pay()
        bank.session.run("; ".join(MAINTENANCE))
        bank.audit()


@pytest.mark.only("sqlite")
def test_a_catalog_copied_while_attached_fits_the_files_copied_later(lake, db, tmp_path):
    bank = Bank(db)
    bank.pay()
    copy = Lake("sqlite", tmp_path / "copy")
    copy.folder.mkdir()
    lake.metadata("VACUUM INTO ?", str(copy.sqlite_file))
    db.run(f"{bank.transfer()[1]}; CALL hog_compact('lake')")
    shutil.copytree(lake.data_path, copy.data_path)
    with contextlib.closing(copy):
        bank.session = copy.connect()
        bank.pay()
        bank.session.run("CALL hog_cleanup('lake', orphans := true, older_than := now())")
        bank.audit()
        assert copy.metadata("PRAGMA journal_mode") == [("wal",)]
