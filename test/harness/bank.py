"""Accounts and a ledger of transfers between them, which show any commit that is lost, doubled or torn."""

import itertools
import random

from harness.session import Session

ACCOUNTS, OPENING = 40, 100
MAINTENANCE = [
    "CALL hog_compact('lake')",
    "REFRESH MATERIALIZED VIEW spending",
    "CALL hog_expire('lake', older_than := now())",
    "CALL hog_cleanup('lake', older_than := now())",
]
SPENDING = "SELECT payer, sum(amount) AS spent FROM transfers GROUP BY payer"


class Bank:
    """Tests put the id of each transfer in `acknowledged` or, if they cannot know its fate, in `in_doubt`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.acknowledged: set[int] = set()
        self.in_doubt: set[int] = set()
        self._ids = itertools.count()
        session.run(f"""
            BEGIN;
            CREATE TABLE accounts AS SELECT id, {OPENING} AS balance FROM range({ACCOUNTS}) r(id);
            CREATE TABLE transfers (id INT, payer INT, payee INT, amount INT);
            COMMIT;
            CREATE MATERIALIZED VIEW spending AS {SPENDING}
        """)

    def transfer(self) -> tuple[int, str]:
        """A new id, and on one line the transaction that makes that transfer."""
        number = next(self._ids)
        chance = random.Random(number)
        payer, amount = chance.randrange(ACCOUNTS - 1), chance.randint(1, 9)
        return number, (
            f"BEGIN; UPDATE accounts SET balance = balance - {amount} WHERE id = {payer}; "
            f"INSERT INTO transfers VALUES ({number}, {payer}, {payer + 1}, {amount}); "
            f"UPDATE accounts SET balance = balance + {amount} WHERE id = {payer + 1}; COMMIT"
        )

    def pay(self) -> None:
        number, sql = self.transfer()
        self.session.run(sql)
        self.acknowledged.add(number)

    def check_balances(self, reader: Session, snapshot: int) -> None:
        at = f"AT (VERSION => {snapshot})"
        expected = dict.fromkeys(range(ACCOUNTS), OPENING)
        for payer, payee, amount in reader.rows(f"SELECT payer, payee, amount FROM transfers {at}"):
            expected[payer] -= amount
            expected[payee] += amount
        balances = reader.rows(f"FROM accounts {at} ORDER BY id")
        assert sum(balance for _, balance in balances) == ACCOUNTS * OPENING, snapshot
        assert balances == list(expected.items()), snapshot

    def audit(self, reader: Session | None = None) -> None:
        """Every acknowledged transfer is there once, no refused one is, and the lake is sound."""
        reader = reader or self.session
        stored = reader.column("SELECT id FROM transfers")
        assert sorted(number for number in stored if number not in self.in_doubt) == sorted(self.acknowledged)
        assert len(stored) == len(set(stored))
        self.check_balances(reader, reader.head())
        refreshed = reader.value("SELECT refreshed_snapshot FROM hog_materialized_views('lake')")
        query = SPENDING.replace("transfers", f"transfers AT (VERSION => {refreshed})")
        assert reader.rows("FROM spending ORDER BY ALL") == reader.rows(f"{query} ORDER BY ALL")
        assert reader.rows("FROM hog_verify('lake', files := true) WHERE status <> 'pass'") == []
