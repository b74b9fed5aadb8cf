"""A Postgres database that the hoglake service made from the reference schema, and still writes to."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import BAD_INPUT, literal

pytestmark = pytest.mark.only("postgres")

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"
# Ids that start at 1 would hide a writer that counts rows instead of reading the counters.
CATALOG, NAMESPACE, TABLE = 7, 4, 9


def append(sql, lake, ids):
    """Commits a file to `shop.orders` as the format prescribes."""
    ((snapshot, file, version),) = sql("""
        UPDATE hog_catalog SET last_snapshot_id = last_snapshot_id + 1, next_file_id = next_file_id + 1
        RETURNING last_snapshot_id, next_file_id - 1, schema_version
    """)
    path = lake.data_path / f"theirs-{file}.parquet"
    pq.write_table(pa.table([ids], pa.schema([pa.field("old", pa.int64(), metadata={"PARQUET:field_id": "3"})])), path)
    ((first_row,),) = sql("UPDATE hog_table_stats SET next_row_id = next_row_id + ? RETURNING next_row_id", len(ids))
    sql("INSERT INTO hog_snapshot VALUES (?, ?, clock_timestamp(), ?)", CATALOG, snapshot, version)
    sql("INSERT INTO hog_snapshot_change VALUES (?, ?, 'table_inserted_into', ?)", CATALOG, snapshot, TABLE)
    sql(
        """INSERT INTO hog_data_file (catalog_id, data_file_id, table_id, begin_snapshot, path, record_count,
               file_size_bytes, row_id_start) VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
        *(CATALOG, file, TABLE, snapshot, str(path), len(ids), path.stat().st_size, first_row - len(ids)),
    )


@pytest.fixture(autouse=True)
def their_lake(lake, reference_dir):
    lake.data_path.mkdir(parents=True)
    lake.metadata((reference_dir / "spec/reference-schema.sql").read_text())
    lake.metadata(f"""
        INSERT INTO hog_catalog (catalog_id, name, data_path, last_snapshot_id, schema_version, next_table_id,
            next_file_id, next_namespace_id) OVERRIDING SYSTEM VALUE
        VALUES ({CATALOG}, 'default', {literal(lake.data_path)}, 2, 2, 20, 30, 10);
        INSERT INTO hog_snapshot SELECT {CATALOG}, n, now(), n FROM generate_series(0, 2) n;
        INSERT INTO hog_snapshot_change
        VALUES ({CATALOG}, 1, 'namespace_created', {NAMESPACE}), ({CATALOG}, 2, 'table_created', {TABLE});
        INSERT INTO hog_namespace VALUES ({CATALOG}, {NAMESPACE}, 'shop');
        INSERT INTO hog_table (catalog_id, table_id, created_snapshot, next_field_id) VALUES ({CATALOG}, {TABLE}, 2, 6);
        INSERT INTO hog_table_version VALUES ({CATALOG}, {TABLE}, 2, NULL, {NAMESPACE}, 'orders', NULL, '{{"a": "b"}}');
        INSERT INTO hog_column (catalog_id, table_id, field_id, begin_snapshot, name, col_type, ordinal)
        VALUES ({CATALOG}, {TABLE}, 3, 2, 'id', 'long', 1);
        INSERT INTO hog_table_stats VALUES ({CATALOG}, {TABLE}, 0, 0, 100)
    """)
    append(lake.metadata, lake, [1, 2, 3])


def attached(lake, options=""):
    """Such a lake has no schema `main` to use."""
    session = lake.detached()
    session.run(f"{lake.attach_sql(options)}; USE lake.shop")
    return session


def run_the_service(lake, version):
    lake.metadata(f"""
        CREATE TABLE flyway_schema_history (installed_rank int PRIMARY KEY, version varchar(50), success boolean);
        INSERT INTO flyway_schema_history SELECT n, n, true FROM generate_series(1, {version}) n
    """)


def test_reading_needs_and_makes_none_of_our_tables(lake):
    tables = lake.metadata(TABLES)
    db = attached(lake, "READ_ONLY")
    assert db.rows("SELECT rowid, id FROM orders WHERE id > 1") == [(101, 2), (102, 3)]
    assert db.column("SHOW TABLES") == ["orders"]
    assert db.column("SELECT id FROM hog_changes('orders', 2, 3)") == [1, 2, 3]
    assert db.column("SELECT row_count FROM hog_tables('lake')") == [3]
    assert db.rows("FROM hog_scan(?, 'shop.orders', snapshot := 2)", lake.location) == []
    assert lake.metadata(TABLES) == tables


def test_commits_take_their_ids_from_the_counters(lake):
    db = attached(lake)
    db.run("INSERT INTO orders VALUES (4)")
    append(lake.metadata, lake, [5])
    db.run("DELETE FROM orders WHERE id = 2; ALTER TABLE orders ADD COLUMN note VARCHAR; CREATE TABLE ours (i INT)")
    assert db.rows("SELECT rowid, id FROM orders") == [(100, 1), (102, 3), (103, 4), (104, 5)]
    counters = "SELECT last_snapshot_id, schema_version, next_table_id, next_file_id FROM hog_catalog"
    assert lake.metadata(counters) == [(8, 4, 21, 34)]
    assert lake.metadata("SELECT field_id, ordinal FROM hog_column WHERE name = 'note'") == [(6, 2)]
    assert lake.metadata("SELECT properties FROM hog_table_version WHERE name = 'orders' AND end_snapshot IS NULL") == [
        ({"a": "b"},)
    ]


def test_a_commit_waits_for_their_lock_and_then_sees_their_commit(lake):
    db = attached(lake)
    with ThreadPoolExecutor(1) as pool:
        with lake.commit_lock() as theirs:
            ours = pool.submit(db.run, "INSERT INTO orders VALUES (5)")
            while not lake.metadata(
                "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
            ):
                assert not ours.done(), "the commit did not ask for the lock"
            append(theirs, lake, [4])
        ours.result()
    assert db.rows("SELECT _hog_snapshot, rowid, id FROM orders WHERE id > 3") == [(4, 103, 4), (5, 104, 5)]
    assert db.column("SELECT snapshot_id FROM hog_snapshots('lake') ORDER BY snapshot_time DESC LIMIT 2") == [5, 4]


def test_a_file_without_statistics_could_match_any_delete(lake):
    db = attached(lake)
    db.run("BEGIN; DELETE FROM orders WHERE id = 1")
    append(lake.metadata, lake, [50])
    assert not db.wins("COMMIT")


def test_a_path_that_is_queued_for_removal_cannot_be_added(lake):
    path = lake.data_path / "doomed.parquet"
    pq.write_table(pa.table({"id": [9]}), path)
    lake.metadata(
        "INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason) VALUES (?, ?, 'data', 'snapshot_expiry')",
        *(CATALOG, str(path)),
    )
    attached(lake).fails(f"CALL hog_add_files('orders', {literal(path)})", "doomed.parquet")


def test_their_expiry_is_noticed_without_a_new_snapshot(lake):
    db = attached(lake)
    assert db.rows("FROM orders AT (VERSION => 2)") == []
    lake.metadata("UPDATE hog_catalog SET earliest_snapshot_id = 3; DELETE FROM hog_snapshot WHERE snapshot_id < 3")
    db.fails("FROM orders AT (VERSION => 2)", BAD_INPUT, "expired")
    db.fails("FROM hog_changes('orders', 1, 3)", BAD_INPUT, "expired")
    db.fails("CALL hog_commit_offset('orders', 'late', 2)", "expired")
    assert db.column("SELECT id FROM hog_changes('orders', 2, 3)") == [1, 2, 3]


def test_beside_the_service_a_local_data_path_is_read_only(lake):
    run_the_service(lake, version=27)
    db = attached(lake)
    db.fails("INSERT INTO orders VALUES (4)", "s3://")
    db.fails("CREATE TABLE t (i INT)", "s3://")
    assert db.column("FROM orders") == [1, 2, 3]
    assert len(lake.stored_files()) == 1


def test_beside_a_newer_service_nothing_is_written(lake):
    run_the_service(lake, version=28)
    lake.metadata("UPDATE hog_catalog SET data_path = 's3://bucket/lake'")
    db = attached(lake)
    db.fails("CREATE TABLE t (i INT)", "28")
    assert db.column("FROM orders") == [1, 2, 3]


def test_beside_the_service_a_delete_comes_before_its_append(lake, s3):
    run_the_service(lake, version=27)
    lake.s3 = s3
    lake.metadata("UPDATE hog_catalog SET data_path = ?", s3.new_path())
    db = attached(lake)
    db.run("BEGIN; DELETE FROM orders WHERE id = 1")
    append(lake.metadata, lake, [1])
    db.run("COMMIT")
    assert db.rows("SELECT rowid, id FROM orders ORDER BY rowid") == [(101, 2), (102, 3), (103, 1)]


def test_beside_the_service_what_it_would_misread_is_refused(lake, s3):
    run_the_service(lake, version=27)
    lake.s3 = s3
    lake.metadata("UPDATE hog_catalog SET data_path = ?", s3.new_path())
    outside = lake.data_path / "outside.parquet"
    pq.write_table(pa.table({"id": [9]}), outside)
    db = attached(lake)
    db.run("ALTER TABLE orders ADD COLUMN note VARCHAR")
    db.fails("ALTER TABLE orders ADD COLUMN n INT DEFAULT 1", "service", "DEFAULT")
    db.fails(f"CALL hog_add_files('orders', {literal(outside)})", "outside.parquet", "data path")
    for sql in ["CREATE TABLE t (i INT CHECK (i > 0))", "ALTER TABLE orders ADD PRIMARY KEY (id)"]:
        db.fails(sql, "service")
    for column in ["v INTERVAL", "v UNION(a INT)", "v TEXT COLLATE NOCASE", "a INT, b AS (a)", "v INT" + "[]" * 8]:
        db.fails(f"CREATE TABLE t ({column})", "service")
    db.fails(f"CREATE TABLE t AS SELECT {10**38}::HUGEINT AS v", "service")
    folder = f"{lake.metadata('SELECT data_path FROM hog_catalog')[0][0]}/in"
    db.run(f"COPY (SELECT 9 AS id, 'a' AS note) TO '{folder}' (FORMAT parquet, PARTITION_BY note)")
    db.fails(f"CALL hog_add_files('orders', '{folder}')", "note=a", "service")
    db.run("BEGIN; ALTER TABLE orders ALTER id TYPE DECIMAL(30, 2)")
    assert db.value("SELECT count(*) FROM hog_files('orders') WHERE path LIKE 's3://%'") == 1
    db.run("ROLLBACK")
    for call in [
        "create_tag('lake', 'v1')",
        "create_branch('lake', 'work')",
        "clone('orders', 'copy')",
        "restore('orders', snapshot := 3)",
        "revert('lake', 3)",
        "purge('orders')",
    ]:
        db.fails(f"CALL hog_{call}", "service")

    lake.metadata("UPDATE hog_data_file SET missing_field_ids = true")
    db.fails("ALTER TABLE orders ADD COLUMN n INT", "field ids")
    db.fails("ALTER TABLE orders RENAME id TO key", "field ids")
    assert db.head() == 4


def test_their_lake_can_be_maintained(lake):
    append(lake.metadata, lake, [4, 5])
    db = attached(lake)
    db.run("CALL hog_compact('lake'); CALL hog_expire('lake', older_than := now())")
    assert db.value("SELECT removed FROM hog_cleanup('lake', orphans := true, older_than := now())") == 2
    assert db.column("SELECT error FROM hog_maintain('lake') WHERE status <> 'ok'") == []
    assert db.column("SELECT samples FROM hog_verify('lake', files := true) WHERE violations > 0") == []
    assert db.column("FROM orders ORDER BY id") == [1, 2, 3, 4, 5]
