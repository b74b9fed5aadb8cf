"""Lakes whose files are on a real S3 server."""

import contextlib
import dataclasses
import re
import time
from collections import Counter

import duckdb
import pytest

from harness import Session, literal
from harness.bank import MAINTENANCE, Bank
from harness.packages import stock_extension
from harness.relay import Fate
from harness.servers import wait_until
from harness.session import ROOT
from harness.shell import DiedError
from harness.sqllogic import Runner
from harness.values import MANY_INTEGERS

MAIN_PATHS = [
    "compaction/dedup",
    "compaction/merge",
    "ddl/columns",
    "dml/delete",
    "dml/insert",
    "dml/merge",
    "dml/update",
    "feed/changes",
    "layout/partitions",
    "maintenance/expire",
    "materialized/refresh",
    "scan/time_travel",
    "transactions/isolation",
    "transactions/mixed",
]


class Traffic:
    """The requests that pass a relay. Those for which `lose` is true never arrive."""

    def __init__(self):
        self.seen = []
        self.marker_reads = 0
        self.lose = lambda method: False

    def __call__(self, data):
        if not (request := re.match(rb"([A-Z]+) (/\S*) HTTP/1", data)):
            return Fate.PASS
        method = "LIST" if b"list-type=" in request[2] else request[1].decode()
        if method == "GET" and request[2].endswith(b"/hoglake-owner.json"):
            # Whether one is due depends on the time, so they are counted apart.
            self.marker_reads += 1
        else:
            self.seen.append(method)
        return Fate.LOSE_REQUEST if self.lose(method) else Fate.PASS

    def of(self, session, sql):
        self.seen.clear()
        session.run(sql)
        return Counter(self.seen)


@pytest.fixture
def traffic():
    return Traffic()


@pytest.fixture
def lake(relayed_lake, s3_relay, traffic):
    s3_relay.judge = traffic
    return relayed_lake


def objects(lake, db, suffix=""):
    return set(db.column("FROM glob(?)", f"{lake.data_location}/**/*{suffix}"))


def test_httpfs_has_the_signature_of_duckdb():
    with duckdb.connect(config={"allow_unsigned_extensions": False, "autoinstall_known_extensions": False}) as strict:
        strict.execute(f"LOAD {literal(stock_extension('httpfs'))}")
        assert strict.sql("FROM duckdb_secret_types() WHERE type = 's3'").fetchall()


@pytest.mark.parametrize("name", MAIN_PATHS)
@pytest.mark.no_inline
def test_the_sql_suite(s3_lake, tmp_path, name):
    (tmp_path / "scratch").mkdir()
    Runner(ROOT / f"test/sql/{name}.test", s3_lake, tmp_path / "scratch").run()
    assert not s3_lake.data_path.exists()


def test_planning_makes_no_request(lake, db, traffic):
    db.run("CREATE TABLE t PARTITIONED BY (p) AS SELECT i % 3 AS p, i FROM range(30) r(i); DELETE FROM t WHERE i < 3")
    cold = lake.detached()
    for sql in (
        f"{lake.attach_sql()}; USE lake",
        "DESCRIBE t",
        "EXPLAIN FROM t JOIN t u USING (i) WHERE t.p = 1",
        "PREPARE later AS FROM t WHERE i = $1",
        "SELECT count(*) FROM t",
        "FROM t WHERE i > 100",
        "FROM hog_files('t')",
    ):
        assert traffic.of(cold, sql) == {}, sql


@pytest.mark.no_inline
def test_tags_clones_restores_and_branches_make_no_request(lake, db, traffic):
    db.run("CREATE TABLE t (i INTEGER PRIMARY KEY, p INTEGER) PARTITIONED BY (p)")
    db.run("INSERT INTO t SELECT i, i % 3 FROM range(30) r(i); DELETE FROM t WHERE i < 2")
    then = db.head()
    db.run("DELETE FROM t WHERE i < 9; INSERT INTO t VALUES (50, 0)")
    for call in (
        "create_tag('lake', 'v1')",
        "clone('t', 'copy')",
        "create_branch('lake', 'work')",
        f"restore('t', snapshot := {then})",
        "restore('lake', tag := 'v1')",
    ):
        assert traffic.of(lake.connect(), f"CALL hog_{call}") == {}, call
    assert db.column("SELECT i FROM t ORDER BY i") == [*range(9, 30), 50]


@pytest.mark.no_inline
def test_a_scan_only_gets_and_a_second_one_is_served_from_memory(lake, db, traffic):
    db.run("CREATE TABLE t PARTITIONED BY (p) AS SELECT i % 3 AS p, i FROM range(30) r(i); DELETE FROM t WHERE i = 0")
    cold = lake.connect()
    requests = traffic.of(cold, "FROM t")
    assert set(requests) == {"GET"}
    assert requests["GET"] <= 3 * 2 + 1, "a footer and the data of each file, and one deletion vector"
    assert traffic.of(cold, "FROM t") == {}
    assert sorted(cold.column("SELECT i FROM t")) == list(range(1, 30))


@pytest.mark.no_inline
def test_a_small_write_is_one_put_for_each_file(db, traffic):
    assert traffic.of(db, "CREATE TABLE t (i INT)") == {}
    assert traffic.of(db, "INSERT INTO t VALUES (1), (2), (3)") == {"PUT": 1}
    db.run("FROM t")
    assert traffic.of(db, "DELETE FROM t WHERE i = 1") == {"PUT": 1}
    assert traffic.of(db, "UPDATE t SET i = 4 WHERE i = 2") == {"PUT": 2}


@pytest.mark.no_inline
def test_writes_share_one_read_of_the_marker_for_five_seconds(db, traffic):
    db.run("CREATE TABLE t (i INT)")
    before, start = traffic.marker_reads, time.monotonic()
    db.run("INSERT INTO t VALUES (1);" * 20)
    assert traffic.marker_reads - before <= 1 + (time.monotonic() - start) // 5


def test_a_file_that_needs_several_parts(s3_lake):
    db = s3_lake.connect()
    db.run("SET GLOBAL s3_uploader_max_filesize = '10GB'")
    db.run(
        "CREATE TABLE t WITH (compression = 'uncompressed') AS"
        " SELECT i, repeat(i::VARCHAR, 300) s FROM range(12000) r(i)"
    )
    assert db.value("SELECT max(file_size_bytes) FROM hog_files('t')") > 10 << 20
    assert s3_lake.connect().value("SELECT count(*) FROM t WHERE s = repeat(i::VARCHAR, 300)") == 12000


@pytest.mark.no_inline
def test_a_rollback_removes_its_objects(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    before = objects(lake, db)
    db.run(f"BEGIN; INSERT INTO t {MANY_INTEGERS}")
    assert len(objects(lake, db)) == len(before) + 1
    db.run("ROLLBACK")
    assert objects(lake, db) == before


@pytest.mark.parametrize("write", ["INSERT INTO t VALUES (3)", "DELETE FROM t WHERE i = 1"])
@pytest.mark.no_inline
def test_a_failed_upload_commits_nothing(lake, db, traffic, write):
    db.run("SET GLOBAL http_retries = 0; CREATE TABLE t AS FROM range(3) r(i)")
    head = db.head()
    traffic.lose = lambda method: method == "PUT"
    db.fails(write, lake.data_location.removeprefix("s3://"))
    assert (db.head(), db.column("FROM t")) == (head, [0, 1, 2])
    traffic.lose = lambda method: False
    db.run(write)
    assert db.head() == head + 1


@pytest.mark.no_inline
def test_a_wrong_key_is_an_error_that_does_not_show_it(s3_lake, s3):
    wrong = dataclasses.replace(s3, secret="not-the-secret")
    session = s3_lake.detached()
    session.run(wrong.setup)
    assert wrong.secret not in session.fails(s3_lake.attach_sql(), "403", "IO Error | HTTP Error")
    s3_lake.connect().run("CREATE TABLE t AS FROM range(3) r(i); DELETE FROM t WHERE i = 0")
    session.run(s3_lake.attach_sql())
    assert wrong.secret not in session.fails("FROM lake.t", "403")
    session.run(s3.setup)
    assert session.column("FROM lake.t") == [1, 2]


def test_a_missing_bucket_makes_no_lake(s3_lake):
    s3_lake.detached().fails(s3_lake.attach_sql("DATA_PATH 's3://absent/lake'"), "absent")
    assert s3_lake.connect().column("SHOW TABLES") == []


def test_lakes_cannot_overlap(s3_lake, tmp_path):
    db = s3_lake.connect()
    for n, path in enumerate([s3_lake.data_location + "/", s3_lake.data_location + "/inner"]):
        db.fails(f"ATTACH 'hoglake:{tmp_path}/{n}' AS other (DATA_PATH '{path}')", "overlaps")
    db.run(f"ATTACH 'hoglake:{tmp_path}/beside' AS other (DATA_PATH '{s3_lake.data_location}2')")


def test_files_on_s3_can_be_added(s3_lake, s3):
    db, folder = s3_lake.connect(), s3.new_path()
    db.run(f"COPY (SELECT i % 2 AS p, i FROM range(10) r(i)) TO '{folder}' (FORMAT parquet, PARTITION_BY p)")
    db.run(f"CREATE TABLE t (i BIGINT); CALL hog_add_files('t', '{folder}/*/*.parquet'); DELETE FROM t WHERE i > 2")
    assert sorted(s3_lake.connect().column("FROM t")) == [0, 1, 2]


def known_objects(lake):
    return {path for (path,) in lake.metadata("SELECT path FROM hog_data_file UNION SELECT path FROM hog_delete_file")}


@pytest.mark.no_inline
def test_maintenance_leaves_just_what_the_catalog_knows(lake, db):
    bank = Bank(db)
    for _ in range(3):
        bank.pay()
    with pytest.raises(DiedError):
        lake.shell({"HOGLAKE_FAILPOINTS": "commit.after_files=abort"}).run(bank.transfer()[1])
    stranger = f"{lake.data_location}/data/main/accounts/notes.parquet"
    db.run(f"COPY (SELECT 1) TO '{stranger}'")
    db.run("; ".join(MAINTENANCE))
    assert db.value("SELECT max(file_count) FROM hog_tables('lake')") == 1
    assert db.value("SELECT orphans_removed FROM hog_cleanup('lake', orphans := true)") == 0
    # S3 gives times in whole seconds.
    db.run("CALL hog_cleanup('lake', orphans := true, older_than := now() + INTERVAL 2 SECONDS)")
    assert objects(lake, db) == known_objects(lake) | {stranger, f"{lake.data_location}/hoglake-owner.json"}
    bank.pay()
    bank.audit(lake.connect())


@pytest.mark.parametrize("interruption", ["process dies", "server goes away"])
@pytest.mark.no_inline
def test_cleanup_that_was_interrupted_halfway_finishes(lake, db, traffic, interruption):
    db.run("CREATE TABLE t PARTITIONED BY (i) AS FROM range(6) r(i); DROP TABLE t; CREATE TABLE kept AS SELECT 1")
    db.run(MAINTENANCE[2])
    if interruption == "process dies":
        with pytest.raises(DiedError):
            lake.shell({"HOGLAKE_FAILPOINTS": "cleanup.halfway=abort"}).run(MAINTENANCE[3])
    else:
        db.run("SET GLOBAL http_retries = 0")
        traffic.lose = lambda method: traffic.seen.count("DELETE") > 3
        assert db.rows("SELECT removed, failed FROM hog_cleanup('lake', older_than := now())") == [(3, 3)]
        traffic.lose = lambda method: False
    assert len(objects(lake, db, ".parquet")) == 4
    waiting = "SELECT 1 FROM hog_file_removal WHERE drained_at IS NULL"
    # A dead process keeps its lock until the server notices.
    wait_until(lambda: db.rows(MAINTENANCE[3]) and not lake.metadata(waiting))
    assert objects(lake, db, ".parquet") == known_objects(lake)


def test_deferred_statistics_are_read_from_s3(s3_lake, s3):
    db, file = s3_lake.connect(), s3.new_path() + "/added.parquet"
    db.run(f"COPY (FROM range(10) r(i)) TO '{file}'; CREATE TABLE t (i BIGINT)")
    db.run(f"CALL hog_add_files('t', '{file}', defer_stats := true); CHECKPOINT lake")
    assert db.column("SELECT stats_state FROM hog_files('t')") == ["provided"]
    db.run("; ".join(["DROP TABLE t", *MAINTENANCE[2:]]))
    assert db.value(f"SELECT count(*) FROM '{file}'") == 10


def test_prepared_tables_are_published_aborted_and_reclaimed(s3_lake):
    db = s3_lake.connect()
    stored = f"SELECT count(*) FROM glob('{s3_lake.data_location}/data/**')"
    for name, ending in [("kept", "publish"), ("lost", "abort")]:
        ((operation, folder, ids),) = db.rows("CALL hog_prepare_table(?, 'SELECT 1 AS i')", name)
        for file in ("a.parquet", "nested/b"):
            db.run(f"COPY (SELECT 1 AS i) TO '{folder}{file}' (FORMAT parquet, FIELD_IDS ?)", ids)
        db.run(f"CALL hog_{ending}_table('lake', ?)", operation)
    db.run("CALL hog_cleanup('lake', older_than := now())")
    assert (db.column("SHOW TABLES"), db.column("FROM kept"), db.value(stored)) == (["kept"], [1, 1], 2)
    db.run(
        "DROP TABLE kept; CALL hog_expire('lake', older_than := now()); CALL hog_cleanup('lake', older_than := now())"
    )
    assert db.value(stored) == 0


def test_an_iceberg_export_is_read_from_s3(s3_lake, s3):
    db = s3_lake.connect()
    db.run("CREATE TABLE t PARTITIONED BY (k) AS SELECT i, i % 2 AS k FROM range(10) r(i); DELETE FROM t WHERE i < 3")
    location = db.value("SELECT metadata_location FROM hog_export_iceberg('t')")
    with contextlib.closing(Session.native()) as reader:
        reader.run(f"{s3.setup}; LOAD {literal(stock_extension('avro'))}; LOAD {literal(stock_extension('iceberg'))}")
        assert reader.value(f"SELECT sum(i) FROM iceberg_scan({literal(location)})") == sum(range(3, 10))
