//! Writing the program archive: each distinct program once, and a row for each run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::view::View;
use crate::cells;
use crate::engine::settings::PROGRAM_EXPORT_PATH;
use crate::engine::{Attached, Engine};
use crate::error::{Error, Result};
use crate::format::SnapshotId;
use crate::lake::{self, CommitContext, CommitHook, Lake, Storage, failpoint};
use crate::store::{Cell, Lock, Rows, Statement};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Create,
    Refresh,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Refresh => "refresh",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Committed,
    Attempted,
    /// The catalog stopped answering during the commit. Only the process that ran it knows, until [`settle`].
    Unknown,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Committed => "committed",
            Self::Attempted => "attempted",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Program {
    pub statements: Arc<[String]>,
    /// Of the statements, each followed by a NUL.
    pub sha256: String,
}

impl Program {
    /// Charges its own time to `run`.
    pub(super) fn new(run: &mut Run, statements: Vec<String>) -> Self {
        let started = Instant::now();
        let hash = statements.iter().fold(Sha256::new(), |hash, sql| hash.chain_update(sql).chain_update([0]));
        run.archive_micros += micros_since(started);
        Self { statements: statements.into(), sha256: hex::encode(hash.finalize()) }
    }
}

/// One execution of a program. A run that failed to compile has no program, strategy or parameters.
#[derive(Debug, Clone)]
pub struct Run {
    pub id: Uuid,
    pub schema: String,
    pub view: String,
    pub operation: Operation,
    pub program_version: Option<i64>,
    pub strategy: Option<String>,
    /// Why it was not incremental.
    pub reason: Option<String>,
    pub from: Option<SnapshotId>,
    pub to: Option<SnapshotId>,
    pub outcome: Outcome,
    pub error: Option<String>,
    pub started_at: i64,
    pub elapsed_micros: i64,
    pub archive_micros: i64,
}

impl Run {
    pub(super) fn start(view: &View, operation: Operation) -> Self {
        Self {
            id: Uuid::now_v7(),
            schema: view.schema.clone(),
            view: view.table.name.clone(),
            operation,
            program_version: None,
            strategy: None,
            reason: None,
            from: None,
            to: None,
            outcome: Outcome::Committed,
            error: None,
            started_at: chrono::Utc::now().timestamp_micros(),
            elapsed_micros: 0,
            archive_micros: 0,
        }
    }

    pub(super) fn micros_so_far(&self) -> i64 {
        (chrono::Utc::now().timestamp_micros() - self.started_at).max(0)
    }

    fn failed(self, outcome: Outcome, cause: &Error) -> Self {
        Self { outcome, error: Some(cause.message.replace('\0', "\\0")), ..self }
    }

    /// The first columns of every archive table.
    fn key(&self, catalog: i64) -> Vec<Cell> {
        cells![catalog, self.schema.as_str(), self.view.as_str(), self.operation.name()]
    }

    fn latest_program(&self, catalog: i64) -> Statement {
        Statement::new(
            "SELECT version, sha256 FROM hoglake_program
             WHERE catalog_id = $1 AND schema_name = $2 AND view_name = $3 AND operation = $4 ORDER BY version DESC LIMIT 1",
            self.key(catalog),
        )
    }

    fn insert(&self, catalog: i64) -> Statement {
        let rest = cells![
            self.id,
            self.program_version,
            self.strategy.as_deref(),
            self.reason.as_deref(),
            self.from.map(|from| from.0),
            self.to.map(|to| to.0),
            self.outcome.name(),
            self.error.as_deref(),
            Cell::Time(self.started_at),
            self.elapsed_micros,
            self.archive_micros
        ];
        Statement::new(
            "INSERT INTO hoglake_program_run (catalog_id, schema_name, view_name, operation, refresh_id, version, strategy,
                 reason, from_snapshot, to_snapshot, outcome, error, started_at, elapsed_micros, archive_micros)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)",
            self.key(catalog).into_iter().chain(rest).collect::<Vec<_>>(),
        )
    }

    /// The rows of this run, and of its program unless that is the `latest` stored or the last of `earlier`.
    fn inserts(&self, catalog: i64, program: &Program, latest: &[Rows], earlier: &[String]) -> Result<Vec<Statement>> {
        let (version, is_new) = version_of(program, latest, earlier)?;
        let mut statements = Vec::new();
        if is_new {
            let row = |rest: Vec<Cell>| [self.key(catalog), vec![version.into()], rest].concat();
            let count = i64::try_from(program.statements.len()).unwrap_or(i64::MAX);
            statements.push(Statement::new(
                "INSERT INTO hoglake_program (catalog_id, schema_name, view_name, operation, version, statement_count,
                     sha256, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
                row(vec![count.into(), program.sha256.as_str().into(), Cell::Time(self.started_at)]),
            ));
            statements.push(Statement::insert(
                "hoglake_program_statement",
                &["catalog_id", "schema_name", "view_name", "operation", "version", "ordinal", "sql_text"],
                program.statements.iter().zip(1_i64..).map(|(sql, at)| row(vec![at.into(), sql.as_str().into()])),
            ));
        }
        statements.push(Self { program_version: Some(version), ..self.clone() }.insert(catalog));
        Ok(statements)
    }
}

pub(super) fn micros_since(start: Instant) -> i64 {
    i64::try_from(start.elapsed().as_micros()).unwrap_or(i64::MAX)
}

/// The version that `program` gets after the `latest` stored one and those with the `earlier` hashes, and whether it is new.
fn version_of(program: &Program, latest: &[Rows], earlier: &[String]) -> Result<(i64, bool)> {
    let stored = latest.first().and_then(|rows| rows.first());
    let (mut version, mut hash): (i64, String) = match stored {
        Some(row) => (row.get(0)?, row.get(1)?),
        None => (0, String::new()),
    };
    let mut is_new = false;
    for next in earlier.iter().chain([&program.sha256]) {
        is_new = *next != hash;
        version = version.saturating_add(is_new.into());
        hash.clone_from(next);
    }
    Ok((version, is_new))
}

/// A run that is archived by the commit of its rows.
pub(super) struct Entry {
    catalog: i64,
    /// Its version is what the commit will give it, unless another run of the view is archived first.
    pub run: Run,
    pub program: Program,
    /// The hashes of the programs that this transaction ran before under the same key.
    earlier: Vec<String>,
    /// The file that it exported, to remove if it rolls back.
    exported: Option<(Arc<dyn Storage>, String)>,
    in_doubt: AtomicBool,
}

impl Entry {
    pub fn add(engine: &dyn Engine, lake: &Attached, mut run: Run, program: Program) -> Result<Arc<Self>> {
        let (started, catalog) = (Instant::now(), lake.lake().catalog_id());
        let same_key = lake.txn.hooks::<Self>().into_iter().filter(|entry| entry.run.key(0) == run.key(0));
        let earlier: Vec<_> = same_key.map(|entry| entry.program.sha256.clone()).collect();
        let latest = lake.lake().store().read(&[run.latest_program(catalog)])?;
        let (version, _) = version_of(&program, &latest, &earlier)?;
        let exported = export(engine, &run, version, &program)?;
        run.program_version = Some(version);
        run.archive_micros += micros_since(started);
        run.elapsed_micros = run.micros_so_far();
        let entry = Arc::new(Self { catalog, run, program, earlier, exported, in_doubt: AtomicBool::new(false) });
        lake.txn.add_hook(entry.clone())?;
        Ok(entry)
    }
}

impl CommitHook for Entry {
    fn reads(&self) -> Vec<Statement> {
        vec![self.run.latest_program(self.catalog)]
    }

    fn writes(&self, read: &[Rows], _: &CommitContext) -> Result<Vec<Statement>> {
        failpoint::hit("archive.write")?;
        self.run.inserts(self.catalog, &self.program, read, &self.earlier)
    }

    fn finished(&self, outcome: lake::Outcome) {
        self.in_doubt.store(matches!(outcome, lake::Outcome::InDoubt(_)), Relaxed);
        if let (lake::Outcome::Abandoned, Some((storage, path))) = (outcome, &self.exported) {
            // A file that stays does no harm: its name tells its content.
            drop(storage.remove(path));
        }
    }
}

/// Writes the program to the export folder, if there is one and the file is not there yet. Returns what it wrote.
fn export(
    engine: &dyn Engine,
    run: &Run,
    version: i64,
    program: &Program,
) -> Result<Option<(Arc<dyn Storage>, String)>> {
    let setting = PROGRAM_EXPORT_PATH.value(engine)?;
    let Some(folder) = setting.as_text().filter(|folder| !folder.is_empty()) else { return Ok(None) };
    // Schema and view names obey the format's rule, unless the catalog is damaged.
    let name = format!("{}.{}.{}.v{version}.{:.8}.sql", run.schema, run.view, run.operation.name(), program.sha256);
    let path = format!("{}/{}", folder.trim_end_matches('/'), name.replace(['/', '\\'], "_"));
    let storage = engine.storage();
    let write = || {
        storage.check_access(&path)?;
        if storage.size(&path)?.is_some() {
            return Ok(false);
        }
        storage.create_dirs(folder)?;
        let text: String = program.statements.iter().map(|sql| format!("{sql};\n")).collect();
        storage.write(&path, text.as_bytes()).map(|()| true)
    };
    let written = write().map_err(|cause: Error| cause.context("cannot write to hoglake_program_export_path"))?;
    Ok(written.then_some((storage, path)))
}

/// Archives a run that rolled back, in a transaction of its own. Returns `cause`, which says so if that fails too.
pub(super) fn record_failure(lake: &Attached, mut run: Run, program: Option<Program>, cause: Error) -> Error {
    run.elapsed_micros = run.micros_so_far();
    match store_attempt(lake.lake(), &run.failed(Outcome::Attempted, &cause), program.as_ref()) {
        Ok(()) => cause,
        Err(second) => unrecorded(cause, &second),
    }
}

fn unrecorded(cause: Error, second: &Error) -> Error {
    let detail = if *second == cause { String::new() } else { format!(": {second}") };
    Error::new(cause.kind, format!("{cause} (the attempt could not be archived either{detail})"))
}

/// Does nothing if the run has a row. Under the commit lock, a commit that carries that row has landed or never will.
fn store_attempt(lake: &Lake, run: &Run, program: Option<&Program>) -> Result<()> {
    failpoint::hit("archive.attempt")?;
    let catalog = lake.catalog_id();
    let mut tx = lake.store().begin(&[Lock::commit(catalog)]);
    lake.head_for_writing(&mut tx)?;
    let stored = "SELECT 1 FROM hoglake_program_run WHERE catalog_id = $1 AND refresh_id = $2";
    let mut read = tx.run(&[run.latest_program(catalog), Statement::new(stored, cells![catalog, run.id])])?;
    if read.pop().is_some_and(|rows| !rows.is_empty()) {
        return Ok(());
    }
    let statements = match program {
        Some(program) => run.inserts(catalog, program, &read, &[])?,
        None => vec![run.insert(catalog)],
    };
    tx.commit(&statements)?.into_result().map(drop)
}

/// The runs whose commit got no reply, at a time when the catalog could not be asked or told anything.
#[derive(Default)]
struct InDoubt(Mutex<Vec<(Run, Program)>>);

/// As [`record_failure`], for the runs of a transaction whose commit failed or got no reply.
pub(super) fn record_failed_commit(lake: &Attached, entries: &[Arc<Entry>], cause: Error) -> Error {
    for entry in entries {
        if entry.in_doubt.load(Relaxed) {
            let run = entry.run.clone().failed(Outcome::Unknown, &cause);
            lake.lake().local::<InDoubt>().0.lock().push((run, entry.program.clone()));
        } else if let Err(second) =
            store_attempt(lake.lake(), &entry.run.clone().failed(Outcome::Attempted, &cause), Some(&entry.program))
        {
            return unrecorded(cause, &second);
        }
    }
    cause
}

pub(super) fn in_doubt(lake: &Attached) -> Vec<(Run, Program)> {
    lake.lake().local::<InDoubt>().0.lock().clone()
}

/// Archives as attempts those runs in doubt that did not land. One that did has had its row since, beside the receipt.
pub(super) fn settle(lake: &Attached) -> Result<()> {
    for (run, program) in in_doubt(lake) {
        store_attempt(lake.lake(), &Run { outcome: Outcome::Attempted, ..run.clone() }, Some(&program))?;
        lake.lake().local::<InDoubt>().0.lock().retain(|(other, _)| other.id != run.id);
    }
    Ok(())
}
