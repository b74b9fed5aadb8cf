"""Dedup against a model, on other writers' files, under a memory limit, and when it is stopped."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import literal
from harness.workload import seeds

START = datetime(2026, 3, 8, 9, tzinfo=UTC)  # an hour before the clocks change in Los Angeles
HELD = """
    SELECT sum(memory_usage_bytes + temporary_storage_bytes) FROM duckdb_memory()
    WHERE tag NOT IN ('EXTERNAL_FILE_CACHE', 'OBJECT_CACHE')
"""


def stored(table):
    return f"hog_scan('{table}', dedup := false)"


def micros(time):
    return int(time.timestamp()) * 1_000_000


TIME_COLUMNS = [
    lambda times: pa.array(times, pa.timestamp("us", "UTC")),
    lambda times: pa.array([time.replace(tzinfo=None) for time in times], pa.timestamp("ns")),
    lambda times: pa.array([time.replace(tzinfo=None) for time in times], pa.timestamp("ms")),
    lambda times: pa.array([time.strftime("%Y-%m-%d %H:%M:%S") for time in times]),
    lambda times: pa.array([(time + timedelta(hours=2)).strftime("%Y-%m-%dT%H:%M:%S+02:00") for time in times]),
    lambda times: pa.array([micros(time) for time in times]),
    lambda times: pa.array([str(micros(time)) for time in times]),
]


def assert_nothing_left(db):
    assert db.value(HELD) == 0
    assert db.rows("FROM duckdb_temporary_files()") == []
    assert db.rows("FROM duckdb_tables() WHERE temporary") == []


def test_wide_files_with_mixed_time_types_share_their_keys(db, tmp_path):
    fields = [f"f{n}" for n in range(60)]
    db.run(f"""
        SET TimeZone = 'America/Los_Angeles';
        CREATE TABLE cpu (host VARCHAR, {", ".join(f"{name} BIGINT" for name in fields)}, time TIMESTAMPTZ)
        PARTITIONED BY (day(time)) WITH (dedup_key = 'host, time')
    """)
    latest, query = {}, "SELECT host, epoch_us(time), f0, f59 FROM {} ORDER BY ALL"
    for batch in (range(70), range(70, 84)):
        # The later file of a list wins, so the list is given against the order of the names.
        paths = [str(tmp_path / f"{999 - number}.parquet") for number in batch]
        for number, path in zip(batch, paths, strict=True):
            times = [START + timedelta(minutes=3 * number + step) for step in range(20)]
            columns = {"time": TIME_COLUMNS[number % len(TIME_COLUMNS)](times), "host": [f"h{number % 2}"] * 20}
            pq.write_table(pa.table(columns | {name: [number] * 20 for name in fields}), path)
            latest |= {(f"h{number % 2}", micros(time)): number for time in times}
        db.run(f"CALL hog_add_files('cpu', {paths})")

        expected = sorted((*key, number, number) for key, number in latest.items())
        assert db.rows(query.format("cpu")) == expected
        assert set(db.column("SELECT status FROM hog_compact('cpu')")) == {"compacted"}
        assert db.rows(query.format(stored("cpu"))) == expected
        assert db.value("SELECT count(*) FROM hog_files('cpu')") == 1


def test_a_file_that_cannot_be_read_fails_its_group_alone(db, tmp_path):
    bad = tmp_path / "bad.parquet"
    pq.write_table(pa.table({"host": ["a", "a"], "time": ["2024-03-01", "2024-03-02"]}), bad)
    db.run(f"""
        CREATE TABLE cpu (host VARCHAR, time TIMESTAMP) PARTITIONED BY (host) WITH (dedup_key = 'host, time');
        INSERT INTO cpu SELECT ['a', 'b'][1 + i % 2], make_timestamp(i // 4) FROM range(100_000) r(i);
        CALL hog_add_files('cpu', {literal(bad)})
    """)
    bad.unlink()
    failed, compacted = db.rows("SELECT status, duplicates_removed, error FROM hog_compact('cpu') ORDER BY partition")
    assert failed[:2] == ("failed", None)
    assert str(bad) in failed[2]
    assert compacted == ("compacted", 25_000, None)
    assert db.value(f"SELECT count(*) FROM {stored('cpu')}") == 75_002
    assert_nothing_left(db)


def fill(db, rows, keys):
    db.run("CREATE TABLE t (k VARCHAR, i BIGINT) WITH (dedup_key = 'k')")
    db.run(f"INSERT INTO t SELECT (i % {keys})::VARCHAR || repeat('x', 200), i FROM range({rows}) r(i)")


def limit_memory(db, folder, limit):
    db.run(f"SET threads = 2; SET temp_directory = {literal(folder / 'spill')}; SET memory_limit = '{limit}B'")


def test_a_partition_ten_times_the_memory_limit_spills(db, tmp_path):
    rows, keys, limit = 2_400_000, 1_000_000, 48_000_000
    limit_memory(db, tmp_path, limit)
    fill(db, rows, keys)
    assert db.value(f"SELECT sum(strlen(k)) FROM {stored('t')}") > 10 * limit
    assert db.rows("SELECT count(*), min(i) FROM t") == [(keys, rows - keys)]
    assert_nothing_left(db)
    assert db.rows("SELECT error, duplicates_removed FROM hog_compact('t')") == [(None, rows - keys)]
    assert_nothing_left(db)
    assert db.rows(f"SELECT count(*), min(i), bool_and(rowid = i) FROM {stored('t')}") == [(keys, rows - keys, True)]


def test_many_updated_keys_are_ranked_against_the_others_in_little_memory(db, tmp_path):
    limit_memory(db, tmp_path, 100_000_000)
    db.run("CREATE TABLE t (k VARCHAR, v INTEGER) WITH (dedup_key = 'k')")
    db.run("INSERT INTO t SELECT md5((i % 1190000)::VARCHAR), i FROM range(1700000) r(i)")
    assert db.value("SELECT count(*) FROM t") == 1_190_000
    db.run("UPDATE t SET v = 0 WHERE v % 2 = 0")
    assert db.value("SELECT count(*) FROM t") == 1_190_000
    assert db.value("SELECT count_if(v = 0) FROM t") == 595_000


def test_processes_in_one_folder_do_not_share_spill_files(lake, db, tmp_path, monkeypatch):
    """Each reads back its own rows, which differ from the other's, long after both have spilled."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "meet").write_text("touch $1; until [ -e 0 ] && [ -e 1 ]; do sleep 0.05; done")
    spill = (
        "SET memory_limit = '30MB'; CREATE TEMP TABLE x AS SELECT hash(i, {0}) AS h FROM range(8000000) r(i);\n"
        ".shell sh meet {0}\n"
        "SELECT sum(h) = (SELECT sum(hash(i, {0})) FROM range(8000000) r(i)) FROM x"
    )
    assert lake.run_in_processes([spill.format(0), spill.format(1)]) == ["true", "true"]
    assert not list(tmp_path.glob(".tmp*"))


def test_sorting_spills(db, tmp_path):
    rows = 1_000_000
    limit_memory(db, tmp_path, 100_000_000)
    fill(db, rows, rows)
    db.run("ALTER TABLE t RESET (dedup_key); ALTER TABLE t SET SORTED BY (i DESC)")
    assert db.rows("SELECT error, files_out FROM hog_compact('t')") == [(None, 1)]
    assert_nothing_left(db)
    assert db.rows(f"SELECT count(*), bool_and(i = {rows - 1} - _hog_position) FROM t") == [(rows, True)]


def test_an_interrupt_leaves_nothing_behind(lake, db):
    fill(db, 1_000_000, 900_000)
    db.run("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    files, head, watcher = lake.stored_files(""), db.head(), db.connect()

    def is_staging():
        return watcher.value("SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'IN_MEMORY_TABLE'")

    def is_writing():
        return lake.metadata("SELECT path FROM hog_file_removal WHERE drained_at IS NULL")

    for has_begun in (is_staging, is_writing):
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(db.run, "CALL hog_compact('t')")
            while not (running.done() or (has_begun() and 0 < db.connection.query_progress() < 100)):
                pass
            db.connection.interrupt()
            with pytest.raises(duckdb.InterruptException):
                running.result()
        assert_nothing_left(db)
        assert (lake.stored_files(""), db.head()) == (files, head)
        assert lake.metadata("SELECT * FROM hog_compaction_claim") == []


@pytest.mark.parametrize("seed", seeds(2))
def test_random_resends_end_as_a_model_says(db, seed):
    chance = random.Random(seed)
    db.run("SET preserve_insertion_order = false")
    db.run("""
        CREATE TABLE t (a INTEGER, b VARCHAR, version INTEGER, serial INTEGER)
        WITH (dedup_key = 'a, b', dedup_order = 'version', target_file_size = '2KB')
    """)
    layouts = ["SET PARTITIONED BY (a)", "SET PARTITIONED BY (bucket(2, b))", "RESET PARTITIONED BY"]
    layouts += ["SET SORTED BY (serial DESC)", "RESET SORTED BY"]
    winners, serial = {}, 0
    for _ in range(25):
        rows = []
        for _ in range(chance.choice([1, 5, 150])):
            serial += 1
            rows.append((chance.choice([None, 1, 2]), str(chance.randrange(90)), chance.choice([None, 1, 2]), serial))
            winners[rows[-1][:2]] = max(winners.get(rows[-1][:2], rows[-1]), rows[-1], key=lambda r: (r[2] or 0, r[3]))
        db.run("INSERT INTO t VALUES " + str(rows)[1:-1].replace("None", "NULL"))
        if chance.random() < 0.2:
            db.run(f"ALTER TABLE t {chance.choice(layouts)}")
        if chance.random() < 0.2:
            gone = str(chance.randrange(90))
            db.run("DELETE FROM t WHERE b = ?", gone)
            winners = {key: row for key, row in winners.items() if key[1] != gone}

        expected = sorted(winners.values(), key=lambda row: row[3])
        assert db.rows("FROM t ORDER BY serial") == expected
        step = chance.choice(["nothing", "some", "all", "all in a transaction"])
        if step == "some":
            db.run("CALL hog_compact('t', max_groups := 1)")
        elif step != "nothing":
            db.run("CALL hog_compact('t')" if step == "all" else "BEGIN; CALL hog_compact('t'); COMMIT")
            assert db.rows(f"FROM {stored('t')} ORDER BY serial") == expected
            assert step != "all" or db.rows("FROM hog_compact('t')") == []
