//! A table's live files at one snapshot.
//!
//! The list is cut into chunks by file id, and the list of the next snapshot shares every chunk that it does not
//! change. An ended file leaves an empty slot, so that the columns of bounds beside the slots stay aligned.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;

use super::Lake;
use super::cache::{Charge, Meter, release_load_memory};
use super::file::{DataFile, Partition, StatsState, VectorFile};
use super::file_rows::{BEGUN_AND_LIVE, FileQuery, FileRow, STATS_COLUMNS, VECTOR_COLUMNS, read_stats, read_vector};
use super::head::Floor;
use super::query::{Fetch, sql};
use crate::catalog::Runner;
use crate::error::Result;
use crate::format::{ColumnBounds, ColumnStats, FieldId, FileId, PartitionIndex, Pruner, SnapshotId, TableDef};

const CHUNK_FILES: usize = 512;

/// How many chunks one query loads bounds for, which limits the rows in memory at once.
const CHUNKS_PER_LOAD: usize = 128;

/// How many live files lack statistics.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Unsettled {
    pub pending: i64,
    pub failed: i64,
}

/// What happened to a table's files between two snapshots.
#[derive(Debug, Default)]
pub(super) struct Delta {
    /// By id, each with its statistics for `fields`.
    pub added: Vec<FileRow>,
    /// `None` if the statistics are complete.
    pub fields: Option<Vec<FieldId>>,
    pub ended: Vec<FileId>,
    pub vectors: Vec<(FileId, Arc<VectorFile>)>,
    /// See [`FileSet::appended_rows`].
    pub appended_rows: Option<i64>,
}

type Slots = Vec<(FileId, Option<Arc<DataFile>>)>;
type Column = Arc<(ColumnBounds, Charge)>;

struct Chunk {
    slots: Slots,
    partitions: Arc<PartitionIndex>,
    /// One entry per slot, for the fields that have been filtered on.
    bounds: RwLock<HashMap<FieldId, Column>>,
    _charge: Charge,
}

/// A chunk being changed.
#[derive(Default)]
struct Draft {
    slots: Slots,
    partitions: Arc<PartitionIndex>,
    bounds: HashMap<FieldId, Column>,
}

impl Draft {
    fn of(chunk: &Chunk) -> Self {
        Self { slots: chunk.slots.clone(), partitions: chunk.partitions.clone(), bounds: chunk.bounds.read().clone() }
    }

    /// Bounds go on for the `fields` that the rows have statistics of, and are dropped for the others.
    fn extend(&mut self, rows: Vec<FileRow>, table: &TableDef, fields: &[FieldId], meter: &Meter) {
        let mut earlier = std::mem::take(&mut self.bounds);
        for id in fields {
            let start = earlier.remove(id).map(|column| column.0.clone());
            let Some(mut bounds) =
                start.or_else(|| table.field(*id).filter(|_| self.slots.is_empty()).map(ColumnBounds::new))
            else {
                continue;
            };
            rows.iter().for_each(|row| bounds.push(row.stats.iter().find(|stats| stats.field == *id)));
            self.bounds.insert(*id, column(bounds, meter));
        }
        for FileRow { file, .. } in rows {
            Arc::make_mut(&mut self.partitions).push(file.partition.as_deref().map(Partition::parts));
            self.slots.push((file.id, Some(Arc::new(file))));
        }
    }

    fn finish(self, meter: &Meter) -> Option<Arc<Chunk>> {
        let size = |file: &Arc<DataFile>| {
            size_of::<DataFile>()
                + 48
                + file.path.len()
                + file.vector.as_ref().map_or(0, |vector| 128 + vector.path.len())
        };
        let files: usize = self.slots.iter().filter_map(|(_, file)| file.as_ref()).map(size).sum();
        let _charge = meter.charge(files + size_of_val(self.slots.as_slice()) + 2 * self.partitions.byte_size());
        let Self { slots, partitions, bounds } = self;
        (files > 0).then(|| Arc::new(Chunk { slots, partitions, bounds: RwLock::new(bounds), _charge }))
    }
}

fn column(bounds: ColumnBounds, meter: &Meter) -> Column {
    let charge = meter.charge(bounds.byte_size());
    Arc::new((bounds, charge))
}

impl Chunk {
    fn matches(&self, pruner: &Pruner) -> Vec<bool> {
        let bounds = self.bounds.read();
        pruner.select(self.slots.len(), Some(&self.partitions), |field| bounds.get(&field).map(|column| &column.0))
    }

    fn files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.slots.iter().filter_map(|(_, file)| file.as_ref())
    }
}

#[derive(Clone, Default)]
pub(super) struct FileSet {
    chunks: Vec<Arc<Chunk>>,
    pub file_count: usize,
    pub row_count: i64,
    pub unsettled: Unsettled,
    /// All rows ever appended to the table, updated ones included, if known. It tells whether anything but
    /// compaction has added files since, even after expiry has removed the other evidence.
    pub appended_rows: Option<i64>,
}

impl FileSet {
    pub fn get(&self, id: FileId) -> Option<&Arc<DataFile>> {
        let (chunk, slot) = self.locate(id)?;
        self.chunks.get(chunk)?.slots.get(slot)?.1.as_ref()
    }

    fn locate(&self, id: FileId) -> Option<(usize, usize)> {
        let chunk = self.chunks.partition_point(|chunk| chunk.slots.last().is_some_and(|(last, _)| *last < id));
        Some((chunk, self.chunks.get(chunk)?.slots.binary_search_by_key(&id, |(id, _)| *id).ok()?))
    }

    /// The files that `pruner` keeps, by id. `table` must be committed: the ids of pending fields are not final.
    pub fn select(&self, lake: &Lake, table: &TableDef, pruner: &Pruner) -> Result<Vec<Arc<DataFile>>> {
        if pruner.keeps_all() {
            return Ok(self.chunks.iter().flat_map(|chunk| chunk.files()).cloned().collect());
        }
        load_bounds(lake, table, &self.chunks, &pruner.fields())?;
        let mut files = Vec::new();
        for chunk in &self.chunks {
            let matches = chunk.matches(pruner);
            // A fold, unlike a search, is vectorized.
            if matches.iter().fold(false, |any, matches| any | matches) {
                let kept = chunk.slots.iter().zip(matches).filter(|(_, matches)| *matches);
                files.extend(kept.filter_map(|((_, file), _)| file.clone()));
            }
        }
        Ok(files)
    }

    pub fn may_match(&self, lake: &Lake, table: &TableDef, pruner: &Pruner, id: FileId) -> Result<bool> {
        let Some((chunk, slot)) = self.locate(id) else { return Ok(true) };
        load_bounds(lake, table, &self.chunks, &pruner.fields())?;
        Ok(self.chunks.get(chunk).and_then(|chunk| chunk.matches(pruner).get(slot).copied()).unwrap_or(true))
    }

    /// Makes sure that [`Self::integer_bounds`] knows `field`.
    pub fn load_bounds(&self, lake: &Lake, table: &TableDef, field: FieldId) -> Result<()> {
        load_bounds(lake, table, &self.chunks, &[field])
    }

    pub fn integer_bounds(&self, id: FileId, field: FieldId) -> Option<[i64; 2]> {
        let (chunk, slot) = self.locate(id)?;
        self.chunks.get(chunk)?.bounds.read().get(&field)?.0.integers(slot)
    }

    /// The fields whose bounds are worth keeping up to date.
    fn filtered_fields(&self) -> Vec<FieldId> {
        self.chunks.last().map(|chunk| chunk.bounds.read().keys().copied().collect()).unwrap_or_default()
    }

    /// Whether `delta` can follow. It cannot if a writer gave out file ids against the order of its commits.
    fn can_take(&self, delta: &Delta) -> bool {
        let last = self.chunks.last().and_then(|chunk| chunk.slots.last());
        last.zip(delta.added.first()).is_none_or(|((last, _), first)| *last < first.file.id)
    }

    /// The list that `delta` leads to.
    pub fn apply(&self, mut delta: Delta, table: &TableDef, meter: &Meter) -> Self {
        let mut next = Self { chunks: Vec::new(), appended_rows: delta.appended_rows, ..*self };
        let mut drafts: BTreeMap<usize, Draft> = BTreeMap::new();
        let mut vectors: HashMap<_, _> = delta.vectors.into_iter().collect();
        for row in &mut delta.added {
            row.file.vector = vectors.remove(&row.file.id);
            next.count(&row.file, 1);
        }
        let replaced = vectors.into_iter().map(|(id, vector)| (id, Some(vector)));
        for (id, vector) in replaced.chain(delta.ended.into_iter().map(|id| (id, None))) {
            let Some((index, slot)) = self.locate(id) else { continue };
            let draft = drafts.entry(index).or_insert_with(|| Draft::of(&self.chunks[index]));
            let held = &mut draft.slots[slot].1;
            let Some(old) = held.take() else { continue };
            next.count(&old, -1);
            *held = vector.map(|vector| Arc::new(DataFile { vector: Some(vector), ..DataFile::clone(&old) }));
            held.iter().for_each(|new| next.count(new, 1));
        }

        let fields = delta.fields.unwrap_or_else(|| self.filtered_fields());
        let mut added = delta.added.into_iter().peekable();
        let mut index = self.chunks.len().saturating_sub(1);
        while added.peek().is_some() {
            let room = CHUNK_FILES.saturating_sub(self.chunks.get(index).map_or(0, |chunk| chunk.slots.len()));
            if room > 0 {
                let draft = drafts
                    .entry(index)
                    .or_insert_with(|| self.chunks.get(index).map(|c| Draft::of(c)).unwrap_or_default());
                draft.extend(added.by_ref().take(room).collect(), table, &fields, meter);
            }
            index += 1;
        }

        for (index, chunk) in self.chunks.iter().enumerate() {
            next.chunks.extend(drafts.remove(&index).map_or_else(|| Some(chunk.clone()), |draft| draft.finish(meter)));
        }
        next.chunks.extend(drafts.into_values().filter_map(|draft| draft.finish(meter)));
        next.without_gaps(table, meter)
    }

    /// Packs a list that is mostly empty slots. Its bounds are loaded again when next needed.
    fn without_gaps(self, table: &TableDef, meter: &Meter) -> Self {
        if self.chunks.len() <= 4 * self.file_count.div_ceil(CHUNK_FILES) {
            return self;
        }
        let files: Vec<_> = self.chunks.iter().flat_map(|chunk| chunk.files()).collect();
        let pack = |files: &[&Arc<DataFile>]| {
            let rows = files.iter().map(|file| FileRow { file: DataFile::clone(file), end: None, stats: Vec::new() });
            let mut draft = Draft::default();
            draft.extend(rows.collect(), table, &[], meter);
            draft.finish(meter)
        };
        Self { chunks: files.chunks(CHUNK_FILES).filter_map(pack).collect(), ..self }
    }

    fn count(&mut self, file: &DataFile, sign: i8) {
        self.file_count = self.file_count.saturating_add_signed(sign.into());
        self.row_count = self.row_count.saturating_add(file.live_rows().saturating_mul(sign.into()));
        match file.stats_state {
            StatsState::Provided => {}
            StatsState::Pending => self.unsettled.pending += i64::from(sign),
            StatsState::Failed => self.unsettled.failed += i64::from(sign),
        }
    }
}

/// Gives every chunk the bounds that `pruner` can use.
fn load_bounds(lake: &Lake, table: &TableDef, chunks: &[Arc<Chunk>], fields: &[FieldId]) -> Result<()> {
    let mut fields: Vec<_> = fields.iter().filter_map(|id| table.field(*id)).collect();
    let lacks = |chunk: &Chunk, id| !chunk.bounds.read().contains_key(&id);
    let wanting: Vec<_> = chunks.iter().filter(|chunk| fields.iter().any(|field| lacks(chunk, field.id))).collect();
    fields.retain(|field| wanting.iter().any(|chunk| lacks(chunk, field.id)));
    for chunks in wanting.chunks(CHUNKS_PER_LOAD) {
        let provided =
            chunks.iter().flat_map(|chunk| chunk.files()).filter(|file| file.stats_state == StatsState::Provided);
        let rows = lake.query(sql!(
            format!(
                "SELECT {STATS_COLUMNS} FROM hog_file_column_stats s
                 WHERE s.catalog_id = $1 AND s.data_file_id {{in $2}} AND s.field_id {{in $3}}"
            ),
            lake.catalog_id(),
            provided.map(|file| file.id.0).collect::<Vec<_>>(),
            fields.iter().map(|field| field.id.0).collect::<Vec<_>>()
        ))?;
        let keyed = |row| read_stats(row).map(|(file, stats)| ((file, stats.field), stats));
        let stats: HashMap<(FileId, FieldId), ColumnStats> = rows.iter().map(keyed).collect::<Result<_>>()?;
        for (chunk, field) in chunks.iter().flat_map(|chunk| fields.iter().map(move |field| (chunk, field))) {
            let mut bounds = ColumnBounds::new(field);
            chunk.slots.iter().for_each(|(id, _)| bounds.push(stats.get(&(*id, field.id))));
            chunk.bounds.write().insert(field.id, column(bounds, &lake.meter));
        }
    }
    if !wanting.is_empty() {
        lake.cache.lock().evict();
        release_load_memory(wanting.len() * CHUNK_FILES);
    }
    Ok(())
}

impl Lake {
    /// The files of the committed `table` at `snapshot`: cached, or brought forward from an earlier list, or loaded.
    pub(super) fn file_set(
        &self,
        reader: &mut dyn Runner,
        table: &TableDef,
        snapshot: SnapshotId,
    ) -> Result<Arc<FileSet>> {
        let (earlier, epoch) = {
            let mut cache = self.cache.lock();
            if let Some(set) = cache.file_set(table.id, snapshot) {
                return Ok(set);
            }
            (cache.earlier_file_set(table.id, snapshot), cache.lineage.epoch)
        };
        let mut set = None;
        if let Some((since, earlier)) = earlier {
            let (floor, delta) = self.load_delta(reader, table, Some(since), snapshot, earlier.filtered_fields())?;
            // Past the floor, the rows of files that ended meanwhile may be gone.
            if floor.snapshot <= since && earlier.can_take(&delta) {
                set = Some(earlier.apply(delta, table, &self.meter));
            }
        }
        let set = Arc::new(match set {
            Some(set) => set,
            None => {
                let (_, delta) = self.load_delta(reader, table, None, snapshot, Vec::new())?;
                let set = FileSet::default().apply(delta, table, &self.meter);
                release_load_memory(set.file_count);
                set
            }
        });
        let mut cache = self.cache_of(epoch)?;
        cache.add_file_set(table.id, snapshot, set.clone());
        cache.evict();
        Ok(set)
    }

    fn load_delta(
        &self,
        reader: &mut dyn Runner,
        table: &TableDef,
        since: Option<SnapshotId>,
        snapshot: SnapshotId,
        fields: Vec<FieldId>,
    ) -> Result<(Floor, Delta)> {
        let window = (since.unwrap_or(SnapshotId(-1)), snapshot);
        let query = FileQuery { lake: self, table, condition: BEGUN_AND_LIVE, window, fields: &fields };
        let mut statements = vec![
            sql!(
                "SELECT earliest_snapshot_id, earliest_snapshot_time,
                    (SELECT record_count FROM hog_table_stats WHERE catalog_id = $1 AND table_id = $2 AND NOT EXISTS
                        (SELECT 1 FROM hog_data_file WHERE catalog_id = $1 AND table_id = $2 AND begin_snapshot > $3))
                 FROM hog_catalog WHERE catalog_id = $1",
                self.catalog_id(),
                table.id.0,
                snapshot.0
            ),
            query.statement(format!(
                "SELECT {VECTOR_COLUMNS} FROM hog_delete_file d WHERE d.catalog_id = $1 AND d.table_id = $2
                 AND d.begin_snapshot > $3 AND d.begin_snapshot <= $4 AND (d.end_snapshot IS NULL OR d.end_snapshot > $4)"
            )),
        ];
        // `+ 0` steers both planners to the index of ended files, away from those that list the whole table.
        statements.extend(since.map(|_| {
            query.statement(
                "SELECT data_file_id FROM hog_data_file
                 WHERE catalog_id = $1 AND end_snapshot > $3 AND end_snapshot <= $4 AND table_id + 0 = $2"
                    .to_owned(),
            )
        }));
        statements.extend(query.statements());
        let mut results = reader.fetch(&statements)?;
        let catalog = results.take()?;
        let floor = Floor::read(catalog.one()?, 0)?;
        floor.admit(snapshot)?;
        let vectors = results.take()?.iter().map(read_vector).collect::<Result<_>>()?;
        let ended = results.take_if(since.is_some())?.column(0)?.into_iter().map(FileId).collect();
        let added = query.read(&mut results, reader)?;
        Ok((floor, Delta { added, fields: Some(fields), ended, vectors, appended_rows: catalog.one()?.get(2)? }))
    }
}
