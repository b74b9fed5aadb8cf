//! The names of all schemas, tables and views, over a span of snapshots.
//!
//! DuckDB asks a lake about every function and temp table that a query names, so a miss must cost nothing. That
//! takes knowing all names, which is cheap: no definition is loaded for it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;
use uuid::Uuid;

use super::Lake;
use super::change_log::Topic;
use super::head::Floor;
use super::query::{Fetch, sql};
use crate::catalog::Runner;
use crate::error::Result;
use crate::format::{FieldId, NamespaceId, SnapshotId, TableDef, TableId, ViewId};
use crate::store::{Row, Statement};

/// Where schemas themselves are filed.
pub(super) const NO_NAMESPACE: NamespaceId = NamespaceId::UNASSIGNED;

/// With more ended names than this, and a floor that has moved, the directory is loaded afresh to shed them.
const MAX_ENDED: usize = 10_000;

/// A schema.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespace {
    pub id: NamespaceId,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct View {
    pub id: ViewId,
    pub uuid: Uuid,
    pub namespace: NamespaceId,
    pub name: String,
    /// The engine that `sql` is written for.
    pub dialect: String,
    pub sql: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewView {
    pub name: String,
    pub dialect: String,
    pub sql: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Namespace,
    Table,
    View,
}

impl Kind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Namespace => "schema",
            Self::Table => "table",
            Self::View => "view",
        }
    }
}

/// The name that one object has in the snapshots `begin..end`.
#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub kind: Kind,
    pub id: i64,
    pub namespace: NamespaceId,
    pub name: String,
    pub view: Option<Arc<View>>,
    pub begin: SnapshotId,
    pub end: Option<SnapshotId>,
}

impl Entry {
    fn new(kind: Kind, id: i64, namespace: NamespaceId, name: &str) -> Self {
        Self { kind, id, namespace, name: name.to_owned(), view: None, begin: SnapshotId(0), end: None }
    }

    pub fn of_namespace(id: NamespaceId, name: &str) -> Self {
        Self::new(Kind::Namespace, id.0, NO_NAMESPACE, name)
    }

    pub fn of_table(table: &TableDef) -> Self {
        Self::new(Kind::Table, table.id.0, table.namespace, &table.name)
    }

    pub fn of_view(view: Arc<View>) -> Self {
        Self { view: Some(view.clone()), ..Self::new(Kind::View, view.id.0, view.namespace, &view.name) }
    }

    pub fn to_namespace(&self) -> Namespace {
        Namespace { id: NamespaceId(self.id), name: self.name.clone() }
    }

    pub fn to_bare_table(&self) -> TableDef {
        TableDef {
            id: TableId(self.id),
            uuid: Uuid::nil(),
            namespace: self.namespace,
            name: self.name.clone(),
            comment: None,
            properties: BTreeMap::new(),
            extras: BTreeMap::new(),
            columns: Vec::new(),
            next_field_id: FieldId(1),
            partition: None,
            sort: None,
        }
    }

    fn is_visible(&self, at: SnapshotId) -> bool {
        self.begin <= at && self.end.is_none_or(|end| at < end)
    }

    /// Every query of [`statements`] starts with these five columns.
    fn read(kind: Kind, row: &Row) -> Result<Self> {
        let mut entry = Self::new(kind, row.get(0)?, NamespaceId(row.get(1)?), &row.get::<String>(2)?);
        (entry.begin, entry.end) = (SnapshotId(row.get(3)?), row.get::<Option<i64>>(4)?.map(SnapshotId));
        if kind == Kind::View {
            let (id, namespace, name) = (ViewId(entry.id), entry.namespace, entry.name.clone());
            entry.view =
                Some(Arc::new(View { id, uuid: row.get(5)?, namespace, name, dialect: row.get(6)?, sql: row.get(7)? }));
        }
        Ok(entry)
    }
}

/// Right for every snapshot in `from..=to`. It only ever gains entries and ends, so readers can share it.
#[derive(Debug, Default)]
pub(super) struct Directory {
    from: SnapshotId,
    to: SnapshotId,
    objects: HashMap<(Kind, i64), Vec<Entry>>,
    /// The objects that ever had a name, by its lowercase form.
    holders: BTreeMap<(Kind, NamespaceId, String), BTreeSet<i64>>,
    ended: usize,
}

impl Directory {
    pub fn covers(&self, snapshot: SnapshotId) -> bool {
        (self.from..=self.to).contains(&snapshot)
    }

    pub fn by_id(&self, kind: Kind, id: i64, at: SnapshotId) -> Option<&Entry> {
        self.objects.get(&(kind, id))?.iter().rev().find(|entry| entry.is_visible(at))
    }

    /// All names of one kind in a schema, or those equal to `name` but for case.
    pub fn list(&self, kind: Kind, within: NamespaceId, name: Option<&str>, at: SnapshotId) -> Vec<Entry> {
        let first = (kind, within, name.unwrap_or_default().to_ascii_lowercase());
        let wanted = |key: &(Kind, NamespaceId, String)| {
            (key.0, key.1) == (kind, within) && (name.is_none() || key.2 == first.2)
        };
        let mut entries = Vec::new();
        for ((_, _, lowercase), ids) in self.holders.range(&first..).take_while(|(key, _)| wanted(key)) {
            let visible = ids.iter().filter_map(|id| self.by_id(kind, *id, at));
            entries
                .extend(visible.filter(|e| e.namespace == within && e.name.eq_ignore_ascii_case(lowercase)).cloned());
        }
        entries
    }

    /// Applies one of our own commits, which took the head from `before` to `after`.
    pub fn advance(
        &mut self,
        before: SnapshotId,
        after: SnapshotId,
        ended: &[(Kind, i64, SnapshotId)],
        begun: Vec<Entry>,
    ) {
        if self.to != before {
            return;
        }
        for (kind, id, at) in ended {
            let versions = self.objects.get_mut(&(*kind, *id)).into_iter().flatten();
            versions.filter(|entry| entry.end.is_none()).for_each(|entry| entry.end = Some(*at));
        }
        self.ended += ended.len();
        begun.into_iter().for_each(|entry| self.put(entry));
        self.to = after;
    }

    fn put(&mut self, entry: Entry) {
        self.ended += usize::from(entry.end.is_some());
        self.holders
            .entry((entry.kind, entry.namespace, entry.name.to_ascii_lowercase()))
            .or_default()
            .insert(entry.id);
        let versions = self.objects.entry((entry.kind, entry.id)).or_default();
        // A schema's `begin` comes from a change row, which may have expired since it was last read.
        match versions.iter_mut().find(|held| held.begin == entry.begin || entry.kind != Kind::Table) {
            Some(held) => held.end = held.end.or(entry.end),
            None => versions.push(entry),
        }
    }
}

impl Lake {
    /// The cached directory, brought up to `snapshot` if no name has changed on the way.
    pub(super) fn cached_directory(&self, snapshot: SnapshotId) -> Option<Arc<RwLock<Directory>>> {
        let cache = self.cache.lock();
        let directory = cache.directory.clone()?;
        let to = directory.read().to;
        if to < snapshot && cache.log.is_same(Topic::Names, to, snapshot) {
            let mut directory = directory.write();
            directory.to = snapshot.max(directory.to);
        }
        Some(directory)
    }

    /// A directory that covers `snapshot`.
    pub(super) fn directory(&self, reader: &mut dyn Runner, snapshot: SnapshotId) -> Result<Arc<RwLock<Directory>>> {
        let epoch = self.lineage().epoch;
        if let Some(directory) = self.cached_directory(snapshot) {
            let (from, to, ended) = {
                let directory = directory.read();
                (directory.from, directory.to, directory.ended)
            };
            if (from..=to).contains(&snapshot) {
                return Ok(directory);
            }
            let (floor, head, entries) = self.load_names(reader, Some(to))?;
            if from <= snapshot && floor.snapshot <= to && (ended <= MAX_ENDED || floor.snapshot == from) {
                let mut held = directory.write();
                entries.into_iter().for_each(|entry| held.put(entry));
                held.to = head.max(held.to);
                drop(held);
                return Ok(directory);
            }
        }
        let (floor, head, entries) = self.load_names(reader, None)?;
        floor.admit(snapshot)?;
        let mut directory = Directory { from: floor.snapshot, to: head, ..Directory::default() };
        entries.into_iter().for_each(|entry| directory.put(entry));
        directory.ended = 0;
        let directory = Arc::new(RwLock::new(directory));
        self.cache_of(epoch)?.directory = Some(directory.clone());
        Ok(directory)
    }

    /// The floor, the head, and all names or those of the objects changed after `since`.
    fn load_names(
        &self,
        reader: &mut dyn Runner,
        since: Option<SnapshotId>,
    ) -> Result<(Floor, SnapshotId, Vec<Entry>)> {
        let mut results = reader.fetch(&statements(self.catalog_id(), since))?;
        let catalog = results.take()?;
        let mut entries = Vec::new();
        for kind in [Kind::Namespace, Kind::Table, Kind::View] {
            for row in &results.take()? {
                entries.push(Entry::read(kind, row)?);
            }
        }
        Ok((Floor::read(catalog.one()?, 0)?, SnapshotId(catalog.one()?.get(2)?), entries))
    }
}

/// The upper bound on `snapshot_id` excludes nothing. It leads SQLite to read the change rows by snapshot.
fn statements(catalog: i64, since: Option<SnapshotId>) -> [Statement; 4] {
    let query = |select: &str, id: &str, kinds: &str| {
        match since {
        None => sql!(format!("{select} WHERE o.catalog_id = $1"), catalog),
        Some(since) => sql!(
            format!(
                "{select} WHERE o.catalog_id = $1 AND o.{id} IN
                 (SELECT object_id FROM hog_snapshot_change WHERE catalog_id = $1 AND kind IN ({kinds})
                  AND snapshot_id > $2 AND snapshot_id <= (SELECT last_snapshot_id FROM hog_catalog WHERE catalog_id = $1))"
            ),
            catalog,
            since.0
        ),
    }
    };
    [
        sql!(
            "SELECT earliest_snapshot_id, earliest_snapshot_time, last_snapshot_id FROM hog_catalog WHERE catalog_id = $1",
            catalog
        ),
        query(
            "SELECT o.namespace_id, -1, o.name,
                coalesce((SELECT max(snapshot_id) FROM hog_snapshot_change
                          WHERE catalog_id = $1 AND object_id = o.namespace_id AND kind = 'namespace_created'), 0),
                CASE WHEN o.dropped THEN
                coalesce((SELECT max(snapshot_id) FROM hog_snapshot_change
                          WHERE catalog_id = $1 AND object_id = o.namespace_id AND kind = 'namespace_dropped'), 0) END
             FROM hog_namespace o",
            "namespace_id",
            "'namespace_created', 'namespace_dropped'",
        ),
        query(
            "SELECT o.table_id, o.namespace_id, o.name, o.begin_snapshot, o.end_snapshot FROM hog_table_version o",
            "table_id",
            "'table_created', 'table_dropped', 'table_altered'",
        ),
        query(
            "SELECT o.view_id, o.namespace_id, o.name, o.begin_snapshot, o.end_snapshot, o.view_uuid, o.dialect, o.sql
             FROM hog_view o",
            "view_id",
            "'view_created', 'view_dropped'",
        ),
    ]
}
