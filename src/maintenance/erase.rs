//! The destructive steps of a purge: deleting a table's history at once, and removing its files without a grace period.

use std::collections::HashSet;

use super::cleanup_report::Cleanup;
use super::queue::QueueTx;
use super::run::Run;
use super::{drain, dropped_branches, file_rows, inline};
use crate::catalog::maintenance::erasure;
use crate::catalog::maintenance::removals::{Due, Reason};
use crate::catalog::{Batch, Query};
use crate::error::Result;
use crate::format::TableId;
use crate::{bail, error};

/// So that no dropped branch is taken for a holder of files.
pub fn release_dropped_branches(run: Run) -> Result<()> {
    dropped_branches::release(run, i64::MAX, &mut run.unlimited())
}

/// Deletes the rows of the tables' files that may hold deleted values, except those that a pin keeps. Returns how many
/// each table had. `check` is read under the commit lock, and stops everything if it fails.
pub fn delete_history(run: Run, tables: &[TableId], check: Query<()>) -> Result<Vec<u64>> {
    let (lake, catalog) = (run.lake(), run.catalog());
    let (mut locked, mut counts) = (QueueTx::begin(lake)?, Vec::new());
    check.run(&mut locked.tx)?;
    for table in tables {
        let batch = (
            erasure::record_purge(catalog, *table),
            erasure::delete_quotes(catalog, *table),
            erasure::unpinned(catalog, *table),
        );
        let ((), (), files) = batch.run(&mut locked.tx)?;
        counts.push(files.iter().map(|file| &file.path).collect::<HashSet<_>>().len() as u64);
        file_rows::delete(lake, catalog, &mut locked, files, Reason::Expiry)?;
    }
    locked.commit("purge.history").map(|()| counts)
}

/// Removes every queued file, as the queue does not say which table each was of. Then clears the packs and the catalog's
/// own file of what they no longer need.
pub fn remove_remains(run: Run) -> Result<()> {
    drain_all(run)?;
    inline::repack(run.lake())?;
    drain_all(run)?;
    run.lake().scrub()
}

fn drain_all(run: Run) -> Result<()> {
    let (catalog, mut report) = (run.catalog().root(), Cleanup::default());
    let now = run.lake().writable_head()?.read_at;
    let due = Due { staged_before: now, queued_before: i64::MAX, tried_before: now, released_at: now, only: None };
    drain::drain(run, &due, false, &mut run.unlimited(), &mut report)?;
    if let Some(cause) = report.errors.first() {
        bail!(Io, "{cause}");
    }
    match catalog.read(erasure::has_claimed_removals(catalog))? {
        true => Err(error!(Conflict, "another process is removing files, and may not have finished")),
        false => Ok(()),
    }
}
