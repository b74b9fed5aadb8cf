//! What the commit of one group writes beside its files: it closes the staging tickets, releases the claim, and marks
//! the files that hold no duplicates.
//!
//! An output gets a ticket in the removal queue before its first byte is written. The commit that registers the file
//! closes the ticket, so a file is always either in the table or queued for cleanup.

use std::sync::Arc;

use parking_lot::Mutex;

use super::claim::{Claim, stale_error};
use crate::bail;
use crate::catalog::maintenance::compaction::{self, Staleness};
use crate::catalog::maintenance::removals;
use crate::catalog::{Batch, Catalog, Query, distinct};
use crate::error::Result;
use crate::format::{FileId, SnapshotId};
use crate::lake::{CommitContext, CommitHook, HookWrites, Lake, Outcome, failpoint, hook_writes};

/// Added to the transaction as soon as the group is claimed.
pub(super) struct GroupHook {
    claim: Claim,
    table_name: String,
    tickets: Mutex<Vec<Ticket>>,
    pub result: Mutex<GroupResult>,
}

#[derive(Clone)]
struct Ticket {
    id: i64,
    path: String,
}

/// The input files, output files and dedup marks to commit.
#[derive(Default)]
pub(super) struct GroupResult {
    /// The files that were compared to find duplicates, and the snapshot since which they must not have changed.
    pub compared: Option<(Vec<FileId>, SnapshotId)>,
    pub inputs: Vec<FileId>,
    /// The new files, by their provisional ids and paths.
    pub outputs: Vec<(FileId, String)>,
    /// The rule under which the outputs, and these files that stay, hold no duplicates.
    pub deduped: Option<(String, Vec<FileId>)>,
}

impl GroupHook {
    pub fn new(claim: Claim, table_name: &str) -> Self {
        Self { claim, table_name: table_name.to_owned(), tickets: Mutex::default(), result: Mutex::default() }
    }

    fn lake(&self) -> &Lake {
        &self.claim.claimant.lake
    }

    pub fn open_ticket(&self, path: &str) -> Result<()> {
        let catalog = self.lake().catalog();
        let id = catalog.write(&[], removals::open_ticket(catalog, self.lake().stored_path(path)))?;
        self.tickets.lock().push(Ticket { id, path: path.to_owned() });
        self.claim.claimant.tickets.lock().insert(id);
        failpoint::hit("compaction.after_ticket")
    }

    fn ticket_ids(&self) -> Vec<i64> {
        self.tickets.lock().iter().map(|ticket| ticket.id).collect()
    }

    /// Releases the claim. The rollback has tried to remove the outputs; any that is still there is left to cleanup.
    fn abandon(&self) -> Result<()> {
        let tickets = self.tickets.lock().clone().into_iter();
        let (gone, left): (Vec<_>, Vec<_>) = tickets.partition(|it| self.lake().storage().size(&it.path) == Ok(None));
        // Cleanup may have processed a ticket before its file was complete.
        let reopened = left.iter().map(|ticket| removals::reopen_ticket(ticket.id)).collect();
        let closed = removals::close_tickets(gone.iter().map(|ticket| ticket.id).collect(), removals::Outcome::Absent);
        self.lake().catalog().write(&[], self.claim.release(&[]).then(reopened).then(closed))
    }

    fn writes(&self, untouched: usize, staleness: Option<Staleness>, commit: &CommitContext) -> Result<Query<()>> {
        let (result, tickets, name) = (self.result.lock(), self.tickets.lock(), &self.table_name);
        if untouched != tickets.len() {
            bail!(
                Conflict,
                "conflict on table \"{name}\": cleanup removed a file that compaction was writing; compact again"
            );
        }
        if let Some(staleness) = staleness {
            return Err(stale_error(staleness, name));
        }
        // A later DROP or TRUNCATE in the same transaction discards the outputs.
        let outputs: Vec<_> =
            result.outputs.iter().filter_map(|(id, path)| Some((commit.file_id(*id)?, path))).collect();
        let registered = tickets.iter().filter(|ticket| outputs.iter().any(|(_, path)| **path == ticket.path));
        let mut writes =
            removals::close_tickets(registered.map(|ticket| ticket.id).collect(), removals::Outcome::Registered);
        if let Some((rule, kept)) = &result.deduped {
            let catalog = self.lake().catalog();
            let files: Vec<_> = outputs.iter().map(|(id, _)| *id).chain(kept.iter().copied()).collect();
            writes = writes.then(distinct::mark_files(catalog, &files, rule, commit.snapshot));
        }
        Ok(writes.then(self.claim.release(&result.inputs)))
    }
}

impl CommitHook for GroupHook {
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
        let staleness =
            self.result.lock().compared.as_ref().map(|(files, since)| compaction::staleness(catalog, files, *since));
        (removals::lock_untouched_tickets(self.ticket_ids()), staleness).into_query().map(|(untouched, staleness)| {
            hook_writes(move |_, commit| self.writes(untouched.len(), staleness.flatten(), commit))
        })
    }

    fn finished(&self, outcome: Outcome) {
        let ids = self.ticket_ids();
        self.claim.claimant.tickets.lock().retain(|open| !ids.contains(open));
        if outcome == Outcome::Abandoned {
            // If the catalog cannot be reached, the claim expires and cleanup removes the files of the tickets.
            let _ = self.abandon();
        }
    }
}
