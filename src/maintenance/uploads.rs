//! Upload claims and prepared tables that their writers have given up.

use uuid::Uuid;

use super::cleanup::Cleanup;
use super::queue::{FileKind, Locked, Reason};
use super::run::{Budget, Run};
use crate::error::Result;
use crate::lake::Lake;
use crate::lake::query::sql;

const BATCH: i64 = 500;

const LAPSED_UPLOADS: &str = "hog_upload WHERE catalog_id = $1
    AND (state = 'active' AND expires_at <= {now} OR state = 'abandoned' AND last_scheduled_at IS NULL)
    AND state <> 'registered'";
const LAPSED_CREATIONS: &str =
    "hog_table_creation WHERE catalog_id = $1 AND state = 'prepared' AND expires_at <= {now}";

/// Abandons lapsed claims, aborts lapsed creations, and queues the files of both.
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
            "UPDATE hog_table_creation SET state = 'aborted', reason = 'expired' {} RETURNING write_path, table_uuid",
            batch("operation_id", LAPSED_CREATIONS)
        );
        let creations = locked.tx.query(sql!(abort, catalog))?;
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
        report.creations_expired += creations.len() as u64;
        for row in &creations {
            let (folder, table) = (lake.absolute_folder(&row.get::<String>(0)?), row.get::<Uuid>(1)?);
            // A folder that is not named after its table may hold other writers' files too.
            if folder.ends_with(&format!("/{table}/")) {
                discard(lake, &folder)?;
            }
        }
        if uploads.is_empty() && creations.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Queues what is in the folder of a creation that can no longer be published. Returns how many files that added.
pub fn discard(lake: &Lake, folder: &str) -> Result<u64> {
    let mut queued = 0;
    for batch in lake.list_folder(folder)?.chunks(BATCH as usize) {
        let files = batch.iter().map(|file| (lake.stored_path(&file.path), FileKind::Data));
        let mut locked = Locked::begin(lake)?;
        queued += locked.queue(files.collect(), Reason::Abandoned)?.data_files;
        locked.commit("cleanup.uploads")?;
    }
    Ok(queued)
}
