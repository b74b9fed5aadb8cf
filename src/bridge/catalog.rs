//! An attached lake and its transactions, for DuckDB's catalog to call.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::boundary::{Throws, guard, guard_waiting};
use super::ffi::{Datum, Existing, Host, MaybeText, NamedDatum, TableDraft};
use super::table::Table;
use crate::bail;
use crate::derived::materialized::{self, storage};
use crate::derived::objects;
use crate::engine::{Attached, Engine, Staged, TableRef, Value, settings, sql};
use crate::error::Result;
use crate::format::TableDef;
use crate::lake::{At, AttachOptions, CommitInfo, Lake, OnConflict, sequences};
use crate::maintenance::{self, Worker};
use crate::store::Location;

pub struct LakeHandle {
    lake: Arc<Lake>,
    shown_location: String,
    /// Stops when the lake is detached.
    worker: Mutex<Option<Worker>>,
}

pub fn open_lake(
    host: &Host,
    name: &str,
    location: &str,
    given: &[NamedDatum],
    read_only: bool,
) -> Throws<Box<LakeHandle>> {
    guard_waiting(&host.interrupt(), || {
        let mut options = attach_options(given)?;
        options.read_only |= read_only;
        options.settings = settings::for_lake(host)?;
        host.fill_secret(&mut options)?;
        let shown_location = Location::parse(location)?.redacted();
        if options.maintenance && (options.read_only || options.snapshot.is_some()) {
            bail!(Binder, "MAINTENANCE writes to the lake, so it cannot be combined with READ_ONLY or a past snapshot");
        }
        let maintenance = options.maintenance;
        let lake = (host as &dyn Engine).open_lake(location, options)?;
        let worker = maintenance.then(|| start_worker(host, name, &lake)).transpose()?;
        Ok(Box::new(LakeHandle { lake, shown_location, worker: Mutex::new(worker) }))
    })
}

/// The text that an ATTACH without AS takes its name from.
pub fn name_source(location: &str) -> Throws<String> {
    guard(|| Ok(Location::parse(location)?.harmless_name().unwrap_or(location).to_owned()))
}

fn start_worker(host: &Host, name: &str, lake: &Arc<Lake>) -> Result<Worker> {
    let background = host.detach();
    Worker::start(Arc::new(background.clone()), Box::new(move || background.cancel()), name, lake)
}

fn attach_options(given: &[NamedDatum]) -> Result<AttachOptions> {
    let mut time = None;
    let mut pairs = Vec::new();
    for NamedDatum { name, value } in given {
        match value.to_value() {
            Value::Time(micros) if name.eq_ignore_ascii_case("snapshot_time") => time = Some(At::Time(micros)),
            Value::Text(text) => pairs.push((name, text)),
            Value::Int(number) => pairs.push((name, number.to_string())),
            Value::Bool(flag) => pairs.push((name, flag.to_string())),
            _ => bail!(Binder, "the option {} does not accept that value", name.to_uppercase()),
        }
    }
    let mut options = AttachOptions::parse(pairs)?;
    time.map(|at| options.pin(at)).transpose()?;
    Ok(options)
}

impl LakeHandle {
    pub fn read_only(&self) -> bool {
        self.lake.is_read_only()
    }

    pub fn detached(&self) {
        drop(self.worker.lock().take());
        let _ = guard(|| {
            sequences::release(&self.lake);
            Ok(())
        });
    }

    pub fn shown_location(&self) -> String {
        self.shown_location.clone()
    }

    pub fn begin(&self, host: &Host, name: &str) -> Throws<Box<Txn>> {
        guard_waiting(&host.interrupt(), || {
            self.lake.configure(settings::for_lake(host)?);
            Ok(Box::new(Txn {
                lake: Attached { name: name.to_owned(), txn: self.lake.begin() },
                staged: None,
                reads_stored_rows: Arc::default(),
            }))
        })
    }

    pub fn owns(&self, txn: &Txn) -> bool {
        Arc::ptr_eq(&self.lake, txn.lake.lake())
    }
}

/// A database that closes detaches nothing.
impl Drop for LakeHandle {
    fn drop(&mut self) {
        self.detached();
    }
}

/// What `hog_set_commit_info` said outside a transaction. It waits for the connection's next write to that lake.
#[derive(Default)]
pub struct HeldCommitInfo(Mutex<Vec<(Weak<Lake>, CommitInfo)>>);

pub fn held_commit_info() -> Box<HeldCommitInfo> {
    Box::default()
}

impl HeldCommitInfo {
    pub fn hold(&self, lake: &Attached, info: CommitInfo) {
        self.0.lock().push((Arc::downgrade(lake.lake()), info));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// A write that fails uses up what was meant for its commit. `statement` is DuckDB's name of its kind.
    pub fn planning_failed(&self, statement: &str) {
        if ["INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "ALTER", "DROP", "COPY"].contains(&statement) {
            self.0.lock().clear();
        }
    }

    pub fn hand_to(&self, txn: &Txn) -> Throws<()> {
        guard(|| {
            let lake = Arc::as_ptr(txn.lake.lake());
            for (_, info) in self.0.lock().extract_if(.., |(held_for, _)| held_for.as_ptr() == lake) {
                txn.lake.txn.set_commit_info(info);
            }
            Ok(())
        })
    }
}

/// The schema of a pinned connection's staged tables, which are named by their numbers. No real schema can have this name.
const STAGING_SCHEMA: &str = "_hog$staged";

#[derive(Clone)]
pub struct Txn {
    pub lake: Attached,
    /// Present on a pinned connection.
    staged: Option<Arc<Mutex<Vec<Staged>>>>,
    /// Whether real-time views give their stored rows, as they do to the programs that refresh others.
    reads_stored_rows: Arc<AtomicBool>,
}

impl Txn {
    pub fn pinned(lake: Attached) -> Self {
        Self { lake, staged: Some(Arc::default()), reads_stored_rows: Arc::new(true.into()) }
    }

    pub(super) fn read_in_real_time(&self) {
        self.reads_stored_rows.store(false, Ordering::Relaxed);
    }

    pub(super) fn reads_in_real_time(&self) -> bool {
        !self.reads_stored_rows.load(Ordering::Relaxed)
    }

    pub fn guard<T>(&self, body: impl FnOnce() -> Result<T>) -> Throws<T> {
        guard_waiting(self.lake.txn.interrupt(), body)
    }

    pub fn stage(&self, staged: Staged) -> String {
        let number = self.staged.as_ref().map_or(0, |all| {
            let mut all = all.lock();
            all.push(staged);
            all.len() - 1
        });
        sql::qualified(&self.lake.name, STAGING_SCHEMA, &number.to_string())
    }

    pub fn share(&self) -> Box<Self> {
        Box::new(self.clone())
    }

    pub fn commit(&self, host: &Host) -> Throws<()> {
        self.guard(|| host.commit(&self.lake).map(drop))
    }

    pub fn rollback(&self) -> Throws<()> {
        self.guard(|| {
            self.lake.txn.rollback();
            Ok(())
        })
    }

    pub fn checkpoint(&self, host: &Host) -> Throws<()> {
        self.guard(|| maintenance::checkpoint(host, &self.lake))
    }

    pub fn stored_bytes(&self) -> Throws<u64> {
        self.guard(|| {
            Ok(self.lake.txn.listings().table_summaries()?.iter().map(|it| it.totals.size_bytes.unsigned_abs()).sum())
        })
    }

    pub fn schemas(&self) -> Throws<Vec<String>> {
        self.guard(|| Ok(self.lake.txn.namespaces(None)?.into_iter().map(|namespace| namespace.name).collect()))
    }

    pub fn find_schema(&self, name: &str, at: &Datum) -> Throws<MaybeText> {
        self.guard(|| {
            if name == STAGING_SCHEMA && self.staged.is_some() {
                return Ok(Some(name).into());
            }
            let at = at.to_at().map(|at| self.lake.txn.resolve(at)).transpose()?;
            Ok(self.lake.txn.namespace(name, at)?.map(|namespace| namespace.name).into())
        })
    }

    pub fn create_schema(&self, name: &str, existing: Existing) -> Throws<()> {
        let txn = &self.lake.txn;
        self.guard(|| {
            txn.atomically(|| {
                if existing == Existing::Replace && txn.namespace(name, None)?.is_some() {
                    self.remove_schema(name, false)?;
                }
                txn.ddl().create_namespace(name, existing == Existing::Keep).map(drop)
            })
        })
    }

    pub fn drop_schema(&self, name: &str, cascade: bool, if_exists: bool) -> Throws<()> {
        self.guard(|| {
            if if_exists && self.lake.txn.namespace(name, None)?.is_none() {
                return Ok(());
            }
            self.remove_schema(name, cascade)
        })
    }

    fn remove_schema(&self, name: &str, cascade: bool) -> Result<()> {
        self.lake.txn.atomically(|| {
            materialized::before_drop_schema(&self.lake, name, cascade)?;
            self.lake.txn.ddl().drop_namespace(name, cascade)
        })
    }

    pub fn tables(&self, schema: &str) -> Throws<Vec<Table>> {
        self.guard(|| {
            let shown = self.lake.txn.tables(schema, None)?.into_iter().filter(|def| !def.kind.is_hidden());
            Ok(shown.map(|def| self.current(schema, def)).collect())
        })
    }

    pub fn find_table(&self, schema: &str, name: &str, at: &Datum) -> Throws<Vec<Table>> {
        self.guard(|| {
            let table = match &self.staged {
                Some(all) if schema == STAGING_SCHEMA => {
                    let staged = name.parse().ok().and_then(|number: usize| all.lock().get(number).cloned());
                    staged.map(|staged| Table::staged(&self.lake, name, staged))
                }
                Some(_) if let Some(state) = storage::resolve(&self.lake, schema, name, at.to_at())? => {
                    Some(Table::state(state, name))
                }
                _ => TableRef::find(&self.lake, schema, name, at.to_at())?.map(Table::stored),
            };
            Ok(Vec::from_iter(table))
        })
    }

    pub fn find_damaged_table(&self, schema: &str, name: &str) -> Throws<Vec<Table>> {
        self.guard(|| {
            Ok(Vec::from_iter(self.lake.txn.ddl().damaged_table(schema, name)?.map(|def| self.current(schema, def))))
        })
    }

    pub fn create_table(&self, host: &Host, schema: &str, draft: &TableDraft) -> Throws<Vec<Table>> {
        self.guard(|| {
            if draft.existing == Existing::Replace
                && let Some(old) = self.lake.txn.table(schema, &draft.name, None).unwrap_or_default()
                && old.is_materialized_view()
            {
                bail!(Catalog, "\"{}\" is a materialized view, so a table cannot replace it; drop it first", old.name);
            }
            let mut table = draft.to_table()?;
            for default in table.columns.iter_mut().filter_map(|column| column.default.as_mut()) {
                *default = objects::relative(host, &self.lake, schema, default)?;
            }
            let created = self.lake.txn.ddl().create_table(schema, table, draft.existing.into())?;
            Ok(Vec::from_iter(created.map(|def| self.current(schema, def))))
        })
    }

    fn current(&self, schema: &str, def: Arc<TableDef>) -> Table {
        Table::stored(TableRef { lake: self.lake.clone(), schema: schema.to_owned(), def, at: None })
    }
}

impl From<Existing> for OnConflict {
    fn from(existing: Existing) -> Self {
        match existing {
            Existing::Keep => Self::Ignore,
            Existing::Replace => Self::Replace,
            _ => Self::Error,
        }
    }
}
