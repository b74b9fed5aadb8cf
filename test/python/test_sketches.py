"""The KLL functions, and the DataSketches library's view of their bytes."""

import contextlib
import random
from collections.abc import Iterator

import duckdb
import pytest
from datasketches import kll_doubles_sketch

from harness import Session

K = 200
# Twice the error that 99 sketches in 100 stay within.
SLACK = 2 * 2.296 / K**0.9723


@pytest.fixture
def sql() -> Iterator[Session]:
    with contextlib.closing(Session.with_hoglake()) as session:
        yield session


@pytest.mark.parametrize("count", [1, 2, 150, 20_000])
def test_datasketches_reads_ours(sql: Session, count: int) -> None:
    ours = sql.value(f"SELECT hog_kll(i, {K}) FROM range({count}) t(i)")
    theirs = kll_doubles_sketch.deserialize(ours)
    assert (theirs.n, theirs.k, theirs.get_min_value(), theirs.get_max_value()) == (count, K, 0, count - 1)
    for rank in (0.1, 0.5, 0.99):
        assert sql.value("SELECT hog_kll_quantile(?, ?)", ours, rank) == theirs.get_quantile(rank, inclusive=True)


def test_we_merge_theirs(sql: Session) -> None:
    sketches = [kll_doubles_sketch(K) for _ in range(4)]
    for value in range(30_000):
        sketches[value // 10_000].update(value)
    blobs = [sketch.serialize() for sketch in sketches]
    median = sql.value("SELECT hog_kll_quantile(hog_kll_merge(s), 0.5) FROM unnest(?) t(s)", [*blobs, None])
    assert abs(median / 30_000 - 0.5) <= SLACK
    assert sql.value("SELECT hog_kll_quantile(?, 0.5)", blobs[3]) is None


def test_groups_merge_within_the_rank_error(sql: Session) -> None:
    sql.run("CREATE TABLE t AS SELECT i % 3 AS g, i % 50 AS part, i FROM range(300_000) t(i) ORDER BY hash(i)")
    quantiles = sql.column(
        f"SELECT hog_kll_quantile(hog_kll_merge(s), 0.9) FROM (SELECT g, hog_kll(i, {K}) s FROM t GROUP BY g, part)"
        " GROUP BY g"
    )
    assert quantiles == pytest.approx([270_000] * 3, abs=SLACK * 300_000)


def test_they_work_wherever_an_aggregate_does(sql: Session) -> None:
    top = "hog_kll_quantile(hog_kll(i, 8) OVER ({}), 1)"
    frames = ", ".join(top.format(frame) for frame in ("", "ORDER BY i", "ORDER BY i DESC ROWS 40 PRECEDING"))
    assert sql.rows(f"SELECT {frames} FROM range(5000) t(i) ORDER BY i") == [
        (4999, i, min(i + 40, 4999)) for i in range(5000)
    ]
    forms = ["(i % 5, 8 ORDER BY i)", "(DISTINCT i % 5, 8)", "(i, 8) FILTER (i < 5)"]
    assert sql.rows(f"SELECT {', '.join(f'hog_kll_quantile(hog_kll{f}, 1)' for f in forms)} FROM range(99) t(i)") == [
        (4, 4, 4)
    ]


def test_null_and_nan_are_left_out(sql: Session) -> None:
    sketch = sql.value("SELECT hog_kll(x, 8) FROM unnest(['1', NULL, 'nan', 'inf']::DOUBLE[]) t(x)")
    assert kll_doubles_sketch.deserialize(sketch).n == 2
    assert sql.rows("SELECT hog_kll(i, 8), hog_kll_merge(NULL::BLOB) FROM range(0) t(i)") == [(None, None)]
    assert sql.rows("SELECT hog_kll_quantile(NULL, 0.5), hog_kll_quantile(?, NULL)", sketch) == [(None, None)]


def test_bad_arguments(sql: Session) -> None:
    for k in (7, 65536, -1):
        sql.fails(f"SELECT hog_kll(1, {k})", "Invalid Input Error", "from 8 to 65535")
    for rank in ("-0.1", "1.1", "'nan'"):
        sql.fails(f"SELECT hog_kll_quantile(hog_kll(1, 8), {rank})", "Invalid Input Error", "from 0 to 1")


def test_a_damaged_sketch_is_an_error(sql: Session) -> None:
    sound = sql.value("SELECT hog_kll(i, 8) FROM range(100) t(i)")
    for damaged in [*(sound[:length] for length in range(len(sound))), sound + b"\0", b"not a sketch at all"]:
        for call in ("hog_kll_quantile({}, 0.5)", "hog_kll_merge({})"):
            sql.fails("SELECT " + call.format(f"unhex('{damaged.hex()}')"), "Invalid Input Error", "damaged")

    # The format has no checksum, so a changed value may leave a sound sketch. It must then work as one.
    rng, refused = random.Random(1), 0
    for position in range(len(sound)):
        changed = bytearray(sound)
        changed[position] ^= 1 << rng.randrange(8)
        try:
            sql.value("SELECT hog_kll_quantile(hog_kll_merge(s), 0.5) FROM unnest(?) t(s)", [bytes(changed)] * 3)
        except duckdb.InvalidInputException:
            refused += 1
    assert refused > 20
