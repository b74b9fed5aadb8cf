"""An added file gives its true values, or is refused when it is added."""

import datetime as dt
import json
import struct
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import literal

NANOS = 1_709_294_400_123_456_789
YEAR_9999 = dt.datetime(9999, 12, 31)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "added.parquet"


def add(path):
    return f"CALL hog_add_files('t', {literal(path)})"


def replace_in_footer(path, old, new):
    content = path.read_bytes()
    start = len(content) - 8 - struct.unpack("<I", content[-8:-4])[0]
    assert old in content[start:-8]
    footer = content[start:-8].replace(old, new)
    path.write_bytes(content[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")


def with_signed_bounds(path, lower, upper):
    """Rewrites the statistics of a column without NULLs as writers before 2017 did: in the fields `max` and `min`, and
    ordered as signed, which for these values is the other way round. A field starts with its step and its type."""

    def binary(step, value):
        return bytes([step << 4 | 8, len(value)]) + value

    null_count = b"\x16\x00"
    content = path.read_bytes()
    older = binary(1, upper) + binary(1, lower) + null_count
    start = older if older in content else b"\x36\x00"
    modern = start + binary(2, upper) + binary(1, lower)
    # The fields that follow say whether the bounds are exact, and their steps count from the last one.
    replace_in_footer(path, modern + b"\x11\x11", binary(1, lower) + binary(1, upper) + null_count)


@pytest.mark.parametrize(
    ("sql_type", "values", "bounds"),
    [
        ("DECIMAL(4, 2)", pa.array([Decimal(1), Decimal(2)], pa.decimal128(4, 2)), (b"\0\x64", b"\0\xc8")),
        ("UBIGINT", pa.array([1, 2**63], pa.uint64()), (struct.pack("<Q", 1), struct.pack("<Q", 2**63))),
        ("VARCHAR", pa.array(["a", "é"]), (b"a", "é".encode())),
    ],
    ids=["decimal", "unsigned", "text"],
)
@pytest.mark.parametrize("nested", [False, True])
def test_the_signed_bounds_of_old_writers_skip_no_rows(db, path, sql_type, values, bounds, nested):
    column = pa.StructArray.from_arrays([values], ["v"]) if nested else values
    pq.write_table(pa.table({"c": column}), path, store_schema=False)
    with_signed_bounds(path, *bounds)
    db.run(f"CREATE TABLE t (c {f'STRUCT(v {sql_type})' if nested else sql_type}); {add(path)}")
    value = "c.v" if nested else "c"
    for wanted in values.to_pylist():
        assert db.column(f"SELECT {value} FROM t WHERE {value} = {literal(wanted)}") == [wanted]


def test_zoned_nanoseconds_keep_their_digits(db, path):
    times = pa.array([NANOS], pa.timestamp("ns", "Asia/Tokyo"))
    columns = {
        "at_time": times,
        "s": pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], times), times], ["l", "coarse"]),
        "m": pa.MapArray.from_arrays([0, 1], ["k"], times),
    }
    pq.write_table(pa.table(columns), path)
    db.run("""
        SET TimeZone = 'Asia/Kathmandu';
        CREATE TABLE t (
            at_time TIMESTAMP_NS, s STRUCT(l TIMESTAMP_NS[], coarse TIMESTAMPTZ), m MAP(VARCHAR, TIMESTAMP_NS))
    """)
    db.run(add(path))
    assert db.rows("SELECT epoch_ns(at_time), epoch_ns(s.l[1]), epoch_ns(m['k']), epoch_ms(s.coarse) FROM t") == [
        (NANOS, NANOS, NANOS, NANOS // 10**6)
    ]
    for test, count in [("=", 1), (">=", 1), ("<", 0)]:
        assert db.value(f"SELECT count(*) FROM t WHERE at_time {test} make_timestamp_ns({NANOS})") == count


def test_geoparquet_gives_its_bytes(db, path):
    point = struct.pack(">BIdd", 0, 1, 10.7, 59.9)
    geo = {"version": "1.0.0", "primary_column": "g", "columns": {"g": {"encoding": "WKB", "geometry_types": []}}}
    pq.write_table(pa.table({"g": [point, None], "i": [1, 2]}, metadata={"geo": json.dumps(geo)}), path)
    db.run(f"CREATE TABLE t (g BLOB, i BIGINT); {add(path)}")
    assert db.rows("FROM t") == [(point, 1), (None, 2)]
    assert db.rows("SELECT i FROM t WHERE g = ?", point) == [(1,)]


UNREADABLE = {
    "int96": ("TIMESTAMP_NS", pa.array([NANOS], pa.timestamp("ns")), {"use_deprecated_int96_timestamps": True}),
    "year 9999": ("TIMESTAMP_NS", pa.array([YEAR_9999]), {}),
    "year 9999 without bounds": ("TIMESTAMP_NS", pa.array([YEAR_9999]), {"write_statistics": False}),
    "year 9999 in a list": ("TIMESTAMP_NS[]", pa.array([[YEAR_9999]]), {}),
    "year 9999 as text": ("TIMESTAMP_NS", pa.array(["9999-12-31"]), {}),
    "millis out of range": ("TIMESTAMP", pa.array([2**62], pa.timestamp("ms")), {}),
    "epoch out of range": ("TIMESTAMP", pa.array([2**63], pa.uint64()), {}),
    "no time": ("TIMESTAMPTZ", pa.array(["around noon"]), {}),
    "no UTF-8": ("VARCHAR", pa.array([b"caf\xe9"]).view(pa.string()), {}),
}


@pytest.mark.parametrize(("sql_type", "values", "options"), UNREADABLE.values(), ids=UNREADABLE)
def test_what_a_scan_could_not_read_is_refused(db, path, sql_type, values, options):
    pq.write_table(pa.table({"c": values}), path, **options)
    pq.write_table(
        pa.table({"c": pa.nulls(1, values.type if sql_type.endswith("[]") else None)}), path.with_name("a.parquet")
    )
    db.run(f"CREATE TABLE t (c {sql_type})")
    db.fails(add(path.with_name("*.parquet")), f"cannot add {path}")
    assert db.rows("FROM t") == []


def test_times_are_checked_in_a_file_that_is_too_large_for_the_sample(db, path):
    rows = 70_000
    columns = {"c": [dt.datetime(2024, 1, 1)] * (rows - 1) + [YEAR_9999], "padding": pa.repeat(bytes(1000), rows)}
    pq.write_table(pa.table(columns), path, compression="none", use_dictionary=False)
    assert path.stat().st_size > 64 << 20
    db.run("CREATE TABLE t (c TIMESTAMP_NS, padding BLOB)")
    db.fails(add(path), f"cannot add {path}")
    db.run(f"CREATE OR REPLACE TABLE t (c TIMESTAMP, padding BLOB); {add(path)}")
    assert db.value("SELECT max(c) FROM t") == YEAR_9999


def test_the_codec_lz4_is_refused(db, path):
    pq.write_table(pa.table({"c": [1]}), path, compression="lz4")
    db.run(f"CREATE TABLE t (c BIGINT); BEGIN; {add(path)}; FROM t; ROLLBACK")
    # The codec follows the column's path: 7 is LZ4_RAW, and 5 is the framing of Hadoop.
    replace_in_footer(path, b"\1c\x15\x0e", b"\1c\x15\x0a")
    db.fails(add(path), path.name, "codec LZ4")


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("column", ["region", "sales region", "Größe"])
def test_a_column_that_is_only_in_a_folders_name_has_that_value(db, tmp_path, column, linked):
    db.run(
        f"""COPY (SELECT 'north' AS "{column}", 1 AS n) TO '{tmp_path}/out' (FORMAT parquet, PARTITION_BY "{column}")"""
    )
    if linked:
        (folder,) = (tmp_path / "out").iterdir()
        folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    db.run(f"""CREATE TABLE t ("{column}" VARCHAR, n INT)""")
    db.run(add(tmp_path / "out/*/*.parquet"))
    assert db.rows("FROM t") == [("north", 1)]


def test_footers_with_the_quirks_of_old_writers(db, path):
    def check():
        db.run(f"CREATE OR REPLACE TABLE t (v BIGINT); {add(path)}")
        assert db.rows("SELECT count(*), sum(v), count(*) FILTER (v > 40) FROM t") == [(43, 903, 2)]
        assert db.value("SELECT count(*) FROM t WHERE v > 40") == 2

    pq.write_table(pa.table({"v": range(43)}), path, store_schema=False)
    # The file's row count, before its list of one row group.
    replace_in_footer(path, b"\x16\x56\x19\x1c", b"\x16\x00\x19\x1c")
    check()
    # The list of encoding statistics takes the number of the Bloom filter's length.
    replace_in_footer(path, b"\x00\x19\x2c\x15\x04", b"\x00\x39\x2c\x15\x04")
    check()
