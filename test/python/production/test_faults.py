"""Whatever fails, and whenever: each acknowledged commit is there once, nothing else is, and the lake verifies."""

import contextlib
import functools
import itertools
import os
import random
import re
import resource
import signal
import subprocess

import duckdb
import pytest
from psycopg.conninfo import conninfo_to_dict

from harness import Lake
from harness.bank import MAINTENANCE, Bank
from harness.crew import at_work
from harness.relay import Fate, Relay
from harness.servers import program, wait_until
from harness.session import ROOT, check_message
from harness.shell import DiedError, FailedError
from harness.upkeep import ago
from harness.workload import seeds

# Whether the commit has landed if the process dies there.
COMMIT_POINTS = {
    "commit.before_files": False,
    "commit.after_files": False,
    "commit.before_metadata": False,
    "commit.request": False,
    "commit.reply": True,
}
INLINE_OR_NOT = pytest.mark.parametrize("inline_limit", [None, 0], ids=["inline", "stored"])
LOST_RACE = "TransactionContext Error | expired"


@pytest.fixture
def bank(db):
    bank = Bank(db)
    bank.pay()
    return bank


def lapse_claims(lake):
    """A dead compaction's claims would block its files for a minute."""
    lake.metadata("UPDATE hog_compaction_claim SET expires_at = claimed_at")


def roll_back(session):
    with contextlib.suppress(FailedError, duckdb.TransactionException):
        session.run("ROLLBACK")


def assert_no_garbage_stays(lake, db):
    """A compaction's unfinished output is removed only when its ticket is an hour old."""
    hour = "interval '1 hour'" if lake.catalog == "postgres" else "3600000000"
    lake.metadata(f"UPDATE hog_file_removal SET scheduled_at = scheduled_at - {hour}")
    db.run("CALL hog_cleanup('lake', orphans := true, older_than := now())")
    inline = {lake.resolve(path) for (path,) in lake.metadata("SELECT path FROM hoglake_inline_file")}
    known = lake.metadata("SELECT path FROM hog_data_file UNION SELECT path FROM hog_delete_file")
    # A flush that failed to commit has written an inline file to its path.
    stored = (lake.stored_files() | lake.stored_files(".puffin")) - inline
    assert stored == {lake.resolve(path) for (path,) in known} - inline


def test_every_fail_point_is_used_by_a_test():
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.rs"))
    tests = "".join(path.read_text() for path in (ROOT / "test/python").rglob("*.py"))
    points = set(re.findall(r'failpoint::hit\("([\w.]+)"', sources))
    assert COMMIT_POINTS.keys() < points
    assert {point for point in points if point not in tests} == set()


@pytest.mark.parametrize("action", ["abort", "error"])
@INLINE_OR_NOT
def test_a_transaction_at_each_fail_point(lake, bank, action):
    for point, lands in COMMIT_POINTS.items():
        shell, (number, sql) = lake.shell({"HOGLAKE_FAILPOINTS": f"{point}={action}"}), bank.transfer()
        files = lake.stored_files() | lake.stored_files(".puffin")
        if action == "abort":
            with pytest.raises(DiedError, match=str(-signal.SIGABRT)):
                shell.run(sql)
        elif lands:
            shell.run(sql)
        else:
            with pytest.raises(FailedError, match=point):
                shell.run(sql)
            assert lake.stored_files() | lake.stored_files(".puffin") == files
        if lands:
            bank.acknowledged.add(number)
        bank.audit()
        bank.pay()
    assert_no_garbage_stays(lake, bank.session)
    bank.audit(lake.connect())


@pytest.mark.parametrize("task", MAINTENANCE[:2], ids=["compaction", "refresh"])
@INLINE_OR_NOT
def test_maintenance_that_dies_in_its_commit(lake, db, bank, task):
    for point, lands in COMMIT_POINTS.items():
        bank.pay()
        head = db.head()
        with pytest.raises(DiedError, match=str(-signal.SIGABRT)):
            lake.shell({"HOGLAKE_FAILPOINTS": f"{point}=abort"}).run(task)
        assert (db.head() > head) == lands
        bank.audit()
        lapse_claims(lake)
    assert_no_garbage_stays(lake, db)
    bank.audit(lake.connect())


def test_the_other_steps_of_maintenance(lake, db, bank):
    """The tests of each task cover the rest."""
    for point, sql in {
        "refresh.before_program": MAINTENANCE[1],
        "archive.write=error,archive.attempt": MAINTENANCE[1],
        "retention.before_commit": "CALL hog_set_retention('lake', INTERVAL 1 DAY, receipts := INTERVAL 1 HOUR)",
        "cleanup.before_purge": MAINTENANCE[3],
    }.items():
        bank.pay()
        lake.metadata("UPDATE hog_commit_receipt SET created_at = ?", ago(lake, days=1))
        with pytest.raises(DiedError, match=str(-signal.SIGABRT)):
            lake.shell({"HOGLAKE_FAILPOINTS": f"{point}=abort"}).run(sql)
        bank.audit()
        db.run(sql)
    bank.audit()


@pytest.mark.only("postgres")
def test_a_rebuild_of_an_index_that_dies(lake, bank):
    lake.metadata("""
        ALTER TABLE hog_file_removal SET (autovacuum_enabled = false);
        INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason)
        SELECT catalog_id, repeat(md5(n::text), 3), 'data', 'snapshot_expiry'
        FROM hog_catalog, generate_series(1, 20000) n;
        DELETE FROM hog_file_removal WHERE removal_id % 100 > 0
    """)
    locks = "SELECT 1 FROM pg_locks JOIN pg_database ON oid = database WHERE locktype = 'advisory' AND datname = "
    for point in ("reindex.before_rebuild", "reindex.after_rebuild"):
        with pytest.raises(DiedError, match=str(-signal.SIGABRT)):
            lake.shell({"HOGLAKE_FAILPOINTS": f"{point}=abort"}).run("CALL hog_reindex('lake')")
        wait_until(lambda: not lake.metadata(locks + "current_database()"))
        bank.pay()
        bank.audit()


@pytest.mark.parametrize("point", ["commit.request", "commit.reply"])
def test_a_commit_whose_fate_stays_unknown_says_so_and_can_be_repeated_with_a_key(lake, db, bank, point):
    number, sql = bank.transfer()
    sql = sql.replace("BEGIN;", "BEGIN; CALL hog_set_commit_info('lake', idempotency_key := 'once');")
    with pytest.raises(FailedError, match="unknown whether"):
        lake.shell({"HOGLAKE_FAILPOINTS": f"{point}=error,commit.settle=error"}).run(sql)
    assert db.value(f"SELECT count(*) FROM transfers WHERE id = {number}") == COMMIT_POINTS[point]
    db.run(sql)
    bank.acknowledged.add(number)
    bank.audit()


@pytest.mark.parametrize("point", ["attach.before_catalog", "attach.after_catalog"])
@pytest.mark.parametrize("action", ["abort", "error"])
def test_a_first_attach_that_is_cut_short_can_be_repeated(lake, point, action):
    with pytest.raises(DiedError if action == "abort" else FailedError):
        lake.shell({"HOGLAKE_FAILPOINTS": f"{point}={action}"})
    bank = Bank(lake.connect())
    bank.pay()
    assert_no_garbage_stays(lake, bank.session)
    bank.audit()


@pytest.mark.parametrize("seed", seeds(1))
@INLINE_OR_NOT
def test_writers_and_maintainers_killed_at_random(lake, db, bank, seed):
    chance = random.Random(seed)

    def write(shell):
        number, sql = bank.transfer()
        try:
            shell.run(sql)
            bank.acknowledged.add(number)
        except DiedError:
            bank.in_doubt.add(number)
            raise

    def maintain(shell):
        shell.run("; ".join(MAINTENANCE))

    def racing(work, shell):
        try:
            work(shell)
        except FailedError as error:
            check_message(str(error), [LOST_RACE])
            roll_back(shell)

    with at_work(lake, [functools.partial(racing, work) for work in (write, write, maintain)]) as crew:
        for _ in range(12):
            place = chance.randrange(3)
            crew.kill(place, [lambda: len(bank.acknowledged)], growth=1, delay=chance.random() * 0.1)
            if place == 2:
                lapse_claims(lake)
    assert bank.in_doubt
    bank.audit()
    db.run("; ".join(MAINTENANCE))
    assert_no_garbage_stays(lake, db)
    bank.audit(lake.connect())


@pytest.mark.only("postgres")
@pytest.mark.parametrize(
    ("task", "fate"),
    [(None, Fate.LOSE_REQUEST), *((task, Fate.LOSE_REPLY) for task in [None, *MAINTENANCE])],
    ids=["transfer's request", "transfer", "compaction", "refresh", "expiry", "cleanup"],
)
def test_the_connection_is_cut_at_each_message_in_turn(lake, db, bank, task, fate):
    server = conninfo_to_dict(lake.conninfo)
    with contextlib.closing(Relay(server["host"], int(server.get("port", 5432)))) as relay:
        lake.location += f" host=127.0.0.1 port={relay.port} sslmode=disable"
        victim = lake.connect()
        for cut in itertools.count():
            number, sql = bank.transfer()
            if task:
                bank.pay()
            if task in MAINTENANCE[2:]:
                db.run("; ".join(MAINTENANCE[1 : MAINTENANCE.index(task)]))
            victim.head()
            sent = itertools.count()
            relay.judge = lambda _, sent=sent, cut=cut: fate if next(sent) == cut else Fate.PASS
            try:
                victim.run(task or sql)
                if not task:
                    bank.acknowledged.add(number)
            except duckdb.Error as error:
                check_message(str(error), ["connection"])
                roll_back(victim)
            relay.judge = lambda _: Fate.PASS
            bank.audit()
            lapse_claims(lake)
            if next(sent) <= cut:
                break
        assert cut >= 3
        bank.audit(victim)


def work_through(bank, shell, steps, restore):
    """Tries a transfer and all maintenance under each of `steps`, which leave more and more room."""
    refusals = 0
    for _ in steps:
        number, transfer = bank.transfer()
        for sql in (transfer, "CALL hog_flush('lake')", *MAINTENANCE):
            try:
                shell.run(sql)
                bank.acknowledged.update([number] if sql == transfer else [])
            except FailedError as error:
                check_message(str(error), ["space | full | too large | I/O error"])
                refusals += 1
                roll_back(shell)
        restore()
        bank.audit()
    assert refusals
    number, transfer = bank.transfer()
    shell.run(transfer)
    bank.acknowledged.add(number)
    bank.audit()


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("this user may not mount a small file system")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@INLINE_OR_NOT
def test_a_full_disk(catalog, small_disk):
    ballast = small_disk / "ballast"

    def steps():
        for pages in (0, 1, 2, 3, 4, 5, 8, 20, 50):
            disk = os.statvfs(small_disk)
            with pytest.raises(OSError, match="No space"):
                ballast.write_bytes(bytes((disk.f_blocks + 1) * disk.f_bsize))
            os.truncate(ballast, ballast.stat().st_size - pages * disk.f_bsize)
            yield

    with contextlib.closing(Lake(catalog, small_disk / "lake")) as lake:
        bank = Bank(lake.connect())
        bank.pay()
        work_through(bank, lake.shell(), steps(), ballast.unlink)
        assert_no_garbage_stays(lake, bank.session)


@pytest.mark.no_inline
def test_writes_that_are_cut_short_by_a_file_size_limit(lake, bank):
    shell = lake.shell(wrapper=["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh"])

    def limit(size=resource.RLIM_INFINITY):
        resource.prlimit(shell.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    work_through(bank, shell, map(limit, (0, 100, 400, 600, 5000)), limit)
    assert_no_garbage_stays(lake, bank.session)


@pytest.mark.no_inline
def test_files_and_folders_are_synced_before_the_commit_that_names_them(lake, db, tmp_path):
    trace = tmp_path / "trace"
    tracer = [program("strace"), "-fy", "-s", "100000", "-o", str(trace), "-e", "trace=fsync,fdatasync,sendto,pwrite64"]
    if subprocess.run([*tracer, "true"], capture_output=True).returncode:
        pytest.skip("strace may not trace here")
    lake.location += " sslmode=disable" if lake.catalog == "postgres" else ""
    shell = lake.shell(wrapper=tracer)
    shell.run("CREATE TABLE t AS FROM range(3) r(i); UPDATE t SET i = 5 WHERE i = 1; CALL hog_compact('t')")
    shell.process.communicate()
    calls = trace.read_text()
    files = lake.stored_files() | lake.stored_files(".puffin")
    assert len(files) == 4
    for file in files:
        synced = re.search(rf"fsync\(\d+<{re.escape(str(file))}>", calls)
        assert synced, file
        # A compaction names its output once before, in the ticket that has it removed should the commit not come.
        if lake.catalog == "postgres":
            commit = re.compile(rf"sendto\(.*{file.name}(?s:.*?)COMMIT").search(calls, synced.end())
        else:
            commit = re.compile(r"sync\(\d+<[^>]*catalog.sqlite-wal>").search(calls, synced.end())
        assert commit, file
        assert f"<{file.parent}>" in calls[synced.end() : commit.start()]
        for folder in file.parents[1:4]:
            assert re.search(rf"fsync\(\d+<{re.escape(str(folder))}>", calls[: commit.start()]), folder
