//! Upload claims and prepared tables that their writers have abandoned.

use super::cleanup_report::Cleanup;
use super::queue::QueueTx;
use super::run::{Budget, Run};
use crate::catalog::files::FileKind;
use crate::catalog::maintenance::removals::Reason;
use crate::catalog::{Batch, creations, uploads};
use crate::error::Result;
use crate::lake::Lake;

const BATCH: i64 = 500;

/// Abandons expired claims, aborts expired creations, and queues the files of both.
pub(super) fn expire(run: Run, dry_run: bool, budget: &mut Budget, report: &mut Cleanup) -> Result<()> {
    let (lake, catalog) = (run.lake(), run.catalog());
    let lapsed = || catalog.read((uploads::count_lapsed(catalog), creations::count_lapsed(catalog)));
    if dry_run {
        (report.uploads_abandoned, report.creations_expired) = lapsed()?;
        return Ok(());
    }
    while lapsed()? != (0, 0) && budget.allows_batch()? {
        let mut locked = QueueTx::begin(lake)?;
        let (creations, uploads) =
            (creations::abort_lapsed(catalog, BATCH), uploads::abandon_lapsed(catalog, BATCH)).run(&mut locked.tx)?;
        let upload_count = uploads.len() as u64;
        locked.queue(uploads, Reason::Abandoned)?;
        locked.commit("cleanup.uploads")?;
        report.uploads_abandoned += upload_count;
        report.creations_expired += creations.len() as u64;
        for (folder, table) in &creations {
            let folder = lake.absolute_folder(folder);
            // A folder that is not named after its table may hold other writers' files too.
            if folder.ends_with(&format!("/{table}/")) {
                discard(lake, &folder)?;
            }
        }
        if upload_count == 0 && creations.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Queues what is in the folder of a creation that can no longer be published. Returns how many files that added.
pub fn discard(lake: &Lake, folder: &str) -> Result<u64> {
    let mut queued = 0;
    for batch in lake.list_folder(folder)?.chunks(BATCH as usize) {
        let files = batch.iter().map(|file| (lake.stored_path(&file.path), FileKind::Data));
        let mut locked = QueueTx::begin(lake)?;
        queued += locked.queue(files.collect(), Reason::Abandoned)?.data_files;
        locked.commit("cleanup.uploads")?;
    }
    Ok(queued)
}
