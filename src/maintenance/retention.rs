//! The retention policy.

use super::run::{DAY, SECOND};
use crate::bail;
use crate::catalog::Runner;
use crate::error::Result;
use crate::lake::query::{Fetch, sql};
use crate::lake::{Lake, failpoint};
use crate::store::Lock;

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

/// What becomes of [`Policy::receipts`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Receipts {
    Unchanged,
    Default,
    For(i64),
}

impl Policy {
    pub(super) fn read(lake: &Lake, reader: &mut dyn Runner) -> Result<Self> {
        let receipts = match lake.store().has_table("hoglake_retention") {
            true => "(SELECT receipt_seconds FROM hoglake_retention WHERE catalog_id = $1)",
            false => "CAST(NULL AS bigint)",
        };
        let text = format!(
            "SELECT snapshot_retention_seconds, consumer_floor, {receipts} FROM hog_catalog WHERE catalog_id = $1"
        );
        let rows = reader.fetch(&[sql!(text, lake.catalog_id())])?.take()?;
        let row = rows.one()?;
        let length = |column| row.get::<Option<i64>>(column).map(|it| it.map(|seconds| seconds.saturating_mul(SECOND)));
        Ok(Self {
            snapshots: length(0)?,
            consumer_floor: row.get(1)?,
            receipts: length(2)?.unwrap_or(DEFAULT_RECEIPTS),
        })
    }

    /// Stores a policy, and returns it as it was stored.
    pub fn set(lake: &Lake, snapshots: Option<i64>, consumer_floor: bool, receipts: Receipts) -> Result<Self> {
        let catalog = lake.catalog_id();
        let mut statements = vec![sql!(
            "UPDATE hog_catalog SET snapshot_retention_seconds = $2, consumer_floor = $3 WHERE catalog_id = $1",
            catalog,
            snapshots.map(|micros| seconds(micros, "snapshots", "NULL keeps them all")).transpose()?,
            consumer_floor
        )];
        statements.extend(match receipts {
            Receipts::Unchanged => None,
            Receipts::Default => Some(sql!("DELETE FROM hoglake_retention WHERE catalog_id = $1", catalog)),
            Receipts::For(micros) => Some(sql!(
                "INSERT INTO hoglake_retention (catalog_id, receipt_seconds) VALUES ($1, $2)
                 ON CONFLICT (catalog_id) DO UPDATE SET receipt_seconds = excluded.receipt_seconds",
                catalog,
                seconds(micros, "receipts", "NULL keeps them for 7 days")?
            )),
        });
        let mut tx = lake.store().begin(&[Lock::commit(catalog)]);
        lake.head_for_writing(&mut tx)?;
        tx.run(&statements)?;
        let policy = Self::read(lake, &mut tx)?;
        failpoint::hit("retention.before_commit")?;
        tx.commit(&[])?.into_result().map(|_| policy)
    }
}

/// Rounds up, so that nothing goes sooner than asked.
fn seconds(micros: i64, subject: &str, alternative: &str) -> Result<i64> {
    if micros <= 0 {
        bail!(InvalidInput, "the retention of {subject} must be a positive interval, such as '7 days'; {alternative}");
    }
    Ok((micros - 1) / SECOND + 1)
}
