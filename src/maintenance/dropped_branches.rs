//! Releasing the files of dropped branches, and then deleting their catalogs.

use super::file_rows::{self, BATCH};
use super::queue::QueueTx;
use super::run::{Budget, Run};
use crate::catalog::maintenance::expiry::{self, Unread};
use crate::catalog::maintenance::removals::Reason;
use crate::catalog::{Batch, branches};
use crate::error::Result;

/// The files are queued as of now, or of the earlier time `queued_at`.
pub fn release(run: Run, queued_at: i64, budget: &mut Budget) -> Result<()> {
    let (lake, root) = (run.lake(), run.catalog().root());
    for (_, identity) in root.read(branches::all(root))?.into_iter().filter(|(branch, _)| branch.name.is_none()) {
        let (branch, mut is_left) = (root.relative(identity.id()), true);
        while is_left && budget.allows_batch()? {
            let mut locked = QueueTx::begin(lake)?;
            locked.head.read_at = queued_at.min(locked.head.read_at);
            let files =
                expiry::data_files(branch, Unread::BranchDropped, locked.head.floor, BATCH).run(&mut locked.tx)?;
            is_left = files.len() as i64 == BATCH;
            file_rows::delete(lake, branch, &mut locked, files, Reason::Retirement)?;
            branches::delete_catalog(branch).unless(is_left).run(&mut locked.tx)?;
            locked.commit("branch.release")?;
        }
    }
    Ok(())
}
