//! The retention policy.

use crate::bail;
use crate::catalog::maintenance::retention;
use crate::catalog::{Batch, Query, Runner};
use crate::clock::{DAY, SECOND};
use crate::error::Result;
use crate::lake::{Lake, failpoint};

const DEFAULT_RECEIPTS: i64 = 7 * DAY;

/// Lengths are in microseconds, and are stored in whole seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    /// `None` keeps every snapshot.
    pub snapshots: Option<i64>,
    /// Whether consumers' offsets hold expiry back.
    pub consumer_floor: bool,
    /// How long an idempotency key is remembered.
    pub receipts: i64,
}

/// How to change [`Policy::receipts`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Receipts {
    Unchanged,
    Default,
    For(i64),
}

impl Policy {
    pub(super) fn read(lake: &Lake, reader: &mut dyn Runner) -> Result<Self> {
        let stored = retention::get(lake.catalog()).run(reader)?;
        let micros = |seconds: i64| seconds.saturating_mul(SECOND);
        Ok(Self {
            snapshots: stored.snapshot_seconds.map(micros),
            consumer_floor: stored.consumer_floor,
            receipts: stored.receipt_seconds.map_or(DEFAULT_RECEIPTS, micros),
        })
    }

    /// Stores a policy, and returns it as it was stored.
    pub fn set(lake: &Lake, snapshots: Option<i64>, consumer_floor: bool, receipts: Receipts) -> Result<Self> {
        let catalog = lake.catalog();
        let snapshots = snapshots.map(|micros| seconds(micros, "snapshots", "NULL keeps them all")).transpose()?;
        let receipts = match receipts {
            Receipts::Unchanged => Query::ready(()),
            Receipts::Default => retention::set_for_receipts(catalog, None),
            Receipts::For(micros) => {
                retention::set_for_receipts(catalog, Some(seconds(micros, "receipts", "NULL keeps them for 7 days")?))
            }
        };
        let (mut tx, _) = lake.lock_commits()?;
        retention::set_for_snapshots(catalog, snapshots, consumer_floor).then(receipts).run(&mut tx)?;
        let policy = Self::read(lake, &mut tx)?;
        failpoint::hit("retention.before_commit")?;
        tx.commit(&[])?.into_result().map(|_| policy)
    }
}

/// Rounds up, so that nothing expires sooner than requested.
fn seconds(micros: i64, subject: &str, alternative: &str) -> Result<i64> {
    if micros <= 0 {
        bail!(InvalidInput, "the retention of {subject} must be a positive interval, such as '7 days'; {alternative}");
    }
    Ok((micros - 1) / SECOND + 1)
}
