//! Iceberg metadata over a table's own files, for engines that do not read the catalog. See `docs/iceberg.md`.
//!
//! An export is a new Iceberg table with one snapshot. Nothing is written until the table is known to be expressible.

mod added_files;
mod avro;
pub mod exports;
mod manifest;
mod partitions;
mod schema;

use serde_json::{Value, json};
use uuid::Uuid;

use self::manifest::{Context, Manifest, ManifestEntry};
use self::partitions::Specs;
use crate::catalog::statistics;
use crate::clock::now;
use crate::engine::{Engine, TableRef};
use crate::error::Result;
use crate::format::{DeletionVector, Predicate, PuffinBlob, SnapshotId, TableDef, names};
use crate::lake::{Lake, ScanFile, sync_files};
use crate::maintenance::Run;
use crate::maintenance::inline::flush_files;
use crate::{bail, error};

const FILES_PER_MANIFEST: usize = 5000;

pub struct Export {
    pub metadata_location: String,
    pub format_version: u8,
    pub snapshot: SnapshotId,
    pub data_files: usize,
    pub deletion_vectors: usize,
}

/// Exports `table` at its snapshot, or else at the transaction's.
pub fn export(engine: &dyn Engine, table: &TableRef) -> Result<Export> {
    let (txn, name) = (&table.lake.txn, &table.def.name);
    txn.lake().ensure_writable()?;
    let snapshot = table.at.map_or_else(|| txn.snapshot(), Ok)?;
    if table.at.is_none() && txn.has_changed(table.def.id) {
        bail!(
            InvalidInput,
            "cannot export \"{name}\" because it has uncommitted changes in this transaction; commit first"
        );
    }
    let mut files = txn.scan(&table.def, Some(snapshot))?.files(&Predicate::True)?;
    files.retain(|file| file.row_count() > 0);
    let id = Uuid::now_v7();
    let location = format!(
        "{}/iceberg/{}/{}/{snapshot}-{id}",
        txn.lake().data_path(),
        names::stored(&table.schema),
        names::stored(name)
    );
    let mut folder = Folder { lake: txn.lake(), location, written: Vec::new() };
    let metadata_location = exports::metadata_in(&folder.location);
    txn.lake().adopt(&table.def)?;
    exports::hold(engine, table, snapshot, &metadata_location)?;
    write(Run::manual(engine, &table.lake), &mut folder, &table.def, snapshot, &files).map_err(|cause| {
        folder.written.iter().for_each(|path| drop(txn.lake().storage().remove(path)));
        // Otherwise `hog_exports` lists it, and it can be dropped.
        let _ = exports::release(engine, &table.lake, &metadata_location);
        cause.context(format_args!("cannot export \"{name}\" to Iceberg"))
    })
}

/// Where one export goes, and what it has written there.
struct Folder<'a> {
    lake: &'a Lake,
    location: String,
    written: Vec<String>,
}

impl Folder<'_> {
    fn put(&mut self, name: &str, bytes: &[u8]) -> Result<String> {
        let folder = format!("{}/metadata", self.location);
        if self.written.is_empty() {
            self.lake.ownership().check()?;
            self.lake.ownership().make_folder(&folder)?;
        }
        let path = format!("{folder}/{name}");
        self.written.push(path.clone());
        self.lake.storage().write(&path, bytes)?;
        Ok(path)
    }
}

fn write(run: Run, folder: &mut Folder, table: &TableDef, snapshot: SnapshotId, files: &[ScanFile]) -> Result<Export> {
    let (engine, lake) = (run.engine, folder.lake);
    let (catalog, ids) = (lake.catalog(), Vec::from_iter(files.iter().map(|file| file.id)));
    let is_in_every_file = |field| Ok(catalog.read(statistics::count(catalog, &ids, field))? == ids.len());
    let schema = schema::Schema::of(table, is_in_every_file)?;
    let mapping = added_files::name_mapping(engine, lake, table, files)?;
    let deletion_vectors = files.iter().filter(|file| file.delete_count > 0).count();
    let format_version = if schema.needs_version_3 || deletion_vectors > 0 { 3 } else { 2 };
    let specs = Specs::of(table, files);
    let context = Context { table, schema: &schema.json, format_version, snapshot };

    let inline = files.iter().filter(|file| !file.is_stored()).map(|file| file.stored_path().to_owned());
    flush_files(run, inline.collect())?;

    let mut manifests = Vec::new();
    for spec in &specs.all {
        for members in spec.files.chunks(FILES_PER_MANIFEST) {
            let stats = catalog
                .read(statistics::of_files(catalog, &Vec::from_iter(members.iter().map(|(file, _)| file.id))))?;
            let (mut data, mut deletes) = (Vec::new(), Vec::new());
            for (file, partition) in members {
                engine.check_interrupt()?;
                let stats = stats.get(&file.id).map_or(&[][..], Vec::as_slice);
                schema::check_huge_integers(table, file, stats)?;
                data.push(ManifestEntry::of_data(file, partition, stats));
                if file.delete_count > 0 {
                    deletes.push(ManifestEntry::of_vector(file, partition, locate_vector(folder, file)?));
                }
            }
            for entries in [data, deletes].iter().filter(|entries| !entries.is_empty()) {
                let bytes = context.manifest(spec, entries);
                let path = folder.put(&format!("manifest-{}.avro", manifests.len()), &bytes)?;
                manifests.push(Manifest::of(path, bytes.len(), spec, entries));
            }
        }
    }
    let list = folder.put("snapshot.avro", &context.manifest_list(&manifests))?;
    let metadata = metadata(&context, &folder.location, &specs, files, &list, mapping);
    let metadata_location = folder.put("v1.metadata.json", format!("{metadata:#}\n").as_bytes())?;
    folder.put("version-hint.text", b"1")?;
    sync_files(folder.written.iter().map(String::as_str))?;
    Ok(Export { metadata_location, format_version, snapshot, data_files: files.len(), deletion_vectors })
}

/// The file's own deletion vector if that will do, and else a new one. It will not if it is inline, if the file
/// also has hidden duplicates, or if it names another path, as after a move: Iceberg requires a vector to name its data file.
fn locate_vector(folder: &mut Folder, file: &ScanFile) -> Result<manifest::Vector> {
    let own = file.vector_path(folder.lake).filter(|_| !file.hides_rows() && !file.has_inline_vector());
    let (path, bytes) = match own.map(|path| read_vector(folder.lake, file, path)).transpose()? {
        Some((path, bytes)) if PuffinBlob::locate(&bytes)?.referenced_data_file.as_ref() == Some(&file.path) => {
            (path, bytes)
        }
        _ => {
            let all = DeletionVector::full(file.record_count.unsigned_abs());
            let bytes = all.difference(&file.positions(folder.lake)?).encode(&file.path);
            (folder.put(&format!("deletes-{}.puffin", file.id), &bytes)?, bytes)
        }
    };
    let blob = PuffinBlob::locate(&bytes)?;
    Ok(manifest::Vector { path, file_size: bytes.len(), offset: blob.offset, length: blob.bytes.len() })
}

fn read_vector(lake: &Lake, file: &ScanFile, path: String) -> Result<(String, Vec<u8>)> {
    let bytes = lake.storage().read(&path)?;
    DeletionVector::decode(&bytes)
        .and_then(|positions| positions.check(file.delete_count, file.record_count))
        .map_err(|cause| error!(Io, "reading {path}: {cause}"))?;
    Ok((path, bytes))
}

fn metadata(
    context: &Context,
    location: &str,
    specs: &Specs,
    files: &[ScanFile],
    manifest_list: &str,
    name_mapping: Option<Value>,
) -> Value {
    let Context { table, snapshot, format_version, .. } = *context;
    let total = |of: fn(&ScanFile) -> i64| files.iter().map(of).fold(0, i64::saturating_add);
    let (time, records, vectors) =
        (now() / 1000, total(|it| it.record_count), total(|it| (it.delete_count > 0).into()));
    // The files are the lake's, so an Iceberg client must never expire or purge them.
    let mut properties = json!({"gc.enabled": "false", "hoglake.table-uuid": table.uuid});
    if let Some(mapping) = name_mapping {
        properties["schema.name-mapping.default"] = mapping.to_string().into();
    }
    if let Some(comment) = &table.comment {
        properties["comment"] = comment.as_str().into();
    }
    let sort_order = partitions::sort_order(table);
    let mut metadata = json!({
        "format-version": format_version,
        "table-uuid": Uuid::new_v4(),
        "location": location,
        "last-sequence-number": manifest::SEQUENCE_NUMBER,
        "last-updated-ms": time,
        "last-column-id": table.next_field_id.0 - 1,
        "schemas": [context.schema],
        "current-schema-id": 0,
        "partition-specs": specs.all.iter().map(|spec| json!({"spec-id": spec.id, "fields": spec.json()})).collect::<Value>(),
        "default-spec-id": 0,
        "last-partition-id": specs.last_field_id,
        "default-sort-order-id": sort_order["order-id"],
        "sort-orders": [sort_order],
        "properties": properties,
        "current-snapshot-id": snapshot,
        "refs": {"main": {"snapshot-id": snapshot, "type": "branch"}},
        "snapshots": [{
            "snapshot-id": snapshot,
            "sequence-number": manifest::SEQUENCE_NUMBER,
            "timestamp-ms": time,
            "manifest-list": manifest_list,
            "schema-id": 0,
            "summary": {
                "operation": if vectors > 0 { "overwrite" } else { "append" },
                "total-data-files": files.len().to_string(),
                "total-records": records.to_string(),
                "total-delete-files": vectors.to_string(),
                "total-position-deletes": total(|it| it.delete_count).to_string(),
                "total-equality-deletes": "0",
            },
        }],
        "snapshot-log": [{"snapshot-id": snapshot, "timestamp-ms": time}],
        "metadata-log": [],
    });
    if format_version >= 3 {
        metadata["next-row-id"] = records.into();
        metadata["snapshots"][0]["first-row-id"] = 0.into();
        metadata["snapshots"][0]["added-rows"] = records.into();
    }
    metadata
}
