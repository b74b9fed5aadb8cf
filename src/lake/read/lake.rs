//! An attached lake with its cache, which every read of the catalog's state brings up to date.

use std::any::Any;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::cache::Cache;
use super::change_log::Topic;
use super::head::Head;
use super::key_engine::KeyEngine;
use super::lineage::{Anchor, Continuity, Lineage, history_replaced};
use super::memory::Meter;
use crate::catalog::changes::Change;
use crate::catalog::features::Role;
use crate::catalog::snapshots::Snapshot;
use crate::catalog::state::{HistoryCheck, State};
use crate::catalog::{Batch, Lock, Query, Reply, Request, Runner, WriteTx, snapshots, state, statistics};
use crate::error::{ErrorKind, Result};
use crate::format::SnapshotId;
use crate::lake::attach;
use crate::lake::attach::{
    At, AttachOptions, Attachment, Opened, Ownership, Settings, check_features, open_branch, service,
};
use crate::lake::ids::PROVISIONAL_ROW_ID;
use crate::lake::storage::Storage;
use crate::{bail, error};

/// A cache further behind than this many snapshots checks each table when it is next used instead.
const MAX_CATCH_UP: i64 = 5000;

/// An [`Attachment`] with a cache of what its snapshots hold. Its connections close when the last transaction and scan
/// release it.
pub struct Lake {
    pub(super) attachment: Arc<Attachment>,
    /// The branch that it stands in for, if that has no catalog yet.
    unopened_branch: Option<String>,
    ownership: Ownership,
    pub(in crate::lake) cache: Mutex<Cache>,
    pub(in crate::lake) meter: Meter,
    next_provisional: AtomicI64,
    inline_limit: AtomicU64,
    /// Whether a commit has found it to be this process's turn to tidy the inline files.
    pub(in crate::lake) tidying_is_due: AtomicBool,
    locals: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    key_engine: OnceLock<Box<dyn KeyEngine>>,
}

impl Deref for Lake {
    type Target = Attachment;

    fn deref(&self) -> &Attachment {
        &self.attachment
    }
}

/// The catalog's state, with what the cache knew when it was asked for. Pass it to [`Lake::observe`].
pub struct Observation {
    state: Option<State>,
    lineage: Lineage,
    /// The change log reached this far.
    since: Option<SnapshotId>,
}

impl Lake {
    /// `location` is what follows `hoglake:`. No table is loaded.
    pub fn open(location: &str, options: AttachOptions, storage: Arc<dyn Storage>) -> Result<Arc<Self>> {
        let mut lake = Self::new(attach::open(location, &options, storage)?, options.settings);
        let (head, mut at) = (lake.head()?, options.snapshot);
        if let Some(name) = options.branch {
            match open_branch(&lake.attachment, &name, lake.ensure_writable().is_ok())? {
                Opened::AtFork(fork) => (at, lake.unopened_branch) = (Some(At::Version(fork.0)), Some(name)),
                Opened::Catalog(branch) => {
                    lake = Self::new(branch, options.settings);
                    lake.head()?;
                }
            }
        }
        if let Some(at) = at {
            let id = head.resolve(lake.catalog(), &mut &lake, at)?;
            let snapshot =
                lake.read(snapshots::readable(lake.catalog(), id))?.ok_or_else(|| head.floor().expired(id))?;
            lake.fixed_snapshot.get_or_init(|| snapshot);
        }
        lake.ownership.adopt_if_unowned();
        Ok(Arc::new(lake))
    }

    pub(super) fn new(attachment: Arc<Attachment>, settings: Settings) -> Self {
        let (meter, root) = (Meter::default(), attachment.fork.as_ref().map_or(&attachment, |fork| &fork.root));
        Self {
            ownership: Ownership::new(root.clone()),
            attachment,
            unopened_branch: None,
            cache: Mutex::new(Cache::new(meter.clone(), settings.cache_size)),
            meter,
            next_provisional: AtomicI64::new(PROVISIONAL_ROW_ID),
            inline_limit: AtomicU64::new(settings.inline_limit),
            tidying_is_due: AtomicBool::new(false),
            locals: Mutex::default(),
            key_engine: OnceLock::new(),
        }
    }

    /// The bytes that cached definitions, file lists, bounds and deletion vectors take.
    #[cfg(test)]
    pub fn cached_bytes(&self) -> usize {
        self.meter.bytes()
    }

    /// Tables with keys cannot be read or written until the host has called this.
    pub fn set_key_engine(&self, engine: Box<dyn KeyEngine>) {
        self.key_engine.get_or_init(|| engine);
    }

    pub fn key_engine(&self) -> Result<&dyn KeyEngine> {
        let engine = self.key_engine.get().map(Box::as_ref);
        engine.ok_or_else(|| error!(Unsupported, "this host cannot compare the keys of rows"))
    }

    pub fn ownership(&self) -> &Ownership {
        &self.ownership
    }

    /// Cheap enough to call for every statement.
    pub fn configure(&self, settings: Settings) {
        self.store().set_lock_timeout(settings.lock_timeout);
        self.inline_limit.store(settings.inline_limit, Relaxed);
        let mut cache = self.cache.lock();
        cache.budget = settings.cache_size;
        cache.evict();
    }

    /// As the connection that began the latest transaction had it. A commit is given its own connection's.
    pub(in crate::lake) fn inline_limit(&self) -> u64 {
        self.inline_limit.load(Relaxed)
    }

    /// True once after each commit that should be followed by tidying the inline files.
    pub fn take_turn_to_tidy(&self) -> bool {
        self.tidying_is_due.swap(false, Relaxed)
    }

    /// This attachment's one `T`, in which an upper layer keeps things between transactions. It is dropped with the
    /// lake, so it must hold no transaction and no scan.
    pub fn local<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut locals = self.locals.lock();
        locals.iter().find_map(|local| local.clone().downcast().ok()).unwrap_or_else(|| {
            let local = Arc::<T>::default();
            locals.push(local.clone());
            local
        })
    }

    /// Unique among all objects of all this lake's transactions.
    pub(in crate::lake) fn provisional_id(&self) -> i64 {
        self.next_provisional.fetch_add(1, Relaxed)
    }

    /// As [`Catalog::read`], but fails if the catalog's history is no longer the one that is cached.
    pub fn read<B: Batch>(&self, batch: B) -> Result<B::Output> {
        batch.run(&mut { self })
    }

    /// The catalog's newest state, whatever snapshot the lake is attached at. One round trip.
    pub fn head(&self) -> Result<Head> {
        let (head, state) = match self.try_observe() {
            Ok(Some(observed)) => observed,
            // An upgrade has added tables, or a restore has removed some.
            outcome => {
                let may_have_changed = outcome.as_ref().err().is_none_or(|cause| cause.kind == ErrorKind::Io);
                let has_changed = may_have_changed && self.store().refresh() == Ok(true);
                match outcome {
                    Err(cause) if !has_changed => return Err(cause),
                    _ => self.observe(self.catalog().read(self.state_query())?)?,
                }
            }
        };
        check_features(&state, Role::Reader)?;
        Ok(head)
    }

    /// `None` if the catalog does not have the set of tables that the store expects.
    fn try_observe(&self) -> Result<Option<(Head, State)>> {
        let (catalog, lacks_stats) = (self.catalog(), self.cache.lock().lacks_stats());
        let missing_stats = lacks_stats.then(|| statistics::missing(catalog));
        let (has_other_tables, observation, missing_stats) =
            catalog.read((state::tables_have_changed(catalog), self.state_query(), missing_stats))?;
        if has_other_tables {
            return Ok(None);
        }
        let observed = self.observe(observation)?;
        missing_stats.inspect(|missing| self.cache.lock().forget_hydrated(missing));
        Ok(Some(observed))
    }

    /// What a new transaction reads.
    pub(in crate::lake) fn starting_head(&self) -> Result<Head> {
        let head = self.head()?;
        let Some(&Snapshot { id, time, schema_version, .. }) = self.fixed_snapshot.get() else { return Ok(head) };
        if let Some(name) = &self.unopened_branch {
            self.check_unwritten(name, id)?;
        }
        let is_in_doubt = id < head.floor || head.epoch > 0;
        let found = self.read(snapshots::readable(self.catalog(), id).unless(!is_in_doubt))?;
        if id < head.floor && found.is_none() {
            return Err(head.floor().expired(id));
        }
        if is_in_doubt && found.map(|snapshot| snapshot.time) != Some(time) {
            bail!(
                Catalog,
                "the catalog was restored or failed over, and no longer has the snapshot {id} that the lake is attached \
                 at; detach the lake and attach another snapshot"
            );
        }
        Ok(Head { snapshot: id, schema_version, ..head })
    }

    /// The newest state, for work that writes without a commit. Fails wherever a commit would be refused because the
    /// catalog is read-only, newer than this release, or not the owner of its data path.
    pub fn writable_head(&self) -> Result<Head> {
        self.writable_head_in(&mut self.catalog())
    }

    /// The same in a catalog transaction that holds the commit lock.
    pub fn lock_commits(&self) -> Result<(WriteTx, Head)> {
        let mut tx = self.catalog().begin(&[Lock::Commit]);
        let head = self.writable_head_in(&mut tx)?;
        Ok((tx, head))
    }

    /// Fails if a later release has given the catalog rows that this one would not keep up.
    pub(in crate::lake) fn check_is_known_to_writers(&self) -> Result<()> {
        check_features(&self.observe(self.catalog().read(self.state_query())?)?.1, Role::Writer)
    }

    fn writable_head_in(&self, runner: &mut dyn Runner) -> Result<Head> {
        self.ensure_writable()?;
        let (head, _) = self.observe_as_writer(self.writer_state_query().run(runner)?)?;
        self.ownership.check()?;
        Ok(head)
    }

    /// Reads the catalog's state, with the change rows of the snapshots that the cache has not seen yet.
    fn state_query(&self) -> Query<Observation> {
        let (since, lineage) = {
            let cache = self.cache.lock();
            (cache.log.head(), cache.lineage)
        };
        let span = since.map(|since| (since, SnapshotId(since.0.saturating_add(MAX_CATCH_UP)))).unwrap_or_default();
        state::read(self.catalog(), lineage.snapshot(), span).map(move |state| Observation { state, lineage, since })
    }

    /// The same with the version of the service, for [`Self::observe_as_writer`].
    pub(in crate::lake) fn writer_state_query(&self) -> Query<(Observation, Option<i64>)> {
        (self.state_query(), state::service_version(self.catalog())).into_query()
    }

    pub(in crate::lake) fn observe_as_writer(
        &self,
        (observation, service_version): (Observation, Option<i64>),
    ) -> Result<(Head, State)> {
        let (head, state) = self.observe(observation)?;
        check_features(&state, Role::Writer)?;
        service::check_lake(service_version, self.data_path())?;
        Ok((head, state))
    }

    /// Tells the cache what has changed.
    fn observe(&self, Observation { state, lineage, since }: Observation) -> Result<(Head, State)> {
        let state = self.check_state(state)?;
        let head = Head::of(&state, self.observe_history(lineage, state.history));
        self.ownership.observe(&state);
        let topics = |change: &Change| {
            let snapshot = change.snapshot;
            Topic::of_change(change.kind, change.object).map(move |topic| (snapshot, topic))
        };
        let mut cache = self.cache_of(head.epoch)?;
        match since.filter(|_| head.epoch == lineage.epoch) {
            Some(since) if head.snapshot.0 - since.0 <= MAX_CATCH_UP && head.floor.0 <= since.0 + 1 => {
                cache.advance(since, head.snapshot, state.changes.iter().flat_map(topics).collect());
            }
            _ => cache.log.skip_to(head.snapshot),
        }
        Ok((head, state))
    }

    /// Drops all that is cached, here and in the layers above, unless `found` shows the history that was `known` when
    /// it was asked for. Returns the epoch of `found`.
    fn observe_history(&self, known: Lineage, found: HistoryCheck) -> u64 {
        let continuity = known.compare(found.known_time, found.floor);
        let epoch = known.epoch + u64::from(continuity == Continuity::Replaced);
        let mut cache = self.cache.lock();
        let mut outdated = Vec::new();
        // Another thread may have noticed first.
        if cache.lineage.epoch == known.epoch && continuity != Continuity::Same {
            cache.clear(epoch);
            outdated = std::mem::take(&mut *self.locals.lock());
        }
        if cache.lineage.epoch == epoch {
            cache.lineage.advance(Anchor { snapshot: found.head, time: found.head_time });
        }
        drop(cache);
        drop(outdated);
        epoch
    }

    pub(in crate::lake) fn epoch(&self) -> u64 {
        self.cache.lock().lineage.epoch
    }

    /// Fails if the history has been replaced since `epoch`.
    pub(in crate::lake) fn check_epoch(&self, epoch: u64) -> Result<()> {
        self.cache_of(epoch).map(drop)
    }

    /// The cache, unless the history has been replaced since `epoch`.
    pub(in crate::lake) fn cache_of(&self, epoch: u64) -> Result<MutexGuard<'_, Cache>> {
        Some(self.cache.lock()).filter(|cache| cache.lineage.epoch == epoch).ok_or_else(history_replaced)
    }
}

/// Reads the catalog, and in the same round trip makes sure that its history is still the one that is cached.
impl Runner for &Lake {
    fn send(&mut self, request: Request) -> Result<Reply> {
        let (known, mut catalog) = (self.cache.lock().lineage, self.catalog());
        let (found, reply) = state::check_history(catalog, known.snapshot()).send_before(request, &mut catalog)?;
        self.observe_history(known, found.ok_or_else(history_replaced)?);
        self.check_epoch(known.epoch)?;
        Ok(reply)
    }
}
