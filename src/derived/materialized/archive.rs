//! Writing the program archive: each distinct program once, and a row for each run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::view::View;
use crate::catalog::derived::programs;
pub use crate::catalog::derived::programs::{Operation, Outcome, Run};
use crate::catalog::{Batch, Catalog, Query};
use crate::clock::now;
use crate::engine::settings::PROGRAM_EXPORT_PATH;
use crate::engine::{Attached, Engine};
use crate::error::{Error, Result};
use crate::format::names;
use crate::lake::{self, CommitHook, HookWrites, Lake, Storage, failpoint, hook_writes};

#[derive(Debug, Clone)]
pub struct Program {
    pub statements: Arc<[String]>,
    /// The hash of the statements, each followed by a NUL.
    pub sha256: String,
}

impl Program {
    /// Adds the time that this takes to `run`.
    pub(super) fn new(run: &mut Run, statements: Vec<String>) -> Self {
        let started = Instant::now();
        let hash = statements.iter().fold(Sha256::new(), |hash, sql| hash.chain_update(sql).chain_update([0]));
        run.archive_micros += micros_since(started);
        Self { statements: statements.into(), sha256: hex::encode(hash.finalize()) }
    }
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
            started_at: now(),
            elapsed_micros: 0,
            archive_micros: 0,
        }
    }

    pub(super) fn micros_so_far(&self) -> i64 {
        (now() - self.started_at).max(0)
    }

    fn failed(self, outcome: Outcome, cause: &Error) -> Self {
        Self { outcome, error: Some(cause.message.replace('\0', "\\0")), ..self }
    }

    /// The rows of this run, and of its program unless that is `known` or among the `earlier` ones.
    fn inserts(&self, catalog: Catalog, program: &Program, known: Vec<(i64, String)>, earlier: &[String]) -> Query<()> {
        let (version, is_new) = version_of(program, known, earlier);
        let run = Self { program_version: Some(version), ..self.clone() };
        let stored = is_new
            .then(|| programs::insert(catalog, &run.version(), &program.statements, &program.sha256, run.started_at));
        stored.into_iter().chain([programs::insert_run(catalog, run)]).collect()
    }
}

pub(super) fn micros_since(start: Instant) -> i64 {
    i64::try_from(start.elapsed().as_micros()).unwrap_or(i64::MAX)
}

/// The version of `program`, and whether it is new, if those with the `earlier` hashes are archived before it.
fn version_of(program: &Program, mut known: Vec<(i64, String)>, earlier: &[String]) -> (i64, bool) {
    let mut archive = |hash: &String| match known.iter().rfind(|(_, other)| other == hash) {
        Some((version, _)) => (*version, false),
        None => {
            let version = known.last().map_or(1, |(latest, _)| latest.saturating_add(1));
            known.push((version, hash.clone()));
            (version, true)
        }
    };
    earlier.iter().for_each(|hash| _ = archive(hash));
    archive(&program.sha256)
}

/// What [`version_of`] needs of the archive.
fn look_up(catalog: Catalog, run: &Run, program: Option<&Program>, earlier: &[String]) -> Query<Vec<(i64, String)>> {
    programs::known(catalog, run, earlier.iter().chain(program.map(|it| &it.sha256)).cloned().collect())
}

/// A run that is archived by the commit of its rows.
pub(super) struct PendingRun {
    /// Its version is what the commit will give it, unless another run of the view is archived first.
    pub run: Run,
    pub program: Program,
    /// The hashes of the programs that this transaction ran before under the same key.
    earlier: Vec<String>,
    /// The file that it exported, to remove if it rolls back.
    exported: Option<(Arc<dyn Storage>, String)>,
    in_doubt: AtomicBool,
}

impl PendingRun {
    pub fn add(engine: &dyn Engine, lake: &Attached, mut run: Run, program: Program) -> Result<Arc<Self>> {
        let (started, catalog) = (Instant::now(), lake.lake().catalog());
        let has_same_key =
            |other: &Run| (&other.schema, &other.view, other.operation) == (&run.schema, &run.view, run.operation);
        let same_key = lake.txn.hooks::<Self>().into_iter().filter(|entry| has_same_key(&entry.run));
        let earlier: Vec<_> = same_key.map(|entry| entry.program.sha256.clone()).collect();
        let (version, _) =
            version_of(&program, catalog.read(look_up(catalog, &run, Some(&program), &earlier))?, &earlier);
        let exported = export(engine, &run, version, &program)?;
        run.program_version = Some(version);
        run.archive_micros += micros_since(started);
        run.elapsed_micros = run.micros_so_far();
        let entry = Arc::new(Self { run, program, earlier, exported, in_doubt: AtomicBool::new(false) });
        lake.txn.add_hook(entry.clone())?;
        Ok(entry)
    }
}

impl CommitHook for PendingRun {
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
        look_up(catalog, &self.run, Some(&self.program), &self.earlier).map(|known| {
            hook_writes(move |catalog, _| {
                failpoint::hit("archive.write")?;
                Ok(self.run.inserts(catalog, &self.program, known, &self.earlier))
            })
        })
    }

    fn finished(&self, outcome: lake::Outcome) {
        self.in_doubt.store(matches!(outcome, lake::Outcome::InDoubt(_)), Relaxed);
        if let (lake::Outcome::Abandoned, Some((storage, path))) = (outcome, &self.exported) {
            // A leftover file is harmless: its name identifies its content.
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
    let (schema, view) = (names::stored(&run.schema), names::stored(&run.view));
    let name = format!("{schema}.{view}.{}.v{version}.{:.8}.sql", run.operation.name(), program.sha256);
    let path = format!("{}/{name}", folder.trim_end_matches('/'));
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

/// Does nothing if the run has a row. Under the commit lock, a commit that carries that row has either committed or
/// never will.
fn store_attempt(lake: &Lake, run: &Run, program: Option<&Program>) -> Result<()> {
    failpoint::hit("archive.attempt")?;
    let (catalog, (mut tx, _)) = (lake.catalog(), lake.lock_commits()?);
    let (known, is_stored) = (look_up(catalog, run, program, &[]), programs::has_run(catalog, run.id)).run(&mut tx)?;
    let rows = match program {
        _ if is_stored => return Ok(()),
        Some(program) => run.inserts(catalog, program, known, &[]),
        None => programs::insert_run(catalog, run.clone()),
    };
    rows.commit(tx)?.into_result()
}

/// The runs whose commit got no reply, at a time when the catalog was unreachable.
#[derive(Default)]
struct InDoubt(Mutex<Vec<(Run, Program)>>);

/// As [`record_failure`], for the runs of a transaction whose commit failed or got no reply.
pub(super) fn record_failed_commit(lake: &Attached, entries: &[Arc<PendingRun>], cause: Error) -> Error {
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

/// Archives the in-doubt runs that did not commit as attempts. A run that did commit already has its row, written with
/// the receipt.
pub(super) fn resolve_in_doubt(lake: &Attached) -> Result<()> {
    for (run, program) in in_doubt(lake) {
        store_attempt(lake.lake(), &Run { outcome: Outcome::Attempted, ..run.clone() }, Some(&program))?;
        lake.lake().local::<InDoubt>().0.lock().retain(|(other, _)| other.id != run.id);
    }
    Ok(())
}
