//! Creating a table in two phases: a row of `hog_table_creation` announces it, anyone writes files into its folder, and
//! one commit makes the table of them.

use std::sync::Arc;

use serde_json::{Value, json};
use uuid::Uuid;

use super::query::sql;
use super::{AddedFile, CommitContext, CommitHook, FileInfo, Lake, OnConflict, Transaction, is_provisional, paths};
use crate::error::{Error, Result};
use crate::format::{Draft, NamespaceId, NewTable, SnapshotId, TableDef, TableId};
use crate::store::{Lock, Rows, Statement};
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

impl Lake {
    /// A lapsed creation is aborted by being looked at.
    pub fn creation(&self, id: Uuid) -> Result<Creation> {
        let rows = self.store().query(sql!(
            "SELECT definition, write_path, namespace_id, table_uuid, state, reason, snapshot_id, files,
                    expires_at <= {now}
             FROM hog_table_creation WHERE catalog_id = $1 AND operation_id = $2",
            self.catalog_id(),
            id
        ))?;
        let Some(row) = rows.first() else {
            bail!(Catalog, "this lake has no operation {id}; pass the operation_id that hog_prepare_table returned");
        };
        let reason = row.get::<Option<String>>(5)?.unwrap_or_default();
        let state = match row.get::<String>(4)?.as_str() {
            "prepared" if row.get(8)? => return self.close_creation(id, "aborted", "expired"),
            "prepared" => CreationState::Prepared,
            "committed" => {
                let files = row.get::<Option<Value>>(7)?.unwrap_or_default();
                CreationState::Published(Published::of(Some(SnapshotId(row.get(6)?)), &files))
            }
            "rejected" => CreationState::Rejected(reason),
            _ => CreationState::Aborted(reason),
        };
        Ok(Creation {
            id,
            draft: Draft::parse(&row.get::<String>(0)?)?,
            write_path: self.absolute_folder(&row.get::<String>(1)?),
            state,
            namespace: NamespaceId(row.get(2)?),
            table_uuid: row.get(3)?,
        })
    }

    /// Gives up a creation that is still prepared, and returns it as it then stands.
    pub fn abort_creation(&self, id: Uuid) -> Result<Creation> {
        self.close_creation(id, "aborted", "client_abort")
    }

    /// The same, for one that can never be published.
    pub fn reject_creation(&self, id: Uuid, reason: &str) -> Result<Creation> {
        self.close_creation(id, "rejected", reason)
    }

    fn close_creation(&self, id: Uuid, state: &str, reason: &str) -> Result<Creation> {
        self.write_unversioned(sql!(
            "UPDATE hog_table_creation SET state = $3, reason = $4
             WHERE catalog_id = $1 AND operation_id = $2 AND state = 'prepared'",
            self.catalog_id(),
            id,
            state,
            reason
        ))?;
        self.creation(id)
    }

    fn write_unversioned(&self, statement: Statement) -> Result<()> {
        let mut tx = self.store().begin(&[Lock::commit(self.catalog_id())]);
        self.head_for_writing(&mut tx)?;
        tx.commit(&[statement])?.into_result().map(drop)
    }

    /// A stored `write_path` in the form of [`Creation::write_path`].
    pub fn absolute_folder(&self, stored: &str) -> String {
        format!("{}/", self.absolute_path(stored).trim_end_matches('/'))
    }

    /// Everything in a creation's folder, by name.
    pub fn list_folder(&self, write_path: &str) -> Result<Vec<FileInfo>> {
        let mut files = self.storage().glob(&format!("{}**", paths::escape_glob(write_path)))?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// The Parquet files in a creation's folder, whatever they are called, less those that writers use as scratch.
    fn files_to_publish(&self, creation: &Creation) -> Result<Vec<String>> {
        let listing = self.list_folder(&creation.write_path)?;
        let is_listed = |path: String| listing.binary_search_by(|file| file.path.cmp(&path)).is_ok();
        let mut chosen = Vec::new();
        for FileInfo { path, size, .. } in &listing {
            let inside = path.strip_prefix(&creation.write_path).unwrap_or(path);
            let (folder, name) = path.rsplit_once('/').unwrap_or_default();
            // DuckDB replaces `name` by way of `tmp_name`.
            let is_scratch = inside.split('/').any(|part| part.starts_with('.') || part == "_temporary")
                || name.ends_with(".tmp")
                || matches!(name, "_metadata" | "_common_metadata")
                || name.strip_prefix("tmp_").is_some_and(|replaced| is_listed(format!("{folder}/{replaced}")));
            if is_scratch {
                continue;
            }
            if name.ends_with(".parquet") || *size >= 4 && self.storage().read_range(path, 0, 4)? == PARQUET_MAGIC {
                chosen.push(path.clone());
            }
        }
        Ok(chosen)
    }
}

impl Transaction {
    /// Announces a table at once, whatever becomes of this transaction. Its name is not reserved.
    pub fn prepare_table(&self, namespace: &str, table: NewTable) -> Result<Creation> {
        let lake = &self.lake;
        lake.ensure_writable()?;
        let namespace = self.existing_namespace(namespace)?;
        if is_provisional(namespace.id.0) {
            bail!(Catalog, "other processes cannot see schema \"{}\" yet; commit it first", namespace.name);
        }
        if let Some(taken) = self.relation(namespace.id, &table.name)? {
            return Err(super::ddl::already_exists(&taken));
        }
        let def = TableDef::create(TableId::UNASSIGNED, namespace.id, table)?;
        let (id, folder) = (Uuid::new_v4(), format!("{}/data/{}", lake.data_path(), def.uuid));
        lake.check_ownership()?;
        lake.make_folder(&folder)?;
        lake.write_unversioned(sql!(
            "INSERT INTO hog_table_creation (catalog_id, operation_id, namespace_id, definition, table_uuid, write_path)
             VALUES ($1, $2, $3, $4, $5, $6)",
            lake.catalog_id(),
            id,
            namespace.id.0,
            Draft::of(&namespace.name, &def).to_json(),
            def.uuid,
            format!("{}/", lake.stored_path(&folder))
        ))?;
        lake.creation(id)
    }

    /// The format's reason why this transaction cannot create the table, if there is one.
    pub fn obstacle(&self, creation: &Creation) -> Result<Option<&'static str>> {
        if self.namespace_by_id(creation.namespace, None)?.is_none() {
            return Ok(Some("namespace_changed"));
        }
        Ok(self.relation(creation.namespace, &creation.draft.name)?.map(|_| "target_exists"))
    }

    /// Creates a prepared table from the files in its folder. The commit fails if the creation has ended meanwhile.
    pub fn publish_table(&self, creation: &Creation) -> Result<(Arc<TableDef>, Vec<AddedFile>)> {
        let table = NewTable { uuid: Some(creation.table_uuid), ..creation.draft.to_table()? };
        let created = self.create_table(&creation.draft.namespace, table, OnConflict::Error)?;
        let def = created.ok_or_else(|| creation.refusal("target_exists"))?;
        let added = self.add_uploaded_files(&def, &self.lake.files_to_publish(creation)?)?;
        let entry = |file: &AddedFile| {
            let path = self.lake.stored_path(&file.path);
            json!({"path": path, "record_count": file.record_count, "file_size_bytes": file.size})
        };
        let (catalog, files) = (self.lake.catalog_id(), added.iter().map(entry).collect());
        self.add_hook(Arc::new(Publication { catalog, id: creation.id, table: def.id, files }))?;
        Ok((def, added))
    }

    /// What this transaction has published of the creation `id`.
    pub fn published(&self, id: Uuid) -> Option<Published> {
        self.hooks::<Publication>().iter().find(|it| it.id == id).map(|it| Published::of(None, &it.files))
    }
}

struct Publication {
    catalog: i64,
    id: Uuid,
    table: TableId,
    files: Value,
}

impl CommitHook for Publication {
    fn reads(&self) -> Vec<Statement> {
        let state = "SELECT state FROM hog_table_creation WHERE catalog_id = $1 AND operation_id = $2 {for_update}";
        vec![sql!(state, self.catalog, self.id)]
    }

    fn writes(&self, read: &[Rows], commit: &CommitContext) -> Result<Vec<Statement>> {
        if commit.table_id(self.table).is_none() {
            return Ok(Vec::new());
        }
        let state = read.first().and_then(|rows| rows.first()).map(|row| row.get::<String>(0)).transpose()?;
        if state.as_deref() != Some("prepared") {
            bail!(Conflict, "operation {} has meanwhile been {}", self.id, state.as_deref().unwrap_or("removed"));
        }
        Ok(vec![sql!(
            "UPDATE hog_table_creation SET state = 'committed', snapshot_id = $3, schema_version = $4, files = $5
             WHERE catalog_id = $1 AND operation_id = $2",
            self.catalog,
            self.id,
            commit.snapshot.0,
            commit.schema_version,
            self.files.clone()
        )])
    }
}
