//! Leases on groups of files, in `hog_compaction_claim`, so that processes do not do the same work.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::plan::Group;
use crate::error::Result;
use crate::format::{SnapshotId, TableId};
use crate::lake::{Lake, Partition};
use crate::store::{Lock, Rows, Statement};
use crate::{cells, error};

/// Short, as it is renewed: this is how long the groups of a process that died stay blocked.
const LEASE_MICROS: i64 = 60_000_000;
const RENEW_EVERY: Duration = Duration::from_secs(15);
/// The service plans from older listings, and counts on a finished group's claim to tell it so.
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
    table: TableId,
    key: String,
}

pub(super) enum Claiming {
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
                // A lease that lapses costs at worst some work, as the commit checks its inputs anyway.
                let _ = lake.store().write(&[], &renewal(lake.catalog_id(), id, open));
            }
        };
        let spawned = std::thread::Builder::new().name("hoglake-lease".to_owned()).spawn(renew);
        spawned.map_err(|cause| error!(Io, "cannot start the thread that renews compaction's claims: {cause}"))?;
        Ok(Arc::new(Self { lake: lake.clone(), id, tickets, _stops_renewal: stop }))
    }

    /// Claims `group`, which was planned at `planned`, unless it overlaps a live claim or its files have changed.
    pub fn claim(self: &Arc<Self>, table: TableId, group: &Group, planned: SnapshotId) -> Result<Claiming> {
        let (catalog, mut ids) = (self.lake.catalog_id(), group.committed_ids());
        ids.sort_unstable();
        let key = group_key(group.partition.as_deref(), &ids);
        let reservation = format!("bucket:{}", group_key(group.partition.as_deref(), &[]));

        let mut tx = self.lake.store().begin(&[Lock::compaction_plan(catalog)]);
        let live = tx.query(Statement::new(
            "SELECT group_key, input_file_ids FROM hog_compaction_claim
             WHERE catalog_id = $1 AND table_id = $2 AND expires_at > {now}",
            cells![catalog, table.0],
        ))?;
        // Read after the claims: a claim that is gone by then has either committed, which this sees, or failed.
        if let Some(staleness) = Staleness::read(&tx.query(Staleness::query(catalog, &ids, planned))?, ids.len())? {
            return Ok(Claiming::Stale(staleness));
        }
        for row in &live {
            let (held_key, held) = (row.get::<String>(0)?, row.get::<Vec<i64>>(1)?);
            if held_key == reservation || held.iter().any(|id| ids.binary_search(id).is_ok()) {
                return Ok(Claiming::Taken);
            }
        }
        let insert = Statement::new(
            "INSERT INTO hog_compaction_claim
                 (catalog_id, table_id, group_key, input_file_ids, claimant, claimed_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, {now}, {now} + {micros $6})
             ON CONFLICT (catalog_id, table_id, group_key) DO UPDATE SET input_file_ids = excluded.input_file_ids,
                 claimant = excluded.claimant, claimed_at = excluded.claimed_at, expires_at = excluded.expires_at",
            cells![catalog, table.0, &key, ids, self.id, LEASE_MICROS],
        );
        tx.commit(&[insert])?.into_result()?;
        Ok(Claiming::Won(Claim { claimant: self.clone(), table, key }))
    }
}

impl Claim {
    /// Ends the claim of a group that retired the files `retired`.
    pub fn release(&self, retired: &[i64]) -> Statement {
        const OURS: &str = "WHERE catalog_id = $1 AND table_id = $2 AND group_key = $3 AND claimant = $4";
        let lake = &self.claimant.lake;
        let mut values = cells![lake.catalog_id(), self.table.0, &self.key, self.claimant.id];
        if retired.is_empty() || !lake.beside_service() {
            return Statement::new(format!("DELETE FROM hog_compaction_claim {OURS}"), values);
        }
        values.extend(cells![retired, KEPT_FOR_SERVICE_MICROS]);
        let keep = "UPDATE hog_compaction_claim SET input_file_ids = $5, expires_at = {now} + {micros $6}";
        Statement::new(format!("{keep} {OURS}"), values)
    }
}

/// Rows that a commit has locked are skipped: it is settling them, and waiting for several could deadlock.
fn renewal(catalog: i64, claimant: Uuid, tickets: Vec<i64>) -> [Statement; 2] {
    [
        Statement::new(
            "UPDATE hog_compaction_claim SET expires_at = {now} + {micros $3}
             WHERE catalog_id = $1 AND (table_id, group_key) IN (
                 SELECT table_id, group_key FROM hog_compaction_claim WHERE catalog_id = $1 AND claimant = $2
                 AND expires_at > {now} AND expires_at < {now} + {micros $3} {skip_locked})",
            cells![catalog, claimant, LEASE_MICROS],
        ),
        Statement::new(
            "UPDATE hog_file_removal SET scheduled_at = {now} WHERE removal_id IN (
                 SELECT removal_id FROM hog_file_removal WHERE removal_id {in $1} AND drained_at IS NULL {skip_locked})",
            cells![tickets],
        ),
    ]
}

/// The format's key for a group, which every compactor computes alike. `ids` ascend.
fn group_key(partition: Option<&Partition>, ids: &[i64]) -> String {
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

/// How files have changed since they were listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Staleness {
    Ended,
    DeletedFrom,
}

impl Staleness {
    /// Asks the files' rows and not the change log, which expiry may have cut.
    pub fn query(catalog: i64, ids: &[i64], since: SnapshotId) -> Statement {
        Statement::new(
            "SELECT count(*), count(d.data_file_id) FROM hog_data_file f
             LEFT JOIN hog_delete_file d ON d.catalog_id = f.catalog_id AND d.data_file_id = f.data_file_id
                 AND d.end_snapshot IS NULL AND d.begin_snapshot > $3
             WHERE f.catalog_id = $1 AND f.data_file_id {in $2} AND f.end_snapshot IS NULL",
            cells![catalog, ids, since.0],
        )
    }

    pub fn read(rows: &Rows, file_count: usize) -> Result<Option<Self>> {
        let (live, deleted_from): (usize, usize) = (rows.one()?.get(0)?, rows.one()?.get(1)?);
        Ok(if live < file_count { Some(Self::Ended) } else { (deleted_from > 0).then_some(Self::DeletedFrom) })
    }

    pub fn to_error(self, table: &str) -> crate::error::Error {
        let what = if self == Self::Ended { "compacted or truncated" } else { "deleted rows of" };
        error!(
            Conflict,
            "conflict on table \"{table}\": another transaction {what} the files being compacted; compact again"
        )
    }
}
