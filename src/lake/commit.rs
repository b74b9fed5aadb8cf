//! The commit protocol: files first, then one short metadata transaction under the commit lock.
//!
//! `docs/transactions.md` gives the steps and the invariants.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::allocation::Allocation;
use super::change_log::Topic;
use super::conflict::{Landed, check_names, check_table};
use super::file_set::FileSet;
use super::head::State;
use super::hook::{HookWrites, Outcome};
use super::lineage::Anchor;
use super::pending::{CommitInfo, Pending, TableChange};
use super::query::{Results, sql};
use super::snapshot_rows::{NewVector, SnapshotRows};
use super::storage::sync_files;
use super::{Lake, Role, Transaction, failpoint, offsets, rebase};
use crate::catalog::receipts::{self, Receipt};
use crate::catalog::{Batch, Query};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{FileId, SnapshotId, TableId};
use crate::store::{CommitOutcome, Lock, Rows, Site, WriteTx};
use crate::{bail, error, interrupt};

/// An overtaken delete lets go of the lock this many times to rewrite its vectors. Then it keeps the lock while it
/// does, so that it cannot be overtaken forever.
const POLITE_ATTEMPTS: usize = 1;

/// The pauses between attempts to learn whether a commit without a reply landed.
const SETTLE_PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// Idempotency keys are stored as version 5 UUIDs in this namespace.
const KEY_NAMESPACE: Uuid = Uuid::from_u128(0x686f_676c_616b_45b1_9d0c_5f3a_7c21_e64d);

/// The first byte of our receipts' fingerprints. The service's is 1.
const FINGERPRINT_KIND: u8 = b'h';

/// How a commit that was not refused ended.
enum Ending {
    Landed(Option<SnapshotId>),
    /// Its idempotency key had been committed, as this snapshot.
    Repeated(SnapshotId),
    InDoubt(Error),
}

impl Transaction {
    /// Whether the idempotency key has been committed with the same payload. If so this transaction commits nothing,
    /// even if cleanup purges the receipt first: the caller may have skipped part of its work.
    pub fn is_replay(&self) -> Result<bool> {
        let info = self.commit_info();
        let Some(key) = receipt_key(&info) else { return Ok(false) };
        let receipt = self.lake.catalog().read(receipts::find(self.lake.catalog(), key))?;
        // A key with another payload is no replay, and the commit will refuse it.
        let found = match repeated(&info, receipt) {
            Err(cause) if cause.kind == ErrorKind::Constraint => None,
            found => found?,
        };
        self.seen.lock().replay_of = found;
        Ok(found.is_some())
    }

    /// The last step of `service::commit`, which is its only caller.
    ///
    /// Ends the transaction, whatever the result. Returns the last snapshot that it made, or that its idempotency key
    /// made earlier. Unless the error says that the outcome is unknown, an error means that nothing changed.
    pub fn commit(&self) -> Result<Option<SnapshotId>> {
        let deleting = self.peek(|pending| {
            pending.tables.values().filter(|c| !c.deletes.is_empty()).map(|c| c.def.clone()).collect::<Vec<_>>()
        });
        let folders: Result<_> = deleting.iter().map(|table| Ok((table.id, self.folder_of(table)?))).collect();
        let mut pending = self.end()?;
        for change in pending.tables.values_mut().filter(|change| !change.deletes.is_empty()) {
            Arc::make_mut(change).discard_emptied_files();
        }
        if pending.is_empty() {
            self.staging.discard_from(0);
            return Ok(None);
        }
        let hooks = pending.hooks.clone();
        let ended = Commit::new(self, pending, folders).and_then(|mut commit| {
            let ending = commit.run()?;
            if !matches!(ending, Ending::Repeated(_)) {
                self.staging.release(&commit.written_paths());
            }
            Ok((ending, commit.receipt))
        });
        self.staging.discard_from(0);
        let (outcome, result) = match ended {
            Ok((Ending::Landed(snapshot), _)) => (Outcome::Landed(snapshot), Ok(snapshot)),
            Ok((Ending::Repeated(snapshot), _)) => (Outcome::Abandoned, Ok(Some(snapshot))),
            Ok((Ending::InDoubt(cause), receipt)) => {
                let unknown = error!(
                    Io,
                    "it is unknown whether the commit landed, so its files are kept: {cause}. It did if \
                     hog_commit_receipt holds the key {receipt}"
                );
                (Outcome::InDoubt(receipt), Err(unknown))
            }
            Err(cause) => (Outcome::Abandoned, Err(cause)),
        };
        hooks.iter().for_each(|hook| hook.finished(outcome));
        result
    }
}

fn receipt_key(info: &CommitInfo) -> Option<Uuid> {
    info.idempotency_key.as_ref().map(|key| Uuid::new_v5(&KEY_NAMESPACE, key.as_bytes()))
}

fn fingerprint(info: &CommitInfo) -> Vec<u8> {
    let digest = Sha256::digest(info.payload.as_deref().unwrap_or_default());
    [FINGERPRINT_KIND].into_iter().chain(digest).collect()
}

/// The snapshot of `receipt`, if there is one.
fn repeated(info: &CommitInfo, receipt: Option<Receipt>) -> Result<Option<SnapshotId>> {
    let Some(Receipt { snapshot, fingerprint: stored }) = receipt else { return Ok(None) };
    let stored = stored.unwrap_or_default();
    if stored.first() == Some(&FINGERPRINT_KIND) && stored != fingerprint(info) {
        let key = info.idempotency_key.as_deref().unwrap_or_default();
        bail!(
            Constraint,
            "the idempotency key '{key}' was committed with another payload, as snapshot {snapshot}; use a new key"
        );
    }
    Ok(Some(snapshot))
}

struct Commit<'a> {
    txn: &'a Transaction,
    lake: &'a Lake,
    pending: Pending,
    info: CommitInfo,
    receipt: Uuid,
    /// The snapshot that `pending` is known to be right for.
    base: SnapshotId,
    /// The catalog's clock when the transaction began.
    began: i64,
    /// The file lists at `base`, as far as they were loaded.
    file_sets: HashMap<TableId, Arc<FileSet>>,
    /// Where each table's vectors go.
    folders: HashMap<TableId, String>,
    /// Written and synced, by the data file that they apply to.
    vectors: HashMap<FileId, NewVector>,
}

/// What is read with the lock, in the same round trip.
struct Locked {
    state: State,
    receipt: Option<Receipt>,
    queued_paths: Rows,
    claims: Rows,
    offsets: Rows,
    allocation: Allocation,
    hooks: Vec<HookWrites>,
}

impl<'a> Commit<'a> {
    fn new(txn: &'a Transaction, pending: Pending, folders: Result<HashMap<TableId, String>>) -> Result<Self> {
        let (head, info) = (txn.head()?, txn.info.lock().clone());
        let seen: Vec<_> = txn.seen.lock().files.values().cloned().collect();
        let file_sets = seen.iter().filter_map(|files| Some((files.table.id, files.loaded.lock().clone()?))).collect();
        let key = receipt_key(&info);
        Ok(Self {
            txn,
            lake: &txn.lake,
            pending,
            info,
            receipt: key.unwrap_or(txn.staging.owner),
            base: head.snapshot,
            began: head.read_at,
            file_sets,
            folders: folders?,
            vectors: HashMap::new(),
        })
    }

    fn run(&mut self) -> Result<Ending> {
        let replay_of = self.txn.seen.lock().replay_of;
        if let Some(snapshot) = replay_of {
            // A catalog that has been restored since may lack the earlier commit.
            self.lake.head()?;
            self.txn.head()?;
            return Ok(Ending::Repeated(snapshot));
        }
        failpoint::hit("commit.before_files")?;
        self.write_vectors(self.written_paths())?;
        failpoint::hit("commit.after_files")?;
        self.txn.staging.await_renewal();
        if self.lake.lease_is_due() {
            // The check that counts comes under the lock, and then finds its request made.
            self.lake
                .check_ownership()
                .or_else(|cause| if cause.kind == ErrorKind::Io { Err(cause) } else { Ok(()) })?;
        }
        let mut attempt = 0;
        loop {
            let mut tx = self.lake.store().begin(&self.locks());
            let mut locked = self.lock(&mut tx)?;
            if let Some(snapshot) = repeated(&self.info, locked.receipt.take())? {
                return Ok(Ending::Repeated(snapshot));
            }
            self.check_files(&locked)?;
            offsets::check(&self.pending, &locked.offsets, &locked.state.head, self.began)?;
            let overtaken = self.catch_up(&mut tx, &locked.state)?;
            if !overtaken.is_empty() && attempt < POLITE_ATTEMPTS {
                drop(tx);
                self.move_deletes(&overtaken, locked.state.head.floor)?;
                attempt += 1;
                continue;
            }
            self.move_deletes(&overtaken, locked.state.head.floor)?;
            return self.write(tx, locked);
        }
    }

    fn locks(&self) -> Vec<Lock> {
        let id = self.lake.catalog_id();
        let widens = self.pending.tables.values().any(|change| !change.widened().is_empty());
        [Lock::commit(id)].into_iter().chain(widens.then(|| Lock::bounds(id))).collect()
    }

    /// The files of ours that the commit registers.
    fn written_paths(&self) -> HashSet<String> {
        let files = self.pending.tables.values().flat_map(|change| change.new_files()).filter(|new| !new.file.foreign);
        let stored = files.map(|new| &new.file.path).chain(self.vectors.values().map(|vector| &vector.path));
        stored.map(|path| self.lake.absolute_path(path)).collect()
    }

    /// Makes each file's vector hold its committed positions and ours, and syncs the new ones along with `unsynced`.
    fn write_vectors(&mut self, mut unsynced: HashSet<String>) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.vectors);
        for (table, change) in &self.pending.tables {
            for (id, removal) in &change.deletes {
                let supersedes = removal.file.vector_id();
                if let Some(vector) = earlier.remove(id).filter(|vector| vector.supersedes == supersedes) {
                    self.vectors.insert(*id, vector);
                    continue;
                }
                let folder = self.folders.get(table).map_or(self.lake.data_path(), String::as_str);
                let path = self.txn.staging.new_path(folder, "hoglake-dv-", "puffin")?;
                let positions = Arc::new(removal.file.deleted(self.lake)?.union(&removal.rows));
                let bytes = positions.encode(&self.lake.absolute_path(&removal.file.path));
                self.lake.storage().write(&path, &bytes)?;
                let size = i64::try_from(bytes.len()).unwrap_or(i64::MAX);
                self.vectors.insert(*id, NewVector { path: self.lake.stored_path(&path), size, positions, supersedes });
                unsynced.insert(path);
            }
        }
        sync_files(unsynced.iter().map(String::as_str))
    }

    /// Takes the lock and reads all that an undisturbed commit needs.
    fn lock(&self, tx: &mut WriteTx) -> Result<Locked> {
        let (lake, catalog) = (self.lake, self.lake.catalog_id());
        let known = lake.known();
        // A compaction's outputs are queued on purpose, by their staging tickets.
        let appended =
            self.pending.tables.values().flat_map(|change| &change.appended).map(|new| new.file.path.clone());
        let paths: Vec<_> = appended.chain(self.vectors.values().map(|vector| vector.path.clone())).collect();
        let optional = [
            lake.service_statement(),
            (!paths.is_empty()).then(|| {
                sql!(
                    "SELECT path FROM hog_file_removal WHERE catalog_id = $1 AND drained_at IS NULL AND path {in $2}",
                    catalog,
                    paths
                )
            }),
            self.txn.staging.has_claims().then(|| {
                sql!(
                    "SELECT path FROM hog_upload WHERE catalog_id = $1 AND owner = $2 AND state = 'active'
                     ORDER BY upload_id {for_update}",
                    catalog,
                    self.txn.staging.owner
                )
            }),
            offsets::read_statement(catalog, &self.pending),
        ];
        let sent = optional.each_ref().map(Option::is_some);
        let mut statements = vec![lake.state_statement(known)];
        statements.extend(optional.into_iter().flatten());
        statements.extend(Allocation::statements(catalog, &self.pending));
        let receipt = self.info.idempotency_key.as_ref().map(|_| receipts::find(lake.catalog(), self.receipt));
        let hooks = Vec::from_iter(self.pending.hooks.iter().map(|hook| hook.clone().prepare(lake.catalog())));

        let (results, receipt, hooks) =
            (Vec::from_iter(statements.into_iter().map(Query::untyped)), receipt, hooks).run(tx)?;
        let mut results = Results(results.into_iter());
        let state = lake.absorb_state(known, &results.take()?)?;
        state.fence(Role::Writer)?;
        lake.check_service_rows(&results.take_if(sent[0])?)?;
        // It fails if the catalog has turned out to hold another history than the transaction read.
        self.txn.head()?;
        Ok(Locked {
            state,
            receipt: receipt.flatten(),
            queued_paths: results.take_if(sent[1])?,
            claims: results.take_if(sent[2])?,
            offsets: results.take_if(sent[3])?,
            allocation: Allocation::read(&mut results, &self.pending)?,
            hooks,
        })
    }

    /// Refuses files that cleanup may remove, or may have removed.
    fn check_files(&self, locked: &Locked) -> Result<()> {
        if let Some(row) = locked.queued_paths.first() {
            let path = self.lake.absolute_path(&row.get::<String>(0)?);
            bail!(
                InvalidInput,
                "cannot register {path}: it is queued for removal; copy it to another path and add that"
            );
        }
        let (cutoff, active) = (locked.state.orphan_cutoff, locked.claims.column(0)?.into_iter().collect());
        if let Some(path) = self.txn.staging.endangered(&self.written_paths(), cutoff, &active) {
            bail!(
                Conflict,
                "orphan removal ran after {path} was written, and may have removed it; run the transaction again"
            );
        }
        Ok(())
    }

    /// Checks for conflicts and moves `base` to the head. Returns the tables whose deletes have yet to be moved.
    fn catch_up(&mut self, tx: &mut WriteTx, state: &State) -> Result<Vec<(TableId, Landed)>> {
        let (lake, head) = (self.lake, &state.head);
        let mut overtaken = Vec::new();
        for (id, change) in &mut self.pending.tables {
            let Some(base) = change.base.clone().filter(|_| change.matters()) else { continue };
            let before = self.file_sets.get(id).cloned();
            let Some(landed) = rebase::landed(lake, tx, change, &base, before, self.base, head)? else { continue };
            match check_table(change, &base, &landed, head.floor) {
                Err(_) if change.expendable => {
                    *change = Arc::new(TableChange::new(Some(base.clone()), base));
                    continue;
                }
                verdict => verdict?,
            }
            if let Some(current) = landed.def.clone().filter(|current| *current != base) {
                let change: &mut TableChange = Arc::make_mut(change);
                (change.base, change.def) = (Some(current.clone()), current);
            }
            self.file_sets.extend(landed.now.clone().map(|now| (*id, now)));
            if rebase::deletes_are_overtaken(change, &landed) {
                overtaken.push((*id, landed));
            }
        }
        if self.pending.changes_definitions() && !lake.cache.lock().log.is_same(Topic::Names, self.base, head.snapshot)
        {
            check_names(&self.pending, &lake.directory(tx, head.snapshot)?.read(), head.snapshot)?;
        }
        self.base = head.snapshot;
        Ok(overtaken)
    }

    fn move_deletes(&mut self, overtaken: &[(TableId, Landed)], floor: SnapshotId) -> Result<()> {
        for (id, landed) in overtaken {
            if let Some(change) = self.pending.tables.get_mut(id) {
                Arc::make_mut(change).deletes = rebase::move_deletes(self.lake, change, landed, floor)?;
            }
        }
        self.write_vectors(HashSet::new())
    }

    fn write(&self, tx: WriteTx, locked: Locked) -> Result<Ending> {
        let (lake, catalog) = (self.lake, self.lake.catalog_id());
        let before = locked.state.head;
        let rows = SnapshotRows::new(lake, &self.pending, &self.vectors, &locked.state, locked.allocation);
        let (mut statements, mut context, effects) = rows.build(&self.info)?;
        context.receipt = self.receipt;
        statements.extend(offsets::write_statements(catalog, &self.pending));
        if self.txn.staging.has_claims() {
            statements.push(sql!(
                "UPDATE hog_upload SET state = 'registered' WHERE catalog_id = $1 AND owner = $2 AND path {in $3}",
                catalog,
                self.txn.staging.owner,
                self.written_paths().iter().map(|path| lake.stored_path(path)).collect::<Vec<_>>()
            ));
        }
        let receipt = Receipt { snapshot: context.snapshot, fingerprint: Some(fingerprint(&self.info)) };
        let writes = (
            Vec::from_iter(statements.into_iter().map(Query::untyped)),
            receipts::insert(lake.catalog(), self.receipt, receipt, context.schema_version),
            locked.hooks.into_iter().map(|writes| writes(lake.catalog(), &context)).collect::<Result<Vec<_>>>()?,
            Query::untyped(sql!(
                "SELECT snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = $2",
                catalog,
                context.snapshot.0
            )),
        );

        lake.check_ownership()?;
        let site = lake.ownership.site();
        failpoint::hit("commit.before_metadata")?;
        let outcome = match failpoint::hit("commit.request") {
            Ok(()) => writes.commit(tx)?,
            Err(lost) => {
                drop(tx);
                CommitOutcome::InDoubt(lost)
            }
        };
        let made = (context.snapshot > context.head).then_some(context.snapshot);
        match (outcome, failpoint::hit("commit.reply")) {
            (CommitOutcome::InDoubt(cause), _) | (_, Err(cause)) => self.settle(cause, made.is_some(), site),
            (CommitOutcome::Committed((.., time)), Ok(())) => {
                let time = time.first().and_then(|row| row.get(0).ok());
                effects.apply(lake, &before, Anchor { snapshot: context.snapshot, time });
                Ok(Ending::Landed(made))
            }
        }
    }

    /// Asks the receipt whether a commit without a reply landed. Taking the lock waits until it has or never will.
    fn settle(&self, cause: Error, makes_snapshot: bool, site: Option<Site>) -> Result<Ending> {
        for pause in SETTLE_PAUSES {
            if interrupt::sleep(pause).is_err() || failpoint::hit("commit.settle").is_err() {
                break;
            }
            let store = self.lake.store();
            let mut tx = store.begin(&[Lock::commit(self.lake.catalog_id())]);
            if let Ok(receipt) = receipts::find(self.lake.catalog(), self.receipt).run(&mut tx) {
                return match repeated(&self.info, receipt)? {
                    Some(snapshot) => Ok(Ending::Landed(makes_snapshot.then_some(snapshot))),
                    // The former primary may come back with the commit, which then needs its files.
                    None if !site.as_ref().is_some_and(|site| store.continues(&mut tx, site) == Ok(true)) => continue,
                    None if store.erase_failed_commit(tx).is_err() => continue,
                    None => Err(cause.context("the commit did not land, and can be tried again")),
                };
            }
        }
        Ok(Ending::InDoubt(cause))
    }
}
