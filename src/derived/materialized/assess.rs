//! What a view's next refresh has to do. This module only reads.

use std::collections::HashMap;
use std::sync::Arc;

use super::compiled::{Purpose, upstream};
use super::placement;
use super::state::{RefreshState, SourceState, concurrent_refresh};
use super::view::{View, view_tables};
use crate::bail;
use crate::catalog::retention;
use crate::derived::query::{Change, Compiled};
use crate::engine::{Attached, Engine};
use crate::error::{ErrorKind, Result};
use crate::format::{Predicate, SnapshotId, TableDef, TableId};
use crate::lake::{ChangeKind, Changes, Transaction, Until, is_provisional};

/// What the caller asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Auto,
    /// Wherever an incremental refresh is possible, whatever it costs.
    Incremental,
    Full,
}

impl Mode {
    pub fn parse(text: Option<&str>) -> Result<Self> {
        Ok(match text.map(str::to_ascii_lowercase).as_deref() {
            None | Some("auto") => Self::Auto,
            Some("incremental") => Self::Incremental,
            Some("full") => Self::Full,
            Some(other) => bail!(InvalidInput, "invalid mode '{other}'; choose 'auto', 'incremental' or 'full'"),
        })
    }
}

/// What a refresh did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    Incremental,
    Full,
    Skipped,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Incremental => "incremental",
            Self::Full => "full",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Clone)]
pub(super) enum Work {
    Nothing,
    /// `changes` has one entry for each source, and they add up to `rows`.
    Apply {
        from: SnapshotId,
        changes: Vec<Change>,
        rows: i64,
    },
    /// With the reason.
    Recompute(String),
    /// Another refresh committed after the transaction's snapshot, so the state does not describe the rows that the
    /// transaction sees.
    RefreshedConcurrently,
}

pub(super) struct Assessment {
    pub compiled: Arc<Compiled>,
    pub state: Option<RefreshState>,
    /// What a refresh stores as [`RefreshState::fingerprint`].
    pub fingerprint: String,
    /// Whether the result depends on what this transaction has written.
    pub reads_own_writes: bool,
    pub work: Work,
}

impl Assessment {
    pub fn of(engine: &dyn Engine, view: &View, purpose: Purpose) -> Result<Self> {
        Self::with(view, view.compile(engine, purpose)?)
    }

    pub fn with(view: &View, compiled: Arc<Compiled>) -> Result<Self> {
        let (txn, state) = (&view.lake.txn, RefreshState::read(view)?);
        let mut reads_own_writes = compiled.dependencies.views.iter().any(|(_, view)| is_provisional(view.id.0));
        for source in &compiled.dependencies.sources {
            reads_own_writes |= is_touched(txn, &source.table)?;
        }
        let fingerprint = compiled.fingerprint.clone() + &placement::fingerprint(txn, &compiled)?;
        let work = match &state {
            Some(state) => work_since(txn, &compiled, &fingerprint, state)?,
            None => Work::Recompute("the catalog has no record of its last refresh".to_owned()),
        };
        Ok(Self { compiled, state, fingerprint, reads_own_writes, work })
    }

    /// The work to do in `mode`. Never [`Work::RefreshedConcurrently`], and `Apply` only if there is a program for it.
    pub fn choose(&self, view: &View, mode: Mode) -> Result<Work> {
        Ok(match (&self.work, mode, &self.compiled.reason) {
            (Work::RefreshedConcurrently, ..) => return Err(concurrent_refresh(&view.table.name)),
            (_, Mode::Full, _) => Work::Recompute("a full refresh was requested".to_owned()),
            (Work::Apply { .. }, _, Some(reason)) => Work::Recompute(reason.clone()),
            (Work::Apply { rows, .. }, Mode::Auto, None) => {
                let timings = self.state.as_ref().map(|state| state.timings).unwrap_or_default();
                let reason = timings.favour_full(*rows, self.source_rows(&view.lake.txn)?);
                reason.map_or_else(|| self.work.clone(), |reason| Work::Recompute(reason.to_owned()))
            }
            (work, ..) => work.clone(),
        })
    }

    pub fn source_rows(&self, txn: &Transaction) -> Result<i64> {
        let mut sources = self.compiled.dependencies.sources.iter();
        sources
            .try_fold(0, |rows, source| Ok(txn.scan(&source.table, None)?.stored().row_count()?.saturating_add(rows)))
    }

    pub fn program(&self, view: &View, work: &Work) -> Vec<String> {
        let tables = view.storage_names(self.compiled.state_tables.len());
        let incremental = match work {
            Work::Apply { changes, .. } => self.compiled.incremental(&tables, changes),
            _ => None,
        };
        incremental.unwrap_or_else(|| self.compiled.full(&tables))
    }
}

fn is_touched(txn: &Transaction, table: &Arc<TableDef>) -> Result<bool> {
    Ok(is_provisional(table.id.0)
        || txn.dml().has_written(table.id)
        || txn.has_ddl() && txn.table_by_id(table.id, Some(txn.snapshot()?))?.as_ref() != Some(table))
}

fn work_since(txn: &Transaction, compiled: &Compiled, fingerprint: &str, state: &RefreshState) -> Result<Work> {
    let head = txn.head()?;
    let recompute = |reason: &str| Ok(Work::Recompute(reason.to_owned()));
    if state.applied > head.snapshot {
        return Ok(Work::RefreshedConcurrently);
    }
    if let Some(reason) = &compiled.dependencies.unstable {
        return recompute(reason);
    }
    if state.fingerprint.is_empty() {
        return recompute("its rows were restored, or merged from a branch");
    }
    if !state.fingerprint.starts_with(&compiled.fingerprint) {
        return recompute("a source was replaced, or a column that the query reads has changed");
    }
    if state.fingerprint != fingerprint {
        return recompute("it reads a virtual column, and the files of a source have changed");
    }
    if let Some(marks) = &state.own_writes {
        return match SourceState::all_hold(txn, marks)? {
            true => Ok(Work::Nothing),
            false => recompute("this transaction wrote to a source again after refreshing the view"),
        };
    }
    // Beyond the transaction's snapshot, the state can only have been advanced over snapshots that changed no source.
    let from = state.refreshed.min(head.snapshot);
    if from < head.floor {
        return recompute("the snapshot of its last refresh has expired");
    }
    let (mut changes, mut rows) = (Vec::new(), 0_i64);
    for source in &compiled.dependencies.sources {
        // Programs read a source's earlier rows by its name.
        if txn.table_id(&source.schema, &source.table.name, Some(from))? != Some(source.table.id) {
            return recompute("a source was renamed since the last refresh");
        }
        if txn.table_by_id(source.table.id, Some(from))?.and_then(|then| then.dedup()) != source.table.dedup() {
            return recompute("the dedup_key or dedup_order of a source has changed");
        }
        let purged = retention::purged(txn.lake().catalog(), source.table.id).unless(!head.has_purges);
        if txn.lake().read(purged)?.readable_from > from {
            return recompute("a source was purged since the last refresh");
        }
        let delta = match txn.feed().list_changes(&source.table, from, Until::Pending)? {
            Changes::Listed(delta) => delta,
            Changes::Redefined(_) => return recompute("a source was restored to an earlier definition"),
            Changes::Lost(_) => return recompute("a lost file was dropped from a source"),
        };
        let files = delta.files(&Predicate::True)?;
        rows = rows.saturating_add(delta.row_count()?);
        changes.push(match files.iter().any(|file| file.change == Some(ChangeKind::Delete)) {
            true => Change::Any,
            false if files.is_empty() => Change::None,
            false => Change::Inserts,
        });
    }
    Ok(if rows == 0 { Work::Nothing } else { Work::Apply { from, changes, rows } })
}

/// The statements of the next refresh. For a view that is up to date, those that would follow any change.
pub fn next_program(engine: &dyn Engine, view: &View, mode: Mode) -> Result<Vec<String>> {
    let assessment = Assessment::of(engine, view, Purpose::Run).map_err(|cause| view.explain("compile", cause))?;
    let work = match assessment.work {
        Work::Nothing | Work::RefreshedConcurrently if mode != Mode::Full => {
            let changes = vec![Change::Any; assessment.compiled.dependencies.sources.len()];
            Work::Apply { from: view.lake.txn.snapshot()?, changes, rows: 0 }
        }
        Work::RefreshedConcurrently => Work::Recompute(String::new()),
        _ => assessment.choose(view, mode)?,
    };
    Ok(assessment.program(view, &work))
}

/// A view's current status.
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
}

/// One for each view. A view that no longer compiles is stale, with the error as its reason.
pub fn statuses(engine: &dyn Engine, lake: &Attached) -> Result<Vec<Status>> {
    let (mut statuses, mut reads) = (Vec::new(), Vec::new());
    let mut is_stale: HashMap<TableId, bool> = HashMap::new();
    for table in view_tables(lake)? {
        let (id, schema, name) = (table.def.id, table.schema.clone(), table.def.name.clone());
        let mut status =
            Status { schema, name, reason: None, refreshed: None, stale: Some(true), every_micros: None, query: None };
        let sources = match View::of(table).and_then(|view| describe(engine, &view, &mut status)) {
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) => {
                status.reason = Some(cause.message);
                Vec::new()
            }
            Ok(sources) => sources,
        };
        is_stale.insert(id, status.stale == Some(true));
        reads.push((id, sources));
        statuses.push(status);
    }
    let mut spreading = true;
    while std::mem::take(&mut spreading) {
        for ((id, sources), status) in reads.iter().zip(&mut statuses) {
            if status.stale == Some(false) && sources.iter().any(|source| is_stale.get(source) == Some(&true)) {
                (status.stale, spreading) = (Some(true), true);
                is_stale.insert(*id, true);
            }
        }
    }
    Ok(statuses)
}

/// Fills in `status` as far as it gets, and returns the views that this one reads.
fn describe(engine: &dyn Engine, view: &View, status: &mut Status) -> Result<Vec<TableId>> {
    let snapshot = view.lake.txn.snapshot()?;
    status.every_micros = view.definition.every;
    status.query = Some(view.definition.query.sql(&view.lake.name));
    status.refreshed = RefreshState::read(view)?
        .filter(|state| state.applied <= snapshot)
        .map(|state| if state.own_writes.is_some() { state.refreshed } else { state.refreshed.min(snapshot) });
    let assessment = Assessment::of(engine, view, Purpose::Inspect)?;
    status.reason.clone_from(&assessment.compiled.reason);
    status.stale = match assessment.work {
        Work::RefreshedConcurrently => None,
        work => Some(!matches!(work, Work::Nothing)),
    };
    Ok(upstream(&view.lake, &assessment.compiled)?.iter().map(|view| view.table.id).collect())
}
