//! What maintenance has left to do.

use super::floor::{Limits, Step};
use super::hydrate::OF_LIVE_TABLE;
use super::retention::Policy;
use super::run::Run;
pub use super::summary::Totals;
use crate::error::Result;
use crate::lake::query::sql;
use crate::lake::{Head, Lake};

/// The counts that change without a snapshot. Each has a partial index, so they are always read afresh.
#[derive(Debug, Clone, Copy)]
pub struct Backlog {
    pub pending_files: i64,
    pub failed_files: i64,
    pub queued_removals: i64,
    pub oldest_queued_at: Option<i64>,
}

impl Backlog {
    pub(super) fn read(lake: &Lake) -> Result<Self> {
        let files = |state| {
            format!(
                "(SELECT count(*) FROM hog_data_file f WHERE f.catalog_id = $1 AND f.stats_state = '{state}' AND {OF_LIVE_TABLE})"
            )
        };
        let text = format!(
            "SELECT {}, {}, count(*), min(scheduled_at) FROM hog_file_removal WHERE catalog_id = $1 AND drained_at IS NULL",
            files("pending"),
            files("failed")
        );
        let rows = lake.store().query(sql!(text, lake.catalog_id()))?;
        let row = rows.one()?;
        Ok(Self {
            pending_files: row.get(0)?,
            failed_files: row.get(1)?,
            queued_removals: row.get(2)?,
            oldest_queued_at: row.get(3)?,
        })
    }
}

/// How far a consumer or a materialized view keeps the floor from where expiry would move it.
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
        let step = Step::plan(lake, &mut lake.store(), head, limits)?;
        let Some(holder) = step.holder else { return Ok(None) };
        let superseded = lake.store().query(sql!(
            "SELECT snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = $2",
            lake.catalog_id(),
            step.to.0 + 1
        ))?;
        let micros = superseded.column(0)?.first().map_or(0, |time| cutoff.saturating_sub(*time).max(0));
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
}

/// Writes nothing. The files are counted on the spot where there is no summary, or a stale one of a small lake.
pub fn status(run: Run) -> Result<Status> {
    let (lake, head) = (run.lake(), run.lake().head()?);
    let totals = match Totals::published(lake)? {
        Some((totals, _)) if totals.snapshot == head.snapshot.0 || !totals.is_cheap_to_count() => totals,
        _ => Totals::count(run)?,
    };
    let policy = Policy::read(lake, &mut lake.store())?;
    Ok(Status { head, policy, backlog: Backlog::read(lake)?, totals, hold: Hold::read(lake, &head, policy)? })
}
