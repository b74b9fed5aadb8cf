use std::sync::Arc;

use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

use super::footer::{FileMatch, Footer, TAIL_SIZE, file_stats, footer_size};
use super::*;

const ROWS: i64 = 10;

/// The footer of a file with one row group per entry of `groups`, which holds the statistics of its first leaf.
fn footer_bytes(columns: &str, groups: &[Option<Statistics>]) -> Vec<u8> {
    let root = parse_message_type(&format!("message m {{ {columns} }}")).unwrap();
    let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
    let row_groups = groups.iter().zip(0..).map(|(stats, number)| {
        let mut stats = stats.clone();
        let chunks = schema.columns().iter().map(|column| {
            let chunk = ColumnChunkMetaData::builder(column.clone());
            let chunk = chunk.set_num_values(ROWS).set_data_page_offset(4 + 100 * number);
            if let Some(stats) = stats.take() { chunk.set_statistics(stats) } else { chunk }.build().unwrap()
        });
        let group = RowGroupMetaData::builder(schema.clone()).set_num_rows(ROWS);
        group.set_column_metadata(chunks.collect()).build().unwrap()
    });
    let file = FileMetaData::new(1, ROWS * groups.len() as i64, None, None, schema.clone(), None);
    let mut bytes = Vec::new();
    ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(file, row_groups.collect())).finish().unwrap();
    let end = bytes.len() - TAIL_SIZE;
    bytes[end - footer_size(&bytes).unwrap() as usize..end].into()
}

fn matched(table: &TableDef, columns: &str, groups: &[Option<Statistics>]) -> Result<FileMatch> {
    match_file(table, &Footer::parse(&footer_bytes(columns, groups))?)
}

fn longs(least: i64, most: i64, nulls: u64) -> Option<Statistics> {
    Some(Statistics::int64(Some(least), Some(most), None, Some(nulls), false))
}

fn texts(least: &str, most: &str, deprecated: bool) -> Option<Statistics> {
    Some(Statistics::byte_array(Some(least.into()), Some(most.into()), None, Some(0), deprecated))
}

fn one(ty: ColType) -> TableDef {
    table(vec![Field::new("c", ty)])
}

fn bounds_as(ty: ColType, column: &str, groups: &[Option<Statistics>]) -> Option<(Scalar, Scalar)> {
    let (lower, upper) = matched(&one(ty), column, groups).unwrap().stats[0].decoded(ty);
    lower.zip(upper)
}

fn ints(lower: i128, upper: i128) -> Option<(Scalar, Scalar)> {
    Some((Scalar::Int(lower), Scalar::Int(upper)))
}

#[test]
fn row_groups_merge() {
    let all_null = Some(Statistics::int64(None, None, None, Some(10), false));
    let footer =
        Footer::parse(&footer_bytes("optional int64 c;", &[longs(5, 9, 1), all_null, longs(-3, 6, 0)])).unwrap();
    let stats = &match_file(&one(ColType::Long), &footer).unwrap().stats[0];
    assert_eq!((footer.row_count, stats.value_count, stats.null_count), (30, 30, 11));
    assert_eq!(stats.decoded(ColType::Long), (Some(Scalar::Int(-3)), Some(Scalar::Int(9))));
    assert_eq!((footer.split_offsets(300), footer.split_offsets(204)), (Some(vec![4, 104, 204]), None));
    assert_eq!(bounds_as(ColType::Long, "required int64 c;", &[longs(5, 9, 0), None]), None);
    assert_eq!(matched(&one(ColType::Long), "optional int64 c;", &[None]).unwrap().stats, []);
}

#[test]
fn bounds_are_converted_outwards() {
    let nanos = "optional int64 c (TIMESTAMP(NANOS,false));";
    assert_eq!(bounds_as(ColType::Timestamp, nanos, &[longs(-1, 1001, 0)]), ints(-1, 2));
    let millis = "optional int64 c (TIMESTAMP(MILLIS,false));";
    assert_eq!(bounds_as(ColType::TimestampMs, millis, &[longs(2, i64::MAX, 0)]), ints(2000, i64::MAX.into()));
    let unsigned = "optional int64 c (INTEGER(64,false));";
    assert_eq!(bounds_as(ColType::UInt64, unsigned, &[longs(1, -1, 0)]), ints(1, u64::MAX.into()));
    assert_eq!(bounds_as(MONEY, "optional int64 c (DECIMAL(5,1));", &[longs(-15, 20, 0)]), ints(-150, 200));
}

#[test]
fn bounds_of_doubtful_order_are_left_out() {
    let text = "optional binary c (STRING);";
    assert_eq!(bounds_as(ColType::String, text, &[texts("a", "b", false)]), Some(("a".into(), "b".into())));
    assert_eq!(bounds_as(ColType::String, text, &[texts("a", "b", true)]), None);
    assert_eq!(bounds_as(ColType::Timestamp, text, &[texts("2024-01-01", "2024-02-01", false)]), None);
    let with_nan = Some(Statistics::double(Some(1.0), Some(f64::NAN), None, Some(0), false));
    assert_eq!(bounds_as(ColType::Double, "optional double c;", &[with_nan]), None);
}

#[test]
fn times_that_need_normalizing_are_reported() {
    for (column, expected) in [
        ("optional int64 c (TIMESTAMP(MILLIS,true));", false),
        ("optional int64 c (TIMESTAMP(MICROS,false));", true),
        ("optional int64 c (TIMESTAMP(NANOS,true));", true),
        ("optional int64 c;", true),
        ("optional int96 c;", true),
        ("optional binary c (STRING);", true),
    ] {
        let found = matched(&one(ColType::TimestampTz), column, &[None]).unwrap();
        assert_eq!(found.needs_normalizing == [FieldId(1)], expected, "{column}");
    }
}

#[test]
fn every_layout_of_a_list_fits() {
    let table = table(vec![Field::container("c", ColType::List, vec![Field::new("", ColType::Long)])]);
    for column in [
        "optional group c (LIST) { repeated group list { optional int64 item; } }",
        "optional group c (LIST) { repeated int64 array; }",
        "repeated int64 c;",
    ] {
        let found = matched(&table, column, &[longs(1, 2, 0)]).unwrap();
        assert_eq!((found.missing_field_ids, found.stats[0].field), (true, FieldId(2)), "{column}");
    }
    let with_ids = "optional group c (LIST) = 1 { repeated group list { optional int64 element = 2; } }";
    assert!(!matched(&table, with_ids, &[None]).unwrap().missing_field_ids);
}

#[test]
fn columns_bind_by_id_or_name() {
    let table = table(vec![Field::new("a", ColType::Long).not_null(), Field::new("b", ColType::Int)]);
    let found = matched(&table, "optional int32 B (INT_8); required int64 A;", &[None]).unwrap();
    assert!(found.missing_field_ids && found.absent.is_empty() && found.unproven.is_empty());
    let found = matched(&table, "optional int64 a = 1;", &[None]).unwrap();
    assert_eq!((found.missing_field_ids, found.absent, found.unproven), (false, vec![FieldId(2)], vec![FieldId(1)]));
    assert!(matched(&table, "required int64 a = 2;", &[None]).unwrap().ignores_ids);

    for (columns, kind, phrase) in [
        ("required int64 z = 1;", ErrorKind::InvalidInput, "column z that the table lacks"),
        ("required int64 a; optional int32 z;", ErrorKind::InvalidInput, "column z that the table lacks"),
        ("required int64 a; optional int64 A;", ErrorKind::InvalidInput, "column A_1 that the table lacks"),
        ("required int64 a; optional int64 b;", ErrorKind::InvalidInput, "column b is BIGINT"),
        ("required int64 a; required int64 _hog_row_id;", ErrorKind::InvalidInput, "_hog_row_id"),
        ("optional int32 b;", ErrorKind::Constraint, "lacks column a"),
    ] {
        assert_fails(matched(&table, columns, &[None]), kind, phrase);
    }
    assert_fails(matched(&table, "optional int64 a;", &[longs(1, 2, 3)]), ErrorKind::Constraint, "NULL in 3");
}

#[test]
fn a_tables_own_file_may_have_old_names_and_dropped_columns() {
    let columns = "optional int64 old = 1; optional int64 c = 7; required int64 _hog_row_id = 2147483646;";
    let found =
        file_stats(&one(ColType::Long), &Footer::parse(&footer_bytes(columns, &[longs(1, 2, 0)])).unwrap(), None);
    assert_eq!(found.stats.iter().map(|stats| stats.field).collect::<Vec<_>>(), [FieldId(1)]);
}

#[test]
fn a_partition_is_given_only_when_proven() {
    const DAY: i64 = 86_400_000_000;
    let partition = |transform, stats: Option<Statistics>| {
        let table = partitioned(&one(ColType::Timestamp), &[transform]);
        matched(&table, "optional int64 c (TIMESTAMP(MICROS,false));", &[stats]).unwrap().partition
    };
    assert_eq!(partition(Transform::Day, longs(DAY, 2 * DAY - 1, 0)), Some(vec![Some("1".into())]));
    assert_eq!(partition(Transform::Day, longs(DAY, 2 * DAY, 0)), None);
    assert_eq!(partition(Transform::Day, longs(DAY, DAY, 1)), None);
    assert_eq!(partition(Transform::Day, None), None);
    assert_eq!(partition(Transform::Day, Some(Statistics::int64(None, None, None, Some(10), false))), Some(vec![None]));
    assert!(partition(Transform::Bucket(2), longs(4, 4, 0)).is_some());
    assert!((5..20).all(|most| partition(Transform::Bucket(2), longs(4, most, 0)).is_none()));

    let by_float = partitioned(&one(ColType::Double), &[Transform::Identity]);
    let may_hide_nan = Some(Statistics::double(Some(1.0), Some(1.0), None, Some(0), false));
    assert_eq!(matched(&by_float, "optional double c;", &[may_hide_nan]).unwrap().partition, None);
}

#[test]
fn damaged_footers_are_errors() {
    assert_fails(footer_size(b"id,name\n"), ErrorKind::InvalidInput, "not a Parquet file");
    assert_fails(footer_size(b"\0\0\0\0PARE"), ErrorKind::Unsupported, "encrypted");
    let bytes = footer_bytes("optional int64 c;", &[longs(1, 2, 0)]);
    for at in 0..bytes.len() {
        assert_fails(Footer::parse(&bytes[..at]), ErrorKind::InvalidInput, "damaged");
        for bit in 0..8 {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << bit;
            if let Err(error) = Footer::parse(&damaged).and_then(|footer| match_file(&one(ColType::Long), &footer)) {
                assert_eq!(error.kind, ErrorKind::InvalidInput);
            }
        }
    }
}

fn match_file(table: &TableDef, footer: &Footer) -> Result<FileMatch> {
    let names = table.fields().map(|field| (field.id, field.name.clone()));
    super::footer::match_file(table, footer, &super::binding::FileSchema::of_names(names))
}
