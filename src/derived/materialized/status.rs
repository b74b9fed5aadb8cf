//! How fresh each view is.

use std::collections::HashMap;

use super::assess::{Assessment, Work};
use super::compiled::{Purpose, upstream};
use super::state::RefreshState;
use super::view::{View, view_tables};
use crate::catalog::derived::refreshes;
use crate::catalog::snapshots;
use crate::engine::{Attached, Engine};
use crate::error::{ErrorKind, Result};
use crate::format::{SnapshotId, TableId};

#[derive(Default)]
pub struct Status {
    pub schema: String,
    pub name: String,
    /// Why it cannot refresh incrementally, or at all.
    pub reason: Option<String>,
    /// This and `stale` are `None` if the view has been refreshed since the transaction's snapshot.
    pub refreshed: Option<SnapshotId>,
    /// Whether it, or a view that it reads, has something to refresh.
    pub stale: Option<bool>,
    pub every_micros: Option<i64>,
    pub query: Option<String>,
    pub is_real_time: bool,
    pub refreshed_at: Option<i64>,
    /// For how many microseconds it has been stale.
    pub lag: Option<i64>,
    /// Why it does not compile, or why its last scheduled refresh failed.
    pub error: Option<String>,
}

/// One for each view. A view that no longer compiles is stale, with the error as its reason.
pub fn statuses(engine: &dyn Engine, lake: &Attached) -> Result<Vec<Status>> {
    let (mut statuses, mut reads, tables) = (Vec::new(), Vec::new(), view_tables(lake)?);
    let mut failures = lake.lake().read(refreshes::failures(lake.lake().catalog()).unless(tables.is_empty()))?;
    let mut lags: HashMap<TableId, Option<i64>> = HashMap::new();
    for table in tables {
        let (id, schema, name) = (table.def.id, table.schema.clone(), table.def.name.clone());
        let (is_real_time, error) = (table.def.is_real_time_view(), failures.remove(&table.def.uuid));
        let mut status = Status { schema, name, stale: Some(true), is_real_time, error, ..Status::default() };
        let sources = match View::of(table).and_then(|view| describe(engine, &view, &mut status)) {
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) => {
                (status.reason, status.error) = (Some(cause.message.clone()), Some(cause.message));
                Vec::new()
            }
            Ok(sources) => sources,
        };
        lags.extend((status.stale == Some(true)).then_some((id, status.lag)));
        reads.push((id, sources));
        statuses.push(status);
    }
    let mut spreading = true;
    while std::mem::take(&mut spreading) {
        for ((id, sources), status) in reads.iter().zip(&mut statuses).filter(|(_, it)| it.stale.is_some()) {
            let Some(lag) = sources.iter().filter_map(|source| lags.get(source).copied()).max() else { continue };
            if status.stale == Some(false) || lag > status.lag {
                (status.stale, status.lag, spreading) = (Some(true), lag.max(status.lag), true);
                lags.insert(*id, status.lag);
            }
        }
    }
    Ok(statuses)
}

/// Fills in `status` as far as it gets, and returns the views that this one reads.
fn describe(engine: &dyn Engine, view: &View, status: &mut Status) -> Result<Vec<TableId>> {
    let (lake, head) = (view.lake.lake(), view.lake.txn.head()?);
    let since = |time: i64| (head.read_at - time).max(0);
    status.every_micros = view.definition.every;
    status.query = Some(view.definition.query.sql(&view.lake.name));
    if let Some(state) = RefreshState::read(view)?.filter(|state| state.applied <= head.snapshot) {
        let refreshed = if state.own_writes.is_some() { state.refreshed } else { state.refreshed.min(head.snapshot) };
        (status.refreshed, status.refreshed_at) = (Some(refreshed), state.timings.clock.or(Some(state.scheduled_from)));
        status.lag = status.refreshed_at.map(since);
    }
    let assessment = Assessment::of(engine, view, Purpose::Inspect)?;
    status.reason.clone_from(&assessment.compiled.reason);
    match assessment.work {
        Work::RefreshedConcurrently => status.stale = None,
        Work::Nothing => (status.stale, status.lag) = (Some(false), Some(0)),
        Work::Apply { oldest: Some(oldest), .. } => {
            status.lag = Some(lake.read(snapshots::get(lake.catalog(), oldest))?.map_or(0, |it| since(it.time)));
        }
        Work::Apply { .. } | Work::Recompute(_) => {}
    }
    Ok(upstream(&view.lake, &assessment.compiled)?.iter().map(|view| view.table.id).collect())
}
