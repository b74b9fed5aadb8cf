//! Draining the removal queue: claim rows, check that nothing needs their files, remove those, and release the rows.
//!
//! No catalog transaction is open while files are removed. A commit refuses a path for as long as its row is
//! undrained, so a file found unreferenced after the claim stays so.

use std::collections::HashMap;

use uuid::Uuid;

use super::cleanup_report::Cleanup;
use super::places::DataPath;
use super::run::{Budget, Run, sample};
use crate::catalog::maintenance::removals::{self, Due, Outcome, Release, Removal};
use crate::catalog::{Lock, LockGuard};
use crate::clock::SECOND;
use crate::error::{ErrorKind, Result};
use crate::lake::failpoint;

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
        let lake = self.run.lake();
        let paths: Vec<_> = entries.iter().map(|entry| entry.path.as_str()).collect();
        let referenced = self.place.referenced(&mut lake.catalog(), &paths)?;
        let (mut handled, halfway) = (HashMap::new(), entries.len() / 2);
        for (position, entry) in entries.iter_mut().enumerate() {
            self.run.engine.check_interrupt()?;
            if position == halfway {
                failpoint::hit("cleanup.halfway")?;
            }
            entry.outcome = match self.place.removable(&entry.path) {
                _ if referenced.contains(&entry.path) => RemovalOutcome::Referenced,
                None => RemovalOutcome::Refused,
                Some(real) => match handled.get(&real) {
                    Some(outcome) => *outcome,
                    None => {
                        let outcome = self.remove_file(&real, report)?;
                        *handled.entry(real).or_insert(outcome)
                    }
                },
            };
            match entry.outcome {
                RemovalOutcome::Removed => report.removed += 1,
                RemovalOutcome::Missing => report.missing += 1,
                RemovalOutcome::Referenced => report.still_referenced += 1,
                RemovalOutcome::Refused => report.refused += 1,
                RemovalOutcome::Failed | RemovalOutcome::Untouched => report.failed += 1,
            }
        }
        Ok(())
    }

    fn remove_file(&self, path: &str, report: &mut Cleanup) -> Result<RemovalOutcome> {
        let storage = self.run.lake().storage();
        if !self.dry_run
            && let Some(obstacle) = self.run.lake().ownership().removal_obstacle()?
        {
            sample(&mut report.errors, format!("cannot remove {path}: {obstacle}"));
            return Ok(RemovalOutcome::Failed);
        }
        let removed = match self.dry_run {
            true => storage.size(path).map(|size| size.is_some()),
            // A file system may also answer `false` for a file that it refused to delete.
            false => storage.remove(path).and_then(|removed| match removed || storage.size(path)?.is_none() {
                true => Ok(removed),
                false => Err(crate::error!(Io, "the file still exists after it was deleted")),
            }),
        };
        match removed {
            Ok(true) => {
                report.objects_removed += 1;
                report.paths.push(path.to_owned());
                Ok(RemovalOutcome::Removed)
            }
            Ok(false) => Ok(RemovalOutcome::Missing),
            Err(cause) if cause.kind == ErrorKind::Interrupted => Err(cause),
            Err(cause) => {
                sample(&mut report.errors, format!("cannot remove {path}: {cause}"));
                Ok(RemovalOutcome::Failed)
            }
        }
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
