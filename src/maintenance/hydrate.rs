//! Hydration: reads the footers of files that were registered without statistics. It makes no snapshot.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::ledger::Task;
use super::run::{Report, Run, sample};
use crate::cells;
use crate::error::{ErrorKind, Result};
use crate::format::footer::{self, FileMatch, Tail};
use crate::format::{ColumnStats, Field, Predicate, SnapshotId, TableDef, TableId};
use crate::lake::query::{Fetch, sql};
use crate::lake::{FieldNames, Lake, ScanFile, failpoint};
use crate::store::{Lock, Statement};

const BATCH: i64 = 200;

/// Live files of tables that are not dropped, as `f`.
pub(super) const OF_LIVE_TABLE: &str = "f.end_snapshot IS NULL AND EXISTS (SELECT 1 FROM hog_table t
    WHERE t.catalog_id = f.catalog_id AND t.table_id = f.table_id AND t.dropped_snapshot IS NULL)";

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
    Described {
        found: FileMatch,
        footer_size: u32,
        split_offsets: Option<Vec<i64>>,
    },
    /// Trying again would not help until someone repairs the file.
    Unusable(String),
}

pub fn hydrate(run: Run, retry_failed: bool) -> Result<Hydration> {
    run.recorded(Task::Hydrator, || {
        let (lake, catalog) = (run.lake(), run.catalog());
        lake.head_for_writing(&mut lake.store())?;
        let (mut report, mut budget, mut after) = (Hydration::default(), run.budget(), -1);
        if retry_failed {
            let requeue = format!(
                "UPDATE hog_data_file SET stats_state = 'pending' WHERE catalog_id = $1 AND data_file_id IN (
                    SELECT f.data_file_id FROM hog_data_file f
                    WHERE f.catalog_id = $1 AND f.stats_state = 'failed' AND {OF_LIVE_TABLE} {{skip_locked}})"
            );
            report.requeued = lake.store().write(&[], &[sql!(requeue, catalog)])?.pop().unwrap_or_default().affected();
        }
        let pending = format!(
            "SELECT f.data_file_id, f.table_id FROM hog_data_file f WHERE f.catalog_id = $1 AND f.data_file_id > $2
             AND f.stats_state = 'pending' AND {OF_LIVE_TABLE} ORDER BY f.data_file_id LIMIT {BATCH}"
        );
        loop {
            let rows = lake.store().query(sql!(pending.clone(), catalog, after))?;
            if rows.is_empty() || !budget.allows_batch()? {
                report.truncated = budget.spent;
                return Ok(report);
            }
            let mut by_table: BTreeMap<i64, HashSet<i64>> = BTreeMap::new();
            for row in &rows {
                after = row.get(0)?;
                by_table.entry(row.get(1)?).or_default().insert(after);
            }
            for (table, files) in by_table {
                report.claimed += files.len() as u64;
                match hydrate_table(run, TableId(table), &files, &mut report) {
                    Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
                    Err(cause) => sample(&mut report.errors, cause.message),
                    Ok(()) => {}
                }
            }
            report.transient = report.claimed - report.items();
        }
    })
}

fn hydrate_table(run: Run, table: TableId, wanted: &HashSet<i64>, report: &mut Hydration) -> Result<()> {
    let (lake, txn) = (run.lake(), run.lake().begin());
    let Some(table) = txn.table_by_id(table, None)? else { return Ok(()) };
    let mut readings = Vec::new();
    for file in txn.scan(&table, None)?.files(&Predicate::True)?.iter().filter(|file| wanted.contains(&file.id.0)) {
        run.engine.check_interrupt()?;
        match read(lake, &table, file) {
            Ok(reading) => readings.push((file.id.0, reading)),
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) => sample(&mut report.errors, format!("{}: {cause}", file.path)),
        }
    }
    if readings.is_empty() { Ok(()) } else { store(lake, table.id, txn.snapshot()?, readings, report) }
}

/// An error is one that may pass.
fn read(lake: &Lake, table: &TableDef, file: &ScanFile) -> Result<Reading> {
    let unusable = |cause: &str| Ok(Reading::Unusable(format!("{}: {cause}", file.path)));
    let Some((size, tail)) = lake.read_tail(&file.path)? else { return unusable("there is no such file") };
    let tail = Tail(&tail);
    let (footer, footer_size) = match tail.footer().and_then(|footer| Ok((footer, tail.footer_size()?))) {
        Ok(read) => read,
        Err(cause) => return unusable(&cause.message),
    };
    if footer.row_count != file.record_count {
        return unusable(&format!("it has {} rows, and the catalog says {}", footer.row_count, file.record_count));
    }
    if let Some(cause) = file.check_unchanged(size, &tail).err().filter(|_| file.foreign) {
        return unusable(&cause.message);
    }
    let found = match &file.names {
        None => footer::file_stats(table, &footer),
        Some(names) => {
            let mut table = table.clone();
            restore_names(&mut table.columns, names);
            footer::file_stats(&table, &footer)
        }
    };
    Ok(Reading::Described { found, footer_size, split_offsets: footer.split_offsets(size) })
}

/// Gives `fields` the names that a file knows them by, and leaves out those that came after it.
fn restore_names(fields: &mut Vec<Field>, names: &FieldNames) {
    fields.retain_mut(|field| {
        restore_names(&mut field.children, names);
        names.get(&field.id).inspect(|name| field.name.clone_from(name)).is_some()
    });
}

/// Files that another process holds or has settled are passed over. So are all of them if a column has changed since
/// `snapshot`: a promotion widens the bounds that exist, and would miss ours.
fn store(
    lake: &Lake,
    table: TableId,
    snapshot: SnapshotId,
    readings: Vec<(i64, Reading)>,
    report: &mut Hydration,
) -> Result<()> {
    let catalog = lake.catalog_id();
    let mut tx = lake.store().begin(&[Lock::bounds(catalog)]);
    let claim = sql!(
        "SELECT data_file_id FROM hog_data_file WHERE catalog_id = $1 AND data_file_id {in $2} AND stats_state = 'pending'
         AND NOT EXISTS (SELECT 1 FROM hog_column WHERE catalog_id = $1 AND table_id = $3 AND begin_snapshot > $4)
         {skip_locked}",
        catalog,
        readings.iter().map(|(id, _)| *id).collect::<Vec<_>>(),
        table.0,
        snapshot.0
    );
    let claimed: Vec<i64> = tx.fetch(&[claim])?.take()?.column(0)?;
    let (mut statements, mut stats, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for (id, reading) in readings.into_iter().filter(|(id, _)| claimed.contains(id)) {
        statements.push(match reading {
            Reading::Unusable(cause) => {
                failures.push(cause);
                sql!(
                    "UPDATE hog_data_file SET stats_state = 'failed' WHERE catalog_id = $1 AND data_file_id = $2",
                    catalog,
                    id
                )
            }
            Reading::Described { found, footer_size, split_offsets } => {
                for ColumnStats { field, value_count, null_count, nan_count, size_bytes, lower, upper } in found.stats {
                    stats.push(cells![
                        catalog,
                        id,
                        field.0,
                        value_count,
                        null_count,
                        nan_count,
                        size_bytes,
                        lower,
                        upper
                    ]);
                }
                sql!(
                    "UPDATE hog_data_file SET stats_state = 'provided', missing_field_ids = $3, footer_size = $4,
                        split_offsets = $5 WHERE catalog_id = $1 AND data_file_id = $2",
                    catalog,
                    id,
                    found.missing_field_ids,
                    footer_size,
                    split_offsets
                )
            }
        });
    }
    let columns = [
        "catalog_id",
        "data_file_id",
        "field_id",
        "value_count",
        "null_count",
        "nan_count",
        "size_bytes",
        "lower_bound",
        "upper_bound",
    ];
    statements.extend([
        sql!(
            "DELETE FROM hog_file_column_stats WHERE catalog_id = $1 AND data_file_id {in $2}",
            catalog,
            claimed.clone()
        ),
        Statement::insert("hog_file_column_stats", &columns, stats),
    ]);
    failpoint::hit("hydrate.before_commit")?;
    tx.commit(&statements)?.into_result()?;
    report.failed += failures.len() as u64;
    report.hydrated += (claimed.len() - failures.len()) as u64;
    failures.into_iter().for_each(|cause| sample(&mut report.errors, cause));
    failpoint::hit("hydrate.after_commit")
}
