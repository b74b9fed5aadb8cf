//! The program archive: each distinct program of a materialized view once, and a row for each run.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use crate::catalog::record::{record, sql, text_enum, time};
use crate::catalog::{Catalog, Query};
use crate::cells;
use crate::format::SnapshotId;
use crate::store::{Cell, Statement};

const TABLE: &str = "hoglake_program";

text_enum! {
    pub enum Operation {
        Create = "create",
        Refresh = "refresh",
    } else Refresh
}

text_enum! {
    pub enum Outcome {
        Committed = "committed",
        Attempted = "attempted",
        /// The catalog stopped answering during the commit. It is never stored: only the process that ran the refresh
        /// knows of it.
        Unknown = "unknown",
    } else Attempted
}

record! {
    /// Identifies one stored program.
    #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Version in p {
        pub schema: String = "p.schema_name",
        pub view: String = "p.view_name",
        pub operation: Operation,
        pub number: i64 = "coalesce(p.version, 0)",
    }
}

impl Version {
    /// The parameters for [`OF_VERSION`].
    fn key(&self, catalog: Catalog) -> Vec<Cell> {
        cells![catalog, &self.schema, &self.view, self.operation, self.number]
    }
}

const OF_VERSION: &str =
    "WHERE catalog_id = $1 AND schema_name = $2 AND view_name = $3 AND operation = $4 AND version = $5";

record! {
    #[derive(Debug, Clone)]
    pub struct Summary in p {
        pub statement_count: i64,
        pub sha256: String,
        pub created_at: i64,
    }
}

record! {
    /// One execution of a program. A run that failed to compile has no program, strategy or parameters.
    #[derive(Debug, Clone)]
    pub struct Run in p {
        pub id: Uuid = "p.refresh_id",
        pub schema: String = "p.schema_name",
        pub view: String = "p.view_name",
        pub operation: Operation,
        pub program_version: Option<i64> = "p.version",
        pub strategy: Option<String>,
        /// Why it was not incremental.
        pub reason: Option<String>,
        pub from: Option<SnapshotId> = "p.from_snapshot",
        pub to: Option<SnapshotId> = "p.to_snapshot",
        pub outcome: Outcome,
        pub error: Option<String>,
        pub started_at: i64,
        pub elapsed_micros: i64,
        pub archive_micros: i64,
    }
}

impl Run {
    pub fn version(&self) -> Version {
        let number = self.program_version.unwrap_or_default();
        Version { schema: self.schema.clone(), view: self.view.clone(), operation: self.operation, number }
    }
}

/// The number and the hash of some programs for the view and operation of `run`: the latest, and those with `hashes`.
pub fn known(catalog: Catalog, run: &Run, hashes: Vec<String>) -> Query<Vec<(i64, String)>> {
    let series =
        "FROM hoglake_program WHERE catalog_id = $1 AND schema_name = $2 AND view_name = $3 AND operation = $4";
    let text = format!(
        "SELECT version, sha256 {series} AND (sha256 {{in $5}} OR version = (SELECT max(version) {series})) ORDER BY version"
    );
    Query::all(sql!(text, catalog, &run.schema, &run.view, run.operation, hashes))
}

pub fn insert(catalog: Catalog, version: &Version, statements: &[String], sha256: &str, created_at: i64) -> Query<()> {
    let row = |rest: Vec<Cell>| [version.key(catalog), rest].concat();
    let count = i64::try_from(statements.len()).unwrap_or(i64::MAX);
    Query::execute_all([
        Statement::new(
            "INSERT INTO hoglake_program (catalog_id, schema_name, view_name, operation, version, statement_count,
                 sha256, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            row(cells![count, sha256, time(created_at)]),
        ),
        Statement::insert(
            "hoglake_program_statement",
            &["catalog_id", "schema_name", "view_name", "operation", "version", "ordinal", "sql_text"],
            statements.iter().zip(1_i64..).map(|(sql, at)| row(cells![at, sql])),
        ),
    ])
}

pub fn insert_run(catalog: Catalog, run: Run) -> Query<()> {
    Query::execute(sql!(
        "INSERT INTO hoglake_program_run (catalog_id, schema_name, view_name, operation, refresh_id, version, strategy,
             reason, from_snapshot, to_snapshot, outcome, error, started_at, elapsed_micros, archive_micros)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)",
        catalog,
        run.schema,
        run.view,
        run.operation,
        run.id,
        run.program_version,
        run.strategy,
        run.reason,
        run.from,
        run.to,
        run.outcome,
        run.error,
        time(run.started_at),
        run.elapsed_micros,
        run.archive_micros
    ))
}

pub fn has_run(catalog: Catalog, id: Uuid) -> Query<bool> {
    Query::exists(sql!("SELECT 1 FROM hoglake_program_run WHERE catalog_id = $1 AND refresh_id = $2", catalog, id))
}

/// The columns of a [`Version`], and then `columns`.
fn by_version(catalog: Catalog, columns: &str, table: &str, tail: &str) -> Statement {
    sql!(format!("SELECT {}, {columns} FROM {table} p WHERE p.catalog_id = $1 {tail}", Version::COLUMNS), catalog)
}

pub fn all(catalog: Catalog) -> Query<BTreeMap<Version, Summary>> {
    catalog.if_table(TABLE, Query::collect(by_version(catalog, Summary::COLUMNS, TABLE, "")))
}

/// Each program's statements, in the order that they ran.
pub fn statements(catalog: Catalog) -> Query<HashMap<Version, Vec<String>>> {
    catalog.if_table(
        TABLE,
        Query::grouped(by_version(catalog, "p.sql_text", "hoglake_program_statement", "ORDER BY p.ordinal")),
    )
}

pub fn runs(catalog: Catalog) -> Query<Vec<Run>> {
    let text = format!("SELECT {} FROM hoglake_program_run p WHERE p.catalog_id = $1", Run::COLUMNS);
    catalog.if_table(TABLE, Query::all(sql!(text, catalog)))
}

/// When each program last started to run.
pub fn last_runs(catalog: Catalog) -> Query<BTreeMap<Version, i64>> {
    let grouping = "GROUP BY p.schema_name, p.view_name, p.operation, p.version";
    catalog.if_table(TABLE, Query::collect(by_version(catalog, "max(p.started_at)", "hoglake_program_run", grouping)))
}

/// With its statements and its runs.
pub fn delete(catalog: Catalog, version: &Version) -> Query<()> {
    Query::execute(Statement::new(format!("DELETE FROM {TABLE} {OF_VERSION}"), version.key(catalog)))
}

pub fn delete_runs(catalog: Catalog, started_before: i64) -> Query<()> {
    Query::execute(sql!(
        "DELETE FROM hoglake_program_run WHERE catalog_id = $1 AND started_at < $2",
        catalog,
        time(started_before)
    ))
}
