//! Committing a transaction that may have refreshed views.

use super::archive::{self, Entry};
use super::assess::Mode;
use super::compiled::in_dependency_order;
use super::refresh::refresh_one;
use super::state::{Mark, Refresh, State};
use super::view::View;
use crate::engine::{Attached, Engine};
use crate::error::Result;

/// Commits the lake's transaction, and archives what became of its refreshes if that fails. `last_step` runs when all
/// rows are written. The transaction ends either way.
pub fn commit(engine: &dyn Engine, lake: &Attached, last_step: impl FnOnce()) -> Result<()> {
    let caught_up = catch_up(engine, lake);
    let entries = lake.txn.riders::<Entry>();
    let committed = caught_up.inspect_err(|_| lake.txn.rollback()).and_then(|()| {
        last_step();
        lake.txn.commit()
    });
    committed.map(drop).map_err(|cause| archive::record_failed_commit(lake, &entries, cause))
}

/// A view that was refreshed over this transaction's writes will claim the commit's snapshot. So it is refreshed again
/// if a source has been written since.
fn catch_up(engine: &dyn Engine, lake: &Attached) -> Result<()> {
    let mut views = Vec::new();
    for refresh in lake.txn.riders::<Refresh>().iter().filter(|refresh| refresh.state.own_writes.is_some()) {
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
    match State::read(view)?.and_then(|state| state.own_writes) {
        Some(marks) => Ok(!Mark::all_hold(&view.lake.txn, &marks)?),
        None => Ok(false),
    }
}
