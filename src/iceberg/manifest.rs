//! Manifests and the manifest list. Each schema is next to the code that writes its fields, in the same order.

use serde_json::{Value, json};

use super::avro::{self, Encoder};
use super::partitions::Spec;
use crate::format::{ColType, ColumnStats, Scalar, SnapshotId, TableDef, bounds};
use crate::lake::ScanFile;

/// The sequence number of every file: a deletion vector also applies to data files with the same number.
pub const SEQUENCE_NUMBER: i64 = 1;
const STATUS_ADDED: i64 = 1;

pub struct Context<'a> {
    pub table: &'a TableDef,
    pub schema: &'a Value,
    pub format_version: u8,
    pub snapshot: SnapshotId,
}

/// Where a deletion vector's blob lies.
pub struct Vector {
    pub path: String,
    pub file_size: usize,
    pub offset: usize,
    pub length: usize,
}

/// A data file, or its deletion vector.
pub struct ManifestEntry<'a> {
    file: &'a ScanFile,
    partition: &'a Encoder,
    stats: &'a [ColumnStats],
    vector: Option<Vector>,
}

impl<'a> ManifestEntry<'a> {
    pub fn of_data(file: &'a ScanFile, partition: &'a Encoder, stats: &'a [ColumnStats]) -> Self {
        Self { file, partition, stats, vector: None }
    }

    pub fn of_vector(file: &'a ScanFile, partition: &'a Encoder, vector: Vector) -> Self {
        Self { file, partition, stats: &[], vector: Some(vector) }
    }

    fn record_count(&self) -> i64 {
        if self.vector.is_some() { self.file.delete_count } else { self.file.record_count }
    }
}

/// A manifest's entry in the manifest list.
pub struct Manifest {
    path: String,
    size: usize,
    spec_id: usize,
    holds_deletes: bool,
    file_count: usize,
    record_count: i64,
}

impl Manifest {
    pub fn of(path: String, size: usize, spec: &Spec, entries: &[ManifestEntry]) -> Self {
        let record_count = entries.iter().map(ManifestEntry::record_count).fold(0, i64::saturating_add);
        Self {
            path,
            size,
            spec_id: spec.id,
            holds_deletes: holds_deletes(entries),
            file_count: entries.len(),
            record_count,
        }
    }
}

fn holds_deletes(entries: &[ManifestEntry]) -> bool {
    entries.iter().any(|entry| entry.vector.is_some())
}

impl Context<'_> {
    /// `entries` are all data files, or all vectors.
    pub fn manifest(&self, spec: &Spec, entries: &[ManifestEntry]) -> Vec<u8> {
        let mut file_fields = vec![
            required(134, "content", "int"),
            required(100, "file_path", "string"),
            required(101, "file_format", "string"),
            required(102, "partition", record("r102", spec.avro_fields())),
            required(103, "record_count", "long"),
            required(104, "file_size_in_bytes", "long"),
            by_field(108, "column_sizes", 117, "long"),
            by_field(109, "value_counts", 119, "long"),
            by_field(110, "null_value_counts", 121, "long"),
            by_field(137, "nan_value_counts", 138, "long"),
            by_field(125, "lower_bounds", 126, "bytes"),
            by_field(128, "upper_bounds", 129, "bytes"),
        ];
        if self.format_version >= 3 {
            file_fields.extend([
                optional(142, "first_row_id", "long"),
                optional(143, "referenced_data_file", "string"),
                optional(144, "content_offset", "long"),
                optional(145, "content_size_in_bytes", "long"),
            ]);
        }
        let entry_fields = json!([
            required(0, "status", "int"),
            optional(1, "snapshot_id", "long"),
            optional(3, "sequence_number", "long"),
            optional(4, "file_sequence_number", "long"),
            required(2, "data_file", record("r2", file_fields.into())),
        ]);

        let mut out = Encoder::default();
        for entry @ ManifestEntry { file, vector, .. } in entries {
            out.long(STATUS_ADDED)
                .some()
                .long(self.snapshot.0)
                .some()
                .long(SEQUENCE_NUMBER)
                .some()
                .long(SEQUENCE_NUMBER);
            match vector {
                Some(vector) => out.long(1).bytes(&vector.path).bytes("PUFFIN"),
                None => out.long(0).bytes(&file.path).bytes("PARQUET"),
            };
            out.fixed(entry.partition.as_bytes()).long(entry.record_count());
            out.long(vector.as_ref().map_or(file.size, |vector| vector.file_size as i64));
            self.write_statistics(&mut out, entry.stats);
            match vector {
                Some(vector) => {
                    _ = out.null().some().bytes(&file.path).some().long(vector.offset).some().long(vector.length)
                }
                None if self.format_version >= 3 => _ = out.null().null().null().null(),
                None => {}
            }
        }
        let metadata = [
            ("schema", self.schema.to_string()),
            ("schema-id", "0".to_owned()),
            ("partition-spec", spec.json().to_string()),
            ("partition-spec-id", spec.id.to_string()),
            ("format-version", self.format_version.to_string()),
            ("content", if holds_deletes(entries) { "deletes" } else { "data" }.to_owned()),
        ];
        avro::container(&record("manifest_entry", entry_fields), &metadata, entries.len(), &out)
    }

    /// Iceberg keeps none for fields inside lists and maps.
    fn write_statistics(&self, out: &mut Encoder, stats: &[ColumnStats]) {
        let typed = stats.iter().filter_map(|stats| Some((stats, self.table.row_scalar(stats.field)?)));
        let typed: Vec<_> = typed.filter(|(_, field)| !field.hidden).map(|(stats, field)| (stats, field.ty)).collect();
        let counts: [fn(&ColumnStats) -> Option<i64>; 4] =
            [|it| it.size_bytes, |it| Some(it.value_count), |it| Some(it.null_count), |it| it.nan_count];
        for count in counts {
            let known = typed.iter().filter_map(|(stats, _)| Some((stats.field.0, count(stats)?)));
            out.some().array(known, |out, (field, count)| _ = out.long(field).long(count));
        }
        for upper in [false, true] {
            let known = typed.iter().filter_map(|(stats, ty)| Some((stats.field.0, bound(stats, *ty, upper)?)));
            out.some().array(known, |out, (field, bytes)| _ = out.long(field).bytes(bytes));
        }
    }

    pub fn manifest_list(&self, manifests: &[Manifest]) -> Vec<u8> {
        let mut fields = vec![
            required(500, "manifest_path", "string"),
            required(501, "manifest_length", "long"),
            required(502, "partition_spec_id", "int"),
            required(517, "content", "int"),
            required(515, "sequence_number", "long"),
            required(516, "min_sequence_number", "long"),
            required(503, "added_snapshot_id", "long"),
            required(504, "added_files_count", "int"),
            required(505, "existing_files_count", "int"),
            required(506, "deleted_files_count", "int"),
            required(512, "added_rows_count", "long"),
            required(513, "existing_rows_count", "long"),
            required(514, "deleted_rows_count", "long"),
        ];
        fields.extend((self.format_version >= 3).then(|| optional(520, "first_row_id", "long")));

        let (mut out, mut next_row_id) = (Encoder::default(), 0_i64);
        for manifest in manifests {
            out.bytes(&manifest.path).long(manifest.size).long(manifest.spec_id).long(manifest.holds_deletes);
            out.long(SEQUENCE_NUMBER).long(SEQUENCE_NUMBER).long(self.snapshot.0);
            out.long(manifest.file_count).long(0).long(0).long(manifest.record_count).long(0).long(0);
            if manifest.holds_deletes {
                out.null();
            } else if self.format_version >= 3 {
                out.some().long(next_row_id);
                next_row_id = next_row_id.saturating_add(manifest.record_count);
            }
        }
        let metadata = [
            ("snapshot-id", self.snapshot.to_string()),
            ("sequence-number", SEQUENCE_NUMBER.to_string()),
            ("format-version", self.format_version.to_string()),
        ];
        avro::container(&record("manifest_file", fields.into()), &metadata, manifests.len(), &out)
    }
}

/// The format encodes bounds as Iceberg does. One that a reader could interpret differently is left out.
fn bound(stats: &ColumnStats, ty: ColType, upper: bool) -> Option<Vec<u8>> {
    let (low, high) = stats.decoded(ty);
    let value = if upper { high } else { low }?;
    match (ty, &value) {
        // Iceberg's readers disagree on the order of UUIDs.
        (ColType::Uuid, _) => None,
        (ColType::String | ColType::Json, Scalar::Bytes(bytes)) if str::from_utf8(bytes).is_err() => None,
        // DuckDB's reader would skip the NaNs that pass `x > 50`.
        _ if upper && ty.is_float() && stats.nan_count != Some(0) => None,
        _ if upper => bounds::encode_upper(ty, &value),
        _ => bounds::encode_lower(ty, &value),
    }
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn required(id: usize, name: &str, ty: impl Into<Value>) -> Value {
    json!({"field-id": id, "name": name, "type": ty.into()})
}

pub fn optional(id: usize, name: &str, ty: impl Into<Value>) -> Value {
    json!({"field-id": id, "name": name, "type": ["null", ty.into()], "default": null})
}

/// A map from field ids. Avro's maps take only text as keys, so it is an array of pairs.
fn by_field(id: usize, name: &str, key_id: usize, value_type: &str) -> Value {
    let value_id = key_id + 1;
    let pair = json!([required(key_id, "key", "int"), required(value_id, "value", value_type)]);
    optional(
        id,
        name,
        json!({"type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{value_id}"), pair)}),
    )
}
