//! Rebuilding the Postgres catalog's most bloated index, without blocking writers.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::Serialize;

use super::ledger::Task;
use super::run::{Report, Run};
use crate::catalog::Lock;
use crate::catalog::maintenance::indexes::{self, Index};
use crate::error::Result;
use crate::lake::failpoint;

/// An index is bloated at `BLOAT_FACTOR` times its expected size, or at `LARGE_EXCESS` over it. Less than
/// `SMALL_EXCESS` is within the error of the estimate.
const BLOAT_FACTOR: i64 = 3;
const LARGE_EXCESS: i64 = 1 << 30;
const SMALL_EXCESS: i64 = 128 << 10;
/// Rebuilding more than this is left to the database's administrator.
const MAX_EXPECTED: i64 = 16 << 30;

#[derive(Debug, Default, Serialize)]
pub struct Reindex {
    pub checked: u64,
    pub over_threshold: u64,
    pub index: Option<String>,
    pub table: Option<String>,
    pub expected_bytes: Option<i64>,
    pub before_bytes: Option<i64>,
    pub after_bytes: Option<i64>,
    pub duration_ms: Option<u64>,
    pub skipped_reason: Option<&'static str>,
    pub invalid_dropped: u64,
}

impl Report for Reindex {
    fn items(&self) -> u64 {
        u64::from(self.index.is_some()) + self.invalid_dropped
    }

    fn more(&self) -> bool {
        self.index.is_some() && self.over_threshold > 1
    }
}

fn excess(index: &Index) -> i64 {
    index.size - index.expected
}

fn is_bloated(index: &Index) -> bool {
    let by_factor = index.size / BLOAT_FACTOR >= index.expected && excess(index) >= SMALL_EXCESS;
    index.valid && (by_factor || excess(index) >= LARGE_EXCESS)
}

pub fn reindex(run: Run) -> Result<Reindex> {
    run.recorded(Task::Reindex, || {
        let catalog = run.catalog();
        run.lake().writable_head()?;
        let skipped = |reason| Ok(Reindex { skipped_reason: Some(reason), ..Reindex::default() });
        if !indexes::can_bloat(catalog) {
            return skipped("SQLite merges sparse index pages by itself");
        }
        let Some(_sole_rebuilder) = catalog.try_lock(Lock::Reindex)? else {
            return skipped("another process is rebuilding an index");
        };
        if catalog.read(indexes::is_database_busy())? {
            return skipped("a migration or a retirement is running");
        }
        rebuild_worst(run)
    })
}

fn rebuild_worst(run: Run) -> Result<Reindex> {
    let catalog = run.catalog();
    let (mut report, indexes) = (Reindex::default(), catalog.read(indexes::all())?);
    for index in indexes.iter().filter(|index| index.leftover && index.owned) {
        run.engine.check_interrupt()?;
        index.drop_concurrently(catalog)?;
        report.invalid_dropped += 1;
    }
    // The estimate is only as good as the row counts, which expiry can change faster than autovacuum updates them.
    let large = indexes.iter().filter(|index| index.size >= SMALL_EXCESS && index.owned);
    for index in large.map(|index| (&index.table, index)).collect::<BTreeMap<_, _>>().values() {
        run.engine.check_interrupt()?;
        index.analyze_table(catalog)?;
    }
    let mut indexes = catalog.read(indexes::all())?;
    report.checked = indexes.len() as u64;
    indexes.retain(is_bloated);
    report.over_threshold = indexes.len() as u64;
    let eligible = indexes.iter().filter(|index| index.owned && index.expected <= MAX_EXPECTED);
    let Some(worst) = eligible.max_by_key(|index| excess(index)) else {
        report.skipped_reason = Some(match indexes.iter().any(|index| index.owned) {
            _ if indexes.is_empty() => "no index is bloated",
            true => "the bloated indexes are too large to rebuild automatically",
            false => "only the owner of the catalog's tables may rebuild their indexes",
        });
        return Ok(report);
    };
    failpoint::hit("reindex.before_rebuild")?;
    let started = Instant::now();
    run.engine.check_interrupt()?;
    worst.rebuild_concurrently(catalog)?;
    failpoint::hit("reindex.after_rebuild")?;
    Ok(Reindex {
        index: Some(worst.name.clone()),
        table: Some(worst.table.clone()),
        expected_bytes: Some(worst.expected),
        before_bytes: Some(worst.size),
        duration_ms: started.elapsed().as_millis().try_into().ok(),
        after_bytes: catalog
            .read(indexes::all())?
            .iter()
            .find(|index| index.name == worst.name)
            .map(|index| index.size),
        ..report
    })
}
