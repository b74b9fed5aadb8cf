//! Upload claims and prepared tables that their writers have given up.

use super::cleanup::Cleanup;
use super::queue::{FileKind, Locked, Reason};
use super::run::{Budget, Run};
use crate::error::Result;
use crate::lake::query::sql;
use crate::lake::{Creation, Lake};

const BATCH: i64 = 500;

const LAPSED_UPLOADS: &str = "hog_upload WHERE catalog_id = $1
    AND (state = 'active' AND expires_at <= {now} OR state = 'abandoned' AND last_scheduled_at IS NULL)
    AND state <> 'registered'";
const LAPSED_CREATIONS: &str =
    "hog_table_creation WHERE catalog_id = $1 AND state = 'prepared' AND expires_at <= {now}";

/// Abandons lapsed claims and queues their files, and aborts lapsed creations.
pub(super) fn expire(run: Run, dry_run: bool, budget: &mut Budget, report: &mut Cleanup) -> Result<()> {
    let (lake, catalog) = (run.lake(), run.catalog());
    let lapsed = || -> Result<(u64, u64)> {
        let text = format!("SELECT (SELECT count(*) FROM {LAPSED_UPLOADS}), (SELECT count(*) FROM {LAPSED_CREATIONS})");
        let rows = lake.store().query(sql!(text, catalog))?;
        Ok((rows.one()?.get(0)?, rows.one()?.get(1)?))
    };
    if dry_run {
        (report.uploads_abandoned, report.creations_expired) = lapsed()?;
        return Ok(());
    }
    while lapsed()? != (0, 0) && budget.allows_batch()? {
        // A locked row is being renewed or settled by its writer.
        let batch = |key: &str, rows: &str| {
            format!("WHERE catalog_id = $1 AND {key} IN (SELECT {key} FROM {rows} LIMIT {BATCH} {{skip_locked}})")
        };
        let mut locked = Locked::begin(lake)?;
        let abort = format!(
            "UPDATE hog_table_creation SET state = 'aborted', reason = 'expired' {}",
            batch("operation_id", LAPSED_CREATIONS)
        );
        let creations = locked.tx.query(sql!(abort, catalog))?.affected();
        let abandon = format!(
            "UPDATE hog_upload SET state = 'abandoned', last_scheduled_at = {{now}} {} RETURNING path, file_kind = 'data'",
            batch("upload_id", LAPSED_UPLOADS)
        );
        let uploads = locked.tx.query(sql!(abandon, catalog))?;
        let files =
            uploads.iter().map(|row| Ok((row.get(0)?, if row.get(1)? { FileKind::Data } else { FileKind::Vector })));
        locked.queue(files.collect::<Result<_>>()?, Reason::Abandoned)?;
        locked.commit("cleanup.uploads")?;
        report.uploads_abandoned += uploads.len() as u64;
        report.creations_expired += creations;
        if uploads.is_empty() && creations == 0 {
            break;
        }
    }
    Ok(())
}

/// Queues what was written for a creation that can no longer be published. Returns how many files that added.
pub fn discard(lake: &Lake, creation: &Creation) -> Result<u64> {
    let mut queued = 0;
    for batch in lake.folder_of_creation(creation)?.chunks(BATCH as usize) {
        let files = batch.iter().map(|file| (lake.stored_path(&file.path), FileKind::Data));
        let mut locked = Locked::begin(lake)?;
        queued += locked.queue(files.collect(), Reason::Abandoned)?.data_files;
        locked.commit("cleanup.uploads")?;
    }
    Ok(queued)
}
