"""Seeded histories of tags, clones, restores, reverts, branches and maintenance, against a model."""

import copy
import itertools
import random

import duckdb
import pytest

from harness.session import check_message
from harness.upkeep import CLEAN_ORPHANS, EXPIRE, violations
from harness.versions import Mirror, on_branch
from harness.workload import seeds

TABLES = {
    "plain": "(id INTEGER, v INTEGER) PARTITIONED BY (bucket(2, id))",
    "keyed": "(id INTEGER PRIMARY KEY, v INTEGER)",
    "dedup": "(id INTEGER, v INTEGER) WITH (dedup_key = 'id', dedup_order = 'v')",
}


def read(session, tables, at=""):
    found = {name: session.rows(f"SELECT id, v FROM {name} {at} ORDER BY ALL") for name in tables}
    assert all(len(dict(rows)) == len(rows) for rows in found.values()), found
    return {name: dict(rows) for name, rows in found.items()}


def changed(old, new):
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def carry(rows, keys, source):
    for key in keys:
        rows.pop(key, None)
        rows.update({key: source[key]} if key in source else {})


class Line:
    """The lake or a branch. A state maps each table to its values by id, and no value is ever written twice."""

    def __init__(self, session, state):
        self.session, self.state, self.base = session, copy.deepcopy(state), copy.deepcopy(state)
        self.past, self.tags = {}, {}

    def check(self):
        assert read(self.session, self.state) == self.state
        self.past[self.session.head()] = copy.deepcopy(self.state)


class History:
    def __init__(self, lake, db, seed):
        self.lake, self.random, self.numbers, self.script = lake, random.Random(seed), itertools.count(1), []
        db.run("; ".join(f"CREATE TABLE {name} {columns}" for name, columns in TABLES.items()))
        db.run(
            "CREATE MATERIALIZED VIEW totals AS SELECT id % 3 AS g, count(*) AS n, sum(v) AS v FROM keyed GROUP BY 1"
        )
        self.main, self.branches = Line(db, {name: {} for name in TABLES}), {}
        self.mirrors = [Mirror(db, name) for name in TABLES]
        self.main.check()

    def run(self, line, sql, may_fail=False):
        self.script.append(f"{next((name for name, it in self.branches.items() if it is line), 'lake')}: {sql}")
        try:
            line.session.run(sql)
        except duckdb.Error as error:
            if not may_fail:
                raise
            message = str(error)
        else:
            return True
        check_message(message, ["cannot merge | cannot revert"])
        return False

    def step(self):
        line = self.random.choice([self.main, self.main, *self.branches.values()])
        steps = [self.write] * 6 + [
            self.tag,
            self.restore,
            self.revert,
            self.clone,
            self.maintain,
            self.branch,
            self.merge,
        ]
        self.random.choice(steps)(line)
        for each in [self.main, *self.branches.values()]:
            each.check()

    def write(self, line):
        name = self.random.choice(sorted(line.state))
        rows, v = line.state[name], next(self.numbers)
        keys = self.random.sample(sorted(rows), min(len(rows), 2))
        match self.random.randrange(4) if keys else 0:
            case 0 | 1:
                new = {next(self.numbers): v for _ in range(3)} | dict.fromkeys(keys if name == "dedup" else [], v)
                self.run(line, f"INSERT INTO {name} VALUES {', '.join(map(str, new.items()))}")
                rows |= new
            case 2:
                self.run(line, f"UPDATE {name} SET v = {v} WHERE id IN {keys}")
                rows |= dict.fromkeys(keys, v)
            case _:
                self.run(line, f"DELETE FROM {name} WHERE id IN {keys}")
                carry(rows, keys, {})

    def tag(self, line):
        name = self.random.choice("abc")
        if line.tags.pop(name, None) is not None:
            self.run(line, f"CALL hog_drop_tag('lake', '{name}')")
        else:
            self.run(line, f"CALL hog_create_tag('lake', '{name}')")
            line.tags[name] = copy.deepcopy(line.state)

    def moment(self, line):
        options = [(f"tag := '{name}'", state) for name, state in line.tags.items()]
        return self.random.choice([*options, *((f"snapshot := {at}", it) for at, it in list(line.past.items())[-6:])])

    def restore(self, line):
        when, state = self.moment(line)
        # A branch keeps its set of tables, so that a merge has only rows to decide on.
        target = self.random.choice([*TABLES, *(["lake", *state] if line is self.main else [])])
        self.run(line, f"CALL hog_restore('{target}', {when})")
        line.state = copy.deepcopy(state if target == "lake" else line.state | {target: state[target]})

    def revert(self, line):
        at = self.random.choice(list(line.past)[-5:])
        before, after = line.past.get(at - 1), line.past[at]
        if before is None or before == after or not before.keys() == after.keys() == line.state.keys():
            return
        keys = {name: changed(before[name], after[name]) for name in after}
        if any(keys[name] for name in after.keys() - TABLES.keys()):
            return
        is_touched = any(keys[name] & changed(after[name], line.state[name]) for name in TABLES)
        assert self.run(line, f"CALL hog_revert('lake', {at})", may_fail=is_touched) != is_touched
        for name in [] if is_touched else TABLES:
            carry(line.state[name], keys[name], before[name])

    def clone(self, _):
        line = self.main
        if clones := sorted(line.state.keys() - TABLES.keys())[1:]:
            self.run(line, f"DROP TABLE {clones[0]}")
            del line.state[clones[0]]
        (when, state), source, name = (
            self.moment(line),
            self.random.choice(["plain", "keyed"]),
            f"c{next(self.numbers)}",
        )
        self.run(line, f"CALL hog_clone('{source}', '{name}', {when})")
        line.state[name] = dict(state[source])

    def maintain(self, line):
        self.run(
            line,
            self.random.choice(["CALL hog_compact('lake')", "CALL hog_flush('lake')", "CALL hog_maintain('lake')"]),
        )
        self.run(line, "CALL hog_refresh('totals', mode := 'incremental')")
        assert line.session.rows("FROM totals ORDER BY 1") == line.session.rows(
            "SELECT id % 3, count(*), sum(v) FROM keyed GROUP BY 1 ORDER BY 1"
        )
        for mirror in self.mirrors if line is self.main else []:
            mirror.check()
        if self.random.random() < 0.5:
            self.run(line, f"CALL {EXPIRE}; CALL {CLEAN_ORPHANS}")
            line.past.clear()
            self.audit()

    def branch(self, _):
        name = self.random.choice("xy")
        if self.branches.pop(name, None):
            self.run(self.main, f"CALL hog_drop_branch('lake', '{name}')")
        when, state = self.moment(self.main)
        self.run(self.main, f"CALL hog_create_branch('lake', '{name}', {when})")
        self.branches[name] = Line(on_branch(self.lake, name), {table: state[table] for table in TABLES})

    def merge(self, line):
        if line is self.main:
            return
        name, ours = next(name for name, it in self.branches.items() if it is line), self.main.state
        theirs = {table: changed(line.base[table], line.state[table]) for table in TABLES}
        both = {table: theirs[table] & changed(line.base[table], ours[table]) for table in TABLES}
        if not self.run(self.main, f"CALL hog_merge_branch('lake', '{name}')", may_fail=any(both.values())):
            return
        assert not both["plain"] | both["keyed"]
        found = read(self.main.session, ["dedup"])["dedup"]
        assert all(found.get(key) in (ours["dedup"].get(key), line.state["dedup"].get(key)) for key in both["dedup"])
        for table in TABLES:
            carry(ours[table], theirs[table], line.state[table])
        carry(ours["dedup"], both["dedup"], found)
        line.base = copy.deepcopy(line.state)

    def audit(self):
        """With empty caches."""
        for name, line in [(None, self.main), *self.branches.items()]:
            reader = on_branch(self.lake, name) if name else self.lake.connect()
            assert read(reader, line.state) == line.state
            for tag, state in line.tags.items():
                assert read(reader, state, f"AT (VERSION => '{tag}')") == state
            reader.close()
        assert violations(self.main.session) == {}


@pytest.mark.parametrize("inline_limit", [None, 0])
@pytest.mark.parametrize("seed", seeds(1))
def test_every_tag_clone_and_branch_reads_as_the_model_says(lake, db, seed, inline_limit):
    history = History(lake, db, 2 * seed + (inline_limit is None))
    try:
        for _ in range(100):
            history.step()
        history.audit()
        for mirror in history.mirrors:
            mirror.check()
    except Exception as error:
        error.add_note("\n".join(history.script))
        raise
