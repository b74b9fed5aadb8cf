//! The names of schemas, tables and views, without their definitions.

use std::sync::Arc;

use uuid::Uuid;

use super::record::{record, sql};
use super::{Batch, Catalog, Query};
use crate::format::{NamespaceId, SnapshotId, ViewId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKind {
    Namespace,
    Table,
    View,
}

impl ObjectKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Namespace => "schema",
            Self::Table => "table",
            Self::View => "view",
        }
    }
}

record! {
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct View in o {
        pub id: ViewId = "o.view_id",
        pub uuid: Uuid = "o.view_uuid",
        pub namespace: NamespaceId = "o.namespace_id",
        pub name: String = "coalesce((SELECT s.name FROM hoglake_name s WHERE s.stored = o.name), o.name)",
        /// The engine that `sql` is written for.
        pub dialect: String,
        pub sql: String,
    }
}

/// SQL for the real name of the schema, table or view in `row`, which may hold a stand-in.
pub(super) fn real_name(row: &str) -> String {
    format!("coalesce((SELECT s.name FROM hoglake_name s WHERE s.stored = {row}.name), {row}.name)")
}

/// The namespace of schemas themselves.
pub const NO_NAMESPACE: NamespaceId = NamespaceId::UNASSIGNED;

/// The name that one object has in the snapshots `begin..end`.
#[derive(Debug, Clone)]
pub struct Name {
    pub kind: ObjectKind,
    pub id: i64,
    pub namespace: NamespaceId,
    pub name: String,
    pub view: Option<Arc<View>>,
    pub begin: SnapshotId,
    pub end: Option<SnapshotId>,
}

type Span = (SnapshotId, Option<SnapshotId>);

impl Name {
    /// A name whose snapshot range is not set yet.
    pub fn new(kind: ObjectKind, id: i64, namespace: NamespaceId, name: String) -> Self {
        Self { kind, id, namespace, name, view: None, begin: SnapshotId(0), end: None }
    }

    pub fn of_view(view: Arc<View>) -> Self {
        Self { view: Some(view.clone()), ..Self::new(ObjectKind::View, view.id.0, view.namespace, view.name.clone()) }
    }

    pub fn is_visible(&self, at: SnapshotId) -> bool {
        self.begin <= at && self.end.is_none_or(|end| at < end)
    }

    fn during(self, (begin, end): Span) -> Self {
        Self { begin, end, ..self }
    }
}

/// All retained names, or those of the objects that changed after `since`.
pub fn load(catalog: Catalog, since: Option<SnapshotId>) -> Query<Vec<Name>> {
    // The upper bound on `snapshot_id` excludes nothing. It leads SQLite to read the change rows by snapshot.
    let select = |select: &str, id: &str, kinds: &str| match since {
        None => sql!(format!("{select} WHERE o.catalog_id = $1"), catalog),
        Some(since) => {
            let text = format!(
                "{select} WHERE o.catalog_id = $1 AND o.{id} IN
                 (SELECT object_id FROM hog_snapshot_change WHERE catalog_id = $1 AND kind IN ({kinds})
                  AND snapshot_id > $2 AND snapshot_id <= (SELECT last_snapshot_id FROM hog_catalog WHERE catalog_id = $1))"
            );
            sql!(text, catalog, since)
        }
    };
    let when = |kind| {
        let in_table = |table| {
            format!(
                "(SELECT max(snapshot_id) FROM {table} WHERE catalog_id = $1 AND object_id = o.namespace_id AND kind = '{kind}')"
            )
        };
        format!("coalesce({}, {}, 0)", in_table("hog_snapshot_change"), in_table("hoglake_schema_change"))
    };
    let name = real_name("o");
    let namespaces = Query::all(select(
        &format!(
            "SELECT o.namespace_id, {name}, {}, CASE WHEN o.dropped THEN {} END FROM hog_namespace o",
            when("namespace_created"),
            when("namespace_dropped")
        ),
        "namespace_id",
        "'namespace_created', 'namespace_dropped'",
    ))
    .map_each(|(id, name, span)| Name::new(ObjectKind::Namespace, id, NO_NAMESPACE, name).during(span));
    let tables = Query::all(select(
        &format!(
            "SELECT o.table_id, o.namespace_id, {name}, o.begin_snapshot, o.end_snapshot FROM hog_table_version o"
        ),
        "table_id",
        "'table_created', 'table_dropped', 'table_altered'",
    ))
    .map_each(|((id, namespace, name), span)| Name::new(ObjectKind::Table, id, namespace, name).during(span));
    let views = Query::all(select(
        &format!("SELECT {}, o.begin_snapshot, o.end_snapshot FROM hog_view o", View::COLUMNS),
        "view_id",
        "'view_created', 'view_dropped'",
    ))
    .map_each(|(view, span)| Name::of_view(Arc::new(view)).during(span));
    vec![namespaces, tables, views].into_query().map(|parts| parts.into_iter().flatten().collect())
}
