//! Deleting the rows of files that no retained snapshot reads. Their paths are queued in the same transaction.

use super::places::DataPath;
use super::queue::{FileKind, Locked, Queued, Reason};
use crate::cells;
use crate::error::Result;
use crate::lake::query::sql;
use crate::lake::{Lake, paths};
use crate::store::{Rows, Statement};

/// How many files go under one hold of the commit lock. Each takes its statistics with it.
pub const BATCH: i64 = 500;

/// Conditions on the data file `f`, given the catalog as `$1` and the floor as `$2`.
pub const ENDED: &str = "f.end_snapshot <= $2";
pub const OF_DROPPED_TABLE: &str =
    "f.table_id IN (SELECT table_id FROM hog_table WHERE catalog_id = $1 AND dropped_snapshot <= $2)";

/// What one batch took.
#[derive(Debug, Default)]
pub struct Deleted {
    pub data_files: u64,
    pub vectors: u64,
    pub queued: Queued,
}

/// Deletes one batch of the data files that meet `condition`, with all their vectors.
pub fn delete_data_files(lake: &Lake, locked: &mut Locked, condition: &str, reason: Reason) -> Result<Deleted> {
    let (catalog, place) = (lake.catalog_id(), DataPath::of(lake)?);
    let text = format!(
        "SELECT f.data_file_id, f.path,
            EXISTS (SELECT 1 FROM hoglake_added_file a WHERE a.catalog_id = $1 AND a.data_file_id = f.data_file_id),
            (SELECT c.write_path FROM hog_table t
             JOIN hog_table_creation c ON c.catalog_id = $1 AND c.table_uuid = t.table_uuid
             WHERE t.catalog_id = $1 AND t.table_id = f.table_id)
         FROM hog_data_file f WHERE f.catalog_id = $1 AND {condition} LIMIT {BATCH}"
    );
    let rows = locked.tx.query(sql!(text, catalog, locked.head.floor.0))?;
    let (mut files, mut kept) = (Vec::new(), Vec::new());
    for row in &rows {
        let path: String = row.get(1)?;
        // What was written into the folder of a prepared table was written for the lake.
        let in_folder =
            |folder: String| paths::below(&lake.absolute_path(&folder), &lake.absolute_path(&path)).is_some();
        if !row.get::<bool>(2)? || row.get::<Option<String>>(3)?.is_some_and(in_folder) {
            files.push((path, FileKind::Data));
        } else if place.removable(&path).is_some() {
            kept.push(cells![catalog, path]);
        }
    }
    let ids: Vec<i64> = rows.column(0)?;
    // Vectors first: the cascade would drop their rows without telling their paths.
    let vectors = locked.tx.query(sql!(
        "DELETE FROM hog_delete_file WHERE catalog_id = $1 AND data_file_id {in $2} RETURNING path",
        catalog,
        ids.clone()
    ))?;
    locked.tx.run(&[
        sql!("DELETE FROM hog_data_file WHERE catalog_id = $1 AND data_file_id {in $2}", catalog, ids),
        Statement::insert("hoglake_kept_file", &["catalog_id", "path"], kept).suffix("ON CONFLICT DO NOTHING"),
    ])?;
    files.extend(vector_paths(&vectors)?);
    Ok(Deleted { data_files: rows.len() as u64, vectors: vectors.len() as u64, queued: locked.queue(files, reason)? })
}

/// Deletes one batch of the vectors that were superseded at or below the floor.
pub fn delete_ended_vectors(lake: &Lake, locked: &mut Locked) -> Result<Deleted> {
    let rows = locked.tx.query(sql!(
        "DELETE FROM hog_delete_file WHERE catalog_id = $1 AND delete_file_id IN
            (SELECT delete_file_id FROM hog_delete_file WHERE catalog_id = $1 AND end_snapshot <= $2 LIMIT $3)
         RETURNING path",
        lake.catalog_id(),
        locked.head.floor.0,
        BATCH
    ))?;
    let queued = locked.queue(vector_paths(&rows)?, Reason::Expiry)?;
    Ok(Deleted { data_files: 0, vectors: rows.len() as u64, queued })
}

fn vector_paths(rows: &Rows) -> Result<Vec<(String, FileKind)>> {
    Ok(rows.column(0)?.into_iter().map(|path| (path, FileKind::Vector)).collect())
}
