//! What maintenance has left to do.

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

#[derive(Debug, Clone, Copy)]
pub struct Status {
    pub head: Head,
    pub policy: Policy,
    pub backlog: Backlog,
    pub totals: Totals,
}

/// Writes nothing. The files are counted on the spot where there is no summary, or a stale one of a small lake.
pub fn status(run: Run) -> Result<Status> {
    let (lake, head) = (run.lake(), run.lake().head()?);
    let totals = match Totals::published(lake)? {
        Some((totals, _)) if totals.snapshot == head.snapshot.0 || !totals.is_cheap_to_count() => totals,
        _ => Totals::count(run)?,
    };
    Ok(Status { head, policy: Policy::read(lake, &mut lake.store())?, backlog: Backlog::read(lake)?, totals })
}
