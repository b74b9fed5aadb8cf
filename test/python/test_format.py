"""What a commit leaves in the catalog and on disk is what other readers of the format expect."""

import hashlib
import json
import re
import struct
import uuid
import zlib
from collections import defaultdict

import pyarrow.parquet as pq
import pytest

from harness import literal

pytestmark = pytest.mark.no_inline

SQL_TYPES = {
    "boolean": "BOOLEAN", "int8": "TINYINT", "int16": "SMALLINT", "int": "INTEGER", "long": "BIGINT",
    "uint8": "UTINYINT", "uint16": "USMALLINT", "uint32": "UINTEGER", "uint64": "UBIGINT", "float": "FLOAT",
    "double": "DOUBLE", "decimal": "DECIMAL({precision}, {scale})", "date": "DATE", "time": "TIME",
    "timestamp_s": "TIMESTAMP_S", "timestamp_ms": "TIMESTAMP_MS", "timestamp": "TIMESTAMP",
    "timestamp_ns": "TIMESTAMP_NS", "timestamptz": "TIMESTAMPTZ", "string": "VARCHAR", "json": "JSON", "uuid": "UUID",
    "binary": "BLOB",
}  # fmt: skip
ROW_ID_FIELD = 2147483646


def vectors(reference_dir, name):
    found = json.loads((reference_dir / "vectors" / f"{name}.json").read_text())["vectors"]
    assert found
    return found


def as_sql(vector):
    sql_type = SQL_TYPES[vector["type"]].format(**vector.get("type_params", {}))
    if vector["value"] is None:
        return f"NULL::{sql_type}"
    if vector["type"] == "binary":
        return f"unhex('{vector['value']}')"
    return f"decode(unhex('{vector['value'].encode().hex()}'))::{sql_type}"


def one_row(cases):
    return "SELECT " + ", ".join(f"{as_sql(case)} AS c{n}" for n, case in enumerate(cases))


def test_bounds_match_the_vectors(lake, db, reference_dir):
    cases = vectors(reference_dir, "bounds")
    db.run(f"SET TimeZone = 'Asia/Kolkata'; CREATE TABLE t AS {one_row(cases)}")
    stored = lake.metadata("""
        SELECT col_type, lower_bound, upper_bound FROM hog_column LEFT JOIN hog_file_column_stats USING (field_id)
        ORDER BY field_id
    """)
    assert stored == [(c["type"], bytes.fromhex(c["lower_hex"]), bytes.fromhex(c["upper_hex"])) for c in cases]


def test_partition_values_match_the_vectors(lake, db, reference_dir):
    by_transform = defaultdict(list)
    for case in vectors(reference_dir, "partition_values"):
        by_transform[case["transform"], case.get("transform_param")].append(case)
    db.run("SET TimeZone = 'Asia/Kolkata'")
    for (transform, parameter), cases in by_transform.items():
        term = {"identity": "c{}", "bucket": f"bucket({parameter}, c{{}})"}.get(transform, f"{transform}(c{{}})")
        terms = ", ".join(term.format(n) for n in range(len(cases)))
        db.run(f"CREATE OR REPLACE TABLE t PARTITIONED BY ({terms}) AS {one_row(cases)}")
        stored = lake.metadata("""
            SELECT value FROM hog_file_partition_value
            WHERE data_file_id = (SELECT max(data_file_id) FROM hog_data_file) ORDER BY key_index
        """)
        assert [value for (value,) in stored] == [case["expected"] for case in cases], transform


def test_another_writers_deletion_vector_applies(lake, db, reference_dir):
    """It names some other data file inside, which a reader must ignore."""
    case = vectors(reference_dir, "dv")[0]
    db.run("CREATE TABLE t AS FROM range(70000) r(i); DELETE FROM t WHERE i = 1")
    (path,) = lake.stored_files(".puffin")
    path.write_bytes(bytes.fromhex(case["hex"]))
    lake.metadata(
        "UPDATE hog_delete_file SET delete_count = ?, file_size_bytes = ?",
        case["delete_count"],
        case["file_size_bytes"],
    )
    assert lake.connect().column("FROM range(70000) EXCEPT FROM t ORDER BY 1") == case["positions"]


def test_a_file_has_one_live_cumulative_vector(lake, db):
    db.run("CREATE TABLE t AS FROM range(10) r(i); DELETE FROM t WHERE i = 1; DELETE FROM t WHERE i IN (4, 8)")
    old, live = lake.metadata(
        "SELECT end_snapshot, delete_count, path, file_size_bytes FROM hog_delete_file ORDER BY begin_snapshot"
    )
    assert (old[:2], live[:2]) == ((db.head(), 1), (None, 3))

    content = lake.resolve(live[2]).read_bytes()
    assert len(content) == live[3]
    assert content[:4] == content[-4:] == b"PFA1"
    (footer_size,) = struct.unpack("<I", content[-12:-8])
    (blob,) = json.loads(content[-12 - footer_size : -12])["blobs"]
    assert (blob["type"], blob["properties"]["cardinality"]) == ("deletion-vector-v1", "3")
    framed = content[blob["offset"] : blob["offset"] + blob["length"]]
    body = framed[4:-4]
    assert framed == struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))
    assert body.startswith(bytes.fromhex("d1d33964"))
    assert body.endswith(struct.pack("<3H", 1, 4, 8))


def test_parquet_has_the_formats_physical_types_and_field_ids(lake, db):
    db.run("""
        CREATE TABLE t (u UINTEGER, s TIMESTAMP_S, h HUGEINT, st STRUCT(a INT, l DATE[]), m MAP(VARCHAR, DOUBLE));
        INSERT INTO t VALUES (4294967295, '2024-01-01', 1, (1, ['2024-01-01']), MAP {'k': 1})
    """)
    assert lake.metadata("SELECT field_id, parent_field_id, name, col_type FROM hog_column ORDER BY field_id") == [
        (1, None, "u", "uint32"),
        (2, None, "s", "timestamp_s"),
        (3, None, "h", "decimal"),
        (4, None, "st", "struct"),
        (5, 4, "a", "int"),
        (6, 4, "l", "list"),
        (7, 6, "element", "date"),
        (8, None, "m", "map"),
        (9, 8, "key", "string"),
        (10, 8, "value", "double"),
    ]
    (path,) = lake.stored_files()
    ids = db.column(f"SELECT field_id FROM parquet_schema({literal(path)}) WHERE field_id IS NOT NULL")
    assert ids == list(range(1, 11))
    assert [str(t) for t in pq.read_schema(path).types[:3]] == ["int64", "timestamp[ms]", "decimal128(38, 0)"]
    assert lake.metadata("SELECT field_id FROM hog_file_column_stats ORDER BY 1") == [
        (leaf,) for leaf in (1, 2, 3, 5, 7, 9, 10)
    ]


def test_a_file_row_describes_its_file(lake, db):
    db.run("""
        CREATE TABLE t WITH (row_group_size = 2048) AS
        SELECT nullif(i % 4, 0) AS n, if(i = 5, 'nan', '1.5')::DOUBLE AS f, NULL::INT AS nothing FROM range(6000) r(i)
    """)
    ((stored, records, size, footer_size, offsets),) = lake.metadata(
        "SELECT path, record_count, file_size_bytes, footer_size, CAST(split_offsets AS TEXT) FROM hog_data_file"
    )
    path = lake.resolve(stored)
    assert path.parent == lake.data_path / "data/main/t"
    content, footer = path.read_bytes(), pq.read_metadata(path)
    assert (records, size, footer_size) == (6000, len(content), struct.unpack("<I", content[-8:-4])[0])
    firsts = [footer.row_group(n).column(0) for n in range(footer.num_row_groups)]
    assert len(firsts) > 1
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in firsts]
    assert [int(offset) for offset in re.findall(r"\d+", offsets)] == starts

    n, f, nothing = lake.metadata("""
        SELECT value_count, null_count, lower_bound, upper_bound, nan_count FROM hog_file_column_stats ORDER BY field_id
    """)
    assert n[:4] == (6000, 1500, struct.pack("<q", 1), struct.pack("<q", 3))
    assert f[4] != 0
    assert {f[2], f[3]} <= {None, struct.pack("<d", 1.5)}
    assert nothing[:4] == (6000, 6000, None, None)


def test_only_updated_rows_carry_their_row_ids(lake, db):
    db.run("""
        CREATE TABLE t AS SELECT i, 0 AS v FROM range(3) r(i);
        MERGE INTO t USING (VALUES (1), (9)) s(i) USING (i)
        WHEN MATCHED THEN UPDATE SET v = 1 WHEN NOT MATCHED THEN INSERT VALUES (s.i, 2)
    """)
    found = {}
    for path, explicit in lake.metadata("SELECT path, explicit_row_ids FROM hog_data_file"):
        table = pq.read_table(lake.resolve(path))
        assert bool(explicit) == ("_hog_row_id" in table.column_names)
        if explicit:
            assert int(table.schema.field("_hog_row_id").metadata[b"PARQUET:field_id"]) == ROW_ID_FIELD
        found[table["v"][0].as_py()] = table["_hog_row_id"].to_pylist() if explicit else None
    assert found == {0: None, 1: [1], 2: None}


@pytest.mark.parametrize(
    ("script", "snapshots"),
    [
        ("INSERT INTO t VALUES (9); INSERT INTO t VALUES (9)", ["inserted_into"]),
        ("UPDATE t SET i = 9 WHERE i = 1", ["deleted_from inserted_into"]),
        ("ALTER TABLE t ADD COLUMN j INT; ALTER TABLE t RENAME TO u", ["altered"]),
        ("TRUNCATE t", ["altered deleted_from"]),
        ("DROP TABLE t", ["dropped"]),
        ("CREATE TABLE u AS FROM t", ["created inserted_into"]),
        ("CREATE OR REPLACE TABLE t (i INT)", ["altered created deleted_from dropped"]),
        # Together in one snapshot these two would mean a truncate.
        ("ALTER TABLE t ADD COLUMN j INT; DELETE FROM t WHERE i = 1", ["altered", "deleted_from"]),
    ],
)
def test_change_rows(lake, db, script, snapshots):
    db.run("CREATE TABLE t AS FROM range(3) r(i)")
    before = db.head()
    db.run(f"BEGIN; {script}; COMMIT")
    kinds = defaultdict(list)
    for snapshot, kind in lake.metadata(
        "SELECT snapshot_id, kind FROM hog_snapshot_change WHERE snapshot_id > ?", before
    ):
        kinds[snapshot].append(kind.removeprefix("table_"))
    assert sorted(" ".join(sorted(found)) for found in kinds.values()) == snapshots
    assert db.head() == before + len(snapshots)


def test_totals_are_gross_and_a_drop_leaves_files_open(lake, db):
    db.run("CREATE TABLE t AS FROM range(5) r(i); DELETE FROM t WHERE i = 0; TRUNCATE t; INSERT INTO t VALUES (1)")
    assert lake.metadata("SELECT record_count, next_row_id FROM hog_table_stats") == [(6, 6)]
    assert lake.metadata("SELECT next_file_id FROM hog_catalog") == [(4,)]
    db.run("CREATE OR REPLACE TABLE t (j INT)")
    assert lake.metadata("SELECT row_id_start FROM hog_data_file WHERE end_snapshot IS NULL") == [(5,)]
    assert lake.metadata("SELECT table_id, dropped_snapshot, replaced_table_id FROM hog_table ORDER BY 1") == [
        (1, db.head(), None),
        (2, None, 1),
    ]


def test_a_promotion_widens_all_stored_bounds(lake, db):
    db.run("""
        CREATE TABLE t (i INT, f FLOAT); INSERT INTO t VALUES (-1, 0.5); TRUNCATE t; INSERT INTO t VALUES (-1, 0.5);
        ALTER TABLE t ALTER i TYPE BIGINT; ALTER TABLE t ALTER f TYPE DOUBLE
    """)
    assert lake.metadata(
        "SELECT DISTINCT lower_bound, upper_bound, field_id FROM hog_file_column_stats ORDER BY 3"
    ) == [
        (struct.pack("<q", -1), struct.pack("<q", -1), 1),
        (struct.pack("<d", 0.5), struct.pack("<d", 0.5), 2),
    ]


def test_a_receipt_holds_a_uuid5_and_the_payloads_hash(lake, db):
    db.run("BEGIN; CALL hog_set_commit_info('lake', idempotency_key := 'any text', payload := 'body')")
    db.run("CREATE TABLE t (i INT); COMMIT")
    ((key, fingerprint),) = lake.metadata(
        "SELECT idempotency_key, fingerprint FROM hog_commit_receipt WHERE snapshot_id = ?", db.head()
    )
    assert (uuid.UUID(bytes=key) if isinstance(key, bytes) else uuid.UUID(str(key))).version == 5
    assert fingerprint[1:] == hashlib.sha256(b"body").digest()


def test_the_feed_opens_only_the_files_of_its_window(lake, db):
    db.run("CREATE TABLE t AS FROM range(10) r(i); DELETE FROM t WHERE i = 0")
    before, older = db.head(), lake.stored_files() | lake.stored_files(".puffin")
    db.run("INSERT INTO t VALUES (10), (11); DELETE FROM t WHERE i = 10")
    for path in older:
        path.unlink()
    changes = lake.connect().rows(f"SELECT change_type, i FROM hog_changes('t', {before}, {db.head()}) ORDER BY ALL")
    assert changes == [("delete", 10), ("insert", 10), ("insert", 11)]


def test_count_is_answered_without_the_files(lake, db):
    db.run("CREATE TABLE t AS FROM range(10) r(i); DELETE FROM t WHERE i < 3")
    for path in lake.stored_files() | lake.stored_files(".puffin"):
        path.unlink()
    assert lake.connect().value("SELECT count(*) FROM t") == 7
