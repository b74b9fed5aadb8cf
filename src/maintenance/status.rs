//! What maintenance has left to do.

use super::floor::{Limits, Step};
use super::retention::Policy;
use super::run::Run;
use super::summary;
use crate::catalog::maintenance::summary::{Backlog, Totals, backlog, published};
use crate::catalog::{inline, snapshots};
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::{Head, Lake};

/// How far a consumer or a materialized view holds back expiry.
#[derive(Debug, Clone)]
pub struct Hold {
    pub consumer: String,
    pub snapshots: i64,
    /// How long the earliest of those snapshots has been due to expire.
    pub micros: i64,
}

impl Hold {
    /// A lake without a retention period may be expired to any time with `older_than`, so it is measured up to now.
    fn read(lake: &Lake, head: &Head, policy: Policy) -> Result<Option<Self>> {
        let cutoff = head.read_at.saturating_sub(policy.snapshots.unwrap_or(0));
        let limits = Limits { older_than: Some(cutoff), ceiling: None, max_snapshots: i64::MAX };
        let step = Step::plan(lake, &mut lake.catalog(), head, limits)?;
        let Some(holder) = step.holder else { return Ok(None) };
        let successor = lake.catalog().read(snapshots::get(lake.catalog(), SnapshotId(step.to.0 + 1)))?;
        let micros = successor.map_or(0, |snapshot| cutoff.saturating_sub(snapshot.time).max(0));
        Ok(Some(Self { consumer: holder.consumer, snapshots: holder.snapshots, micros }))
    }
}

#[derive(Debug, Clone)]
pub struct Status {
    pub head: Head,
    pub policy: Policy,
    pub backlog: Backlog,
    pub totals: Totals,
    pub hold: Option<Hold>,
    /// How many files have their bytes in the catalog, and how many bytes those are.
    pub inline: (i64, i64),
}

/// Writes nothing. The files are counted directly if there is no summary, or a stale one of a small lake.
pub fn status(run: Run) -> Result<Status> {
    let (lake, head) = (run.lake(), run.lake().head()?);
    let catalog = run.catalog();
    let (published, backlog, inline) =
        catalog.read((published(catalog), backlog(catalog), inline::buffered_totals(catalog)))?;
    let totals = match published {
        Some((totals, _)) if totals.snapshot == head.snapshot || !summary::is_cheap_to_count(&totals) => totals,
        _ => summary::count(run)?,
    };
    let policy = Policy::read(lake, &mut lake.catalog())?;
    Ok(Status { head, policy, backlog, totals, inline, hold: Hold::read(lake, &head, policy)? })
}
