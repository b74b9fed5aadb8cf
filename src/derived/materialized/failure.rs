//! Scheduled refreshes that have failed. A view is tried only once in each interval, so its failure is stored: every
//! maintenance pass reports it, in any process, until the view is up to date again.

use std::collections::HashMap;
use std::sync::Arc;

use uuid::Uuid;

use super::state::Writes;
use crate::engine::Attached;
use crate::error::{Error, Result};
use crate::lake::query::sql;

/// The error of each view that has not moved since it failed, by the view's uuid.
pub fn unresolved(lake: &Attached) -> Result<HashMap<Uuid, String>> {
    let rows = lake.lake().store().query(sql!(
        "SELECT f.view_uuid, f.error FROM hoglake_refresh_failure f
         JOIN hoglake_materialized_view v ON v.catalog_id = f.catalog_id AND v.view_uuid = f.view_uuid
         WHERE f.catalog_id = $1 AND f.generation = v.generation AND f.refreshed_snapshot = v.refreshed_snapshot",
        lake.lake().catalog_id()
    ))?;
    rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
}

/// Stores `cause` when the transaction commits, and starts the schedule's interval again.
pub fn record(lake: &Attached, view: Uuid, cause: &Error) -> Result<()> {
    let catalog = lake.lake().catalog_id();
    lake.txn.add_hook(Arc::new(Writes(vec![
        sql!(
            "UPDATE hoglake_materialized_view SET scheduled_from = {now} WHERE catalog_id = $1 AND view_uuid = $2",
            catalog,
            view
        ),
        sql!(
            "INSERT INTO hoglake_refresh_failure (catalog_id, view_uuid, generation, refreshed_snapshot, error)
             SELECT catalog_id, view_uuid, generation, refreshed_snapshot, $3 FROM hoglake_materialized_view
             WHERE catalog_id = $1 AND view_uuid = $2
             ON CONFLICT (catalog_id, view_uuid) DO UPDATE SET generation = excluded.generation,
                 refreshed_snapshot = excluded.refreshed_snapshot, error = excluded.error",
            catalog,
            view,
            cause.message.replace('\0', " ")
        ),
    ])))
}

/// Forgets the view's failure when the transaction commits.
pub fn clear(lake: &Attached, view: Uuid) -> Result<()> {
    let text = "DELETE FROM hoglake_refresh_failure WHERE catalog_id = $1 AND view_uuid = $2";
    lake.txn.add_hook(Arc::new(Writes(vec![sql!(text, lake.lake().catalog_id(), view)])))
}
