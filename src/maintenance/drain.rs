//! Draining the removal queue: claim rows, check that nothing needs their files, remove those, and release the rows.
//!
//! No catalog transaction is open while files are removed. A commit refuses a path for as long as its row is
//! undrained, so a file found unreferenced after the claim stays so.

use std::collections::{BTreeMap, HashMap, HashSet};

use parking_lot::Mutex;
use uuid::Uuid;

use super::cleanup_report::Cleanup;
use super::places::DataPath;
use super::queue::QueueTx;
use super::run::{Budget, Run, sample};
use crate::catalog::maintenance::removals::{self, Due, Outcome, Release, Removal};
use crate::catalog::{Lock, LockGuard, inline};
use crate::clock::SECOND;
use crate::error::{ErrorKind, Result};
use crate::lake::{Lake, failpoint};
use crate::{error, parallel};

const BATCH: usize = 500;
/// After this long, a claim is assumed to belong to a dead worker.
const LEASE: i64 = 900 * SECOND;

/// The name prefix for the claims of a run that holds [`Lock::Removal`]. That lock ends with its process, so whoever
/// has it knows that other such claims belong to a dead worker, and need not wait for their lease.
const SOLE: &str = "hoglake-sole-";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum RemovalOutcome {
    Removed,
    Missing,
    Referenced,
    Refused,
    Failed,
    /// The run ended before it reached this entry.
    Untouched,
}

struct QueuedFile {
    id: i64,
    path: String,
    outcome: RemovalOutcome,
}

struct Drainer<'a> {
    run: Run<'a>,
    due: &'a Due,
    dry_run: bool,
    place: DataPath<'a>,
    /// The name on this run's claims, with the lock if it got it. Set by the first claim.
    identity: Option<(String, Option<LockGuard>)>,
}

pub fn drain(run: Run, due: &Due, dry_run: bool, budget: &mut Budget, report: &mut Cleanup) -> Result<()> {
    let mut drainer = Drainer { run, due, dry_run, place: DataPath::of(run.lake())?, identity: None };
    // New rows come first, so that those which can never be drained do not use up every run.
    for retries in [false, true] {
        let mut after = 0;
        loop {
            let mut entries = drainer.find(retries, after)?;
            let Some(last) = entries.last().map(|entry| entry.id) else { break };
            if !budget.allows_batch()? {
                return Ok(());
            }
            after = last;
            if !dry_run {
                drainer.claim(&mut entries)?;
            }
            let outcome = drainer.remove(&mut entries, report);
            if !dry_run {
                drainer.release(&entries, report)?;
            }
            outcome?;
        }
    }
    Ok(())
}

impl Drainer<'_> {
    fn find(&self, retries: bool, after: i64) -> Result<Vec<QueuedFile>> {
        let catalog = self.run.catalog();
        let rows = catalog.read(removals::due(catalog, self.due, retries, after, BATCH))?;
        Ok(rows
            .into_iter()
            .map(|Removal { id, path }| QueuedFile { id, path, outcome: RemovalOutcome::Untouched })
            .collect())
    }

    /// Keeps only the `entries` that it claimed.
    fn claim(&mut self, entries: &mut Vec<QueuedFile>) -> Result<()> {
        let catalog = self.run.catalog();
        let (name, lock) = match &mut self.identity {
            Some(identity) => identity,
            unset => {
                let lock = catalog.try_lock(Lock::Removal)?;
                unset.insert((format!("{}{}", if lock.is_some() { SOLE } else { "hoglake-" }, Uuid::new_v4()), lock))
            }
        };
        let ids = entries.iter().map(|entry| entry.id).collect();
        failpoint::hit("cleanup.before_claim")?;
        let claimed = catalog.write(&[], removals::claim(catalog, ids, name, LEASE, lock.is_some().then_some(SOLE)))?;
        entries.retain(|entry| claimed.contains(&entry.id));
        failpoint::hit("cleanup.after_claim")
    }

    /// Sets the outcome of each entry that it reaches.
    fn remove(&self, entries: &mut [QueuedFile], report: &mut Cleanup) -> Result<()> {
        let paths: Vec<_> = entries.iter().map(|entry| entry.path.as_str()).collect();
        let referenced = self.place.referenced(&mut self.run.catalog(), &paths)?;
        let places: Vec<_> =
            paths.iter().map(|it| self.place.removable(it).filter(|_| !referenced.contains(*it))).collect();
        // Two entries may name one file.
        let files = places.iter().zip(&paths).filter_map(|(place, stored)| Some((place.as_deref()?, *stored)));
        let files: BTreeMap<_, _> = files.collect();
        let removed = Mutex::new(BTreeMap::new());
        let outcome = self.remove_files(files, &removed);
        let removed = removed.into_inner();
        for (place, result) in &removed {
            match result {
                Ok(true) => report.paths.push((*place).to_owned()),
                Ok(false) => {}
                Err(cause) => sample(&mut report.errors, format!("cannot remove {place}: {cause}")),
            }
            report.objects_removed += u64::from(*result == Ok(true));
        }
        let removed: HashMap<_, _> = removed.into_iter().map(|(place, result)| (place.to_owned(), result)).collect();
        for (entry, place) in entries.iter_mut().zip(&places) {
            let (outcome, count) = match place.as_ref().map(|place| removed.get(place)) {
                None if referenced.contains(&entry.path) => (RemovalOutcome::Referenced, &mut report.still_referenced),
                None => (RemovalOutcome::Refused, &mut report.refused),
                Some(Some(Ok(true))) => (RemovalOutcome::Removed, &mut report.removed),
                Some(Some(Ok(false))) => (RemovalOutcome::Missing, &mut report.missing),
                Some(Some(Err(_))) => (RemovalOutcome::Failed, &mut report.failed),
                Some(None) => continue,
            };
            entry.outcome = outcome;
            *count += 1;
        }
        outcome
    }

    /// `files` leads from where each is to its stored path. `removed` gets whether it was there, or why it stays.
    fn remove_files<'f>(
        &self,
        files: BTreeMap<&'f str, &str>,
        removed: &Mutex<BTreeMap<&'f str, Result<bool>>>,
    ) -> Result<()> {
        let (run, dry_run, lake) = (self.run, self.dry_run, self.run.lake());
        let inline = self.remove_inline(files.values().map(|stored| (*stored).to_owned()).collect())?;
        let (inline, stored): (Vec<_>, Vec<_>) = files.into_iter().partition(|(_, stored)| inline.contains(*stored));
        removed.lock().extend(inline.into_iter().map(|(place, _)| (place, Ok(true))));
        let remove_all = |files: &[(&'f str, &str)]| {
            parallel::map(files, lake.storage().width(lake.data_path()), |(place, _)| {
                run.engine.check_interrupt()?;
                let result = remove_stored(lake, place, dry_run)?;
                removed.lock().insert(place, result);
                Ok(())
            })
        };
        let (first, second) = stored.split_at(stored.len() / 2);
        remove_all(first)?;
        failpoint::hit("cleanup.halfway")?;
        remove_all(second).map(drop)
    }

    /// Returns those of the stored `paths` that were inline.
    fn remove_inline(&self, paths: Vec<String>) -> Result<HashSet<String>> {
        let found =
            self.run.catalog().read(inline::among(self.run.catalog(), paths))?.into_iter().map(|(path, _)| path);
        if self.dry_run || found.len() == 0 {
            return Ok(found.collect());
        }
        let mut locked = QueueTx::begin(self.run.lake())?;
        let ended = locked.end_inline(found.collect(), self.due.released_at)?;
        locked.commit("cleanup.inline").map(|()| ended)
    }

    /// Writes only where the claim is still ours.
    fn release(&self, entries: &[QueuedFile], report: &mut Cleanup) -> Result<()> {
        let Some((name, _)) = self.identity.as_ref().filter(|_| !entries.is_empty()) else { return Ok(()) };
        let release = |fates: &[RemovalOutcome], release| {
            let ids = entries.iter().filter(|entry| fates.contains(&entry.outcome)).map(|entry| entry.id);
            removals::release(ids.collect(), name, release)
        };
        let releases = vec![
            release(&[RemovalOutcome::Removed], Release::Done(Outcome::Deleted)),
            release(&[RemovalOutcome::Missing], Release::Done(Outcome::Absent)),
            release(&[RemovalOutcome::Referenced, RemovalOutcome::Refused, RemovalOutcome::Failed], Release::Tried),
            release(&[RemovalOutcome::Untouched], Release::Untried),
        ];
        failpoint::hit("cleanup.before_settle")?;
        let released: u64 = self.run.catalog().write(&[], releases)?.iter().sum();
        report.settled_elsewhere += (entries.len() as u64).saturating_sub(released);
        failpoint::hit("cleanup.after_settle")
    }
}

/// The outer error ends the run, and the inner one concerns this file.
fn remove_stored(lake: &Lake, path: &str, dry_run: bool) -> Result<Result<bool>> {
    let storage = lake.storage();
    if !dry_run && let Some(obstacle) = lake.ownership().removal_obstacle()? {
        return Ok(Err(error!(Permission, "{obstacle}")));
    }
    let removed = match dry_run {
        true => storage.size(path).map(|size| size.is_some()),
        // A file system may also answer `false` for a file that it refused to delete.
        false => storage.remove(path).and_then(|removed| match removed || storage.size(path)?.is_none() {
            true => Ok(removed),
            false => Err(error!(Io, "the file still exists after it was deleted")),
        }),
    };
    match removed {
        Err(cause) if cause.kind == ErrorKind::Interrupted => Err(cause),
        removed => Ok(removed),
    }
}
