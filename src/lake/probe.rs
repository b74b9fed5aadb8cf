//! A first filtered query on a table, answered without loading the table's file list.
//!
//! A process that asks one question and exits, or whose cache cannot hold the table, reads only the bounds of the
//! filtered columns and then the few files that pass. Anything further loads the list.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Lake;
use super::cache::release_load_memory;
use super::file::{DataFile, Partition};
use super::file_rows::{BEGUN_AND_LIVE, FileQuery, FileRow, VECTOR_COLUMNS, read_stats, read_vector};
use super::head::Floor;
use super::query::{Fetch, sql};
use crate::error::Result;
use crate::format::{ColumnStats, FieldId, FileId, Predicate, Pruner, SnapshotId, TableDef};

/// A list this short is quick to load, and so is any list beside a query that reads more files than this.
const MAX_FILES: usize = 500;

/// The files that may pass one predicate.
pub(super) struct Probe {
    predicate: Predicate,
    files: Vec<FileRow>,
}

impl Probe {
    /// `None` unless `predicate` is the probe's own, perhaps with more conditions.
    pub fn select(&self, predicate: &Predicate, pruner: &Pruner) -> Option<Vec<Arc<DataFile>>> {
        let narrower = conditions(&self.predicate).iter().all(|condition| conditions(predicate).contains(condition));
        let passes = |row: &&FileRow| pruner.may_match(row.file.partition.as_deref().map(Partition::parts), &row.stats);
        narrower.then(|| self.files.iter().filter(passes).map(|row| Arc::new(row.file.clone())).collect())
    }
}

fn conditions(predicate: &Predicate) -> &[Predicate] {
    if let Predicate::And(parts) = predicate { parts } else { std::slice::from_ref(predicate) }
}

impl Lake {
    /// `None` if the list is the better way: it is cached or short, the table was probed before, or many files pass.
    pub(super) fn probe(&self, table: &TableDef, snapshot: SnapshotId, predicate: &Predicate) -> Result<Option<Probe>> {
        let pruner = Pruner::new(table, predicate);
        if pruner.fields().is_empty() || !self.cache.lock().is_first_look(table.id) {
            return Ok(None);
        }
        let mut passing = self.statistics(table, snapshot, &pruner.fields())?;
        let file_count = passing.len();
        passing.retain(|_, stats| pruner.may_match(None, stats));
        release_load_memory(file_count);
        if file_count <= MAX_FILES || passing.len() > MAX_FILES {
            return Ok(None);
        }
        let (catalog, ids) = (self.catalog_id(), Vec::from_iter(passing.keys().map(|id| id.0)));
        // `+ 0` steers both planners to the primary key, away from the indexes that list the whole table.
        let condition = "f.data_file_id {in $3} AND f.table_id + 0 = $2";
        let query = FileQuery { lake: self, table, condition, window: (snapshot, snapshot), fields: &[] };
        let mut statements = vec![
            sql!("SELECT earliest_snapshot_id, earliest_snapshot_time FROM hog_catalog WHERE catalog_id = $1", catalog),
            sql!(
                format!(
                    "SELECT {VECTOR_COLUMNS} FROM hog_delete_file d WHERE d.catalog_id = $1 AND d.data_file_id {{in $2}}
                     AND d.begin_snapshot <= $3 AND (d.end_snapshot IS NULL OR d.end_snapshot > $3)"
                ),
                catalog,
                ids.clone(),
                snapshot.0
            ),
        ];
        statements.extend(query.statements_where(condition, |text| sql!(text, catalog, table.id.0, ids.clone())));

        let reader = &mut { self };
        let mut results = reader.fetch(&statements)?;
        // Read last, the floor also vouches for the bounds that were read before it.
        Floor::read(results.take()?.one()?, 0)?.admit(snapshot)?;
        let vectors = results.take()?.iter().map(read_vector).collect::<Result<Vec<_>>>()?;
        let mut files = query.read(&mut results, reader)?;
        for FileRow { file, stats, .. } in &mut files {
            file.vector = vectors.iter().find(|(id, _)| *id == file.id).map(|(_, vector)| vector.clone());
            *stats = passing.remove(&file.id).unwrap_or_default();
        }
        Ok(Some(Probe { predicate: predicate.clone(), files }))
    }

    /// Every file of the table, with what statistics it has of `fields`.
    fn statistics(
        &self,
        table: &TableDef,
        snapshot: SnapshotId,
        fields: &[FieldId],
    ) -> Result<BTreeMap<FileId, Vec<ColumnStats>>> {
        let per_field = fields.iter().map(|field| {
            let text = format!(
                "SELECT f.data_file_id, s.field_id, s.value_count, s.null_count, s.nan_count, CAST(NULL AS bigint),
                        s.lower_bound, s.upper_bound
                 FROM hog_data_file f LEFT JOIN hog_file_column_stats s ON s.catalog_id = $1
                     AND s.data_file_id = f.data_file_id AND s.field_id = $5 AND f.stats_state = 'provided'
                 WHERE f.catalog_id = $1 AND f.table_id = $2 AND {BEGUN_AND_LIVE}"
            );
            sql!(text, self.catalog_id(), table.id.0, -1_i64, snapshot.0, field.0)
        });
        let mut files: BTreeMap<FileId, Vec<ColumnStats>> = BTreeMap::new();
        for rows in { self }.fetch(&per_field.collect::<Vec<_>>())?.take_many(fields.len())? {
            for row in &rows {
                let known = row.get::<Option<i64>>(1)?.map(|_| read_stats(row)).transpose()?;
                let stats = files.entry(FileId(row.get(0)?)).or_default();
                stats.extend(known.map(|(_, column)| column));
            }
        }
        Ok(files)
    }
}
