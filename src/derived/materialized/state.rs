//! How far each view has been refreshed, and the consumer offsets that keep expiry from passing that point.
//!
//! The state has no versions: a refresh that changes no row makes no snapshot, and none alters the view's table. A
//! generation counts refreshes instead, and a commit is refused if the generation has changed since its refresh read
//! it.

use std::sync::Arc;

use uuid::Uuid;

use super::cost::Timings;
use super::view::View;
use crate::catalog::derived::refreshes::{self, LastRefresh};
use crate::catalog::{Catalog, Query};
use crate::engine::Attached;
use crate::error;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{FileId, Predicate, SnapshotId, TableDef, TableId};
use crate::lake::{CommitContext, CommitHook, HookWrites, Transaction, hook_writes};

/// What the consumer names of views' offsets start with.
pub const CONSUMER_PREFIX: &str = "hoglake:view:";

#[derive(Clone)]
pub struct RefreshState {
    /// As committed. `None` before the view's first commit.
    pub generation: Option<i64>,
    /// The view equals its query at this snapshot.
    pub refreshed: SnapshotId,
    /// The view's table has been unchanged since this snapshot.
    pub applied: SnapshotId,
    pub fingerprint: String,
    /// When the schedule's interval began.
    pub scheduled_from: i64,
    pub timings: Timings,
    /// Present if this transaction refreshed the view over writes of its own: each source as it was then.
    pub own_writes: Option<Vec<SourceState>>,
}

impl RefreshState {
    /// With this transaction's own refreshes. `None` if the state is missing, which only a full refresh repairs.
    pub fn read(view: &View) -> Result<Option<Self>> {
        if let Some(refresh) = view.lake.txn.hooks::<Refresh>().iter().rfind(|it| it.table.uuid == view.table.uuid) {
            return Ok(Some(refresh.state.clone()));
        }
        // Reading the head detects tables that were added since the lake was attached.
        view.lake.txn.head()?;
        let lake = view.lake.lake();
        Ok(lake.read(refreshes::last(lake.catalog(), view.table.uuid))?.map(|(last, scheduled_from)| Self {
            generation: Some(last.generation),
            refreshed: last.refreshed,
            applied: last.applied,
            fingerprint: last.fingerprint,
            scheduled_from,
            timings: serde_json::from_str(&last.timings).unwrap_or_default(),
            own_writes: None,
        }))
    }
}

/// A summary of a transaction's writes to a table so far. Any further write changes it, because deletes only
/// accumulate.
#[derive(Clone, PartialEq)]
pub struct SourceState {
    id: TableId,
    /// `None` once the table is dropped.
    contents: Option<(Arc<TableDef>, i64, Vec<FileId>)>,
}

impl SourceState {
    pub fn of(txn: &Transaction, id: TableId) -> Result<Self> {
        let Some(table) = txn.table_by_id(id, None)? else { return Ok(Self { id, contents: None }) };
        let appended = txn.dml().pending_appends(&table).files(&Predicate::True)?.iter().map(|file| file.id).collect();
        let rows = txn.scan(&table, None)?.stored().row_count()?;
        Ok(Self { id, contents: Some((table, rows, appended)) })
    }

    pub fn all_hold(txn: &Transaction, marks: &[Self]) -> Result<bool> {
        marks.iter().try_fold(true, |same, mark| Ok(same && Self::of(txn, mark.id)? == *mark))
    }
}

/// The consumer that holds a view's offsets. The name identifies the view in expiry's output.
pub fn consumer_name(schema: &str, table: &TableDef) -> String {
    let label: String = format!("{schema}.{}", table.name).chars().take(80).collect();
    format!("{CONSUMER_PREFIX}{label}:{}", table.uuid.simple())
}

pub fn concurrent_refresh(view: &str) -> Error {
    error!(
        Conflict,
        "conflict on materialized view \"{view}\": another transaction refreshed or dropped it; run the transaction again"
    )
}

/// Whether another transaction got there first, as against a lock that could not be had in time.
pub fn is_lost_race(cause: &Error) -> bool {
    cause.kind == ErrorKind::Conflict && cause.message.contains("conflict on ")
}

/// Records a refresh, unless another one committed first.
pub struct Refresh {
    pub table: Arc<TableDef>,
    pub consumer: String,
    pub state: RefreshState,
    /// The tables to hold an offset in, if they may differ from the last refresh's.
    pub sources: Option<Vec<Uuid>>,
}

impl Refresh {
    fn writes(&self, catalog: Catalog, commit: &CommitContext) -> Query<()> {
        let (view, state) = (self.table.uuid, &self.state);
        let refresh = LastRefresh {
            generation: state.generation.map_or(1, |generation| generation.saturating_add(1)),
            refreshed: if state.own_writes.is_some() { commit.snapshot } else { state.refreshed },
            applied: commit.snapshot,
            fingerprint: state.fingerprint.clone(),
            timings: serde_json::to_string(&state.timings).unwrap_or_default(),
        };
        refreshes::store(catalog, view, &self.consumer, refresh).then(match &self.sources {
            Some(sources) => refreshes::replace_offsets(catalog, view, sources),
            None => refreshes::move_offsets(catalog, view),
        })
    }
}

impl CommitHook for Refresh {
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
        refreshes::last(catalog, self.table.uuid).map(|last| {
            hook_writes(move |catalog, commit| match last.map(|(last, _)| last.generation) == self.state.generation {
                true => Ok(self.writes(catalog, commit)),
                false => Err(concurrent_refresh(&self.table.name)),
            })
        })
    }
}

/// Advances an up-to-date view to the transaction's snapshot. A concurrent refresh takes precedence, and never fails
/// because of this.
pub fn advance(view: &View, state: &RefreshState) -> Result<()> {
    let (txn, uuid) = (&view.lake.txn, view.table.uuid);
    let snapshot = txn.snapshot()?;
    let Some(generation) = state.generation.filter(|_| state.refreshed < snapshot) else { return Ok(()) };
    txn.on_commit(move |catalog, _| Ok(refreshes::advance(catalog, uuid, generation, snapshot)))
}

pub fn rename_consumer(lake: &Attached, schema: &str, view: &TableDef) -> Result<()> {
    let (uuid, consumer) = (view.uuid, consumer_name(schema, view));
    lake.txn.on_commit(move |catalog, _| Ok(refreshes::rename_consumer(catalog, uuid, &consumer)))
}

pub fn forget(lake: &Attached, view: Uuid) -> Result<()> {
    lake.txn.on_commit(move |catalog, _| Ok(refreshes::delete(catalog, view)))
}

/// For a view whose rows this transaction has restored or merged: makes its next refresh a full one.
pub fn invalidate(lake: &Attached, schema: &str, view: &Arc<TableDef>) -> Result<()> {
    let (head, last) = (lake.txn.head()?, lake.lake().read(refreshes::last(lake.lake().catalog(), view.uuid))?);
    let state = RefreshState {
        generation: last.map(|(last, _)| last.generation),
        refreshed: head.snapshot,
        applied: head.snapshot,
        fingerprint: String::new(),
        scheduled_from: head.read_at,
        timings: Timings::default(),
        own_writes: None,
    };
    let consumer = consumer_name(schema, view);
    lake.txn.add_hook(Arc::new(Refresh { table: view.clone(), consumer, state, sources: Some(Vec::new()) }))
}
