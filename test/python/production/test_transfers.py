"""Eight writers move money beside two maintainers, while a reader checks every snapshot."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.bank import MAINTENANCE, Bank
from harness.session import check_message
from harness.shell import FailedError

WRITERS, TRANSFERS_EACH = 8, 5


def wins(shell, sql):
    try:
        shell.run(sql)
    except FailedError as error:
        check_message(str(error), ["TransactionContext Error | expired"])
        with contextlib.suppress(FailedError):
            shell.run("ROLLBACK")
        return False
    return True


def test_the_total_holds_at_every_snapshot(lake, db):
    bank, done = Bank(db), threading.Event()
    checked = db.head()
    # As a consumer, the reader holds back the expiry of what it has yet to check.
    db.run(f"CALL hog_commit_offset('accounts', 'reader', {checked})")

    def write(shell):
        for _ in range(TRANSFERS_EACH):
            number, sql = bank.transfer()
            while not wins(shell, sql):
                if done.wait(random.random() * 0.2):
                    return
            bank.acknowledged.add(number)

    def maintain(shell):
        while not done.wait(0.2):
            for task in MAINTENANCE:
                wins(shell, task)

    with ThreadPoolExecutor(WRITERS + 2) as pool:
        shells = [lake.shell() for _ in range(WRITERS + 2)]
        writers = [pool.submit(write, shell) for shell in shells[2:]]
        maintainers = [pool.submit(maintain, shell) for shell in shells[:2]]
        try:
            while not all(worker.done() for worker in writers + maintainers) or checked < db.head():
                if all(writer.done() for writer in writers):
                    done.set()
                head = db.head()
                while checked < head:
                    checked += 1
                    bank.check_balances(db, checked)
                db.run(f"CALL hog_commit_offset('accounts', 'reader', {checked})")
                done.wait(0.05)
        finally:
            done.set()
        for worker in writers + maintainers:
            worker.result()
    assert len(bank.acknowledged) == WRITERS * TRANSFERS_EACH
    bank.audit(lake.connect())
    assert lake.metadata("SELECT 1 FROM hog_file_removal WHERE drained_outcome = 'deleted'")
