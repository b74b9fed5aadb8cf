"""A random history, after each step of which all three strategies must agree with the plain query."""

import bisect
import os
import random
from collections import Counter

import pytest

from harness import Lake

SEEDS = range(int(os.environ.get("HOGLAKE_TEST_SEEDS", "2")))
STRATEGIES = ("rebuild", "ingest", "keep")
PANE = 600
LOOKBACK = 6 * PANE
RANK_ERROR = 0.05
EXACT = "host, count(*), count(ms), sum(ms), min(ms), max(ms), avg(ms), var_samp(ms)"


def at(second: object) -> str:
    return f"TIMESTAMPTZ '2024-01-01' + to_seconds({second})"


class History:
    def __init__(self, lake: Lake, seed: int) -> None:
        self.lake, self.db, self.rng = lake, lake.connect(), random.Random(seed)
        self.now = LOOKBACK
        self.reused: Counter[str] = Counter()
        partitioning = ["PARTITIONED BY (hour(ts))", "PARTITIONED BY (bucket(2, host))", ""][seed % 3]
        self.db.run(
            f"CREATE TABLE r (ts TIMESTAMPTZ, host INTEGER, ms INTEGER) {partitioning} WITH (dedup_key = 'host, ts')"
        )
        self.insert(f"range({self.now})")
        for strategy in STRATEGIES:
            self.db.run(
                f"CALL hog_create_window('{strategy}', 'SELECT {EXACT}, approx_quantile(ms, 0.9) FROM r GROUP BY host',"
                f" time_column := 'ts', lookback := to_seconds({LOOKBACK}), every := to_seconds({PANE}),"
                f" strategy := '{strategy}', rank_error := {RANK_ERROR})"
            )

    def insert(self, seconds: str) -> None:
        value = f"nullif(hash(i, {self.rng.randrange(10**6)}) % 1000, 7)"
        self.db.run(f"INSERT INTO r SELECT {at('i')}, nullif(i % 4, 0), {value} FROM {seconds} t(i)")

    def some_seconds(self) -> list[int]:
        return [self.rng.randrange(max(0, self.now - LOOKBACK - PANE), self.now) for _ in range(3)]

    def some_rows(self) -> str:
        return f"ts IN ({', '.join(map(at, self.some_seconds()))})"

    def advance(self) -> None:
        """Sometimes by several panes, which skips evaluations."""
        start, self.now = self.now, self.now + self.rng.choice([250, PANE, PANE, 3 * PANE + 100])
        self.insert(f"range({start}, {self.now})")

    def late_rows(self) -> None:
        """Their keys are mostly taken, so they also hide rows that panes have counted."""
        self.insert(f"unnest({self.some_seconds()})")

    def write_without_panes(self) -> None:
        self.db.run("SET hoglake_ingestion_time = false")
        self.rng.choice([self.advance, self.late_rows])()
        self.db.run("RESET hoglake_ingestion_time")

    def delete(self) -> None:
        self.db.run(f"DELETE FROM r WHERE {self.some_rows()}")

    def update(self) -> None:
        self.db.run(f"UPDATE r SET ms = ms + 5000, ts = ts - INTERVAL 700 SECOND WHERE {self.some_rows()}")

    def compact(self) -> None:
        assert self.db.column("SELECT error FROM hog_compact('r') WHERE error IS NOT NULL") == []

    def maintain(self) -> None:
        self.db.run("CALL hog_maintain('lake')")

    def expire(self) -> None:
        self.db.run("CALL hog_expire('lake', older_than := now()); CALL hog_cleanup('lake', older_than := now())")

    def transaction(self, ending: str) -> None:
        self.db.run("BEGIN")
        self.late_rows()
        self.advance()
        self.delete()
        self.check("inside a transaction")
        self.db.run(ending)

    def commit(self) -> None:
        self.transaction("COMMIT")

    def roll_back(self) -> None:
        self.transaction("ROLLBACK")

    def restart(self) -> None:
        self.db.close()
        self.db = self.lake.connect()

    def check(self, context: str) -> None:
        ending = (self.now // PANE + self.rng.choice([0, 0, 0, 1, -2])) * PANE
        rows = f"FROM r WHERE ts >= {at(ending - LOOKBACK)} AND ts < {at(ending)}"
        expected = self.db.rows(
            f"SELECT {EXACT}, list(ms ORDER BY ms) FILTER (ms IS NOT NULL) {rows} GROUP BY 1 ORDER BY 1"
        )
        for strategy in STRATEGIES:
            window = f"hog_window('{strategy}', ending := {at(ending)})"
            actual = self.db.rows(f"SELECT * EXCLUDE (window_start, window_end) FROM {window} ORDER BY 1")
            where = f"{strategy}, ending at {ending}, {context}"
            assert [row[:-2] for row in actual] == [row[:-2] for row in expected], where
            assert [row[-2] or 0 for row in actual] == pytest.approx([row[-2] or 0 for row in expected]), where
            for (*_, quantile), (*_, values) in zip(actual, expected, strict=True):
                low, high = (side(values, quantile) / len(values) for side in (bisect.bisect_left, bisect.bisect_right))
                # One sketch in a hundred may be off by more than the rank error, but hardly one by twice that.
                assert low - 2 * RANK_ERROR <= 0.9 <= high + 2 * RANK_ERROR, where
        self.reused.update(dict(self.db.rows("SELECT strategy, panes_reused FROM hog_windows('lake')")))


@pytest.mark.parametrize("seed", SEEDS)
def test_all_strategies_equal_the_plain_query(lake: Lake, seed: int) -> None:
    history = History(lake, seed)
    rare = [history.update, history.maintain, history.expire, history.commit, history.roll_back, history.restart]
    common = [history.advance, history.late_rows, history.write_without_panes, history.delete, history.compact]
    steps = rare + 3 * common
    history.rng.shuffle(steps)
    for number, step in enumerate(steps, 1):
        step()
        if history.rng.random() < 0.8 or number == len(steps):
            history.check(f"after {[done.__name__ for done in steps[:number]]}")
    assert history.db.column("SELECT check_name FROM hog_verify('lake', files := true) WHERE status = 'fail'") == []
    assert min(history.reused["ingest"], history.reused["keep"]) > len(steps), "panes were hardly used"
