"""Files from another Parquet writer, registered with hog_add_files."""

import datetime as dt
import struct
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import BAD_INPUT, literal

NOON = dt.datetime(2024, 3, 1, 12)
NOON_MICROS = 1_709_294_400_000_000
NAN = float("nan")


@pytest.fixture
def add(db, tmp_path):
    """Writes columns with pyarrow and adds the file to `t`."""

    def write_and_add(columns, name="added", defer=False, **writer_options):
        path = tmp_path / f"{name}.parquet"
        pq.write_table(pa.table(columns), path, **writer_options)
        db.run(f"CALL hog_add_files('t', {literal(path)}, defer_stats := {defer})")

    return write_and_add


TIMES = {
    "seconds": (pa.array([NOON], pa.timestamp("s")), {}),
    "millis": (pa.array([NOON], pa.timestamp("ms")), {}),
    "micros": (pa.array([NOON], pa.timestamp("us")), {}),
    "nanos": (pa.array([NOON], pa.timestamp("ns")), {}),
    "zoned millis": (pa.array([NOON_MICROS // 1000], pa.timestamp("ms", "Asia/Tokyo")), {}),
    "zoned nanos": (pa.array([NOON_MICROS * 1000], pa.timestamp("ns", "UTC")), {}),
    "int96": (pa.array([NOON], pa.timestamp("ns")), {"use_deprecated_int96_timestamps": True}),
    "text": (["2024-03-01 12:00:00"], {}),
    "text in utc": (["2024-03-01T12:00:00Z"], {}),
    "text with offset": (["2024-03-02T01:00:00+13:00"], {}),
    "epoch": ([NOON_MICROS], {}),
    "epoch digits": ([str(NOON_MICROS)], {}),
}


@pytest.mark.parametrize("sql_type", ["TIMESTAMPTZ", "TIMESTAMP"])
@pytest.mark.parametrize("layout", ["", "PARTITIONED BY (hour(at_time))"])
def test_every_spelling_of_a_time_is_one_instant(db, add, sql_type, layout):
    db.run(f"SET TimeZone = 'America/New_York'; CREATE TABLE t (form VARCHAR, at_time {sql_type}) {layout}")
    for form, (values, options) in TIMES.items():
        add({"form": [form], "at_time": values}, name=form, **options)
    db.run("SET TimeZone = 'Asia/Kathmandu'")
    assert dict(db.rows("SELECT form, epoch_us(at_time) FROM t")) == dict.fromkeys(TIMES, NOON_MICROS)
    noon = f"'2024-03-01 12:00:00+00'::{sql_type}"
    for test, expected in [("=", TIMES), (">=", TIMES), ("<=", TIMES), ("<", []), (">", []), ("<>", [])]:
        assert db.column(f"SELECT form FROM t WHERE at_time {test} {noon}") == list(expected), test


@pytest.mark.parametrize("spell", [int, str])
def test_a_number_in_another_unit_is_not_taken_for_microseconds(db, tmp_path, spell):
    def adding(*numbers):
        path = tmp_path / f"{numbers[-1]}.parquet"
        pq.write_table(pa.table({"at_time": [spell(number) for number in numbers]}), path)
        return f"CALL hog_add_files('t', {literal(path)})"

    db.run("CREATE TABLE t (at_time TIMESTAMP)")
    for number in (NOON_MICROS // 10**6, NOON_MICROS // 1000, NOON_MICROS * 1000, 20240301, 20240301120000, 45352):
        db.fails(adding(0, number), f"at_time holds the number {number}", "microseconds", "INSERT")
    db.run(f"{adding(0)}; {adding(1, NOON_MICROS)}; {adding(-NOON_MICROS)}")
    assert db.column("SELECT epoch_us(at_time) FROM t") == [0, 1, NOON_MICROS, -NOON_MICROS]


def test_a_time_that_does_not_parse_is_an_error_not_a_null(db, tmp_path):
    db.run("CREATE TABLE t (at_time TIMESTAMPTZ)")
    path = tmp_path / "garbled.parquet"
    pq.write_table(pa.table({"at_time": ["2024-03-01 12:00:00", "around noon"]}), path)
    db.fails(f"CALL hog_add_files('t', {literal(path)}); FROM t", "garbled.parquet", "around noon")


@pytest.mark.parametrize("compliant", [True, False])
def test_lists_and_maps_bind_whatever_their_inner_names(db, add, compliant):
    db.run("CREATE TABLE t (l BIGINT[], deep STRUCT(a INT, b VARCHAR)[][], m MAP(VARCHAR, INT))")
    add(
        {
            "L": pa.array([[1, None], [], None], pa.list_(pa.int32())),
            "deep": pa.array([[[{"A": 1}]], [None], None], pa.large_list(pa.list_(pa.struct([("A", pa.int16())])))),
            "m": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int32())),
        },
        use_compliant_nested_type=compliant,
    )
    assert db.rows("FROM t") == [([1, None], [[{"a": 1, "b": None}]], {"k": 1}), ([], [None], {}), (None, None, None)]


def two_level_list_file():
    """A file with the rows [1, 2] and [3] in the list layout of early Hive and Avro writers, which pyarrow reads but
    cannot write. Headers are Thrift compact: a byte of field-id step and type, then zigzag numbers."""

    def i32(step, value):
        return bytes([step << 4 | 5, value * 2])

    def i64(step, value):
        return bytes([step << 4 | 6, value * 2])

    def text(value):
        return bytes([len(value)]) + value

    def record(step, *fields):
        return bytes([step << 4 | 12]) + b"".join(fields) + b"\0"

    def records(step, *items):
        return bytes([step << 4 | 9, len(items) << 4 | 12]) + b"".join(item + b"\0" for item in items)

    repetitions, definitions = b"\3\2", b"\6\2"  # 0, 1, 0 bit-packed; a run of three 2s
    data = struct.pack("<I2sI2s3i", 2, repetitions, 2, definitions, 1, 2, 3)
    header = i32(1, 0) + i32(1, len(data)) + i32(1, len(data)) + record(2, i32(1, 3), i32(1, 0), i32(1, 3), i32(1, 3))
    page = header + b"\0" + data
    schema = records(
        1,
        b"\x48" + text(b"root") + i32(1, 1),
        i32(3, 1) + b"\x18" + text(b"l") + i32(1, 1) + i32(1, 3),  # optional group l (LIST)
        i32(1, 1) + i32(2, 2) + b"\x18" + text(b"array"),  # repeated int32 array
    )
    encodings, path = b"\x19\x25\0\6", b"\x19\x28" + text(b"l") + text(b"array")
    sizes = i64(1, 3) + i64(1, len(page)) + i64(1, len(page))
    chunk = i64(2, 4) + record(1, i32(1, 1), encodings, path, i32(1, 0), sizes, i64(2, 4))
    footer = i32(1, 1) + schema + i64(1, 2) + records(1, records(1, chunk) + i64(1, len(page)) + i64(1, 2)) + b"\0"
    return b"PAR1" + page + footer + struct.pack("<I", len(footer)) + b"PAR1"


def test_a_two_level_list_reads_as_a_list(db, tmp_path):
    path = tmp_path / "legacy.parquet"
    path.write_bytes(two_level_list_file())
    assert pq.read_table(path)["l"].to_pylist() == [[1, 2], [3]]
    db.run(f"CREATE TABLE t (l BIGINT[]); CALL hog_add_files('t', {literal(path)})")
    assert db.column("FROM t") == [[1, 2], [3]]


@pytest.mark.parametrize("as_integer", [True, False])
def test_narrower_types_widen_and_still_prune(db, add, as_integer):
    db.run("CREATE TABLE t (i BIGINT, u UINTEGER, d DECIMAL(18, 2), s VARCHAR)")
    for name, n in (("low", -5), ("high", 100)):
        columns = {
            "i": pa.array([n], pa.int8()),
            "u": pa.array([2**31 + n], pa.uint32()),
            "d": pa.array([Decimal(n) / 4], pa.decimal128(5, 2)),
            "s": pa.array([name]).dictionary_encode(),
        }
        add(columns, name=name, store_decimal_as_integer=as_integer)
    for test in ("i > 0", f"u > {2**31}", "d = 25", "s = 'high'"):
        assert db.rows(f"FROM t WHERE {test}") == [(100, 2**31 + 100, 25, "high")]
        assert db.files_read(f"FROM t WHERE {test}") == (1, 2)


def test_files_without_statistics_or_rows(db, add):
    db.run("CREATE TABLE t (i BIGINT) PARTITIONED BY (i)")
    add({"i": pa.array([], pa.int64())}, name="empty")
    add({"i": [1, None, 3]}, name="bare", write_statistics=False)
    add({"i": pa.nulls(2)}, name="untyped")
    assert db.column("FROM t WHERE i = 3") == [3]
    assert db.value("SELECT count(*) FROM t WHERE i IS NULL") == 3
    assert db.value("SELECT count(*) FROM t") == 5


def test_not_null_is_checked_without_statistics(db, add):
    db.run("CREATE TABLE t (needed BIGINT NOT NULL)")
    with pytest.raises(Exception, match=r"holed\.parquet") as refusal:
        add({"needed": [1, None]}, name="holed", write_statistics=False)
    assert "needed" in str(refusal.value)
    assert db.rows("FROM t") == []


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("arrow_type", [pa.float32(), pa.float64()], ids=str)
def test_nan_outside_the_footers_bounds_is_found(db, add, arrow_type, defer):
    db.run("CREATE TABLE t (psi DOUBLE, s STRUCT(psi DOUBLE))")
    psi = pa.array([3, 8, NAN, 5, 5, NAN], arrow_type)
    add({"psi": psi, "s": pa.StructArray.from_arrays([psi], ["psi"])}, defer=defer, row_group_size=3)
    for column in ("psi", "s.psi"):
        for test, count in [("> 50", 2), ("= 'nan'", 2), ("<> 5", 4), ("<= 8", 4)]:
            assert db.value(f"SELECT count(*) FROM t WHERE {column} {test}") == count, test
        assert db.value(f"SELECT isnan(max({column})) FROM t")


@pytest.mark.parametrize(("stored", "sought"), [("-0.0", "0.0"), ("0.0", "-0.0")])
def test_a_bloom_filter_does_not_tell_the_zeros_apart(db, tmp_path, stored, sought):
    path = literal(tmp_path / "zeros.parquet")
    db.run(f"COPY (SELECT ['-1', '{stored}', '1'][1 + i % 3]::DOUBLE AS v FROM range(3000) r(i)) TO {path}")
    assert db.value(f"SELECT bloom_filter_length FROM parquet_metadata({path})")
    db.run(f"CREATE TABLE t (v DOUBLE); CALL hog_add_files('t', {path})")
    assert db.value(f"SELECT count(*) FROM t WHERE v = '{sought}'::DOUBLE") == 1000


def test_a_file_without_field_ids_is_flagged(lake, db, add):
    db.run("CREATE TABLE t (i BIGINT)")
    add({"i": [1]})
    assert lake.metadata("SELECT count(*) FROM hog_data_file WHERE missing_field_ids") == [(1,)]


def test_two_columns_that_differ_only_in_case_are_ambiguous(db, tmp_path):
    db.run("CREATE TABLE t (amount BIGINT)")
    path = tmp_path / "twice.parquet"
    pq.write_table(pa.table({"AMOUNT": [1], "Amount": [2]}), path)
    db.fails(f"CALL hog_add_files('t', {literal(path)})", BAD_INPUT, "twice.parquet", "amount")


def test_a_file_added_across_a_rename_never_reads_as_null(lake, db, add):
    db.run("CREATE TABLE t (before BIGINT); BEGIN")
    add({"before": [1]})
    lake.connect().run("ALTER TABLE t RENAME before TO after")
    expected = [1] if db.wins("COMMIT") else []
    assert lake.connect().column("SELECT after FROM t") == expected
