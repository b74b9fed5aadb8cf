"""What cleanup removes, and above all what it leaves."""

import json
import shutil
import uuid

import pytest

from harness import BAD_INPUT, CONFLICT, literal
from harness.upkeep import (
    CLEAN,
    CLEAN_ORPHANS,
    EXPIRE,
    ago,
    call,
    claim_group,
    count,
    files_of,
    insert,
    plant,
    stored,
    violations,
)
from harness.values import MANY_INTEGERS

pytestmark = pytest.mark.no_inline


def enqueue(lake, path, **more):
    row = {"file_kind": "data", "reason": "snapshot_expiry", "scheduled_at": ago(lake, days=1)}
    insert(lake, "hog_file_removal", path=str(path), **(row | more))


def lake_named(lake, folder="main/t"):
    return lake.data_path / "data" / folder / f"{uuid.uuid4()}.parquet"


def test_a_queued_path_cannot_lead_out_of_the_data_path(lake, db, tmp_path):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    outside = plant(tmp_path / "elsewhere/precious.parquet")
    sibling = plant(lake.folder / "data-2/precious.parquet")
    (lake.data_path / "door").symlink_to(outside.parent)
    (lake.data_path / "link.parquet").symlink_to(outside)
    marker = lake.data_path / "hoglake-owner.json"
    paths = [outside, sibling, f"file://{outside}", lake.data_path / "door/precious.parquet", marker, lake.data_path]
    paths += [lake.data_path / "link.parquet", f"{lake.data_path}/../../elsewhere/precious.parquet"]
    paths += ["../elsewhere/precious.parquet", "catalog.sqlite", ""]
    for path in paths:
        enqueue(lake, path)
    done = call(db, CLEAN)
    assert (done.refused, done.removed, done.missing) == (len(paths), 0, 0)
    assert all(path.exists() for path in (outside, sibling, marker))
    assert count(lake, "hog_file_removal WHERE attempts = 1 AND claimed_by IS NULL AND drained_at IS NULL") == len(
        paths
    )
    assert db.value("FROM t") == 1


def test_a_queued_path_that_a_row_names_in_any_spelling_is_kept(lake, db):
    db.run("CREATE TABLE t AS FROM range(3) r(i); DELETE FROM t WHERE i = 0")
    (data,), (vector,) = lake.stored_files(), lake.stored_files(".puffin")
    spellings = [stored(lake, data), data, f"file://{data}", f"{data.parent}/../t//{data.name}", vector]
    for path in spellings:
        enqueue(lake, path)
    assert call(db, CLEAN).still_referenced == len(spellings)
    assert lake.connect().value("SELECT sum(i) FROM t") == 3


def test_the_queue_is_a_ledger(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    twice, folder = plant(lake_named(lake)), lake_named(lake)
    plant(folder / "inside")
    for path in (twice, twice, lake_named(lake), folder):
        enqueue(lake, path)
    done = call(db, CLEAN)
    assert (done.removed, done.paths, done.missing, done.failed) == (2, [str(twice)], 1, 1)
    assert str(folder) in done.errors[0]
    ledger = lake.metadata("SELECT drained_outcome, attempts FROM hog_file_removal ORDER BY removal_id")
    assert ledger == [("deleted", 0), ("deleted", 0), ("absent", 0), (None, 1)]
    # A pass gives a row that failed a rest. A call tries it at once.
    db.run("CHECKPOINT lake")
    assert count(lake, "hog_file_removal WHERE attempts = 1") == 1
    shutil.rmtree(folder)
    assert call(db, CLEAN).missing == 1


def test_claims_of_other_workers_and_fresh_staging_tickets_are_respected(lake, db):
    claimed, lapsed, staging, stale = (plant(lake_named(lake)) for _ in range(4))
    enqueue(lake, claimed, claimed_by="service", claimed_at=ago(lake, minutes=1))
    enqueue(lake, lapsed, claimed_by="service", claimed_at=ago(lake, minutes=16))
    enqueue(lake, staging, reason="compaction_staging", scheduled_at=ago(lake, minutes=50))
    enqueue(lake, stale, reason="compaction_staging", scheduled_at=ago(lake, minutes=70))
    call(db, CLEAN_ORPHANS)
    assert lake.stored_files() == {claimed, staging}


def test_queued_files_wait_for_the_grace_period(lake, db):
    young, old = plant(lake_named(lake)), plant(lake_named(lake))
    enqueue(lake, young, scheduled_at=ago(lake, minutes=50))
    enqueue(lake, old, scheduled_at=ago(lake, minutes=70))
    assert call(db, "hog_cleanup('lake', older_than := now() - INTERVAL 2 HOURS)").paths == []
    assert call(db, "hog_cleanup('lake')").paths == [str(old)]
    db.run("SET hoglake_cleanup_grace = '10 minutes'")
    assert call(db, "hog_cleanup('lake')").paths == [str(young)]


@pytest.mark.parametrize("lost", ["data", "vector"])
def test_a_reader_that_loses_a_file_says_that_its_snapshot_expired(lake, db, lost):
    db.run("CREATE TABLE t AS FROM range(5) r(i); INSERT INTO t VALUES (5); DELETE FROM t WHERE i = 0")
    reader = lake.connect()
    reader.run("BEGIN; FROM hog_files('t')")
    db.run("TRUNCATE t" if lost == "data" else "DELETE FROM t WHERE i = 1")
    db.run(f"CALL {EXPIRE}; CALL {CLEAN}")
    reader.fails("SELECT sum(i) FROM t", "TransactionContext Error", "expired")


def test_orphans_are_only_old_files_that_hoglake_could_have_named(lake, db):
    db.run("CREATE TABLE t AS FROM range(3) r(i); DELETE FROM t WHERE i = 0; DELETE FROM t WHERE i = 1")
    folder = lake.data_path / "data/main/t"
    orphans = [lake_named(lake), lake_named(lake, "gone/table"), folder / f"hoglake-dv-{uuid.uuid4()}.puffin"]
    others = [folder / "export.parquet", folder / f"{uuid.uuid4()}.csv", folder / f"{uuid.uuid4().hex}.parquet"]
    others += [lake.data_path / f"{uuid.uuid4()}.parquet", lake_named(lake, "main/t/mine")]
    for path in orphans + others:
        plant(path, days_old=2)
    young = plant(lake_named(lake), days_old=0.9)
    before = lake.stored_files("")

    assert call(db, CLEAN).removed == 0
    expected = sorted(map(str, orphans))
    assert sorted(call(db, "hog_cleanup('lake', orphans := true, dry_run := true)").paths) == expected
    assert lake.stored_files("") == before
    assert count(lake, "hoglake_catalog WHERE orphan_cutoff IS NULL") == 1
    done = call(db, "hog_cleanup('lake', orphans := true)")
    assert (done.orphans_removed, sorted(done.paths)) == (3, expected)
    assert call(db, CLEAN_ORPHANS).paths == [str(young)]
    assert lake.stored_files("") == before - {young, *orphans}
    assert violations(db) == {}


@pytest.mark.parametrize("spelling", ["{}/", "{}/./", "{}/x/..//", "file://{}", "link"])
def test_orphan_removal_keeps_what_is_live_however_the_data_path_is_spelled(lake, tmp_path, spelling):
    # The data path is the lake's own folder, so an embedded catalog lies under it.
    (tmp_path / "link").symlink_to(lake.folder)
    lake.folder.mkdir()
    db = lake.connect(f"DATA_PATH {literal(tmp_path / 'link' if spelling == 'link' else spelling.format(lake.folder))}")
    db.run("CREATE TABLE t AS FROM range(3) r(i); DELETE FROM t WHERE i = 0")
    writer = db.connect()
    writer.run("BEGIN; INSERT INTO t VALUES (10)")
    orphan = plant(lake.folder / f"data/main/t/{uuid.uuid4()}.parquet", days_old=2)
    assert call(db, "hog_cleanup('lake', orphans := true)").paths == [str(orphan)]
    writer.run("COMMIT")
    assert call(db, CLEAN_ORPHANS).removed == 0
    assert lake.connect("").value("SELECT sum(i) FROM t") == 13


def test_a_commit_whose_files_predate_the_sweep_is_refused(lake, db):
    db.run("CREATE TABLE t (i INTEGER)")
    early, late = lake.connect(), lake.connect()
    early.run(f"BEGIN; INSERT INTO t {MANY_INTEGERS}")
    assert call(db, CLEAN_ORPHANS).orphans_removed == 1
    late.run("BEGIN; INSERT INTO t VALUES (2)")
    early.fails("COMMIT", CONFLICT, "orphan removal")
    late.run("COMMIT")
    assert db.column("FROM t") == [2]


def test_a_file_that_looks_older_than_it_is_cannot_be_lost_to_a_commit(lake, db):
    db.run(f"CREATE TABLE t (i INTEGER); BEGIN; INSERT INTO t {MANY_INTEGERS}")
    plant(*lake.stored_files(), days_old=2)
    assert call(lake.connect(), "hog_cleanup('lake', orphans := true)").orphans_removed == 1
    db.fails("COMMIT", CONFLICT, "orphan removal")


def test_orphan_removal_refuses_a_data_path_of_another_catalog(lake, db):
    orphan, marker = plant(lake_named(lake), days_old=2), lake.data_path / "hoglake-owner.json"
    ours = marker.read_text()
    marker.write_text(json.dumps({"catalog": "default", "owner": str(uuid.uuid4())}))
    for dry_run in (True, False):
        db.fails(f"CALL hog_cleanup('lake', orphans := true, dry_run := {dry_run})", BAD_INPUT, "another catalog")
    failed = db.rows("SELECT status, error LIKE '%another catalog%', result FROM hog_maintenance_runs('lake')")
    assert failed == [("failed", True, None)]
    marker.write_text(ours)
    nested = plant(lake.data_path / "data/main/hoglake-owner.json")
    db.fails(f"CALL {CLEAN_ORPHANS}", "overlaps")
    assert orphan.exists()
    nested.unlink()
    assert call(db, CLEAN_ORPHANS).paths == [str(orphan)]


def test_upload_claims_protect_their_files_until_they_lapse(lake, db):
    active, lapsed, abandoned = (plant(lake_named(lake, "x/trino-upload"), days_old=2) for _ in range(3))
    for path, state, hours in ((active, "active", -1), (lapsed, "active", 1), (abandoned, "abandoned", -1)):
        ids = {"upload_id": str(uuid.uuid4()), "owner": str(uuid.uuid4())}
        row = {"prefix": "x", "path": stored(lake, path), "state": state, "expires_at": ago(lake, hours=hours)}
        insert(lake, "hog_upload", file_kind="data", **ids, **row)
    for dry_run in (True, False):
        assert call(db, f"hog_cleanup('lake', dry_run := {dry_run})").uploads_abandoned == 2
    assert count(lake, "hog_upload WHERE state = 'abandoned' AND last_scheduled_at IS NOT NULL") == 2
    assert count(lake, "hog_file_removal WHERE reason = 'trino_upload'") == 2
    assert violations(db) == {}
    enqueue(lake, active)
    done = call(db, CLEAN_ORPHANS)
    assert (done.removed, done.still_referenced, done.uploads_abandoned) == (2, 1, 0)
    assert lake.stored_files() == {active}


def test_prepared_creations_protect_their_folders_until_they_lapse(lake, db):
    files = []
    for hours in (-1, 1):
        table = str(uuid.uuid4())
        files.append(plant(lake_named(lake, table), days_old=2))
        row = {"table_uuid": table, "write_path": f"{files[-1].parent}/", "expires_at": ago(lake, hours=hours)}
        insert(lake, "hog_table_creation", operation_id=str(uuid.uuid4()), namespace_id=1, definition="{}", **row)
    assert call(db, "hog_cleanup('lake')").creations_expired == 1
    assert call(db, CLEAN_ORPHANS).paths == [str(files[1])]
    states = lake.metadata("SELECT state, reason FROM hog_table_creation ORDER BY state")
    assert states == [("aborted", "expired"), ("prepared", None)]


def test_old_receipts_claims_runs_and_history_are_purged(lake, db):
    keyed = "BEGIN; CALL hog_set_commit_info('lake', idempotency_key := 'once'); INSERT INTO t VALUES (1); COMMIT"
    db.run(f"CREATE TABLE t (i INTEGER); {keyed}; FROM hog_verify('lake')")
    lake.metadata("UPDATE hog_commit_receipt SET created_at = ?", ago(lake, days=6))
    lake.metadata("UPDATE hog_maintenance_run SET started_at = ?, finished_at = ?", *[ago(lake, days=8)] * 2)
    for hours in (-1, 1):
        claim_group(lake, expires_at=ago(lake, hours=hours))
    for days in (31, 29):
        enqueue(lake, "done", drained_at=ago(lake, days=days), drained_outcome="deleted")
    for dry_run in (True, False):
        done = call(db, f"hog_cleanup('lake', dry_run := {dry_run})")
        assert (done.receipts_purged, done.claims_purged, done.runs_purged) == (0, 1, 1)
    assert (count(lake, "hog_compaction_claim"), count(lake, "hog_file_removal")) == (1, 1)
    db.run(keyed)
    assert db.value("SELECT count(*) FROM t") == 1

    db.run("CALL hog_set_retention('lake', NULL, receipts := INTERVAL 5 DAYS)")
    assert call(db, "hog_cleanup('lake')").receipts_purged == 2
    db.run(keyed)
    assert db.value("SELECT count(*) FROM t") == 2


@pytest.mark.only("sqlite")
def test_a_copied_lake_cleans_only_its_own_folder(lake, db, tmp_path):
    db.run("CREATE TABLE t AS SELECT 1 AS i; CREATE OR REPLACE TABLE t AS SELECT 2 AS i")
    db.close()
    folder, copy = shutil.copytree(lake.folder, tmp_path / "copy"), lake.detached()
    copy.run(f"ATTACH {literal(f'hoglake:{folder}')} AS lake; USE lake; CALL {EXPIRE}")
    assert call(copy, CLEAN_ORPHANS).removed == 1
    assert set(folder.rglob("*.parquet")) == files_of(copy, "t")
    assert len(lake.stored_files()) == 2


def test_a_data_path_that_has_become_a_link_is_still_cleaned(lake, db, tmp_path):
    db.run("CREATE TABLE t AS SELECT 1 AS i; CREATE OR REPLACE TABLE t AS SELECT 2 AS i")
    lake.data_path.symlink_to(lake.data_path.rename(tmp_path / "moved"))
    db.run(f"CALL {EXPIRE}")
    assert call(db, CLEAN_ORPHANS).removed == 1
    assert set((tmp_path / "moved").rglob("*.parquet")) == {path.resolve() for path in files_of(db, "t")}


def test_a_replay_commits_nothing_though_its_receipt_is_purged_meanwhile(lake, db):
    keyed = "BEGIN; SELECT replayed FROM hog_set_commit_info('lake', idempotency_key := 'once')"
    db.run(f"CREATE TABLE t (i INTEGER); {keyed}; INSERT INTO t VALUES (1); COMMIT")
    assert db.value(keyed)
    lake.metadata("UPDATE hog_commit_receipt SET created_at = ?", ago(lake, days=8))
    assert call(lake.connect(), "hog_cleanup('lake')").receipts_purged > 0
    db.run("INSERT INTO t VALUES (1); COMMIT")
    assert db.column("FROM t") == [1]
