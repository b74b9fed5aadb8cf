//! Creating a table in two phases: a row of `hog_table_creation` announces it, anyone writes files into its folder, and
//! one commit creates the table from them.

use std::sync::Arc;

use serde_json::{Value, json};
use uuid::Uuid;

use super::add_files::{AddedFile, Importer};
use super::ddl::{Ddl, OnConflict, already_exists};
use crate::catalog::creations::Phase;
use crate::catalog::{Batch, Catalog, Query, creations};
use crate::error::{Error, Result};
use crate::format::{Draft, NamespaceId, NewTable, SnapshotId, TableDef, TableId};
use crate::lake::attach::service;
use crate::lake::ids::is_provisional;
use crate::lake::storage::{FileInfo, Version};
use crate::lake::transaction::{CommitHook, HookWrites, Transaction, hook_writes};
use crate::{bail, error};

const PARQUET_MAGIC: &[u8] = b"PAR1";

/// A two-phase creation, as the catalog last showed it.
#[derive(Debug, Clone)]
pub struct Creation {
    pub id: Uuid,
    pub draft: Draft,
    /// Absolute, with a trailing slash.
    pub write_path: String,
    pub state: CreationState,
    namespace: NamespaceId,
    table_uuid: Uuid,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CreationState {
    Prepared,
    Published(Published),
    /// With the format's reason, such as `client_abort` or `target_exists`.
    Aborted(String),
    Rejected(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Published {
    /// `None` until the publishing transaction commits.
    pub snapshot: Option<SnapshotId>,
    pub file_count: usize,
    pub row_count: i64,
}

impl Published {
    fn of(snapshot: Option<SnapshotId>, files: &Value) -> Self {
        let files = files.as_array().map_or(&[][..], Vec::as_slice);
        let rows = files.iter().filter_map(|file| file["record_count"].as_i64());
        Self { snapshot, file_count: files.len(), row_count: rows.fold(0, i64::saturating_add) }
    }
}

impl Creation {
    /// Why it cannot be published, once it has been aborted or rejected.
    pub fn refusal(&self, reason: &str) -> Error {
        let cause = match reason {
            "client_abort" => "it was aborted",
            "expired" => "it was prepared too long ago, and has expired",
            "target_exists" => "a table or view of that name already exists",
            "namespace_changed" => "its schema has been dropped",
            other => other,
        };
        let way_out = match reason {
            "client_abort" => "Prepare it again".to_owned(),
            "expired" => "Prepare it again, and call hog_abort_table to remove any files that are left".to_owned(),
            _ => format!("Its files stay in {} until hog_abort_table", self.write_path),
        };
        error!(Catalog, "cannot publish table \"{}\": {cause} ({reason}). {way_out}", self.draft.name)
    }
}

/// Prepares and publishes tables. Only publishing is part of the transaction.
pub struct Creations<'a> {
    pub(in crate::lake) txn: &'a Transaction,
}

impl Creations<'_> {
    /// Reading an expired creation aborts it.
    pub fn get(&self, id: Uuid) -> Result<Creation> {
        let Some(row) = self.txn.lake.catalog().read(creations::get(self.txn.lake.catalog(), id))? else {
            bail!(Catalog, "this lake has no operation {id}; pass the operation_id that hog_prepare_table returned");
        };
        let reason = row.reason.unwrap_or_default();
        let state = match row.phase {
            Phase::Prepared if row.has_lapsed => return self.close(id, Phase::Aborted, "expired"),
            Phase::Prepared => CreationState::Prepared,
            Phase::Committed => CreationState::Published(Published::of(row.snapshot, &row.files.unwrap_or_default())),
            Phase::Rejected => CreationState::Rejected(reason),
            Phase::Aborted => CreationState::Aborted(reason),
        };
        let (draft, write_path) = (Draft::parse(&row.definition)?, self.txn.lake.absolute_folder(&row.write_path));
        Ok(Creation { id, draft, write_path, state, namespace: row.namespace, table_uuid: row.table_uuid })
    }

    /// Aborts a creation that is still prepared, and returns its resulting state.
    pub fn abort(&self, id: Uuid) -> Result<Creation> {
        self.close(id, Phase::Aborted, "client_abort")
    }

    /// The same, for one that can never be published.
    pub fn reject(&self, id: Uuid, reason: &str) -> Result<Creation> {
        self.close(id, Phase::Rejected, reason)
    }

    fn close(&self, id: Uuid, phase: Phase, reason: &str) -> Result<Creation> {
        creations::close(self.txn.lake.catalog(), id, phase, reason)
            .commit(self.txn.lake.lock_commits()?.0)?
            .into_result()?;
        self.get(id)
    }

    /// The Parquet files in a creation's folder, whatever they are called, except writers' temporary files.
    fn files_to_publish(&self, creation: &Creation) -> Result<Vec<String>> {
        let listing = self.txn.lake.list_folder(&creation.write_path)?;
        let is_listed = |path: String| listing.binary_search_by(|file| file.path.cmp(&path)).is_ok();
        let mut chosen = Vec::new();
        for FileInfo { path, size, .. } in &listing {
            let inside = path.strip_prefix(&creation.write_path).unwrap_or(path);
            let (folder, name) = path.rsplit_once('/').unwrap_or_default();
            // DuckDB replaces `name` through `tmp_name`.
            let is_scratch = inside.split('/').any(|part| part.starts_with('.') || part == "_temporary")
                || name.ends_with(".tmp")
                || matches!(name, "_metadata" | "_common_metadata")
                || name.strip_prefix("tmp_").is_some_and(|replaced| is_listed(format!("{folder}/{replaced}")));
            if is_scratch {
                continue;
            }
            if name.ends_with(".parquet")
                || *size >= 4
                    && self.txn.lake.storage().read_range(path, &Version::of_size(*size), 0..4)? == PARQUET_MAGIC
            {
                chosen.push(path.clone());
            }
        }
        Ok(chosen)
    }

    /// Announces a table immediately, whether or not this transaction commits. Its name is not reserved.
    pub fn prepare_table(&self, namespace: &str, table: NewTable) -> Result<Creation> {
        let lake = &self.txn.lake;
        lake.ensure_writable()?;
        let namespace = self.txn.existing_namespace(namespace)?;
        if is_provisional(namespace.id.0) {
            bail!(Catalog, "other processes cannot see schema \"{}\" yet; commit it first", namespace.name);
        }
        if let Some(taken) = self.txn.relation(namespace.id, &table.name)? {
            return Err(already_exists(&taken));
        }
        let def = TableDef::create(TableId::UNASSIGNED, namespace.id, table.clone())?;
        if lake.beside_service() {
            service::check_definition(&def)?;
        }
        let (id, folder) = (Uuid::new_v4(), format!("{}/data/{}", lake.data_path(), def.uuid));
        lake.ownership().check()?;
        lake.ownership().make_folder(&folder)?;
        let (draft, write_path) =
            (Draft::of(&namespace.name, &def, table.constraints).to_json(), format!("{}/", lake.stored_path(&folder)));
        let insert = creations::insert(lake.catalog(), id, namespace.id, draft, def.uuid, write_path);
        insert.commit(lake.lock_commits()?.0)?.into_result()?;
        self.get(id)
    }

    /// The format's reason why this transaction cannot create the table, if there is one.
    pub fn obstacle(&self, creation: &Creation) -> Result<Option<&'static str>> {
        if self.txn.namespace_by_id(creation.namespace, None)?.is_none() {
            return Ok(Some("namespace_changed"));
        }
        Ok(self.txn.relation(creation.namespace, &creation.draft.name)?.map(|_| "target_exists"))
    }

    /// Creates a prepared table from the files in its folder. The commit fails if the creation has ended meanwhile.
    pub fn publish_table(&self, creation: &Creation) -> Result<(Arc<TableDef>, Vec<AddedFile>)> {
        let table = NewTable { uuid: Some(creation.table_uuid), ..creation.draft.to_table()? };
        let created = Ddl { txn: self.txn }.create_table(&creation.draft.namespace, table, OnConflict::Error)?;
        let def = created.ok_or_else(|| creation.refusal("target_exists"))?;
        let added = Importer { txn: self.txn }.add_uploaded_files(&def, &self.files_to_publish(creation)?)?;
        let entry = |file: &AddedFile| {
            let path = self.txn.lake.stored_path(&file.path);
            json!({"path": path, "record_count": file.record_count, "file_size_bytes": file.size})
        };
        let files = added.iter().map(entry).collect();
        self.txn.add_hook(Arc::new(Publication { id: creation.id, table: def.id, files }))?;
        Ok((def, added))
    }

    /// What this transaction has published of the creation `id`.
    pub fn published(&self, id: Uuid) -> Option<Published> {
        self.txn.hooks::<Publication>().iter().find(|it| it.id == id).map(|it| Published::of(None, &it.files))
    }
}

struct Publication {
    id: Uuid,
    table: TableId,
    files: Value,
}

impl CommitHook for Publication {
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
        creations::lock(catalog, self.id).map(|phase| {
            hook_writes(move |catalog, commit| match phase {
                _ if commit.table_id(self.table).is_none() => Ok(Query::ready(())),
                Some(Phase::Prepared) => {
                    Ok(creations::publish(catalog, self.id, commit.snapshot, commit.schema_version, self.files.clone()))
                }
                _ => {
                    bail!(
                        Conflict,
                        "operation {} was {} by another transaction",
                        self.id,
                        phase.map_or("removed", Phase::name)
                    )
                }
            })
        })
    }
}
