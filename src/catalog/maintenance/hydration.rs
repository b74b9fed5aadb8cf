//! Files that were registered without statistics.

use std::collections::HashSet;

use crate::catalog::record::sql;
use crate::catalog::visibility::live_file;
use crate::catalog::{Catalog, Query, statistics};
use crate::format::{ColumnStats, FileId, SnapshotId, TableId};
use crate::store::Statement;

/// Makes the failed files pending again, and counts them.
pub fn requeue_failed(catalog: Catalog) -> Query<u64> {
    let text = format!(
        "UPDATE hog_data_file SET stats_state = 'pending' WHERE catalog_id = $1 AND data_file_id IN (
            SELECT f.data_file_id FROM hog_data_file f
            WHERE f.catalog_id = $1 AND f.stats_state = 'failed' AND {} {{skip_locked}})",
        live_file("f")
    );
    Query::affected(sql!(text, catalog))
}

/// The next pending files, by id.
pub fn pending(catalog: Catalog, after: FileId, limit: i64) -> Query<Vec<(FileId, TableId)>> {
    let text = format!(
        "SELECT f.data_file_id, f.table_id FROM hog_data_file f WHERE f.catalog_id = $1 AND f.data_file_id > $2
         AND f.stats_state = 'pending' AND {} ORDER BY f.data_file_id LIMIT {limit}",
        live_file("f")
    );
    Query::all(sql!(text, catalog, after))
}

/// Locks those of `files` that are pending and that no other process has locked, and returns them. Returns nothing if a
/// column of the table has changed since the snapshot `read_at`.
pub fn lock_pending(catalog: Catalog, table: TableId, files: &[FileId], read_at: SnapshotId) -> Query<HashSet<FileId>> {
    let text = "SELECT data_file_id FROM hog_data_file WHERE catalog_id = $1 AND data_file_id {in $2} AND stats_state = 'pending'
                AND NOT EXISTS (SELECT 1 FROM hog_column WHERE catalog_id = $1 AND table_id = $3 AND begin_snapshot > $4)
                {skip_locked}";
    Query::collect(sql!(text, catalog, files, table, read_at))
}

/// What a file's footer holds.
pub struct Description {
    pub stats: Vec<ColumnStats>,
    pub missing_field_ids: bool,
    pub footer_size: u32,
    pub split_offsets: Option<Vec<i64>>,
}

/// Stores each file's description. One that has none is marked as failed.
pub fn store(catalog: Catalog, files: Vec<(FileId, Option<Description>)>) -> Query<()> {
    let ids: Vec<_> = files.iter().map(|(id, _)| *id).collect();
    let (mut statements, mut rows) = (Vec::new(), Vec::new());
    for (id, description) in files {
        let Some(Description { stats, missing_field_ids, footer_size, split_offsets }) = description else {
            let text = "UPDATE hog_data_file SET stats_state = 'failed' WHERE catalog_id = $1 AND data_file_id = $2";
            statements.push(sql!(text, catalog, id));
            continue;
        };
        rows.extend(stats.into_iter().map(|stats| [statistics::row(id, stats), vec![catalog.into()]].concat()));
        let text = "UPDATE hog_data_file SET stats_state = 'provided', missing_field_ids = $3, footer_size = $4,
                    split_offsets = $5 WHERE catalog_id = $1 AND data_file_id = $2";
        statements.push(sql!(text, catalog, id, missing_field_ids, footer_size, split_offsets));
    }
    let columns: Vec<_> = statistics::NAMES.split(' ').chain(["catalog_id"]).collect();
    statements.extend([
        sql!("DELETE FROM hog_file_column_stats WHERE catalog_id = $1 AND data_file_id {in $2}", catalog, &ids[..]),
        Statement::insert("hog_file_column_stats", &columns, rows),
    ]);
    Query::execute_all(statements)
}
