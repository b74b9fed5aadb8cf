//! Table definitions, put together from their versioned rows.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use super::record::{Columns, Record, record, sql};
use super::visibility::{ends_after, visible_at};
use super::{Batch, Catalog, Query};
use crate::error::Result;
use crate::format::{
    ColumnRow, Constraint, FieldId, NamespaceId, PartitionField, PartitionSpec, SnapshotId, SortField, SortId,
    SortSpec, SpecId, TableDef, TableId, TableKind, Transform, columns_from_rows, dedup_properties,
};
use crate::{bail, error};

record! {
    struct Version in v {
        name: String = "coalesce((SELECT s.name FROM hoglake_name s WHERE s.stored = v.name), v.name)",
        table_uuid: Uuid = "t.table_uuid",
        namespace_id: NamespaceId,
        comment: Option<String>,
        properties: serde_json::Value,
        next_field_id: FieldId = "t.next_field_id",
    }
}

record! {
    struct Column in v {
        field_id: FieldId,
        parent_field_id: Option<FieldId>,
        ordinal: i32,
        name: String,
        col_type: String,
        type_params: Option<String>,
        nullable: bool,
        comment: Option<String>,
    }
}

record! {
    struct PartitionKey in f {
        spec_id: SpecId = "v.spec_id",
        source_field_id: FieldId,
        transform: String,
        transform_param: Option<i64>,
    }
}

record! {
    struct SortKey in f {
        sort_id: SortId = "v.sort_id",
        source_field_id: FieldId,
        descending: bool = "f.direction = 'desc'",
        nulls_first: bool = "f.null_order = 'nulls_first'",
    }
}

const PARTITION_KEYS: &str = "hog_partition_spec v
    JOIN hog_partition_field f ON f.catalog_id = v.catalog_id AND f.table_id = v.table_id AND f.spec_id = v.spec_id";

/// The records of one query grouped by table. A record that cannot be decoded fails only its own table.
struct ByTable<R>(HashMap<TableId, Vec<Result<R>>>);

impl<R: Record + 'static> ByTable<R> {
    fn query(catalog: Catalog, ids: &[TableId], at: SnapshotId, columns: &str, from: &str, order: &str) -> Query<Self> {
        let visible = visible_at("v", "$3");
        let text = format!(
            "SELECT v.table_id, {columns} FROM {from} WHERE v.catalog_id = $1 AND v.table_id {{in $2}} AND {visible} {order}"
        );
        Query::new(sql!(text, catalog, ids, at), |rows| {
            let mut groups: HashMap<_, Vec<_>> = HashMap::new();
            for row in &rows {
                let mut columns = Columns::of(row);
                groups.entry(columns.take()?).or_default().push(columns.take());
            }
            Ok(Self(groups))
        })
    }

    fn take(&mut self, table: TableId) -> Result<Vec<R>> {
        self.0.remove(&table).unwrap_or_default().into_iter().collect()
    }
}

struct DefinitionRows {
    columns: ByTable<Column>,
    partitioning: ByTable<PartitionKey>,
    sorting: ByTable<SortKey>,
    extensions: ByTable<(FieldId, String)>,
    extras: ByTable<(String, String)>,
}

/// The tables among `ids` that exist at the snapshot `at`. One whose rows are damaged has an error.
pub fn load(catalog: Catalog, ids: &[TableId], at: SnapshotId) -> Query<Vec<(TableId, Result<TableDef>)>> {
    let versions = "hog_table_version v JOIN hog_table t ON t.catalog_id = v.catalog_id AND t.table_id = v.table_id";
    let sort_keys = "hog_sort_spec v
        JOIN hog_sort_field f ON f.catalog_id = v.catalog_id AND f.table_id = v.table_id AND f.sort_id = v.sort_id";
    let batch = (
        ByTable::<Version>::query(catalog, ids, at, Version::COLUMNS, versions, ""),
        ByTable::query(catalog, ids, at, Column::COLUMNS, "hog_column v", ""),
        ByTable::query(catalog, ids, at, PartitionKey::COLUMNS, PARTITION_KEYS, "ORDER BY v.spec_id, f.key_index"),
        ByTable::query(catalog, ids, at, SortKey::COLUMNS, sort_keys, "ORDER BY f.key_index"),
        ByTable::query(catalog, ids, at, "v.field_id, v.extension", "hoglake_column v", ""),
        ByTable::query(catalog, ids, at, "v.name, v.value", "hoglake_table_extra v", ""),
    );
    batch.into_query().map(|(versions, columns, partitioning, sorting, extensions, extras)| {
        let mut parts = DefinitionRows { columns, partitioning, sorting, extensions, extras };
        let assemble = |(id, version): (TableId, Result<Version>)| {
            let label = version.as_ref().map_or_else(|_| format!("with id {id}"), |it| format!("\"{}\"", it.name));
            let damaged = |cause| {
                error!(
                    Io,
                    "the catalog's definition of table {label} is damaged: {cause}. Repair its rows in the catalog, or \
                     DROP the table"
                )
            };
            (id, version.and_then(|version| parts.assemble(id, version)).map_err(damaged))
        };
        versions.0.into_iter().filter_map(|(id, mut rows)| Some((id, rows.pop()?))).map(assemble).collect()
    })
}

impl DefinitionRows {
    fn assemble(&mut self, id: TableId, version: Version) -> Result<TableDef> {
        let mut extensions: HashMap<_, _> = self.extensions.take(id)?.into_iter().collect();
        let column = |Column { field_id, parent_field_id, ordinal, name, col_type, type_params, nullable, comment }| {
            let extension = extensions.remove(&field_id);
            ColumnRow { field_id, parent_field_id, ordinal, name, col_type, type_params, nullable, comment, extension }
        };
        let mut extras = self.extras.take(id)?.into_iter().collect();
        let constraints = take_constraints(&mut extras)?;
        let sort = take_sort_order(&mut extras)?.or(sort_spec(&self.sorting.take(id)?));
        let def = TableDef {
            id,
            uuid: version.table_uuid,
            namespace: version.namespace_id,
            name: version.name,
            comment: version.comment,
            properties: properties(version.properties)?,
            kind: take_kind(&mut extras),
            extras,
            columns: columns_from_rows(self.columns.take(id)?.into_iter().map(column).collect::<Vec<_>>())?,
            next_field_id: version.next_field_id,
            partition: partition_specs(self.partitioning.take(id)?)?.pop(),
            sort,
            constraints: Vec::new(),
        };
        if def.columns.is_empty() {
            bail!(Io, "it has no columns");
        }
        let partitioned_by = def.partition.iter().flat_map(|spec| &spec.fields).map(|field| field.source);
        let sorted_by = def.sort.iter().flat_map(|spec| &spec.fields).map(|field| field.source);
        if let Some(source) = partitioned_by.chain(sorted_by).find(|source| def.field(*source).is_none()) {
            bail!(Io, "it is partitioned or sorted by field {source}, which does not exist");
        }
        def.with_constraints(constraints)
    }
}

fn properties(json: serde_json::Value) -> Result<BTreeMap<String, String>> {
    let serde_json::Value::Object(pairs) = json else { bail!(Io, "its properties are not a JSON object") };
    let text = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(pairs.into_iter().map(|(key, value)| (key, text(value))).collect())
}

/// `keys` are ordered by spec, and then by position.
fn partition_specs(keys: Vec<PartitionKey>) -> Result<Vec<PartitionSpec>> {
    let mut specs: Vec<PartitionSpec> = Vec::new();
    for PartitionKey { spec_id: id, source_field_id: source, transform, transform_param } in keys {
        let field = PartitionField { source, transform: Transform::parse(&transform, transform_param)? };
        match specs.last_mut().filter(|spec| spec.id == id) {
            Some(spec) => spec.fields.push(field),
            None => specs.push(PartitionSpec { id, fields: vec![field] }),
        }
    }
    Ok(specs)
}

fn sort_spec(keys: &[SortKey]) -> Option<SortSpec> {
    let field = |key: &SortKey| SortField {
        source: key.source_field_id,
        formula: None,
        descending: key.descending,
        nulls_first: key.nulls_first,
    };
    Some(SortSpec { id: keys.first()?.sort_id, fields: keys.iter().map(field).collect() })
}

/// The rows of `hoglake_table_extra` that hold a table's kind, and whether listings skip it. A plain table has neither.
const KIND: &str = "kind";
const HIDDEN: &str = "hidden";

const KINDS: [(TableKind, &str); 4] = [
    (TableKind::MaterializedView, "materialized_view"),
    (TableKind::Window, "window"),
    (TableKind::Panes, "panes"),
    (TableKind::ViewState, "view_state"),
];

fn kind_name(kind: TableKind) -> Option<&'static str> {
    KINDS.iter().find(|(it, _)| *it == kind).map(|(_, name)| *name)
}

/// The rows to store for a new table of this kind.
pub(super) fn kind_rows(kind: TableKind) -> impl Iterator<Item = (&'static str, &'static str)> {
    kind_name(kind).map(|name| (KIND, name)).into_iter().chain(kind.is_hidden().then_some((HIDDEN, "true")))
}

/// Format version 1 recorded no kind. There, a table with a definition has it under the name of its kind, and any other
/// hidden table is a view's state.
fn take_kind(extras: &mut BTreeMap<String, String>) -> TableKind {
    let (recorded, hidden) = (extras.remove(KIND), extras.remove(HIDDEN));
    let is_its_kind = |name: &str| recorded.as_ref().map_or_else(|| extras.contains_key(name), |kind| kind == name);
    match KINDS.iter().find(|(_, name)| is_its_kind(name)) {
        Some((kind, _)) => *kind,
        None if hidden.as_deref() == Some("true") => TableKind::ViewState,
        None => TableKind::Plain,
    }
}

/// The row of `hoglake_table_extra` that holds a table's constraints as JSON, if it has any.
const CONSTRAINTS: &str = "constraints";

/// The row that holds a sort order which has formulas, as `hog_sort_field` has only the fields before the first one.
const SORT_ORDER: &str = "sort_order";

/// The rows of `hoglake_table_extra` that change with the table's definition.
pub(super) fn extra_rows(table: &TableDef) -> BTreeMap<String, String> {
    let constraints = (!table.constraints.is_empty()).then(|| serde_json::json!(table.constraints).to_string());
    let sort = table.sort.as_ref().filter(|_| table.sort_formulas().next().is_some());
    let sort = sort.map(|sort| serde_json::json!((sort.id, &sort.fields)).to_string());
    let own = [(CONSTRAINTS, constraints), (SORT_ORDER, sort)].into_iter();
    table.extras.clone().into_iter().chain(own.filter_map(|(key, json)| Some((key.to_owned(), json?)))).collect()
}

fn take_sort_order(extras: &mut BTreeMap<String, String>) -> Result<Option<SortSpec>> {
    let parsed = extras.remove(SORT_ORDER).map(|json| serde_json::from_str(&json)).transpose();
    let parsed = parsed.map_err(|cause| error!(Io, "its sort order cannot be read ({cause})"))?;
    Ok(parsed.map(|(id, fields)| SortSpec { id, fields }))
}

fn take_constraints(extras: &mut BTreeMap<String, String>) -> Result<Vec<Constraint>> {
    let parsed = extras.remove(CONSTRAINTS).map_or(Ok(Vec::new()), |json| serde_json::from_str(&json));
    parsed.map_err(|cause| error!(Io, "its constraints cannot be read ({cause})"))
}

/// The materialized views at the snapshot `at`.
pub fn materialized_views(catalog: Catalog, at: SnapshotId) -> Query<Vec<TableId>> {
    let text = format!(
        "SELECT DISTINCT v.table_id FROM hoglake_table_extra v
         WHERE v.catalog_id = $1 AND (v.name = '{KIND}' AND v.value = $2 OR v.name = $2) AND {}",
        visible_at("v", "$3")
    );
    Query::all(sql!(text, catalog, kind_name(TableKind::MaterializedView), at))
}

/// The value of the extra `name`, for each table that has it.
pub fn extras_named(catalog: Catalog, name: &str, at: SnapshotId) -> Query<Vec<(TableId, String)>> {
    let text = format!(
        "SELECT v.table_id, v.value FROM hoglake_table_extra v WHERE v.catalog_id = $1 AND v.name = $2 AND {}",
        visible_at("v", "$3")
    );
    Query::all(sql!(text, catalog, name, at))
}

/// Every partition spec that the table has had.
pub(super) fn all_partition_specs(catalog: Catalog, table: TableId) -> Query<Vec<PartitionSpec>> {
    let text = format!(
        "SELECT {} FROM {PARTITION_KEYS} WHERE v.catalog_id = $1 AND v.table_id = $2 ORDER BY v.spec_id, f.key_index",
        PartitionKey::COLUMNS
    );
    Query::all(sql!(text, catalog, table)).try_map(partition_specs)
}

record! {
    /// The stored name of a field in the snapshots `begin..end`.
    pub struct FieldName in v {
        pub field: FieldId = "v.field_id",
        pub name: String,
        pub begin: SnapshotId = "v.begin_snapshot",
        pub end: Option<SnapshotId> = "v.end_snapshot",
    }
}

/// Every retained name of every field, oldest first.
pub fn field_names(catalog: Catalog, table: TableId) -> Query<Vec<FieldName>> {
    let text = format!(
        "SELECT {} FROM hog_column v WHERE v.catalog_id = $1 AND v.table_id = $2 ORDER BY v.begin_snapshot",
        FieldName::COLUMNS
    );
    Query::all(sql!(text, catalog, table))
}

/// The snapshots in (`after`, `until`] that changed the table's dedup rule, oldest first. Before each comes the last
/// snapshot of the old rule, which is further back if the table was dropped in between.
pub fn dedup_changes(
    catalog: Catalog,
    table: TableId,
    after: SnapshotId,
    until: SnapshotId,
) -> Query<Vec<(SnapshotId, SnapshotId)>> {
    let text = format!(
        "SELECT coalesce(v.end_snapshot, 0) - 1, v.begin_snapshot, v.properties FROM hog_table_version v
         WHERE v.catalog_id = $1 AND v.table_id = $2 AND v.begin_snapshot <= $4 AND {} ORDER BY v.begin_snapshot",
        ends_after("v", "$3")
    );
    Query::all(sql!(text, catalog, table, after, until)).try_map(
        |rows: Vec<(SnapshotId, SnapshotId, serde_json::Value)>| {
            let versions = rows
                .into_iter()
                .map(|(last, first, json)| Ok((last, first, properties(json)?)))
                .collect::<Result<Vec<_>>>()?;
            let changes =
                versions.windows(2).filter(|pair| dedup_properties(&pair[0].2) != dedup_properties(&pair[1].2));
            Ok(changes.map(|pair| (pair[0].0, pair[1].1)).collect())
        },
    )
}

/// The snapshot that set a sort order.
pub fn sorted_since(catalog: Catalog, table: TableId, sort: SortId) -> Query<Option<SnapshotId>> {
    let text = "SELECT begin_snapshot FROM hog_sort_spec WHERE catalog_id = $1 AND table_id = $2 AND sort_id = $3";
    Query::first(sql!(text, catalog, table, sort))
}

record! {
    pub struct TableCreation in t {
        pub snapshot: SnapshotId = "t.created_snapshot",
        /// Whether it replaced another table through `CREATE OR REPLACE`.
        pub is_replacement: bool = "t.replaced_table_id IS NOT NULL",
        pub dropped: Option<SnapshotId> = "t.dropped_snapshot",
    }
}

pub fn creation(catalog: Catalog, table: TableId) -> Query<TableCreation> {
    let text =
        format!("SELECT {} FROM hog_table t WHERE t.catalog_id = $1 AND t.table_id = $2", TableCreation::COLUMNS);
    Query::one(sql!(text, catalog, table))
}

record! {
    #[derive(Clone, Copy, Default)]
    pub struct RowCounters in s {
        pub next_row_id: i64,
        /// All rows ever appended, updated ones included.
        pub appended_rows: i64 = "s.record_count",
    }
}

/// On a branch, the table in the root catalog that has the uuid of the table `table`.
pub(super) fn counterpart(catalog: Catalog, table: &str) -> String {
    format!(
        "(SELECT theirs.table_id FROM hog_table ours JOIN hog_table theirs ON theirs.table_uuid = ours.table_uuid
          WHERE ours.catalog_id = $1 AND ours.table_id = {table} AND theirs.catalog_id = {})",
        catalog.root_sql()
    )
}

/// A branch takes its row ids from the root's counter, so that a merge can keep them.
pub fn row_counters(catalog: Catalog, tables: &[TableId]) -> Query<HashMap<TableId, RowCounters>> {
    let mut columns = RowCounters::COLUMNS.to_owned();
    if catalog.is_branch() {
        let shared = format!(
            "{{greatest}}(s.next_row_id, coalesce((SELECT r.next_row_id FROM hog_table_stats r
                WHERE r.catalog_id = {} AND r.table_id = {}), 0))",
            catalog.root_sql(),
            counterpart(catalog, "s.table_id")
        );
        columns = columns.replace("s.next_row_id", &shared);
    }
    let text =
        format!("SELECT s.table_id, {columns} FROM hog_table_stats s WHERE s.catalog_id = $1 AND s.table_id {{in $2}}");
    Query::collect(sql!(text, catalog, tables)).unless(tables.is_empty())
}

/// The tables that have one of `uuids`, whether or not they have been dropped.
pub fn ids_of(catalog: Catalog, uuids: &[Uuid]) -> Query<HashMap<Uuid, TableId>> {
    let text = "SELECT table_uuid, table_id FROM hog_table WHERE catalog_id = $1 AND table_uuid {in_uuids $2}";
    Query::collect(sql!(text, catalog, Vec::from_iter(uuids.iter().map(Uuid::to_string)))).unless(uuids.is_empty())
}

/// The next unused ids of each table's partition specs and sort orders.
pub fn next_spec_ids(catalog: Catalog, tables: &[TableId]) -> Query<HashMap<TableId, (SpecId, SortId)>> {
    let text = "SELECT t.value,
            (SELECT coalesce(max(spec_id), 0) + 1 FROM hog_partition_spec WHERE catalog_id = $1 AND table_id = t.value),
            (SELECT coalesce(max(sort_id), 0) + 1 FROM hog_sort_spec WHERE catalog_id = $1 AND table_id = t.value)
         FROM {each $2} AS t";
    Query::collect(sql!(text, catalog, tables)).unless(tables.is_empty())
}
