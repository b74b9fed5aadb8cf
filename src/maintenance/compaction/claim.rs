//! Leases on groups of files, in `hog_compaction_claim`, so that processes do not do the same work.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::plan::Group;
use crate::catalog::maintenance::compaction::{self, ClaimKey, Staleness};
use crate::catalog::maintenance::removals;
use crate::catalog::{Batch, Lock, Query};
use crate::error;
use crate::error::{Error, Result};
use crate::format::{FileId, SnapshotId, TableId};
use crate::lake::{Lake, Partition};

/// Short, as it is renewed: this is how long the groups of a process that died stay blocked.
const LEASE_MICROS: i64 = 60_000_000;
const RENEW_EVERY: Duration = Duration::from_secs(15);
/// The service plans from older listings, and relies on a finished group's claim to learn that it is done.
const KEPT_FOR_SERVICE_MICROS: i64 = 600_000_000;

/// The holder of one run's claims. It renews them, and the run's staging tickets, until it is dropped.
pub(super) struct Claimant {
    pub lake: Arc<Lake>,
    id: Uuid,
    /// The ids of the tickets that are open.
    pub tickets: Arc<Mutex<HashSet<i64>>>,
    _stops_renewal: Sender<()>,
}

pub(super) struct Claim {
    pub claimant: Arc<Claimant>,
    key: ClaimKey,
}

pub(super) enum ClaimResult {
    Won(Claim),
    /// Another process is working on some of the files.
    Taken,
    Stale(Staleness),
}

impl Claimant {
    pub fn start(lake: &Arc<Lake>) -> Result<Arc<Self>> {
        let (id, tickets) = (Uuid::new_v4(), Arc::new(Mutex::new(HashSet::new())));
        let (stop, stopped) = mpsc::channel();
        let (watched, open) = (Arc::downgrade(lake), tickets.clone());
        let renew = move || {
            while stopped.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
                let (Some(lake), open) = (watched.upgrade(), open.lock().iter().copied().collect()) else { return };
                // A lease that expires costs at worst some work, as the commit checks its inputs anyway.
                let _ = lake.catalog().write(
                    &[],
                    compaction::renew(lake.catalog(), id, LEASE_MICROS).then(removals::renew_tickets(open)),
                );
            }
        };
        let spawned = std::thread::Builder::new().name("hoglake-lease".to_owned()).spawn(renew);
        spawned.map_err(|cause| error!(Io, "cannot start the thread that renews compaction's claims: {cause}"))?;
        Ok(Arc::new(Self { lake: lake.clone(), id, tickets, _stops_renewal: stop }))
    }

    /// Claims `group`, which was planned at `planned`, unless it overlaps a live claim or its files have changed.
    pub fn claim(self: &Arc<Self>, table: TableId, group: &Group, planned: SnapshotId) -> Result<ClaimResult> {
        let (catalog, mut ids) = (self.lake.catalog(), group.committed_ids());
        ids.sort_unstable();
        let key = ClaimKey { table, group: group_key(group.partition.as_deref(), &ids), claimant: self.id };
        let reservation = format!("bucket:{}", group_key(group.partition.as_deref(), &[]));

        let mut tx = catalog.begin(&[Lock::CompactionPlan]);
        // The files are read after the claims: a claim that is gone by then has either committed, which the files show,
        // or failed.
        let (live, staleness) =
            (compaction::live_claims(catalog, table), compaction::staleness(catalog, &ids, planned)).run(&mut tx)?;
        if let Some(staleness) = staleness {
            return Ok(ClaimResult::Stale(staleness));
        }
        let is_ours = |id: &i64| ids.binary_search(&FileId(*id)).is_ok();
        if live.iter().any(|claim| claim.group == reservation || claim.files.iter().any(is_ours)) {
            return Ok(ClaimResult::Taken);
        }
        compaction::claim(catalog, &key, &ids, LEASE_MICROS).commit(tx)?.into_result()?;
        Ok(ClaimResult::Won(Claim { claimant: self.clone(), key }))
    }
}

impl Claim {
    /// Ends the claim of a group that has replaced the files `inputs`.
    pub fn release(&self, inputs: &[FileId]) -> Query<()> {
        let lake = &self.claimant.lake;
        match inputs.is_empty() || !lake.beside_service() {
            true => compaction::release(lake.catalog(), &self.key),
            false => compaction::extend(lake.catalog(), &self.key, inputs, KEPT_FOR_SERVICE_MICROS),
        }
    }
}

/// The format's key for a group, which every compactor computes identically. `ids` ascend.
fn group_key(partition: Option<&Partition>, ids: &[FileId]) -> String {
    let mut tokens = match partition {
        Some(partition) => vec![format!("spec={}", partition.spec.id), format!("values={}", partition.values.len())],
        None => vec!["spec=none".to_owned(), "values=-1".to_owned()],
    };
    let values = partition.iter().flat_map(|partition| &partition.values);
    tokens.extend(values.map(|value| value.as_ref().map_or_else(|| "null:".to_owned(), |value| format!("v:{value}"))));
    tokens.extend(ids.iter().map(|id| format!("f{id}")));
    let mut hash = Sha256::new();
    tokens.iter().for_each(|token| hash.update(format!("{}:{token}", token.len())));
    hex::encode(hash.finalize())
}

pub(super) fn stale_error(staleness: Staleness, table: &str) -> Error {
    let what = if staleness == Staleness::Ended { "compacted or truncated" } else { "deleted rows of" };
    error!(
        Conflict,
        "conflict on table \"{table}\": another transaction {what} the files being compacted; compact again"
    )
}
