//! Deleting the rows of files that no retained snapshot reads. Their paths are queued in the same transaction.

use super::places::DataPath;
use super::queue::{QueueTx, Queued};
use crate::catalog::files::FileKind;
use crate::catalog::maintenance::expiry::{self, ExpiredFile, Unread};
use crate::catalog::maintenance::removals::Reason;
use crate::catalog::{Batch, Catalog};
use crate::error::Result;
use crate::lake::Lake;

/// How many files are deleted per acquisition of the commit lock. Their statistics are deleted with them.
pub const BATCH: i64 = 500;

/// What one batch deleted.
#[derive(Debug, Default)]
pub struct Deleted {
    pub data_files: u64,
    pub vectors: u64,
    pub queued: Queued,
}

/// Deletes one batch of data files, with all their vectors.
pub fn delete_data_files(lake: &Lake, locked: &mut QueueTx, why: Unread) -> Result<Deleted> {
    let expired = expiry::data_files(lake.catalog(), why, locked.head.floor, BATCH).run(&mut locked.tx)?;
    let reason = if why == Unread::Ended { Reason::Expiry } else { Reason::Retirement };
    delete(lake, lake.catalog(), locked, expired, reason)
}

/// Deletes the rows of data files that `catalog`, the lake's or a branch's, has.
pub fn delete(
    lake: &Lake,
    catalog: Catalog,
    locked: &mut QueueTx,
    expired: Vec<ExpiredFile>,
    reason: Reason,
) -> Result<Deleted> {
    let place = DataPath::of(lake)?;
    let (mut ids, mut files, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for ExpiredFile { id, path, is_external, prepared_folder } in expired {
        ids.push(id);
        if !is_external || lake.is_in_prepared_folder(&path, prepared_folder.as_deref()) {
            files.push((path, FileKind::Data));
        } else if place.removable(&path).is_some() {
            kept.push(path);
        }
    }
    let (vectors, ()) =
        (expiry::delete_data_files(catalog, &ids), expiry::keep_files(catalog, kept)).run(&mut locked.tx)?;
    let vector_count = vectors.len() as u64;
    files.extend(vectors.into_iter().map(|path| (path, FileKind::Vector)));
    Ok(Deleted { data_files: ids.len() as u64, vectors: vector_count, queued: locked.queue(files, reason)? })
}

/// Deletes one batch of the vectors that were superseded at or below the floor.
pub fn delete_ended_vectors(lake: &Lake, locked: &mut QueueTx) -> Result<Deleted> {
    let paths = expiry::delete_vectors(lake.catalog(), locked.head.floor, BATCH).run(&mut locked.tx)?;
    let vectors = paths.len() as u64;
    let queued = locked.queue(paths.into_iter().map(|path| (path, FileKind::Vector)).collect(), Reason::Expiry)?;
    Ok(Deleted { data_files: 0, vectors, queued })
}
