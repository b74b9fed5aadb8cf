//! What a group leaves in the catalog beside its files: staging tickets, its claim, and dedup marks.
//!
//! An output gets a ticket in the removal queue before its first byte is written. The commit that registers the file
//! settles the ticket, so a file is always either the table's or cleanup's.

use parking_lot::Mutex;

use super::claim::{Claim, Staleness};
use super::dedup;
use crate::error::Result;
use crate::format::{FileId, SnapshotId};
use crate::lake::{CommitContext, CommitHook, Lake, Outcome, failpoint};
use crate::store::{Rows, Statement};
use crate::{bail, cells};

/// Rides on the commit of one group, from the moment that it is claimed.
pub(super) struct Settlement {
    claim: Claim,
    table_name: String,
    tickets: Mutex<Vec<Ticket>>,
    pub terms: Mutex<Terms>,
}

#[derive(Clone)]
struct Ticket {
    id: i64,
    path: String,
}

/// What the group's work has come to.
#[derive(Default)]
pub(super) struct Terms {
    /// Files that decided which rows lose, and the snapshot since which they must not have changed.
    pub witnesses: Option<(Vec<i64>, SnapshotId)>,
    pub retired: Vec<i64>,
    /// The new files, by their provisional ids and paths.
    pub outputs: Vec<(FileId, String)>,
    /// The rule under which the outputs, and these files that stay, hold no duplicates.
    pub deduped: Option<(String, Vec<i64>)>,
}

impl Settlement {
    pub fn new(claim: Claim, table_name: &str) -> Self {
        Self { claim, table_name: table_name.to_owned(), tickets: Mutex::default(), terms: Mutex::default() }
    }

    fn lake(&self) -> &Lake {
        &self.claim.claimant.lake
    }

    pub fn open_ticket(&self, path: &str) -> Result<()> {
        let rows = self.lake().store().write(&[], &[self.queue(path).suffix("RETURNING removal_id")])?;
        let id = rows.into_iter().next().unwrap_or_default().one()?.get(0)?;
        self.tickets.lock().push(Ticket { id, path: path.to_owned() });
        self.claim.claimant.tickets.lock().insert(id);
        failpoint::hit("compaction.after_ticket")
    }

    fn queue(&self, path: &str) -> Statement {
        Statement::new(
            "INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason, scheduled_at)
             VALUES ($1, $2, 'data', 'compaction_staging', {now})",
            cells![self.lake().catalog_id(), self.lake().stored_path(path)],
        )
    }

    fn ticket_ids(&self) -> Vec<i64> {
        self.tickets.lock().iter().map(|ticket| ticket.id).collect()
    }

    /// Frees the claim. The rollback has tried to remove the outputs; any that is still there is left to cleanup.
    fn abandon(&self) -> Result<()> {
        let (mut statements, mut gone) = (vec![self.claim.release(&[])], Vec::new());
        for Ticket { id, path } in self.tickets.lock().clone() {
            if self.lake().storage().size(&path) == Ok(None) {
                gone.push(id);
                continue;
            }
            // Cleanup may have used up the ticket before the file was complete.
            statements.push(Statement::new(
                "INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason, scheduled_at)
                 SELECT catalog_id, path, file_kind, reason, {now} FROM hog_file_removal
                 WHERE removal_id = $1 AND (drained_at IS NOT NULL OR claimed_by IS NOT NULL)",
                cells![id],
            ));
        }
        statements.push(settle(gone, "absent"));
        self.lake().store().write(&[], &statements).map(drop)
    }
}

fn settle(tickets: Vec<i64>, outcome: &str) -> Statement {
    Statement::new(
        "UPDATE hog_file_removal SET drained_at = {now}, drained_outcome = $2
         WHERE removal_id {in $1} AND drained_at IS NULL AND claimed_by IS NULL",
        cells![tickets, outcome],
    )
}

impl CommitHook for Settlement {
    fn reads(&self) -> Vec<Statement> {
        let untouched = Statement::new(
            "SELECT removal_id FROM hog_file_removal
             WHERE removal_id {in $1} AND drained_at IS NULL AND claimed_by IS NULL AND attempts = 0
             ORDER BY removal_id {for_update}",
            cells![self.ticket_ids()],
        );
        let terms = self.terms.lock();
        let witnesses =
            terms.witnesses.iter().map(|(ids, since)| Staleness::query(self.lake().catalog_id(), ids, *since));
        [untouched].into_iter().chain(witnesses).collect()
    }

    fn writes(&self, read: &[Rows], commit: &CommitContext) -> Result<Vec<Statement>> {
        let (terms, tickets, name) = (self.terms.lock(), self.tickets.lock(), &self.table_name);
        if read.first().map(|untouched| untouched.len()) != Some(tickets.len()) {
            bail!(
                Conflict,
                "conflict on table \"{name}\": cleanup took a file that was being compacted; compact again"
            );
        }
        if let (Some((ids, _)), Some(rows)) = (&terms.witnesses, read.get(1))
            && let Some(staleness) = Staleness::read(rows, ids.len())?
        {
            return Err(staleness.to_error(name));
        }
        // A later DROP or TRUNCATE in the same transaction discards the outputs.
        let outputs: Vec<_> =
            terms.outputs.iter().filter_map(|(id, path)| Some((commit.file_id(*id)?, path))).collect();
        let registered = tickets.iter().filter(|ticket| outputs.iter().any(|(_, path)| **path == ticket.path));
        let mut statements = vec![settle(registered.map(|ticket| ticket.id).collect(), "registered")];
        if let Some((rule, kept)) = &terms.deduped {
            let files = outputs.iter().map(|(id, _)| id.0).chain(kept.iter().copied()).collect();
            statements.push(dedup::unmark(commit.catalog_id, &terms.retired));
            statements.push(dedup::mark(commit.catalog_id, files, rule));
        }
        statements.push(self.claim.release(&terms.retired));
        Ok(statements)
    }

    fn finished(&self, outcome: Outcome) {
        let ids = self.ticket_ids();
        self.claim.claimant.tickets.lock().retain(|open| !ids.contains(open));
        if outcome == Outcome::Abandoned {
            // If the catalog cannot be reached, the lease lapses and cleanup drains the tickets.
            let _ = self.abandon();
        }
    }
}
