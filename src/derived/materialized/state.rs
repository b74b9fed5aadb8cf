//! How far each view has been refreshed, and the pins that keep expiry from passing that point.
//!
//! The state has no versions: a refresh that changes no row makes no snapshot, and none alters the view's table. A
//! generation counts refreshes instead, and a commit is refused unless it still is the one that its refresh read.

use std::sync::Arc;

use uuid::Uuid;

use super::cost::Timings;
use super::view::View;
use crate::engine::Attached;
use crate::error::{Error, Result};
use crate::format::{FileId, Predicate, SnapshotId, TableDef, TableId};
use crate::lake::{CommitContext, CommitHook, Transaction};
use crate::store::{Cell, Rows, Statement};
use crate::{cells, error};

/// What the consumer names of views' pins start with.
pub const PIN_PREFIX: &str = "hoglake:view:";

pub const TABLE: &str = "hoglake_materialized_view";

/// Picks the pins of the view `$2` in catalog `$1`.
const PINS: &str = "catalog_id = $1 AND consumer_id =
    (SELECT pin FROM hoglake_materialized_view WHERE catalog_id = $1 AND view_uuid = $2)";

#[derive(Clone)]
pub struct State {
    /// As committed. `None` before the view's first commit.
    pub generation: Option<i64>,
    /// The view equals its query at this snapshot.
    pub refreshed: SnapshotId,
    /// The view's table has had its present rows since this snapshot.
    pub applied: SnapshotId,
    pub fingerprint: String,
    /// When the schedule's interval began.
    pub scheduled_from: i64,
    pub timings: Timings,
    /// Present if this transaction refreshed the view over writes of its own: each source as it was then.
    pub own_writes: Option<Vec<Mark>>,
}

impl State {
    /// With this transaction's own refreshes. `None` if the state is missing, which only a full refresh mends.
    pub fn read(view: &View) -> Result<Option<Self>> {
        if let Some(refresh) = view.lake.txn.hooks::<Refresh>().iter().rfind(|it| it.table.uuid == view.table.uuid) {
            return Ok(Some(refresh.state.clone()));
        }
        if !is_installed(&view.lake)? {
            return Ok(None);
        }
        let rows = view.lake.lake().query(Statement::new(
            "SELECT generation, refreshed_snapshot, applied_snapshot, fingerprint, scheduled_from, timings
             FROM hoglake_materialized_view WHERE catalog_id = $1 AND view_uuid = $2",
            cells![view.lake.lake().catalog_id(), view.table.uuid],
        ))?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some(Self {
            generation: Some(row.get(0)?),
            refreshed: SnapshotId(row.get(1)?),
            applied: SnapshotId(row.get(2)?),
            fingerprint: row.get(3)?,
            scheduled_from: row.get(4)?,
            timings: serde_json::from_str(&row.get::<String>(5)?).unwrap_or_default(),
            own_writes: None,
        }))
    }
}

/// Whether the catalog has this module's tables. One that is attached read-only may not.
pub fn is_installed(lake: &Attached) -> Result<bool> {
    // Reading the head notices tables that were added since the lake was attached.
    lake.txn.head()?;
    Ok(lake.lake().store().has_table(TABLE))
}

/// What a transaction has made of a table so far. Any further write changes it, because deletes only add up.
#[derive(Clone, PartialEq)]
pub struct Mark {
    id: TableId,
    /// `None` once the table is dropped.
    contents: Option<(Arc<TableDef>, i64, Vec<FileId>)>,
}

impl Mark {
    pub fn of(txn: &Transaction, id: TableId) -> Result<Self> {
        let Some(table) = txn.table_by_id(id, None)? else { return Ok(Self { id, contents: None }) };
        let appended = txn.pending_appends(&table).files(&Predicate::True)?.iter().map(|file| file.id).collect();
        let rows = txn.scan(&table, None)?.row_count()?;
        Ok(Self { id, contents: Some((table, rows, appended)) })
    }

    pub fn all_hold(txn: &Transaction, marks: &[Self]) -> Result<bool> {
        marks.iter().try_fold(true, |same, mark| Ok(same && Self::of(txn, mark.id)? == *mark))
    }
}

/// The consumer that holds a view's pins. It tells whoever reads an expiry's result which view is meant.
pub fn pin_name(schema: &str, table: &TableDef) -> String {
    let label: String = format!("{schema}.{}", table.name).chars().take(80).collect();
    format!("{PIN_PREFIX}{label}:{}", table.uuid.simple())
}

pub fn lost_race(view: &str) -> Error {
    error!(
        Conflict,
        "conflict on materialized view \"{view}\": another transaction refreshed or dropped it; run the transaction again"
    )
}

/// Records a refresh, unless another one landed first.
pub struct Refresh {
    pub catalog: i64,
    pub table: Arc<TableDef>,
    pub pin: String,
    pub state: State,
    /// The tables to pin, if they may differ from the last refresh's.
    pub sources: Option<Vec<Uuid>>,
}

impl CommitHook for Refresh {
    fn reads(&self) -> Vec<Statement> {
        let sql = "SELECT generation FROM hoglake_materialized_view WHERE catalog_id = $1 AND view_uuid = $2";
        vec![Statement::new(sql, cells![self.catalog, self.table.uuid])]
    }

    fn writes(&self, read: &[Rows], commit: &CommitContext) -> Result<Vec<Statement>> {
        let (catalog, view, state) = (self.catalog, self.table.uuid, &self.state);
        if read.first().and_then(|rows| rows.first()).map(|row| row.get(0)).transpose()? != state.generation {
            return Err(lost_race(&self.table.name));
        }
        let refreshed = if state.own_writes.is_some() { commit.snapshot } else { state.refreshed };
        let mut statements = vec![Statement::new(
            "INSERT INTO hoglake_materialized_view (catalog_id, view_uuid, pin, generation, refreshed_snapshot,
                 applied_snapshot, fingerprint, timings, scheduled_from)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, {now})
             ON CONFLICT (catalog_id, view_uuid) DO UPDATE SET generation = excluded.generation,
                 refreshed_snapshot = {greatest}(excluded.refreshed_snapshot, hoglake_materialized_view.refreshed_snapshot),
                 applied_snapshot = excluded.applied_snapshot, fingerprint = excluded.fingerprint,
                 timings = excluded.timings, scheduled_from = excluded.scheduled_from",
            cells![
                catalog,
                view,
                self.pin.as_str(),
                state.generation.map_or(1, |generation| generation.saturating_add(1)),
                refreshed.0,
                commit.snapshot.0,
                state.fingerprint.as_str(),
                Cell::Json(serde_json::to_string(&state.timings).unwrap_or_default())
            ],
        )];
        let Some(sources) = &self.sources else {
            statements.push(move_pins(catalog, view));
            return Ok(statements);
        };
        statements.push(remove_pins(catalog, view));
        statements.extend(sources.iter().map(|source| {
            Statement::new(
                "INSERT INTO hog_consumer_offset (catalog_id, consumer_id, table_uuid, committed_snapshot, updated_at)
                 SELECT catalog_id, pin, $3, refreshed_snapshot, {now}
                 FROM hoglake_materialized_view WHERE catalog_id = $1 AND view_uuid = $2",
                cells![catalog, view, *source],
            )
        }));
        Ok(statements)
    }
}

fn move_pins(catalog: i64, view: Uuid) -> Statement {
    let sql = format!(
        "UPDATE hog_consumer_offset SET updated_at = {{now}}, committed_snapshot =
         (SELECT refreshed_snapshot FROM hoglake_materialized_view WHERE catalog_id = $1 AND view_uuid = $2) WHERE {PINS}"
    );
    Statement::new(sql, cells![catalog, view])
}

fn remove_pins(catalog: i64, view: Uuid) -> Statement {
    Statement::new(format!("DELETE FROM hog_consumer_offset WHERE {PINS}"), cells![catalog, view])
}

/// Writes that need no check.
pub struct Writes(pub Vec<Statement>);

impl CommitHook for Writes {
    fn writes(&self, _: &[Rows], _: &CommitContext) -> Result<Vec<Statement>> {
        Ok(self.0.clone())
    }
}

fn write(lake: &Attached, statements: Vec<Statement>) -> Result<()> {
    lake.txn.add_hook(Arc::new(Writes(statements)))
}

/// Moves an up-to-date view on to the transaction's snapshot. It gives way to any refresh, and fails none.
pub fn advance(view: &View, state: &State) -> Result<()> {
    let (catalog, snapshot) = (view.lake.lake().catalog_id(), view.lake.txn.snapshot()?);
    let Some(generation) = state.generation.filter(|_| state.refreshed < snapshot) else { return Ok(()) };
    let moved = Statement::new(
        "UPDATE hoglake_materialized_view SET refreshed_snapshot = $3
         WHERE catalog_id = $1 AND view_uuid = $2 AND generation = $4 AND refreshed_snapshot < $3",
        cells![catalog, view.table.uuid, snapshot.0, generation],
    );
    write(&view.lake, vec![moved, move_pins(catalog, view.table.uuid)])
}

pub fn rename_pins(lake: &Attached, schema: &str, view: &TableDef) -> Result<()> {
    let rename = |sql: String| Statement::new(sql, cells![lake.lake().catalog_id(), view.uuid, pin_name(schema, view)]);
    let statements = [
        format!("UPDATE hog_consumer_offset SET consumer_id = $3 WHERE {PINS}"),
        format!("UPDATE {TABLE} SET pin = $3 WHERE catalog_id = $1 AND view_uuid = $2"),
    ];
    write(lake, statements.map(rename).into())
}

pub fn forget(lake: &Attached, view: Uuid) -> Result<()> {
    let catalog = lake.lake().catalog_id();
    let sql = "DELETE FROM hoglake_materialized_view WHERE catalog_id = $1 AND view_uuid = $2";
    write(lake, vec![remove_pins(catalog, view), Statement::new(sql, cells![catalog, view])])
}

/// The views that have a state although their table is gone, because another program dropped it.
pub fn orphans(lake: &Attached) -> Result<Vec<Uuid>> {
    let sql = "SELECT v.view_uuid FROM hoglake_materialized_view v
               JOIN hog_table t ON t.catalog_id = v.catalog_id AND t.table_uuid = v.view_uuid
               WHERE v.catalog_id = $1 AND t.dropped_snapshot IS NOT NULL";
    lake.lake().query(Statement::new(sql, cells![lake.lake().catalog_id()]))?.column(0)
}
