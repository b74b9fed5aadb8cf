//! Rebuilding the Postgres catalog's most bloated index, while writers go on.

use std::time::Instant;

use serde::Serialize;

use super::ledger::Task;
use super::run::{Report, Run};
use crate::error::Result;
use crate::lake::failpoint;
use crate::lake::query::sql;
use crate::store::{Dialect, Lock, Statement, Store};

/// An index is bloated at `BLOAT_FACTOR` times its expected size, or at `LARGE_EXCESS` over it. Less than
/// `SMALL_EXCESS` is within the error of the estimate.
const BLOAT_FACTOR: i64 = 3;
const LARGE_EXCESS: i64 = 1 << 30;
const SMALL_EXCESS: i64 = 128 << 10;
/// Rebuilding more than this takes a decision by whoever runs the database.
const MAX_EXPECTED: i64 = 16 << 30;

/// The b-trees of the catalog's tables, with the size that a fresh one would have: per row a pointer and an aligned
/// tuple, on pages that are nine tenths full. A leftover is the invalid copy that an interrupted rebuild made.
const INDEXES: &str = "
    SELECT CAST(i.relname AS text), CAST(t.relname AS text), format('%I.%I', n.nspname, i.relname),
        format('%I.%I', n.nspname, t.relname), pg_relation_size(i.oid),
        CAST(block.size * (2 + ceil(greatest(i.reltuples, 0) * (4 + 8 * ceil((8 + tuple.width) / 8.0))
            / (0.9 * (block.size - 40)))) AS bigint),
        x.indisvalid, NOT x.indisvalid AND i.relname ~ '_cc(new|old)[0-9]*$', pg_has_role(t.relowner, 'USAGE')
    FROM pg_catalog.pg_index x
    JOIN pg_catalog.pg_class i ON i.oid = x.indexrelid
    JOIN pg_catalog.pg_class t ON t.oid = x.indrelid
    JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
    JOIN pg_catalog.pg_am am ON am.oid = i.relam AND am.amname = 'btree'
    CROSS JOIN (SELECT CAST(current_setting('block_size') AS bigint) AS size) AS block
    CROSS JOIN LATERAL (
        SELECT coalesce(sum(coalesce(s.avg_width, greatest(a.attlen, 8))), 8) AS width FROM pg_catalog.pg_attribute a
        LEFT JOIN pg_catalog.pg_stats s ON s.schemaname = n.nspname AND s.tablename = t.relname AND s.attname = a.attname
        WHERE a.attrelid = t.oid AND a.attnum = ANY (x.indkey)) AS tuple
    WHERE t.relname ~ '^hog(lake)?_'
      AND n.oid = (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = to_regclass('hog_catalog'))";

/// Whether a migration or a retirement holds its lock. A key's high half is the lock's `classid`.
const BUSY: &str = "
    SELECT 1 FROM pg_catalog.pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND CAST(classid AS bigint) IN (1215260492, 4740872)
      AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())";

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

struct Index {
    name: String,
    table: String,
    /// The two names as SQL, quoted by the server.
    sql_name: String,
    sql_table: String,
    size: i64,
    expected: i64,
    valid: bool,
    leftover: bool,
    owned: bool,
}

impl Index {
    fn all(store: &Store) -> Result<Vec<Self>> {
        let index = |row: &crate::store::Row| {
            Ok(Self {
                name: row.get(0)?,
                table: row.get(1)?,
                sql_name: row.get(2)?,
                sql_table: row.get(3)?,
                size: row.get::<Option<i64>>(4)?.unwrap_or_default(),
                expected: row.get(5)?,
                valid: row.get(6)?,
                leftover: row.get(7)?,
                owned: row.get(8)?,
            })
        };
        store.query(sql!(INDEXES))?.iter().map(index).collect()
    }

    fn excess(&self) -> i64 {
        self.size - self.expected
    }

    fn is_bloated(&self) -> bool {
        let by_factor = self.size / BLOAT_FACTOR >= self.expected && self.excess() >= SMALL_EXCESS;
        self.valid && (by_factor || self.excess() >= LARGE_EXCESS)
    }
}

pub fn reindex(run: Run) -> Result<Reindex> {
    run.recorded(Task::Reindex, || {
        let store = run.lake().store();
        run.lake().head_for_writing(&mut { store })?;
        let skipped = |reason| Ok(Reindex { skipped_reason: Some(reason), ..Reindex::default() });
        if store.dialect() == Dialect::Sqlite {
            return skipped("SQLite merges sparse index pages by itself");
        }
        let Some(_sole_rebuilder) = store.try_lock(Lock::REINDEX)? else {
            return skipped("another process is rebuilding an index");
        };
        if !store.query(sql!(BUSY))?.is_empty() {
            return skipped("a migration or a retirement is running");
        }
        rebuild_worst(run, store)
    })
}

fn rebuild_worst(run: Run, store: &Store) -> Result<Reindex> {
    let alone = |text: String| {
        run.engine.check_interrupt()?;
        store.run_outside_transaction(&Statement::script(text))
    };
    let (mut report, indexes) = (Reindex::default(), Index::all(store)?);
    for index in indexes.iter().filter(|index| index.leftover && index.owned) {
        alone(format!("DROP INDEX CONCURRENTLY IF EXISTS {}", index.sql_name))?;
        report.invalid_dropped += 1;
    }
    // The estimate is only as good as the row counts, which expiry can change faster than autovacuum looks.
    let large = indexes.iter().filter(|index| index.size >= SMALL_EXCESS && index.owned);
    for table in large.map(|index| &index.sql_table).collect::<std::collections::BTreeSet<_>>() {
        alone(format!("ANALYZE {table}"))?;
    }
    let mut indexes = Index::all(store)?;
    report.checked = indexes.len() as u64;
    indexes.retain(Index::is_bloated);
    report.over_threshold = indexes.len() as u64;
    let eligible = indexes.iter().filter(|index| index.owned && index.expected <= MAX_EXPECTED);
    let Some(worst) = eligible.max_by_key(|index| index.excess()) else {
        report.skipped_reason = Some(match indexes.iter().any(|index| index.owned) {
            _ if indexes.is_empty() => "no index is bloated",
            true => "the bloated indexes are too large to rebuild unattended",
            false => "only the owner of the catalog's tables may rebuild their indexes",
        });
        return Ok(report);
    };
    failpoint::hit("reindex.before_rebuild")?;
    let started = Instant::now();
    alone(format!("REINDEX INDEX CONCURRENTLY {}", worst.sql_name))?;
    failpoint::hit("reindex.after_rebuild")?;
    Ok(Reindex {
        index: Some(worst.name.clone()),
        table: Some(worst.table.clone()),
        expected_bytes: Some(worst.expected),
        before_bytes: Some(worst.size),
        duration_ms: started.elapsed().as_millis().try_into().ok(),
        after_bytes: Index::all(store)?.iter().find(|index| index.name == worst.name).map(|index| index.size),
        ..report
    })
}
