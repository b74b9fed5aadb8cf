"""Requests to an object store overlap, fetch little that is not needed, and never cost a row when they fail."""

import itertools
import re
import threading
import time

import duckdb
import pytest

from harness.relay import Fate, Reply
from harness.session import check_message
from harness.upkeep import CLEAN, EXPIRE, call, violations

pytestmark = pytest.mark.only("sqlite")

FILES = 24
# Each file has several row groups, and is too large to be fetched whole.
WIDE = "SELECT i // 30000 AS p, i, hash(i) AS a, hash(-i) AS b, hash(i * 3) AS c FROM range({}) r(i)"
TOTALS = "SELECT count(*), sum(i), sum(a), max(c) FROM {}"
THROTTLED = Reply(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
FORBIDDEN = Reply(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")


class Store:
    """Holds each request for a moment, and notes how many of each method it has held at once."""

    def __init__(self):
        self.delay, self.fate = 0, lambda method: Fate.PASS
        self._lock, self._held = threading.Lock(), []
        self.reset()

    def reset(self):
        self.widest, self.bytes = {}, 0

    def __call__(self, data):
        if not (request := re.match(rb"([A-Z]+) /\S*\.(parquet|puffin)\S* HTTP/1", data)):
            return Fate.PASS
        method, span = request[1].decode(), re.search(rb"(?i)range: bytes=(\d+)-(\d+)", data)
        with self._lock:
            self._held.append(method)
            self.widest[method] = max(self.widest.get(method, 0), self._held.count(method))
            self.bytes += int(span[2]) - int(span[1]) + 1 if span else 0
        time.sleep(self.delay)
        with self._lock:
            self._held.remove(method)
        return self.fate(method)

    def width(self, session, sql, method):
        self.reset()
        self.delay = 0.1
        session.run(sql)
        self.delay = 0
        return self.widest[method]


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def lake(relayed_lake, s3_relay, store):
    s3_relay.judge = store
    return relayed_lake


@pytest.fixture
def wide(db):
    db.run(f"CREATE TABLE t PARTITIONED BY (p) WITH (row_group_size = 10240) AS {WIDE.format(FILES * 30000)}")
    return db


def cold(lake, settings="SELECT 1"):
    session = lake.connect()
    session.run(f"SET threads = 2; SET GLOBAL http_retry_wait_ms = 1; {settings}")
    return session


def test_each_kind_of_work_overlaps_its_requests(lake, db, store, s3):
    db.run("SET threads = 2; SET hoglake_inline_limit = 0")
    assert store.width(db, f"CREATE TABLE t PARTITIONED BY (p) AS {WIDE.format(FILES * 30000)}", "PUT") >= 4
    assert store.width(db, f"CREATE TABLE u PARTITIONED BY (i) AS FROM range({FILES}) r(i), range(2)", "PUT") >= 8
    assert store.width(cold(lake), "SELECT sum(range) FROM u", "GET") >= 8
    assert store.width(db, "DELETE FROM u WHERE range = 0", "PUT") >= 8
    assert store.width(db, "FROM hog_verify('lake', files := true)", "GET") >= 8
    folder = s3.new_path()
    db.run(f"COPY (SELECT i, i AS k FROM range({FILES}) r(i)) TO '{folder}' (FORMAT parquet, PARTITION_BY k)")
    assert store.width(db, f"CREATE TABLE v (i BIGINT); CALL hog_add_files('v', '{folder}/*/*')", "GET") >= 8
    assert store.width(cold(lake), "SELECT sum(i) FROM v", "HEAD") >= 8
    assert store.width(db, f"DROP TABLE u; CALL {EXPIRE}; CALL {CLEAN}", "DELETE") >= 8
    db.run(f"RESET hoglake_inline_limit; CREATE TABLE w PARTITIONED BY (i) AS FROM range({FILES}) r(i)")
    assert store.width(db, "CALL hog_flush('w')", "PUT") >= 8
    assert violations(db) == {}


def test_a_scan_fetches_ahead_only_what_it_needs(lake, wide, store):
    size = wide.value("SELECT sum(file_size_bytes) FROM hog_files('t')")
    assert store.width(cold(lake), "SELECT sum(a) FROM t", "GET") >= 8
    for query, share in [
        ("SELECT sum(a) FROM t", 0.5),
        ("SELECT sum(a), sum(b), sum(c), sum(i), sum(p) FROM t", 1.1),
        ("FROM t WHERE i BETWEEN 100 AND 200", 0.04),
        ("FROM t LIMIT 1", 0.5),
    ]:
        reader, expected = cold(lake), wide.rows(query)
        store.reset()
        assert reader.rows(query) == expected
        assert 0 < store.bytes < share * size, query
        store.reset()
        assert (reader.rows(query), store.bytes if "LIMIT" not in query else 0) == (expected, 0)


def test_little_memory_is_enough(lake, wide):
    reader = cold(lake, "SET memory_limit = '48MB'; SET enable_external_file_cache = false")
    assert reader.rows(TOTALS.format("t")) == wide.rows(TOTALS.format(f"({WIDE.format(FILES * 30000)})"))


@pytest.mark.parametrize("fault", [THROTTLED, Fate.LOSE_REQUEST, Fate.LOSE_REPLY], ids=["throttled", "lost", "cut"])
def test_requests_that_fail_now_and_then_are_retried(lake, wide, store, fault):
    wide.run("SET hoglake_inline_limit = 0; SET GLOBAL http_retries = 8; SET GLOBAL http_retry_wait_ms = 1")
    turns = itertools.count()
    store.fate = lambda method: fault if next(turns) % 7 == 3 else Fate.PASS
    wide.run("DELETE FROM t WHERE i % 1000 = 0; UPDATE t SET a = 0 WHERE i % 1000 = 1")
    expected = "SELECT * REPLACE (if(i % 1000 = 1, 0, a) AS a) FROM ({}) WHERE i % 1000 > 0"
    expected = wide.rows(TOTALS.format(f"({expected.format(WIDE.format(FILES * 30000))})"))
    assert cold(lake, "SET GLOBAL http_retries = 8").rows(TOTALS.format("t")) == expected


def test_a_request_that_fails_for_good_gives_an_error_or_all_rows(lake, wide, store):
    wide.run("SET hoglake_inline_limit = 0; DELETE FROM t WHERE i % 1000 = 0")
    expected, errors = wide.rows(TOTALS.format("t")), []
    for first, length in itertools.product((0, 3, 20, 70), (1, 1000)):
        reader, turns = cold(lake, "SET GLOBAL http_retries = 0"), itertools.count()
        failing = range(first, first + length)
        store.fate = lambda _, turns=turns, failing=failing: FORBIDDEN if next(turns) in failing else Fate.PASS
        try:
            assert reader.rows(TOTALS.format("t")) == expected
        except duckdb.Error as error:
            errors.append(str(error))
        store.fate = lambda _: Fate.PASS
        assert reader.rows(TOTALS.format("t")) == expected
    assert len(errors) >= 4
    for message in errors:
        check_message(message, ["403", lake.data_location.removeprefix("s3://")])
        assert "[hoglake]" not in message


def test_one_failed_upload_of_many_commits_nothing_and_leaves_nothing(lake, wide, store):
    wide.run("SET GLOBAL http_retries = 0; SET hoglake_inline_limit = 0")
    objects = f"SELECT count(*) FROM glob('{lake.data_location}/data/**')"
    for sql in ("INSERT INTO t FROM t", "INSERT INTO t FROM t WHERE i % 1000 = 0", "DELETE FROM t WHERE i % 9 = 0"):
        head, turns = wide.head(), itertools.count()
        store.fate = lambda method, turns=turns: FORBIDDEN if method == "PUT" and next(turns) == 9 else Fate.PASS
        wide.fails(sql, "403")
        assert (wide.head(), wide.value(objects)) == (head, FILES)
    store.fate = lambda _: Fate.PASS
    assert call(wide, "hog_status('lake')").live_rows == FILES * 30000


def test_an_added_file_that_is_replaced_is_refused(lake, db, s3):
    file = s3.new_path() + "/added.parquet"
    db.run(f"COPY (SELECT 1 AS i) TO '{file}'; CREATE TABLE t (i INTEGER); CALL hog_add_files('t', '{file}')")
    assert db.column("FROM t") == [1]
    db.run(f"COPY (SELECT 2 AS i) TO '{file}'")
    db.fails("FROM t", "overwritten", file)
