//! Reading and pruning the program archive. A transaction sees its own runs as if they had committed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::archive::{self, Entry, Operation, Outcome, Run};
use super::state::{Writes, is_installed};
use crate::cells;
use crate::engine::Attached;
use crate::error::Result;
use crate::format::SnapshotId;
use crate::store::{Cell, Row, Rows, Statement};

/// Names one stored program.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub schema: String,
    pub view: String,
    pub operation: Operation,
    pub number: i64,
}

impl Version {
    fn read(row: &Row) -> Result<Self> {
        let number = row.get::<Option<i64>>(3)?.unwrap_or_default();
        let operation = if row.get::<String>(2)? == "create" { Operation::Create } else { Operation::Refresh };
        Ok(Self { schema: row.get(0)?, view: row.get(1)?, operation, number })
    }

    fn of(run: &Run) -> Self {
        let number = run.program_version.unwrap_or_default();
        Self { schema: run.schema.clone(), view: run.view.clone(), operation: run.operation, number }
    }
}

#[derive(Debug, Clone)]
pub struct Summary {
    pub statement_count: i64,
    pub sha256: String,
    pub created_at: i64,
}

/// The lake's rows of an archive table: the columns of a [`Version`], then `columns`.
fn select(lake: &Attached, columns: &str, table: &str, tail: &str) -> Result<Rows> {
    if !is_installed(lake)? {
        return Ok(Rows::default());
    }
    let sql = format!(
        "SELECT schema_name, view_name, operation, version, {columns} FROM {table} WHERE catalog_id = $1 {tail}"
    );
    lake.lake().store().query(Statement::new(sql, cells![lake.lake().catalog_id()]))
}

fn stored_programs(lake: &Attached) -> Result<BTreeMap<Version, Summary>> {
    let read = |row: &Row| {
        Ok((
            Version::read(row)?,
            Summary { statement_count: row.get(4)?, sha256: row.get(5)?, created_at: row.get(6)? },
        ))
    };
    select(lake, "statement_count, sha256, created_at", "hoglake_program", "")?.iter().map(read).collect()
}

pub fn programs(lake: &Attached) -> Result<BTreeMap<Version, Summary>> {
    let mut programs = stored_programs(lake)?;
    for entry in lake.txn.hooks::<Entry>() {
        programs.entry(Version::of(&entry.run)).or_insert_with(|| Summary {
            statement_count: i64::try_from(entry.program.statements.len()).unwrap_or(i64::MAX),
            sha256: entry.program.sha256.clone(),
            created_at: entry.run.started_at,
        });
    }
    Ok(programs)
}

/// Each program's statements, in the order that they ran.
pub fn statements(lake: &Attached) -> Result<BTreeMap<Version, Vec<String>>> {
    let mut programs: BTreeMap<Version, Vec<String>> = BTreeMap::new();
    for row in &select(lake, "sql_text", "hoglake_program_statement", "ORDER BY ordinal")? {
        programs.entry(Version::read(row)?).or_default().push(row.get(4)?);
    }
    for entry in lake.txn.hooks::<Entry>() {
        programs.entry(Version::of(&entry.run)).or_insert_with(|| entry.program.statements.to_vec());
    }
    Ok(programs)
}

/// Oldest first.
pub fn runs(lake: &Attached) -> Result<Vec<Run>> {
    let columns = "refresh_id, strategy, reason, from_snapshot, to_snapshot, outcome, error, started_at, elapsed_micros, \
                   archive_micros";
    let read = |row: &Row| {
        let Version { schema, view, operation, .. } = Version::read(row)?;
        Ok(Run {
            schema,
            view,
            operation,
            program_version: row.get(3)?,
            id: row.get(4)?,
            strategy: row.get(5)?,
            reason: row.get(6)?,
            from: row.get::<Option<i64>>(7)?.map(SnapshotId),
            to: row.get::<Option<i64>>(8)?.map(SnapshotId),
            outcome: if row.get::<String>(9)? == "committed" { Outcome::Committed } else { Outcome::Attempted },
            error: row.get(10)?,
            started_at: row.get(11)?,
            elapsed_micros: row.get(12)?,
            archive_micros: row.get(13)?,
        })
    };
    let mut runs: Vec<_> = select(lake, columns, "hoglake_program_run", "")?.iter().map(read).collect::<Result<_>>()?;
    let stored: HashSet<_> = runs.iter().map(|run| run.id).collect();
    runs.extend(archive::in_doubt(lake).into_iter().map(|(run, _)| run).filter(|run| !stored.contains(&run.id)));
    runs.extend(lake.txn.hooks::<Entry>().iter().map(|entry| entry.run.clone()));
    runs.sort_by_key(|run| (run.started_at, run.id));
    Ok(runs)
}

/// Makes the commit remove, with their runs, the superseded programs that last ran before `older_than`, and returns
/// them. With `all_runs`, the earlier runs of the programs that stay go too.
pub fn prune(lake: &Attached, older_than: i64, all_runs: bool) -> Result<BTreeMap<Version, Summary>> {
    let catalog = lake.lake().catalog_id();
    let mut programs = stored_programs(lake)?;
    let grouping = "GROUP BY schema_name, view_name, operation, version";
    let mut last_run = BTreeMap::new();
    for row in &select(lake, "max(started_at)", "hoglake_program_run", grouping)? {
        last_run.insert(Version::read(row)?, row.get::<i64>(4)?);
    }
    let line = |version: &Version| (version.schema.clone(), version.view.clone(), version.operation.name());
    let latest: HashMap<_, _> = programs.keys().map(|version| (line(version), version.number)).collect();
    programs.retain(|version, summary| {
        latest.get(&line(version)) != Some(&version.number)
            && *last_run.get(version).unwrap_or(&summary.created_at) < older_than
    });
    let mut deletes: Vec<_> = programs
        .keys()
        .map(|version| {
            Statement::new(
                "DELETE FROM hoglake_program
                 WHERE catalog_id = $1 AND schema_name = $2 AND view_name = $3 AND operation = $4 AND version = $5",
                cells![
                    catalog,
                    version.schema.as_str(),
                    version.view.as_str(),
                    version.operation.name(),
                    version.number
                ],
            )
        })
        .collect();
    if let Some(newest) = last_run.values().max().filter(|_| all_runs) {
        // An infinite timestamp is outside what the catalog can hold.
        let cutoff = Cell::Time(older_than.min(newest.saturating_add(1)).max(0));
        let sql = "DELETE FROM hoglake_program_run WHERE catalog_id = $1 AND started_at < $2";
        deletes.push(Statement::new(sql, cells![catalog, cutoff]));
    }
    if !deletes.is_empty() {
        lake.txn.add_hook(Arc::new(Writes(deletes)))?;
    }
    Ok(programs)
}
