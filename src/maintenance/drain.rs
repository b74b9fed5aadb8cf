//! Draining the removal queue: claim rows, check that nothing needs their files, remove those, settle the rows.
//!
//! No catalog transaction is open while files are removed. A commit refuses a path for as long as its row is
//! undrained, so a file found unreferenced after the claim stays so.

use std::collections::HashMap;

use uuid::Uuid;

use super::cleanup::Cleanup;
use super::places::DataPath;
use super::run::{Budget, HOUR, Run, SECOND, sample, time};
use crate::cells;
use crate::error::{ErrorKind, Result};
use crate::lake::failpoint;
use crate::lake::query::sql;
use crate::store::{Lock, LockGuard, Statement};

const BATCH: usize = 500;
/// After this long, a claim counts as left by a worker that died.
const LEASE: i64 = 900 * SECOND;
/// A compaction queues its output before it writes it, and gets this long to commit.
const STAGING_WAIT: i64 = HOUR;

/// A lock of ours beside the format's, held for a whole drain. It ends with its process, so whoever has it knows that
/// claims marked [`SOLE`] are a dead worker's, and need not wait for their lease.
const LOCK_CLASS: i32 = 4_740_901;
const SOLE: &str = "hoglake-sole-";

/// Which rows of the queue to take.
#[derive(Debug, Clone)]
pub struct Due {
    /// The catalog's clock when the run began.
    pub now: i64,
    pub queued_before: i64,
    /// For rows that were kept or failed before.
    pub tried_before: i64,
    /// These rows and no others.
    pub only: Option<Vec<i64>>,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Removed,
    Missing,
    Referenced,
    Refused,
    Failed,
    /// The run ended before its turn.
    Untouched,
}

struct Entry {
    id: i64,
    path: String,
    fate: Fate,
}

struct Drainer<'a> {
    run: Run<'a>,
    due: &'a Due,
    place: DataPath<'a>,
    /// The name on this run's claims, with the lock if it got it. Set by the first claim.
    identity: Option<(String, Option<LockGuard>)>,
}

pub fn drain(run: Run, due: &Due, budget: &mut Budget, report: &mut Cleanup) -> Result<()> {
    let mut drainer = Drainer { run, due, place: DataPath::of(run.lake())?, identity: None };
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
            if !due.dry_run {
                drainer.claim(&mut entries)?;
            }
            let outcome = drainer.remove(&mut entries, report);
            if !due.dry_run {
                drainer.settle(&entries, report)?;
            }
            outcome?;
        }
    }
    Ok(())
}

impl Drainer<'_> {
    fn find(&self, retries: bool, after: i64) -> Result<Vec<Entry>> {
        let Due { now, queued_before, tried_before, only, .. } = self.due;
        let mut values = cells![
            self.run.catalog(),
            after,
            time(*queued_before),
            time(now - STAGING_WAIT),
            time(*tried_before),
            retries
        ];
        values.extend(only.clone().map(Into::into));
        let text = format!(
            "SELECT removal_id, path FROM hog_file_removal
             WHERE catalog_id = $1 AND drained_at IS NULL AND removal_id > $2 AND scheduled_at <= $3
               AND (reason <> 'compaction_staging' OR scheduled_at <= $4)
               AND (last_attempt_at IS NULL OR last_attempt_at < $5) AND (attempts > 0) = $6 {}
             ORDER BY removal_id LIMIT {BATCH}",
            if only.is_some() { "AND removal_id {in $7}" } else { "" }
        );
        let rows = self.run.lake().store().query(Statement::new(text, values))?;
        rows.iter().map(|row| Ok(Entry { id: row.get(0)?, path: row.get(1)?, fate: Fate::Untouched })).collect()
    }

    /// Leaves in `entries` those that it got.
    fn claim(&mut self, entries: &mut Vec<Entry>) -> Result<()> {
        let (store, catalog) = (self.run.lake().store(), self.run.catalog());
        let (name, lock) = match &mut self.identity {
            Some(identity) => identity,
            unset => {
                let lock = store.try_lock(Lock::new(LOCK_CLASS, catalog))?;
                unset.insert((format!("{}{}", if lock.is_some() { SOLE } else { "hoglake-" }, Uuid::new_v4()), lock))
            }
        };
        let claim = sql!(
            "UPDATE hog_file_removal SET claimed_at = {now}, claimed_by = $3 WHERE removal_id IN (
                SELECT removal_id FROM hog_file_removal WHERE catalog_id = $1 AND removal_id {in $2} AND drained_at IS NULL
                AND (claimed_at IS NULL OR claimed_at < {now} - {micros $4} OR claimed_by LIKE $5) {skip_locked})
             RETURNING removal_id",
            catalog,
            entries.iter().map(|entry| entry.id).collect::<Vec<_>>(),
            name.as_str(),
            LEASE,
            lock.is_some().then(|| format!("{SOLE}%"))
        );
        failpoint::hit("cleanup.before_claim")?;
        let claimed: Vec<i64> = store.write(&[], &[claim])?.pop().unwrap_or_default().column(0)?;
        entries.retain(|entry| claimed.contains(&entry.id));
        failpoint::hit("cleanup.after_claim")
    }

    /// Sets the fate of each entry that it gets to.
    fn remove(&self, entries: &mut [Entry], report: &mut Cleanup) -> Result<()> {
        let lake = self.run.lake();
        let paths: Vec<_> = entries.iter().map(|entry| entry.path.as_str()).collect();
        let referenced = self.place.referenced(&mut lake.store(), &paths)?;
        let (mut handled, halfway) = (HashMap::new(), entries.len() / 2);
        for (position, entry) in entries.iter_mut().enumerate() {
            self.run.engine.check_interrupt()?;
            if position == halfway {
                failpoint::hit("cleanup.halfway")?;
            }
            entry.fate = match self.place.removable(&entry.path) {
                _ if referenced.contains(&entry.path) => Fate::Referenced,
                None => Fate::Refused,
                Some(real) => match handled.get(&real) {
                    Some(fate) => *fate,
                    None => {
                        let fate = self.remove_file(&real, report)?;
                        *handled.entry(real).or_insert(fate)
                    }
                },
            };
            match entry.fate {
                Fate::Removed => report.removed += 1,
                Fate::Missing => report.missing += 1,
                Fate::Referenced => report.still_referenced += 1,
                Fate::Refused => report.refused += 1,
                Fate::Failed | Fate::Untouched => report.failed += 1,
            }
        }
        Ok(())
    }

    fn remove_file(&self, path: &str, report: &mut Cleanup) -> Result<Fate> {
        let storage = self.run.lake().storage();
        if !self.due.dry_run
            && let Some(obstacle) = self.run.lake().removal_obstacle()?
        {
            sample(&mut report.errors, format!("cannot remove {path}: {obstacle}"));
            return Ok(Fate::Failed);
        }
        let removed = match self.due.dry_run {
            true => storage.size(path).map(|size| size.is_some()),
            // A file system may also answer `false` for a file that it would not let go of.
            false => storage.remove(path).and_then(|removed| match removed || storage.size(path)?.is_none() {
                true => Ok(removed),
                false => Err(crate::error!(Io, "the file system kept it")),
            }),
        };
        match removed {
            Ok(true) => {
                report.objects_removed += 1;
                report.paths.push(path.to_owned());
                Ok(Fate::Removed)
            }
            Ok(false) => Ok(Fate::Missing),
            Err(cause) if cause.kind == ErrorKind::Interrupted => Err(cause),
            Err(cause) => {
                sample(&mut report.errors, format!("cannot remove {path}: {cause}"));
                Ok(Fate::Failed)
            }
        }
    }

    /// Writes only where the claim is still ours.
    fn settle(&self, entries: &[Entry], report: &mut Cleanup) -> Result<()> {
        const UNCLAIM: &str = "claimed_at = NULL, claimed_by = NULL";
        let Some((name, _)) = self.identity.as_ref().filter(|_| !entries.is_empty()) else { return Ok(()) };
        let update = |fates: &[Fate], assignments: &str| {
            let ids: Vec<_> =
                entries.iter().filter(|entry| fates.contains(&entry.fate)).map(|entry| entry.id).collect();
            let text = format!(
                "UPDATE hog_file_removal SET {assignments} WHERE removal_id {{in $1}} AND claimed_by = $2 AND drained_at IS NULL"
            );
            sql!(text, ids, name)
        };
        let statements = [
            update(&[Fate::Removed], "drained_at = {now}, drained_outcome = 'deleted'"),
            update(&[Fate::Missing], "drained_at = {now}, drained_outcome = 'absent'"),
            update(
                &[Fate::Referenced, Fate::Refused, Fate::Failed],
                &format!("attempts = attempts + 1, last_attempt_at = {{now}}, {UNCLAIM}"),
            ),
            update(&[Fate::Untouched], UNCLAIM),
        ];
        failpoint::hit("cleanup.before_settle")?;
        let settled: u64 = self.run.lake().store().write(&[], &statements)?.iter().map(|rows| rows.affected()).sum();
        report.settled_elsewhere += (entries.len() as u64).saturating_sub(settled);
        failpoint::hit("cleanup.after_settle")
    }
}
