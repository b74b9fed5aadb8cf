//! The steps of the commit pipeline for a transaction that may have refreshed views.

use std::sync::Arc;

use super::archive::{self, PendingRun};
use super::assess::Mode;
use super::compiled::in_dependency_order;
use super::refresh::refresh_one;
use super::state::{Refresh, RefreshState, SourceState};
use super::storage;
use super::view::View;
use crate::engine::{Attached, Engine};
use crate::error::{Error, Result};
use crate::format::{Predicate, TableId};
use crate::lake::is_provisional;

/// Opening a file of this size, and writing its deletion vector, costs more than its rows do.
const SMALL_FILE: i64 = 1 << 20;
const MAX_SMALL_FILES: usize = 8;
/// A file with no row left is never opened, and only lengthens the list.
const MAX_EMPTIED_FILES: usize = 32;

/// The refreshes that a transaction has run, kept so that they can be archived if its commit fails.
pub struct PendingRuns(Vec<Arc<PendingRun>>);

impl PendingRuns {
    pub fn of(lake: &Attached) -> Self {
        Self(lake.txn.hooks())
    }

    /// Returns `cause`, which also says so if the archive cannot be written.
    pub fn record_failure(&self, lake: &Attached, cause: Error) -> Error {
        archive::record_failed_commit(lake, &self.0, cause)
    }
}

/// The tables of the refreshed views that have many small files. Each such file slows every later refresh.
pub fn fragmented_tables(lake: &Attached) -> Result<Vec<TableId>> {
    let (txn, mut fragmented) = (&lake.txn, Vec::new());
    for refresh in txn.hooks::<Refresh>() {
        let Some(view) = txn.table_by_id(refresh.table.id, None)?.filter(|view| !is_provisional(view.id.0)) else {
            continue;
        };
        for table in storage::companions(txn, &view)?.into_iter().chain([view]) {
            let files = txn.scan(&table, None)?.files(&Predicate::True)?;
            let small = files.iter().filter(|file| file.size <= SMALL_FILE && file.row_count() > 0).count();
            let emptied = files.iter().filter(|file| file.row_count() == 0).count();
            if (small >= MAX_SMALL_FILES || emptied >= MAX_EMPTIED_FILES) && !fragmented.contains(&table.id) {
                fragmented.push(table.id);
            }
        }
    }
    Ok(fragmented)
}

/// A view that was refreshed over this transaction's writes will be recorded as current at the commit's snapshot. So it
/// is refreshed again if a source has been written since.
pub fn refresh_outdated(engine: &dyn Engine, lake: &Attached) -> Result<()> {
    let mut views = Vec::new();
    for refresh in lake.txn.hooks::<Refresh>().iter().filter(|refresh| refresh.state.own_writes.is_some()) {
        views.extend(View::by_id(lake, refresh.table.id)?);
    }
    if !views.iter().try_fold(false, |any, view| is_outdated(view).map(|outdated| any || outdated))? {
        return Ok(());
    }
    for view in in_dependency_order(engine, views)? {
        if is_outdated(&view)? {
            refresh_one(engine, &view, Mode::Auto)
                .map_err(|cause| cause.context("a source changed after a refresh in this transaction"))?;
        }
    }
    Ok(())
}

fn is_outdated(view: &View) -> Result<bool> {
    match RefreshState::read(view)?.and_then(|state| state.own_writes) {
        Some(marks) => Ok(!SourceState::all_hold(&view.lake.txn, &marks)?),
        None => Ok(false),
    }
}
