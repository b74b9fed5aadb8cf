"""One catalog owns a data path. Its copies read, and can neither write nor remove until they take over."""

import contextlib
import json
import os
import shutil
import signal

import pytest

from harness import Lake, literal
from harness.backup import restore
from harness.bank import MAINTENANCE, Bank
from harness.copies import copy_catalog, dump_catalog, restore_catalog
from harness.relay import Relay
from harness.servers import LOOPBACK
from harness.session import ROOT
from harness.shell import DiedError
from harness.standby import on_hosts, primary_and_standby

pytestmark = pytest.mark.no_inline

ROWS = "SELECT i FROM t ORDER BY i"
NOT_THE_OWNER = ("does not own the data path", "TAKE_OVER")
CLEAN_UP = (
    "CALL hog_expire('lake', older_than := now()); CALL hog_cleanup('lake', orphans := true, older_than := now())"
)
WRITES = [
    "INSERT INTO t VALUES (9)",
    "DELETE FROM t WHERE i = 1",
    "TRUNCATE t",
    "DROP TABLE t",
    "CREATE TABLE u (i INTEGER)",
    "CREATE VIEW v AS FROM t",
    "SET VARIABLE s = (FROM hog_current_snapshot('lake')); CALL hog_commit_offset('t', 'reader', getvariable('s'))",
    "CALL hog_set_retention('lake', INTERVAL 1 SECOND)",
    "CALL hog_compact('t')",
    "CALL hog_expire('lake', older_than := now())",
    "CALL hog_cleanup('lake', older_than := now())",
    "CALL hog_cleanup('lake', orphans := true, older_than := now())",
    "CALL hog_maintain('lake')",
    "CALL hog_export_iceberg('t')",
    "CHECKPOINT lake",
]


@pytest.fixture
def lake(lake, tmp_path):
    """The files are outside the folder of a SQLite catalog too."""
    lake.data_path = tmp_path / "files"
    lake.data_location = str(lake.data_path)
    lake.options = f"DATA_PATH {literal(lake.data_path)}"
    return lake


def fill(db):
    db.run("CREATE TABLE t AS FROM range(1, 3) r(i); INSERT INTO t VALUES (3); DELETE FROM t WHERE i = 2")
    return db


def assert_sound(db, rows):
    assert db.column(ROWS) == rows
    assert db.rows("FROM hog_verify('lake', files := true) WHERE violations > 0") == []


def test_a_copy_reads_and_changes_nothing(lake, db, tmp_path):
    fill(db).run("CREATE TABLE gone AS SELECT 1; DROP TABLE gone; CALL hog_expire('lake', older_than := now())")
    copy = copy_catalog(lake, tmp_path / "staging")
    db.run("INSERT INTO t VALUES (4)")
    before = {path: path.read_bytes() for path in lake.stored_files("") if path.is_file()}
    staging = copy.connect()
    for write in WRITES:
        staging.fails(write, "Permission Error", *NOT_THE_OWNER)
    assert {path: path.read_bytes() for path in lake.stored_files("") if path.is_file()} == before
    assert_sound(staging, [1, 3])
    db.run(f"INSERT INTO t VALUES (5); {CLEAN_UP}")
    assert_sound(db, [1, 3, 4, 5])


def test_the_former_owner_stops_even_in_mid_transaction(lake, db, tmp_path):
    fill(db).run("BEGIN; INSERT INTO t VALUES (4)")
    taker = copy_catalog(lake, tmp_path / "new").connect("TAKE_OVER")
    db.fails("COMMIT", *NOT_THE_OWNER)
    for session in (db, lake.connect()):
        for write in WRITES:
            session.fails(write, *NOT_THE_OWNER)
    taker.run(f"INSERT INTO t VALUES (5); {CLEAN_UP}")
    assert_sound(taker, [1, 3, 5])

    back = lake.connect("TAKE_OVER")
    taker.fails("INSERT INTO t VALUES (6)", *NOT_THE_OWNER)
    db.run("INSERT INTO t VALUES (7)")
    assert_sound(back, [1, 3, 7])


def test_taking_over_on_s3_stops_an_owner_that_has_just_written(s3_lake, tmp_path):
    db = fill(s3_lake.connect())
    copy = copy_catalog(s3_lake, tmp_path / "new")
    copy.connect().fails("INSERT INTO t VALUES (9)", *NOT_THE_OWNER)
    db.run("INSERT INTO t VALUES (4)")
    taker = copy.connect("TAKE_OVER")
    for write in ("INSERT INTO t VALUES (5)", "DROP TABLE t", CLEAN_UP):
        db.fails(write, *NOT_THE_OWNER)
    taker.run(f"INSERT INTO t VALUES (6); {CLEAN_UP}")
    assert_sound(taker, [1, 3, 6])


def test_a_takeover_that_dies_leaves_no_second_owner(lake, db, tmp_path):
    fill(db)
    copy = copy_catalog(lake, tmp_path / "new")
    with pytest.raises(DiedError):
        copy.shell({"HOGLAKE_FAILPOINTS": "takeover.after_marker=abort"}, attach=False).run(
            copy.attach_sql("TAKE_OVER")
        )
    db.fails("DROP TABLE t", *NOT_THE_OWNER)
    copy.connect().fails("DROP TABLE t", *NOT_THE_OWNER)
    taker = copy.connect("TAKE_OVER")
    taker.run("INSERT INTO t VALUES (4)")
    assert_sound(taker, [1, 3, 4])


def test_a_copy_with_its_own_files_leaves_the_original_alone(lake, db, tmp_path):
    bank, files = Bank(db), tmp_path / "staging files [1]"
    bank.pay()
    added = lake.data_path / "added.parquet"
    fill(db).run(f"COPY (SELECT 4::BIGINT AS i) TO {literal(added)}; CALL hog_add_files('t', {literal(added)})")
    db.run("CREATE TABLE gone AS SELECT 1; DROP TABLE gone; CALL hog_expire('lake', older_than := now())")
    copy = copy_catalog(lake, tmp_path / "staging")
    shutil.copytree(lake.data_path, files)
    originals, earlier = lake.stored_files(""), copy.connect()

    bank.session = staging = copy.connect(f"TAKE_OVER, DATA_PATH {literal(files)}")
    assert all(path.startswith(str(files)) for path in staging.column("SELECT path FROM hog_files('t')"))
    assert staging.column(f"SELECT status FROM hog_add_files('t', {literal(files / added.name)})") == ["skipped"]
    bank.pay()
    staging.run(f"DROP TABLE t; {'; '.join(MAINTENANCE)}; {CLEAN_UP}")
    bank.audit()
    assert (files / added.name).exists()
    assert not list(files.glob("data/main/t/*"))
    earlier.fails("FROM t", "have moved to", "attach again")

    assert lake.stored_files("") == originals
    db.run("INSERT INTO t VALUES (5)")
    assert_sound(db, [1, 3, 4, 5])


def test_files_that_have_not_all_moved(lake, db, tmp_path):
    fill(db)
    moved = tmp_path / "moved"
    take_over = lake.attach_sql(f"TAKE_OVER, DATA_PATH {literal(moved)}")
    lake.detached().fails(take_over, "no such folder")
    shutil.copytree(lake.data_path, moved)
    lake.detached().fails(lake.attach_sql(f"DATA_PATH {literal(moved)}"), "TAKE_OVER")
    for file in (*moved.rglob("*.parquet"), *moved.rglob("*.puffin")):
        whole = file.read_bytes()
        file.unlink()
        lake.detached().fails(take_over, file.name, "is missing")
        file.write_bytes(whole[:-1])
        lake.detached().fails(take_over, file.name, f"not {len(whole)}")
        file.write_bytes(whole)
    assert_sound(db, [1, 3])
    shutil.rmtree(lake.data_path)
    after = lake.connect(f"TAKE_OVER, DATA_PATH {literal(moved)}")
    assert after.column("FROM t AT (VERSION => 2) ORDER BY i") == [1, 2]
    assert_sound(after, [1, 3])


def test_another_lakes_data_path_cannot_be_taken(lake, db, tmp_path):
    other = lake.closing(Lake(lake.catalog, tmp_path / "other"))
    fill(other.connect())
    for path, cause in [(other.data_path, "belong to another lake"), (other.data_path / "data", "overlaps")]:
        lake.detached().fails(lake.attach_sql(f"TAKE_OVER, DATA_PATH {literal(path)}"), cause)
    lake.detached().fails(lake.attach_sql("TAKE_OVER, READ_ONLY"), "TAKE_OVER", "READ_ONLY")
    other.connect().run("INSERT INTO t VALUES (4)")


def test_a_restore_in_place_needs_no_takeover(lake, db, tmp_path):
    fill(db)
    dump_catalog(lake, tmp_path / "filled")
    for _ in range(2):
        db.run("INSERT INTO t VALUES (4)")
        restore_catalog(tmp_path / "filled", lake)
        lake.connect().run("INSERT INTO t VALUES (5)")
        assert_sound(db, [1, 3, 5])


def test_the_first_writable_attach_of_an_earlier_lake_becomes_its_owner(catalog, tmp_path):
    with contextlib.closing(Lake(catalog, tmp_path / "lake")) as lake:
        restore(ROOT / f"test/fixtures/1/{catalog}.tar.xz", lake)
        copy = copy_catalog(lake, tmp_path / "copy")
        if catalog == "sqlite":
            (copy.folder / "data").symlink_to(lake.data_path)
        copy.connect("READ_ONLY")
        assert "home" not in json.loads((lake.data_path / "hoglake-owner.json").read_text())
        lake.connect().close()
        copy.connect().fails("CREATE TABLE new AS SELECT 1", *NOT_THE_OWNER)
        lake.connect().run("CREATE TABLE new AS SELECT 1")


@pytest.mark.parametrize("replacement", ["nothing", "an empty mount point"])
def test_a_missing_data_path_is_not_created_again(lake, db, tmp_path, replacement):
    fill(db).run("CREATE TABLE gone AS SELECT 1; DROP TABLE gone; CALL hog_expire('lake', older_than := now())")
    lake.data_path.rename(tmp_path / "unmounted")
    if replacement != "nothing":
        lake.data_path.mkdir()
    for session in (db, lake.connect()):
        for write in ("INSERT INTO t VALUES (4)", "CREATE TABLE u AS SELECT 1", "DROP TABLE t", CLEAN_UP):
            session.fails(write, str(lake.data_path), "Mount or restore it")
    assert not lake.stored_files("")
    assert lake.data_path.exists() == (replacement != "nothing")
    os.rename(tmp_path / "unmounted", lake.data_path)
    db.run("INSERT INTO t VALUES (4)")
    assert db.value("SELECT removed FROM hog_cleanup('lake', older_than := now())") == 1
    assert_sound(db, [1, 3, 4])


def test_a_data_path_that_goes_during_a_transaction(lake, db, tmp_path):
    fill(db).run("BEGIN; INSERT INTO t VALUES (4)")
    (lake.data_path / "hoglake-owner.json").unlink()
    db.fails("COMMIT", "hoglake-owner.json")
    (lake.data_path / "hoglake-owner.json").write_text("{")
    db.fails("INSERT INTO t VALUES (4)", "damaged", "TAKE_OVER")
    lake.connect("TAKE_OVER")
    db.run("INSERT INTO t VALUES (5)")
    assert_sound(db, [1, 3, 5])


def test_a_lake_that_is_deleted_and_made_again(lake, db):
    fill(db)
    shutil.rmtree(lake.data_path)
    if lake.catalog == "sqlite":
        shutil.rmtree(lake.folder)
    else:
        lake.metadata("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    new = fill(lake.connect())
    for statement in ("INSERT INTO t VALUES (4)", "FROM t"):
        db.fails(statement, "replaced by another lake")
    db.close()
    new.run("INSERT INTO t VALUES (5)")
    assert_sound(lake.connect(), [1, 3, 5])


@pytest.mark.only("sqlite")
class TestFolders:
    @staticmethod
    def at(lake, folder):
        return lake.closing(Lake("sqlite", folder)).connect()

    def test_a_renamed_folder_is_the_owner_and_a_copied_one_is_not(self, lake, db, tmp_path):
        fill(db).close()
        shutil.copytree(lake.folder, tmp_path / "copied")
        lake.folder.rename(tmp_path / "renamed")
        self.at(lake, tmp_path / "copied").fails("DROP TABLE t", *NOT_THE_OWNER, str(lake.folder))
        self.at(lake, tmp_path / "renamed").run("INSERT INTO t VALUES (4)")
        shutil.copytree(tmp_path / "copied", lake.folder)
        lake.connect().fails("DROP TABLE t", *NOT_THE_OWNER, "renamed")

    @pytest.mark.parametrize("data_path", [None, "inside/files"])
    def test_a_folder_copied_with_its_data_is_a_lake_of_its_own(self, lake, tmp_path, data_path):
        db = fill(lake.connect(f"DATA_PATH {literal(lake.folder / data_path)}" if data_path else ""))
        shutil.copytree(lake.folder, tmp_path / "copied")
        copy = self.at(lake, tmp_path / "copied")
        copy.run(f"DROP TABLE t; {CLEAN_UP}")
        assert not list((tmp_path / "copied").rglob("*.parquet"))
        db.run("INSERT INTO t VALUES (4)")
        assert_sound(db, [1, 3, 4])

    def test_a_copy_of_a_link_to_the_data_is_not(self, lake, tmp_path):
        fill(lake.connect("")).close()
        (lake.folder / "data").rename(tmp_path / "bigger disk")
        (lake.folder / "data").symlink_to(tmp_path / "bigger disk")
        shutil.copytree(lake.folder, tmp_path / "copied", symlinks=True)
        self.at(lake, tmp_path / "copied").fails("DROP TABLE t", *NOT_THE_OWNER)
        lake.connect("").run("INSERT INTO t VALUES (4)")


@pytest.mark.only("postgres")
class TestServers:
    @pytest.fixture
    def servers(self, catalog, tmp_path):
        """A lake on a primary, with a standby that has all of it."""
        with primary_and_standby() as (primary, standby):
            lake = Lake(catalog, tmp_path / "lake", server=primary.conninfo)
            with contextlib.closing(lake):
                yield lake, primary, standby

    @staticmethod
    def through(lake, *ports):
        lake.location = f"postgres:{on_hosts(lake.conninfo, *ports)}"
        return lake.connect()

    def test_a_failover_behind_one_location(self, servers):
        lake, primary, standby = servers
        db = fill(self.through(lake, primary.port, standby.port))
        standby.fall_behind()
        db.run("INSERT INTO t VALUES (4)")
        assert db.column(ROWS) == [1, 3, 4]
        primary.stop(signal.SIGQUIT)
        standby.promote()
        lake.connect().run("INSERT INTO t VALUES (5)")
        assert db.column(ROWS) == [1, 3, 5]
        db.run(f"DELETE FROM t WHERE i % 2 = 0; INSERT INTO t VALUES (6); {CLEAN_UP}")
        assert_sound(db, [1, 3, 5, 6])
        primary.start()
        lake.connect().fails("DROP TABLE t", *NOT_THE_OWNER)

    def test_a_failover_to_a_new_location(self, servers):
        lake, primary, standby = servers
        fill(lake.connect()).close()
        standby.catch_up()
        primary.stop(signal.SIGQUIT)
        standby.promote()
        db = self.through(lake, standby.port)
        db.run("INSERT INTO t VALUES (4)")
        primary.start()
        self.through(lake, primary.port).fails("DROP TABLE t", *NOT_THE_OWNER)
        assert_sound(db, [1, 3, 4])

    def test_a_physical_copy_beside_its_primary(self, servers):
        lake, _, standby = servers
        db = fill(lake.connect())
        standby.fall_behind()
        standby.stop()
        (standby.home.path / "data/standby.signal").unlink()
        standby.start()
        staging = self.through(lake, standby.port)
        staging.fails("DROP TABLE t", *NOT_THE_OWNER)
        db.run("INSERT INTO t VALUES (4)")
        lake.connect("TAKE_OVER")
        db.fails("INSERT INTO t VALUES (5)", *NOT_THE_OWNER)

    def test_a_promoted_copy_stops_when_its_primary_is_seen_to_run(self, servers):
        lake, _, standby = servers
        db = fill(lake.connect())
        standby.fall_behind()
        standby.promote()
        staging = self.through(lake, standby.port)
        staging.run("DROP TABLE t")
        db.run("INSERT INTO t VALUES (4)")
        staging.fails(CLEAN_UP, *NOT_THE_OWNER)
        assert_sound(db, [1, 3, 4])

    def test_a_promoted_copy_removes_nothing_whether_or_not_its_primary_answers(self, servers):
        lake, primary, standby = servers
        fill(lake.connect()).close()
        standby.catch_up()
        standby.promote()
        staging, files = self.through(lake, standby.port), lake.stored_files()
        staging.run("DROP TABLE t")
        staging.fails(CLEAN_UP, "cannot remove orphans", f":{primary.port}", "TAKE_OVER")
        primary.stop()
        errors = staging.value("SELECT errors FROM hog_cleanup('lake', older_than := now())")
        assert all(f":{primary.port}" in error and "TAKE_OVER" in error for error in errors)
        assert (len(errors) >= len(files) > 0, lake.stored_files()) == (True, files)
        lake.connect("TAKE_OVER").run(CLEAN_UP)
        assert not lake.stored_files()
        primary.start()

    def test_another_route_to_the_same_server_also_after_a_restart(self, servers):
        lake, primary, _ = servers
        fill(lake.connect())
        with contextlib.closing(Relay(LOOPBACK, primary.port)) as relay:
            self.through(lake, relay.port).run("INSERT INTO t VALUES (4)")
            primary.stop()
            primary.start()
            self.through(lake, relay.port).run("INSERT INTO t VALUES (5)")
        assert_sound(self.through(lake, primary.port), [1, 3, 4, 5])

    def test_a_database_that_is_swapped_for_a_copy_under_an_attached_process(self, lake, db, tmp_path):
        """The name is what makes the owner, so the one that was renamed away is now the copy."""
        fill(db)
        copy = copy_catalog(lake, tmp_path / "copy")
        names = [place.metadata("SELECT current_database()")[0][0] for place in (lake, copy)]
        admin = lake.closing(Lake("postgres", tmp_path / "admin")).metadata
        admin("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = ANY(?)", names)
        for old, new in [(names[0], f"{names[0]}_"), (names[1], names[0]), (f"{names[0]}_", names[1])]:
            admin(f"ALTER DATABASE {old} RENAME TO {new}")
        db.run("INSERT INTO t VALUES (4)")
        copy.connect().fails("DROP TABLE t", *NOT_THE_OWNER)
