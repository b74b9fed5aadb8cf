"""A random history of a dedup table, which every kind of reader must see as a small model does.

The model holds only the rows that the table shows. So the test fails if a hidden row ever has an effect.
"""

import contextlib
import random
from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

import pytest

from harness import literal
from harness.upkeep import CLEAN, EXPIRE, violations
from harness.workload import seeds

START = datetime(2024, 1, 1)
# The values of each column that a rule can name. `id` is the field `s.id`.
DOMAINS = {
    "k": [None, "", "a", "A", "b", "é", "ab", "NULL"],
    "id": [None, *range(12)],
    "ts": [None, *(START + timedelta(minutes=7 * n) for n in range(8))],
    "major": [None, 1, 2, 3],
    "minor": [None, "p", "q"],
}
KEYS = [("k",), ("id",), ("k", "id"), ("ts", "k"), ("id", "ts")]
ORDERS = [(), (), ("major",), ("major", "minor"), ("minor", "major"), ("ts",)]
PARTITIONS = {"k": "bucket(2, k)", "ts": "hour(ts)"}
COLUMNS = "serial, k, s.id, ts, major, minor, v"
TOTALS = "SELECT k, count(*) AS n, sum(v) AS total, max(v) AS top FROM t GROUP BY k"
STRATEGIES = ("ingest", "keep")
SIGNS = {"insert": 1, "update_postimage": 1, "delete": -1, "update_preimage": -1}


class Row(NamedTuple):
    """A row keeps its `serial` for life, and every update raises its `v`."""

    serial: int
    k: str | None
    id: int | None
    ts: datetime | None
    major: int | None
    minor: str | None
    v: int

    def of(self, columns):
        return tuple(getattr(self, column) for column in columns)


def name(column):
    return "s.id" if column == "id" else column


def constant(value):
    return "NULL" if value is None else str(value) if isinstance(value, int) else literal(value)


def source(rows):
    """A query with the table's columns."""
    values = ", ".join(f"({', '.join(map(constant, row))})" for row in rows)
    return (
        "SELECT serial, k::VARCHAR AS k, {pad: serial, id: id::INTEGER} AS s, ts::TIMESTAMP AS ts, "
        f"major::INTEGER AS major, minor::VARCHAR AS minor, v FROM (VALUES {values}) r({', '.join(Row._fields)})"
    )


def totals(rows):
    groups = {}
    for row in rows:
        groups.setdefault(row.k, []).append(row.v)
    return [(k, len(values), sum(values), max(values)) for k, values in groups.items()]


def changes(before, after):
    """What the feed says of a commit, as the kind of change followed by the row."""
    old, new = ({row.serial for row in rows} for rows in (before, after))
    gone = [("update_preimage" if row.serial in new else "delete", *row) for row in set(before) - set(after)]
    come = [("update_postimage" if row.serial in old else "insert", *row) for row in set(after) - set(before)]
    return gone + come


def expect(reader, query, expected):
    actual, expected = Counter(reader.rows(query)), Counter(map(tuple, expected))
    assert not (actual - expected) + (expected - actual), (
        f"{query}\nonly in the lake: {list(actual - expected)}\nonly in the model: {list(expected - actual)}"
    )


class History:
    def __init__(self, lake, seed):
        self.lake, self.random, self.script = lake, random.Random(seed), []
        # The second has a cache of its own, which falls behind by several commits at a time.
        self.db, self.laggard = lake.connect(), lake.connect()
        self.key, self.order = self.random.choice(KEYS), self.random.choice(ORDERS)
        # The rows shown, in the order of their row ids.
        self.rows = []
        # The next row's serial, and what that was at the last commit.
        self.serial = self.recorded = 0
        self.consumed = Counter()
        self.partitioned_by, self.rule_changed = None, False
        self.run(
            "CREATE TABLE t (serial INTEGER, k VARCHAR, s STRUCT(pad INTEGER, id INTEGER), ts TIMESTAMP, major INTEGER,"
            f" minor VARCHAR, v INTEGER) WITH ({self.rule()}, target_file_size = '{['1KB', '1MB'][seed // 2 % 2]}')"
        )
        if seed % 2:
            self.partition()
        self.run(f"CREATE VIEW plain AS {TOTALS}; CREATE MATERIALIZED VIEW totals AS {TOTALS}")
        for strategy in STRATEGIES:
            self.run(
                f"CALL hog_create_window('{strategy}', '{TOTALS}', time_column := 'ts', lookback := '1 hour',"
                f" every := '20 minutes', strategy := '{strategy}')"
            )
        # The rows at each snapshot that has not expired, and the changes that led there.
        self.states, self.feed = {self.db.head(): []}, []

    def run(self, sql):
        self.script.append(sql)
        return self.db.rows(sql)

    @contextlib.contextmanager
    def elsewhere(self):
        self.db, self.laggard = self.laggard, self.db
        self.script.append("-- another connection")
        yield
        self.script.append("-- the first connection")
        self.db, self.laggard = self.laggard, self.db

    def rule(self):
        options = {"dedup_key": self.key, "dedup_order": self.order}
        return ", ".join(f"{option} = '{', '.join(map(name, it))}'" for option, it in options.items() if it)

    def keep(self, rows):
        """Keeps the winners among `rows`."""
        ranked = sorted(rows, key=lambda row: [(value is not None, value) for value in row.of(self.order)])
        winners = set({row.of(self.key or ["serial"]): row for row in ranked}.values())
        self.rows = [row for row in rows if row in winners]

    def new_rows(self):
        """Often in a narrow range of ids, so that the bounds of some files do not overlap."""
        first, self.serial = self.serial, self.serial + self.random.choice([1, 3, 8, 40])
        low = self.random.randrange(1, 11)
        domains = DOMAINS | self.random.choice([{}, {"id": DOMAINS["id"][low : low + 3]}])
        return [
            Row(serial, *map(self.random.choice, domains.values()), self.random.randrange(100))
            for serial in range(first, self.serial)
        ]

    def in_stored_order(self, rows):
        """Row ids follow a statement's order only within a partition, and a MERGE has no order."""
        serials = self.db.column("SELECT serial FROM hog_scan('t', dedup := false) ORDER BY rowid")
        return sorted(rows, key=lambda row: serials.index(row.serial))

    def predicate(self):
        column = self.random.choice(list(DOMAINS))
        value, pivot = self.random.choice(DOMAINS[column]), self.random.randrange(100)
        if self.random.random() < 0.25:
            return f"v % 100 < {pivot}", lambda row: row.v % 100 < pivot
        if value is None:
            return f"{name(column)} IS NULL", lambda row: getattr(row, column) is None
        operator = self.random.choice(["=", "=", ">="])
        wanted = {value} if operator == "=" else {it for it in DOMAINS[column][1:] if it >= value}
        return f"{name(column)} {operator} {constant(value)}", lambda row: getattr(row, column) in wanted

    def assignment(self):
        column = self.random.choice([*DOMAINS, *self.key, *self.order])
        value = self.random.choice(DOMAINS[column])
        sql = f"s = {{pad: 0, id: {constant(value)}}}" if column == "id" else f"{column} = {constant(value)}"
        return f"{sql}, v = t.v + 1", lambda row: row._replace(**{column: value}, v=row.v + 1)

    def insert(self):
        rows = self.new_rows()
        assert self.run(f"INSERT INTO t {source(rows)}") == [(len(rows),)]
        stored = self.in_stored_order(rows) if self.partitioned_by else rows
        for key in {row.of(self.key) for row in rows if self.key}:
            assert [it for it in stored if it.of(self.key) == key] == [it for it in rows if it.of(self.key) == key]
        self.keep(self.rows + stored)
        return stored

    def delete(self):
        where, matches = self.predicate()
        doomed = [row for row in self.rows if matches(row)]
        if self.random.random() < 0.3:
            assert Counter(self.run(f"DELETE FROM t WHERE {where} RETURNING {COLUMNS}")) == Counter(doomed)
        else:
            assert self.run(f"DELETE FROM t WHERE {where}") == [(len(doomed),)]
        self.keep([row for row in self.rows if not matches(row)])

    def update(self):
        (where, matches), (assignment, assign) = self.predicate(), self.assignment()
        assert self.run(f"UPDATE t SET {assignment} WHERE {where}") == [(sum(map(matches, self.rows)),)]
        self.keep([assign(row) if matches(row) else row for row in self.rows])

    def merge(self):
        on, (assignment, assign) = self.key or KEYS[0], self.assignment()
        given = {row.of(on): row for row in self.new_rows()}
        condition = " AND ".join(f"t.{name(column)} IS NOT DISTINCT FROM u.{name(column)}" for column in on)
        counted = self.run(
            f"MERGE INTO t USING ({source(given.values())}) u ON {condition} WHEN MATCHED AND u.v < 30 THEN DELETE "
            f"WHEN MATCHED THEN UPDATE SET {assignment} WHEN NOT MATCHED THEN INSERT"
        )
        taken = [row.of(on) for row in self.rows]
        new = [row for key, row in given.items() if key not in taken]
        assert counted == [(len(new) + sum(key in given for key in taken),)]
        kept = [row for row in self.rows if row.of(on) not in given or given[row.of(on)].v >= 30]
        self.keep([assign(row) if row.of(on) in given else row for row in kept] + self.in_stored_order(new))

    def truncate(self):
        assert self.run(self.random.choice(["TRUNCATE t", "DELETE FROM t"])) == [(len(self.rows),)]
        self.rows = []

    def change_rule(self):
        if self.key and self.random.random() < 0.5:
            self.order = self.random.choice([order for order in ORDERS if order != self.order])
            self.run(f"ALTER TABLE t SET ({self.rule()})" if self.order else "ALTER TABLE t RESET (dedup_order)")
        elif self.key and self.random.random() < 0.3:
            self.key = self.order = ()
            self.run("ALTER TABLE t RESET (dedup_order, dedup_key)")
        else:
            self.key = self.random.choice(
                [key for key in KEYS if key != self.key and self.partitioned_by in (None, *key)]
            )
            self.run(f"ALTER TABLE t SET ({self.rule()})")
        self.rule_changed = True
        self.keep(self.rows)

    def partition(self):
        columns = [column for column in PARTITIONS if column in (self.key or PARTITIONS)]
        self.partitioned_by = self.random.choice(columns) if columns and not self.partitioned_by else None
        layout = PARTITIONS.get(self.partitioned_by)
        self.run(f"ALTER TABLE t SET PARTITIONED BY ({layout})" if layout else "ALTER TABLE t RESET PARTITIONED BY")

    def statement(self):
        weights = {self.insert: 12, self.update: 5, self.delete: 3, self.merge: 4, self.change_rule: 2}
        weights |= {self.partition: 1, self.truncate: 0.5}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def transaction(self):
        before = self.rows, self.key, self.order, self.partitioned_by, self.rule_changed
        self.run("BEGIN")
        for _ in range(self.random.randint(2, 4)):
            self.statement()
            # An update writes the transaction's own rows again, and their provisional row ids are then by partition.
            if self.partitioned_by and self.script[-1].startswith(("UPDATE", "MERGE")):
                own = self.in_stored_order([row for row in self.rows if row.serial >= self.recorded])
                self.rows = [row for row in self.rows if row.serial < self.recorded] + own
            self.random.choice(self.present_checks())(self.db)
        # A transaction cannot change the rows that it has compacted.
        if self.random.random() < 0.2:
            self.compact()
            self.random.choice(self.present_checks())(self.db)
        if self.random.random() < 0.3:
            self.run("ROLLBACK")
            self.rows, self.key, self.order, self.partitioned_by, self.rule_changed = before
        else:
            self.run("COMMIT")

    def race(self):
        """A change counts as having come before the append that overtakes it."""
        before, compacts = self.rows, self.random.random() < 0.4
        self.run("BEGIN")
        self.random.choice([self.update, self.update, self.delete, self.delete, self.truncate])()
        changed, self.rows = self.rows, before
        with self.elsewhere():
            appended = self.insert()
            if compacts:
                self.compact()
            self.record()
        self.script.append("COMMIT")
        if self.db.wins("COMMIT"):
            self.keep(changed + appended)
        else:
            assert compacts, "only the compaction of a late duplicate may be a conflict"
            assert set(appended) - set(self.rows)

    def compact(self):
        limit = self.random.choice(["", "", ", max_groups := 1"])
        assert self.run(f"SELECT error FROM hog_compact('t'{limit}) WHERE status <> 'compacted'") == []

    def maintain(self):
        assert self.run("SELECT task FROM hog_maintain('lake') WHERE status = 'failed'") == []

    def expire(self):
        self.run(f"CALL {EXPIRE}; CALL {CLEAN}")
        self.record()
        floor = self.db.value("SELECT earliest_snapshot_id FROM hog_status('lake')")
        self.states = {snapshot: rows for snapshot, rows in self.states.items() if snapshot >= floor}

    def record(self):
        """Notes the snapshots made since the last call, and returns the one before them."""
        last, head = max(self.states), self.db.head()
        before = self.states[last]
        for snapshot in range(last + 1, head + 1):
            rows = self.rows
            # One commit can make several snapshots. All but the last may show any part of it, but no older hidden row.
            if snapshot < head and self.script[-1].startswith(("COMMIT", "ALTER")):
                rows = list(map(Row._make, self.laggard.rows(f"SELECT {COLUMNS} FROM t AT (VERSION => {snapshot})")))
                assert {row.serial for row in rows if row.serial < self.recorded} <= {row.serial for row in before}
            self.feed += [(snapshot, *change) for change in changes(self.states[snapshot - 1], rows)]
            self.states[snapshot] = rows
        assert self.states[head] == self.rows
        self.recorded = self.serial
        return last

    def check_scan(self, reader):
        expect(reader, f"SELECT {COLUMNS} FROM t", self.rows)
        assert reader.column("SELECT serial FROM t ORDER BY rowid") == [row.serial for row in self.rows]

    def check_filter(self, reader):
        for where, matches in (self.predicate(), self.predicate()):
            expect(reader, f"SELECT {COLUMNS} FROM t WHERE {where}", filter(matches, self.rows))

    def check_count(self, reader):
        expect(reader, "SELECT count(*) FROM t", [[len(self.rows)]])

    def check_listings(self, reader):
        expect(reader, "SELECT row_count FROM hog_tables('lake') WHERE table_name = 't'", [[len(self.rows)]])
        expect(reader, "SELECT coalesce(sum(row_count), 0) FROM hog_partitions('t')", [[len(self.rows)]])

    def check_view(self, reader):
        expect(reader, "FROM plain", totals(self.rows))

    def check_windows(self, reader):
        ending = START + timedelta(minutes=self.random.choice([40, 60, 60, 80]))
        rows = [row for row in self.rows if row.ts and ending - timedelta(hours=1) <= row.ts < ending]
        for strategy in STRATEGIES:
            window = f"hog_window('{strategy}', ending := '{ending}')"
            expect(reader, f"SELECT k, n, total, top FROM {window}", totals(rows))

    def check_time_travel(self, reader):
        snapshot, (where, matches) = self.random.choice(list(self.states)), self.predicate()
        past = f"t AT (VERSION => {snapshot})"
        expect(reader, f"SELECT {COLUMNS} FROM {past} WHERE {where}", filter(matches, self.states[snapshot]))
        expect(reader, f"SELECT {COLUMNS} FROM {past}", self.states[snapshot])

    def check_feed(self, reader, span=None):
        after, until = span or sorted(self.random.choices(list(self.states), k=2))
        query = f"SELECT snapshot_id, change_type, {COLUMNS} FROM hog_changes('t', {after}, {until})"
        expect(reader, query, [change for change in self.feed if after < change[0] <= until])

    def present_checks(self):
        scans = [self.check_scan, self.check_filter, self.check_count]
        return [*scans, self.check_listings, self.check_view, self.check_windows]

    def check(self, reader, how_many=None):
        """In any order, as each check leaves the next another ranking to start from."""
        checks = [*self.present_checks(), self.check_time_travel, self.check_feed]
        for check in self.random.sample(checks, how_many or len(checks)):
            check(reader)

    def consume(self):
        for kind, *row in self.run(f"SELECT change_type, {COLUMNS} FROM hog_consume('t', 'mirror')"):
            self.consumed[Row(*row)] += SIGNS[kind]
        assert self.consumed == Counter(self.rows)
        self.run(f"CALL hog_commit_offset('t', 'mirror', {self.db.head()})")

    def refresh(self):
        ((strategy,),) = self.run("SELECT strategy FROM hog_refresh('totals', mode := 'incremental')")
        assert strategy in ("skipped", "incremental") or self.rule_changed
        self.rule_changed = False
        expect(self.db, "FROM totals", totals(self.rows))

    def step(self, action):
        action()
        last = self.record()
        self.check_feed(self.db, (max(last, min(self.states)), max(self.states)))
        self.check(self.db)
        with contextlib.closing(self.lake.connect()) as cold:
            self.check(cold, 3)
        if self.random.random() < 0.3:
            self.check(self.laggard, 2)
        for follow in (self.consume, self.refresh):
            if self.random.random() < 0.6:
                follow()
                self.record()


@pytest.mark.parametrize("seed", seeds(2))
def test_every_reader_sees_what_the_model_does(lake, seed):
    history = History(lake, seed)
    actions = [history.statement] * 8 + [history.transaction] * 4 + [history.compact] * 2
    actions += [history.race, history.race, history.maintain, history.expire]
    history.random.shuffle(actions)
    try:
        for action in [history.insert, *actions]:
            history.step(action)
        history.consume()
        history.refresh()
        assert violations(history.db) == {}
    except Exception as error:
        error.add_note("The lake was given:\n" + ";\n".join(history.script))
        raise
