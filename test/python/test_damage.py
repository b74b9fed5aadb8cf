"""Missing files and wrong catalog rows give an ordinary error or the right rows, never fewer rows."""

import pytest

from harness.session import check_message

pytestmark = pytest.mark.no_inline

ROWS = [(i, str(i)) for i in range(1, 10)]


@pytest.fixture(autouse=True)
def table(db):
    db.run("CREATE TABLE t PARTITIONED BY (bucket(1, i)) AS SELECT i, i::VARCHAR AS s FROM range(10) r(i)")
    db.run("DELETE FROM t WHERE i = 0; CREATE TABLE sound (i INT)")


def flip_a_byte_of_the_bitmap(path):
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        pytest.param(".parquet", lambda path: path.unlink(), id="data file gone"),
        pytest.param(".parquet", lambda path: path.write_bytes(path.read_bytes()[:50]), id="data file cut"),
        pytest.param(".puffin", lambda path: path.unlink(), id="vector gone"),
        pytest.param(".puffin", lambda path: path.write_bytes(b"PFA1"), id="vector cut"),
        pytest.param(".puffin", flip_a_byte_of_the_bitmap, id="vector changed"),
    ],
)
def test_a_damaged_file_is_named(lake, suffix, damage):
    (path,) = lake.stored_files(suffix)
    damage(path)
    reader = lake.connect()
    reader.fails("FROM t", "IO Error | Invalid Input Error", path.name)
    reader.run("DROP TABLE t; INSERT INTO sound VALUES (1)")


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM hog_file_column_stats",
        "UPDATE hog_file_column_stats SET lower_bound = NULL, upper_bound = NULL",
        "UPDATE hog_file_column_stats SET upper_bound = substr(upper_bound, 1, 3) WHERE field_id = 1",
        "UPDATE hog_file_column_stats SET lower_bound = upper_bound, upper_bound = lower_bound WHERE field_id = 1",
        "UPDATE hog_data_file SET footer_size = NULL, split_offsets = NULL",
        "UPDATE hog_data_file SET spec_id = 77",
        "DELETE FROM hog_file_partition_value",
        "UPDATE hog_file_partition_value SET value = 'many'",
    ],
)
def test_unusable_statistics_mean_reading_the_file(lake, change):
    lake.metadata(change)
    reader = lake.connect()
    assert reader.rows("FROM t WHERE i = 5") == [(5, "5")]
    assert reader.rows("FROM t WHERE i < 100 AND s >= '1'") == ROWS


@pytest.mark.parametrize("state", ["pending", "failed"])
def test_only_provided_statistics_prune(lake, state):
    lake.metadata("UPDATE hog_data_file SET stats_state = ?", state)
    lake.metadata("UPDATE hog_file_column_stats SET upper_bound = lower_bound")
    assert lake.connect().rows("FROM t WHERE i = 5") == [(5, "5")]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE hog_column SET col_type = 'decimal' WHERE name = 's'",
        """UPDATE hog_column SET col_type = 'decimal', type_params = '{"precision": 99}' WHERE name = 's'""",
        "UPDATE hog_column SET col_type = 'struct' WHERE name = 's'",
        "UPDATE hog_column SET col_type = 'map' WHERE name = 's'",
        "UPDATE hog_column SET parent_field_id = 1 WHERE name = 's'",
        "DELETE FROM hog_column WHERE table_id = 1",
        "UPDATE hog_partition_field SET source_field_id = 99",
        "UPDATE hog_partition_field SET transform_param = 0",
        "UPDATE hog_data_file SET explicit_row_ids = true",
        "UPDATE hog_data_file SET footer_size = 999999999999",
        "UPDATE hog_data_file SET path = ''",
        "UPDATE hog_delete_file SET delete_count = 500",
        "UPDATE hog_table_version SET properties = '[1]' WHERE name = 't'",
    ],
)
def test_a_senseless_catalog_row_does_not_take_the_database_down(lake, change):
    lake.metadata(change)
    reader = lake.connect()
    for query in (
        "SELECT rowid, * FROM t WHERE i > 0",
        "SELECT count(*) FROM t",
        "INSERT INTO t FROM t",
        "SHOW TABLES",
    ):
        try:
            reader.run(query)
        except Exception as error:
            check_message(str(error), [])
    reader.run("INSERT INTO sound VALUES (1)")
    assert reader.column("FROM sound") == [1]


def test_names_that_differ_only_in_case_resolve_exactly_or_not_at_all(lake, db):
    db.run("CREATE TABLE ab AS SELECT 'lower' AS v; CREATE TABLE other AS SELECT 'upper' AS v")
    lake.metadata("UPDATE hog_table_version SET name = 'AB' WHERE name = 'other'")
    reader = lake.connect()
    assert reader.column("FROM ab") == ["lower"]
    assert reader.column('FROM "AB"') == ["upper"]
    reader.fails('FROM "Ab"', "Catalog Error | Binder Error", "ambiguous")
