"""Lakes that earlier builds made, and lakes restored from a backup, read right and take writes."""

import contextlib
import shutil

import pytest

from harness import Lake
from harness.backup import back_up, restore
from harness.bank import MAINTENANCE, Bank
from harness.session import ROOT
from harness.sqllogic import Runner

KEPT = sorted((ROOT / "test/fixtures").glob("*/contents.slt"))


@pytest.mark.parametrize("contents", KEPT, ids=lambda path: path.parent.name)
def test_a_kept_lake(lake, tmp_path, contents):
    restore(contents.with_name(f"{lake.catalog}.tar.xz"), lake)
    # In format version 1, the marker does not say where the catalog is.
    if lake.catalog == "postgres" and contents.parent.name != "1":
        lake.connect("TAKE_OVER").close()
    Runner(contents, lake, tmp_path).run()


def test_the_newest_kept_lake_has_every_migration(lake):
    """Fails when a migration is added, until test/fixtures/make_lakes.py has made lakes that use it."""
    restore(KEPT[-1].with_name(f"{lake.catalog}.tar.xz"), lake)
    versions = {(int(path.name[:4]),) for path in (ROOT / "sql" / lake.catalog).glob("*.sql")}
    assert set(lake.metadata("SELECT version FROM hoglake_migration")) == versions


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
