//! Reporting the state of each view, and storing fresh metadata for those that lack it.

use super::derive::{derive, source_names};
use super::entry::{self, LakeView};
use super::metadata::{Basis, Metadata};
use super::rows;
use crate::engine::{Attached, Engine};
use crate::error::Result;
use crate::format::ViewId;
use crate::lake::Head;

/// How many views one commit stores metadata for, which bounds the work that a crash can lose.
const BATCH: usize = 100;
/// How many views a pass of maintenance handles.
const PER_PASS: usize = 1000;

/// A view's current status.
pub struct Report {
    pub schema: String,
    pub name: String,
    /// `current`, `pending` or `invalid`.
    pub state: &'static str,
    pub error: Option<String>,
    /// What it reads directly.
    pub depends_on: Vec<String>,
}

impl Report {
    /// Without metadata a view is pending, and an error then says why none could be derived.
    fn new(engine: &dyn Engine, entry: &LakeView, derived: Result<Option<&Metadata>>) -> Self {
        let (state, error) = match derived {
            Ok(Some(Metadata { error: None, .. })) => ("current", None),
            Ok(Some(derived)) => ("invalid", derived.error.clone()),
            Ok(None) => ("pending", None),
            Err(cause) => ("pending", Some(cause.message)),
        };
        let depends_on = entry::outline(engine, &entry.view).map(|outline| source_names(&outline, &entry.schema));
        let (schema, name) = (entry.schema.clone(), entry.view.name.clone());
        Self { schema, name, state, error, depends_on: depends_on.unwrap_or_default() }
    }
}

fn all(lake: &Attached) -> Result<Vec<LakeView>> {
    LakeView::list(lake, &lake.txn.namespaces(None)?.into_iter().map(|namespace| namespace.name).collect::<Vec<_>>())
}

/// Every view's state. Binds only those whose stored metadata the lake's snapshots do not prove current.
pub fn reports(engine: &dyn Engine, lake: &Attached) -> Result<Vec<Report>> {
    let report = |entry: &LakeView| {
        engine.check_interrupt()?;
        Ok(match entry.current_metadata() {
            // A missing macro or extension may have become available since an error was stored.
            Some(stored) if stored.outside || stored.error.is_some() => match derive(engine, entry) {
                Ok((now, _)) => Report::new(engine, entry, Ok((stored.outside || now.error.is_some()).then_some(&now))),
                Err(cause) => {
                    Report::new(engine, entry, Ok(Some(&Metadata { error: Some(cause.message), ..stored.clone() })))
                }
            },
            stored => Report::new(engine, entry, Ok(stored)),
        })
    };
    all(lake)?.iter().map(report).collect()
}

/// Stores metadata for up to `limit` views: the pending ones, and then invalid ones that have become valid. It commits
/// by itself, and makes no snapshot. A view that cannot be checked, for example because a file is unreachable, is
/// reported as pending.
pub fn revalidate(engine: &dyn Engine, lake: &Attached, limit: usize) -> Result<Vec<Report>> {
    // Stored metadata must describe a committed state.
    let lake = if lake.txn.has_ddl() { lake.begin_own() } else { lake.clone() };
    derive_missing(engine, &lake, limit, true)
}

/// Does a bounded share of the work that is due, in transactions of its own. Returns how many views it handled.
pub fn maintain(engine: &dyn Engine, lake: &Attached) -> Result<usize> {
    Ok(derive_missing(engine, &lake.begin_own(), PER_PASS, false)?
        .iter()
        .filter(|report| report.state != "pending")
        .count())
}

fn derive_missing(engine: &dyn Engine, lake: &Attached, limit: usize, retry_invalid: bool) -> Result<Vec<Report>> {
    lake.lake().ensure_writable()?;
    let head = lake.txn.head()?;
    let mut entries = all(lake)?;
    entries.retain(|entry| !is_stamped_after(entry, head.schema_version));
    let (pending, mut invalid): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.current_metadata().is_none());
    invalid.retain(|entry| retry_invalid && entry.may_be_broken());
    let due = pending.into_iter().map(|entry| (entry, false)).chain(invalid.into_iter().map(|entry| (entry, true)));

    let (mut reports, mut batch, mut stored) = (Vec::new(), Vec::new(), 0);
    for (entry, was_invalid) in due {
        if stored == limit {
            break;
        }
        let derived = derive(engine, entry);
        engine.check_interrupt()?;
        match derived {
            Ok((_, Some(_))) | Err(_) if was_invalid => {}
            Ok((derived, _)) => {
                reports.push(Report::new(engine, entry, Ok(Some(&derived))));
                batch.push((entry.view.id, derived));
                stored += 1;
            }
            Err(cause) => reports.push(Report::new(engine, entry, Err(cause))),
        }
        if batch.len() == BATCH {
            store(engine, lake, head, std::mem::take(&mut batch))?;
        }
    }
    store(engine, lake, head, batch)?;
    Ok(reports)
}

fn is_stamped_after(entry: &LakeView, version: i64) -> bool {
    let basis = entry.record.stamp.as_ref().map(|stamp| &stamp.basis);
    matches!(basis, Some(Basis::Stored { schema_version, .. }) if *schema_version > version)
}

/// Goes through a commit, so that the lake's required features are checked under the lock.
fn store(engine: &dyn Engine, lake: &Attached, head: Head, views: Vec<(ViewId, Metadata)>) -> Result<()> {
    if views.is_empty() {
        return Ok(());
    }
    let own = lake.begin_own();
    own.txn.on_commit(move |catalog, _| {
        views
            .iter()
            .map(|(view, derived)| rows::store(catalog, *view, derived, head.snapshot, head.schema_version))
            .collect()
    })?;
    engine.commit(&own).map(drop)
}
