//! Data files and deletion vectors, as the catalog describes them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::expired_files::expiry_conflict;
use super::memory::{Charge, Meter};
use crate::catalog::files::{FileKind, StatsState, VectorRecord};
use crate::error;
use crate::error::{ErrorKind, Result};
use crate::format::{ColumnStats, DeletionVector, FieldId, FileId, PartitionSpec, PartitionValues, SnapshotId};
use crate::lake::attach::Attachment;

/// A Parquet file that has been written at a path from `Dml::new_file_path`.
#[derive(Debug, Clone, Default)]
pub struct WrittenFile {
    pub path: String,
    pub record_count: i64,
    pub size: i64,
    pub footer_size: Option<i64>,
    /// The checksum of all its bytes. `None` for a file that a user added.
    pub checksum: Option<u32>,
    pub split_offsets: Option<Vec<i64>>,
    pub stats: Vec<ColumnStats>,
    /// Its values under the table's spec. `None` if it has no spec.
    pub partition: Option<PartitionValues>,
    /// Whether it has a `_hog_row_id` column. That may hold only ids of committed rows: new versions of the
    /// transaction's own rows go to an ordinary file.
    pub explicit_row_ids: bool,
    /// With `explicit_row_ids`, the lowest of them.
    pub min_row_id: i64,
}

/// What happened to the rows of a file in the change feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    /// Also the old version of an updated row, if its snapshot has a postimage with the same row id.
    Delete,
    UpdatePostimage,
    Insert,
}

/// The partition that a file's rows share, under the spec it was written with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    pub spec: Arc<PartitionSpec>,
    pub values: PartitionValues,
}

impl Partition {
    pub(in crate::lake) fn parts(&self) -> (&PartitionSpec, &[Option<String>]) {
        (&self.spec, &self.values)
    }
}

/// The name that each field, at any depth, had when a file was registered. Fields added later are absent.
pub type FieldNames = BTreeMap<FieldId, String>;

/// A data file as one snapshot sees it.
#[derive(Debug, Clone)]
pub struct DataFile {
    pub id: FileId,
    /// As the catalog stores it.
    pub path: String,
    pub size: i64,
    pub footer_size: Option<i64>,
    pub record_count: i64,
    pub row_id_start: i64,
    pub explicit_row_ids: bool,
    /// `None` while pending.
    pub snapshot: Option<SnapshotId>,
    pub partition: Option<Arc<Partition>>,
    pub stats_state: StatsState,
    pub foreign: bool,
    /// For an external file, the checksum of its end when it was added. Earlier releases recorded none.
    pub tail_checksum: Option<u32>,
    pub names: Option<Arc<FieldNames>>,
    pub vector: Option<Arc<VectorFile>>,
}

impl DataFile {
    pub fn delete_count(&self) -> i64 {
        self.vector.as_ref().map_or(0, |vector| vector.delete_count)
    }

    pub fn live_rows(&self) -> i64 {
        self.record_count.saturating_sub(self.delete_count())
    }

    pub fn vector_id(&self) -> Option<FileId> {
        self.vector.as_ref().map(|vector| vector.id)
    }

    /// The positions that its committed vector deletes.
    pub fn deleted(&self, lake: &Attachment) -> Result<Arc<DeletionVector>> {
        self.vector.as_ref().map_or_else(|| Ok(Arc::default()), |vector| vector.load(lake, self.record_count))
    }
}

/// A data file without its vector, and the statistics that were asked for.
#[derive(Debug, Clone)]
pub struct FileRow {
    pub file: DataFile,
    pub end: Option<SnapshotId>,
    pub stats: Vec<ColumnStats>,
}

/// A committed deletion vector. Its content is read on first use, and kept as long as any file list holds it.
#[derive(Debug)]
pub struct VectorFile {
    pub id: FileId,
    pub path: String,
    pub delete_count: i64,
    content: OnceLock<(Arc<DeletionVector>, Charge)>,
    meter: Meter,
}

impl VectorFile {
    pub fn new(id: FileId, path: String, delete_count: i64, meter: &Meter) -> Self {
        Self { id, path, delete_count, content: OnceLock::new(), meter: meter.clone() }
    }

    /// With the data file that it applies to.
    pub fn of_record(record: VectorRecord, meter: &Meter) -> (FileId, Arc<Self>) {
        (record.data_file, Arc::new(Self::new(record.id, record.path, record.delete_count, meter)))
    }

    pub fn remember(&self, positions: Arc<DeletionVector>) -> Arc<DeletionVector> {
        let charge = self.meter.charge(positions.byte_size());
        self.content.get_or_init(|| (positions, charge)).0.clone()
    }

    pub fn load(&self, lake: &Attachment, record_count: i64) -> Result<Arc<DeletionVector>> {
        if let Some((positions, _)) = self.content.get() {
            return Ok(positions.clone());
        }
        let path = lake.absolute_path(&self.path);
        let bytes = match lake.storage().read(&path) {
            Ok(bytes) => bytes,
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) => {
                return Err(match expiry_conflict(lake, FileKind::Vector, &[(self.id, &path)]) {
                    Some(conflict) => conflict,
                    None if lake.storage().size(&path) == Ok(None) => error!(
                        Io,
                        "the deletion vector {path} is missing; restore it, or discard the rows of its data file with \
                         hog_drop_files"
                    ),
                    None => cause,
                });
            }
        };
        let positions = DeletionVector::decode(&bytes)
            .and_then(|positions| positions.check(self.delete_count, record_count).map(|()| positions))
            .map_err(|cause| cause.context(format_args!("reading {path}")))?;
        Ok(self.remember(Arc::new(positions)))
    }
}
