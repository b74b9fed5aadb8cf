//! Hydration: reads the footers of files that were registered without statistics. It makes no snapshot.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::ledger::Task;
use super::run::{Report, Run, sample};
use crate::catalog::maintenance::hydration::{self, Description};
use crate::catalog::{Batch, Lock};
use crate::error::{ErrorKind, Result};
use crate::format::footer::{self, Tail};
use crate::format::{FileId, Predicate, SnapshotId, TableDef, TableId};
use crate::lake::{Lake, ScanFile, failpoint, footers};

const BATCH: i64 = 200;

#[derive(Debug, Default, Serialize)]
pub struct Hydration {
    pub claimed: u64,
    pub hydrated: u64,
    pub failed: u64,
    /// Left pending, for a later run.
    pub transient: u64,
    pub requeued: u64,
    pub truncated: bool,
    pub errors: Vec<String>,
}

impl Report for Hydration {
    fn items(&self) -> u64 {
        self.hydrated + self.failed
    }

    fn more(&self) -> bool {
        self.truncated && self.items() > 0
    }

    fn trouble(&self) -> Option<&str> {
        self.errors.first().map(String::as_str)
    }
}

enum Reading {
    Described(Description),
    /// Trying again would not help until someone repairs the file.
    Unusable(String),
}

pub fn hydrate(run: Run, retry_failed: bool) -> Result<Hydration> {
    run.recorded(Task::Hydrator, || {
        let (lake, catalog) = (run.lake(), run.catalog());
        lake.writable_head()?;
        let (mut report, mut budget, mut after) = (Hydration::default(), run.budget(), FileId(-1));
        if retry_failed {
            report.requeued = catalog.write(&[], hydration::requeue_failed(catalog))?;
        }
        loop {
            let rows = catalog.read(hydration::pending(catalog, after, BATCH))?;
            if rows.is_empty() || !budget.allows_batch()? {
                report.truncated = budget.spent;
                return Ok(report);
            }
            let mut by_table: BTreeMap<TableId, HashSet<FileId>> = BTreeMap::new();
            for (file, table) in rows {
                after = file;
                by_table.entry(table).or_default().insert(file);
            }
            for (table, files) in by_table {
                report.claimed += files.len() as u64;
                match hydrate_table(run, table, &files, &mut report) {
                    Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
                    Err(cause) => sample(&mut report.errors, cause.message),
                    Ok(()) => {}
                }
            }
            report.transient = report.claimed - report.items();
        }
    })
}

fn hydrate_table(run: Run, table: TableId, wanted: &HashSet<FileId>, report: &mut Hydration) -> Result<()> {
    let (lake, txn) = (run.lake(), run.lake().begin());
    let Some(table) = txn.table_by_id(table, None)? else { return Ok(()) };
    let mut readings = Vec::new();
    for file in
        txn.scan(&table, None)?.stored().files(&Predicate::True)?.iter().filter(|file| wanted.contains(&file.id))
    {
        run.engine.check_interrupt()?;
        match read(lake, &table, file) {
            Ok(reading) => readings.push((file.id, reading)),
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) => sample(&mut report.errors, format!("{}: {cause}", file.path)),
        }
    }
    if readings.is_empty() { Ok(()) } else { store(lake, table.id, txn.snapshot()?, readings, report) }
}

/// An error means a failure that may be transient.
fn read(lake: &Lake, table: &TableDef, file: &ScanFile) -> Result<Reading> {
    let unusable = |cause: &str| Ok(Reading::Unusable(format!("{}: {cause}", file.path)));
    let Some((size, tail)) = footers::read_tail(&**lake.storage(), &file.path)? else {
        return unusable("there is no such file");
    };
    let tail = Tail(&tail);
    let (footer, footer_size) = match tail.footer().and_then(|footer| Ok((footer, tail.footer_size()?))) {
        Ok(read) => read,
        Err(cause) => return unusable(&cause.message),
    };
    if footer.row_count != file.record_count {
        return unusable(&format!("it has {} rows, but the catalog records {}", footer.row_count, file.record_count));
    }
    if let Some(cause) = file.check_unchanged(size, &tail).err().filter(|_| file.foreign) {
        return unusable(&cause.message);
    }
    let found = footer::file_stats(table, &footer, file.schema.as_deref());
    let (stats, missing_field_ids, split_offsets) = (found.stats, found.missing_field_ids, footer.split_offsets(size));
    Ok(Reading::Described(Description { stats, missing_field_ids, footer_size, split_offsets }))
}

/// Files that another process has locked or finished are skipped. All files are skipped if a column has changed since
/// `snapshot`: a promotion widens the bounds that exist, and would miss ours.
fn store(
    lake: &Lake,
    table: TableId,
    snapshot: SnapshotId,
    readings: Vec<(FileId, Reading)>,
    report: &mut Hydration,
) -> Result<()> {
    let catalog = lake.catalog();
    let mut tx = catalog.begin(&[Lock::Bounds]);
    let ids: Vec<_> = readings.iter().map(|(id, _)| *id).collect();
    let claimed = hydration::lock_pending(catalog, table, &ids, snapshot).run(&mut tx)?;
    let (mut files, mut failures) = (Vec::new(), Vec::new());
    for (id, reading) in readings.into_iter().filter(|(id, _)| claimed.contains(id)) {
        match reading {
            Reading::Described(description) => files.push((id, Some(description))),
            Reading::Unusable(cause) => {
                failures.push(cause);
                files.push((id, None));
            }
        }
    }
    failpoint::hit("hydrate.before_commit")?;
    hydration::store(catalog, files).commit(tx)?.into_result()?;
    report.failed += failures.len() as u64;
    report.hydrated += (claimed.len() - failures.len()) as u64;
    failures.into_iter().for_each(|cause| sample(&mut report.errors, cause));
    failpoint::hit("hydrate.after_commit")
}
