//! Branches. Each is a pin in its lake's catalog, and once it has been attached, also a catalog of its own.
//!
//! That catalog starts as a copy of the definitions at the fork, under the same ids. A table's file rows are copied
//! when the branch first writes to it.

use std::collections::HashSet;

use uuid::Uuid;

use super::features::{self, Feature};
use super::handle::in_family;
use super::pins::{self, PinKind};
use super::record::{record, sql};
use super::registry::Identity;
use super::shared_files::{DETAILS, FILE_COLUMNS, qualified};
use super::visibility::visible_at;
use super::{Catalog, CatalogId, Query, additions};
use crate::format::{NamespaceId, SnapshotId, TableId};

/// What the name of a branch's catalog begins with.
pub const CATALOG_PREFIX: &str = "branch-";

record! {
    #[derive(Debug, Clone)]
    pub struct Branch in b {
        /// `None` if it has been dropped.
        pub name: Option<String>,
        pub fork: SnapshotId = "b.fork_snapshot",
        pub head: SnapshotId = "c.last_snapshot_id",
    }
}

/// The branches that have a catalog, dropped ones included.
pub fn all(catalog: Catalog) -> Query<Vec<(Branch, Identity)>> {
    let text = format!(
        "SELECT {}, {} FROM hoglake_branch b JOIN hog_catalog c ON c.catalog_id = b.catalog_id WHERE b.parent_id = $1
         ORDER BY b.catalog_id",
        Branch::COLUMNS,
        Identity::COLUMNS
    );
    Query::all(sql!(text, catalog.root()))
}

pub fn find(catalog: Catalog, name: &str) -> Query<Option<(Branch, Identity)>> {
    let name = name.to_owned();
    all(catalog).map(move |all| all.into_iter().find(|(branch, _)| branch.name.as_ref() == Some(&name)))
}

/// The root catalog, and those of all its branches.
pub fn family(catalog: Catalog) -> Query<Vec<CatalogId>> {
    let text = format!("SELECT catalog_id FROM hog_catalog WHERE catalog_id {} ORDER BY catalog_id", in_family("$1"));
    Query::all(sql!(text, catalog.root()))
}

pub fn is_branch(catalog: Catalog) -> Query<bool> {
    Query::exists(sql!("SELECT 1 FROM hoglake_branch WHERE catalog_id = $1", catalog))
}

/// Makes the catalog of the branch `name`, unless its pin is gone. The pin stays locked. Follow it with [`fill`].
pub fn insert_catalog(root: Catalog, name: &str) -> Query<Option<Identity>> {
    let text = format!(
        "INSERT INTO hog_catalog (name, data_path, last_snapshot_id, schema_version, earliest_snapshot_id,
             earliest_snapshot_time, next_table_id, next_file_id, next_namespace_id, next_view_id)
         SELECT $3, c.data_path, g.snapshot_id, g.schema_version, g.snapshot_id, g.snapshot_time,
                c.next_table_id, c.next_file_id, c.next_namespace_id, c.next_view_id
         FROM hog_catalog c, (SELECT * FROM hoglake_pin WHERE catalog_id = $1 AND kind = 'branch' AND name = $2 {{for_update}}) AS g
         WHERE c.catalog_id = $1 RETURNING {}",
        Identity::COLUMNS.replace("c.", "")
    );
    Query::first(sql!(text, root, name, format!("{CATALOG_PREFIX}{}", Uuid::new_v4())))
}

/// The versioned tables of definitions, with their columns besides `catalog_id` and `end_snapshot`.
const DEFINITIONS: [(&str, &str); 6] = [
    ("hog_table_version", "table_id, begin_snapshot, namespace_id, name, comment, properties"),
    (
        "hog_column",
        "table_id, field_id, begin_snapshot, name, col_type, type_params, nullable, ordinal, parent_field_id, comment",
    ),
    ("hoglake_column", "table_id, field_id, begin_snapshot, extension"),
    ("hoglake_table_extra", "table_id, name, begin_snapshot, value"),
    ("hog_sort_spec", "table_id, sort_id, begin_snapshot"),
    ("hog_view", "view_id, view_uuid, namespace_id, name, dialect, sql, begin_snapshot"),
];

/// Copies the definitions of the snapshot `fork`, whose schemas are `namespaces`, into the new catalog `branch`.
pub fn fill(branch: Catalog, name: &str, fork: SnapshotId, namespaces: &[NamespaceId]) -> Query<()> {
    let (root, visible) = (branch.root(), visible_at("r", "$3"));
    // Every statement must use each of its parameters.
    let copy = |table: &str, columns: &str, values: &str, condition: &str| {
        let text = format!(
            "INSERT INTO {table} (catalog_id, {columns}) SELECT $1, {values} FROM {table} r
             WHERE r.catalog_id = $2 AND $3 >= 0 AND {condition}"
        );
        sql!(text, branch, root, fork)
    };
    let same = |table: &str, columns: &str, condition: &str| copy(table, columns, &qualified("r", columns), condition);
    let within = |table: &str, key: &str| {
        format!("r.{key} IN (SELECT {key} FROM {table} WHERE catalog_id = $2 AND {})", visible_at(table, "$3"))
    };
    let of_table = within("hog_table_version", "table_id");
    let first = [
        sql!("INSERT INTO hoglake_branch (catalog_id, parent_id, name, fork_snapshot) VALUES ($1, $2, $3, $4)", branch, root, name, fork),
        sql!(
            "INSERT INTO hog_snapshot (catalog_id, snapshot_id, snapshot_time, schema_version)
             SELECT catalog_id, last_snapshot_id, earliest_snapshot_time, schema_version FROM hog_catalog WHERE catalog_id = $1",
            branch
        ),
        sql!(
            "INSERT INTO hog_namespace (catalog_id, namespace_id, name)
             SELECT $1, namespace_id, name FROM hog_namespace WHERE catalog_id = $2 AND namespace_id {in $3}",
            branch,
            root,
            namespaces
        ),
        same("hog_table", "table_id, table_uuid, created_snapshot, next_field_id", &of_table),
        same("hog_table_stats", "table_id, record_count, file_size_bytes, next_row_id", &of_table),
        sql!(
            "INSERT INTO hoglake_inherited_table (catalog_id, table_id) SELECT catalog_id, table_id FROM hog_table WHERE catalog_id = $1",
            branch
        ),
    ];
    let definitions = DEFINITIONS.map(|(table, columns)| match table {
        // A drop does not end these.
        "hog_sort_spec" => same(table, columns, &format!("{visible} AND {of_table}")),
        _ => same(table, columns, &visible),
    });
    let belongs_to = |table: &str, key: &str| {
        format!(
            "EXISTS (SELECT 1 FROM {table} s WHERE s.catalog_id = $2 AND s.table_id = r.table_id AND s.{key} = r.{key} AND s.begin_snapshot <= $3 {})
             AND {of_table}",
            if table == "hog_sort_spec" { format!("AND {}", visible_at("s", "$3")) } else { String::new() }
        )
    };
    // A view that was current at the fork is current on the branch too.
    let refreshed =
        "CASE WHEN r.refreshed_snapshot + 1 >= (SELECT earliest_snapshot_id FROM hog_catalog WHERE catalog_id = $2)
        AND EXISTS (SELECT 1 FROM hog_consumer_offset o WHERE o.catalog_id = $2 AND o.consumer_id = r.pin)
        AND NOT EXISTS (SELECT 1 FROM hog_consumer_offset o
            JOIN hog_table t ON t.catalog_id = $2 AND t.table_uuid = o.table_uuid
            JOIN hog_snapshot_change s ON s.catalog_id = $2 AND s.object_id = t.table_id AND s.kind <> 'table_compacted'
            WHERE o.catalog_id = $2 AND o.consumer_id = r.pin AND s.kind LIKE 'table%'
              AND s.snapshot_id > r.refreshed_snapshot AND s.snapshot_id <= $3)
        THEN $3 ELSE {least}(r.refreshed_snapshot, $3) END";
    let refresh = "view_uuid, pin, generation, applied_snapshot, fingerprint, timings, scheduled_from";
    let last = [
        // A file keeps the spec that it was written under.
        copy(
            "hog_partition_spec",
            "table_id, spec_id, begin_snapshot, end_snapshot",
            "r.table_id, r.spec_id, r.begin_snapshot, CASE WHEN r.end_snapshot <= $3 THEN r.end_snapshot END",
            &format!("r.begin_snapshot <= $3 AND {of_table}"),
        ),
        same(
            "hog_partition_field",
            "table_id, spec_id, key_index, source_field_id, transform, transform_param",
            &belongs_to("hog_partition_spec", "spec_id"),
        ),
        same(
            "hog_sort_field",
            "table_id, sort_id, key_index, source_field_id, direction, null_order",
            &belongs_to("hog_sort_spec", "sort_id"),
        ),
        same("hoglake_view", "view_id, details", &within("hog_view", "view_id")),
        copy(
            "hoglake_materialized_view",
            &format!("{refresh}, refreshed_snapshot"),
            &format!("{}, {refreshed}", qualified("r", refresh)),
            "r.applied_snapshot <= $3 AND r.view_uuid IN (SELECT table_uuid FROM hog_table WHERE catalog_id = $1)",
        ),
    ];
    Query::execute_all(first.into_iter().chain(definitions).chain(last))
        .then(pins::insert_at_head(branch, PinKind::Base, ""))
        .then(features::require(branch, Feature::Branch))
}

/// Those of `tables`, or else of all tables, that the branch has not written.
pub fn inherited(branch: Catalog, tables: Option<&[TableId]>) -> Query<HashSet<TableId>> {
    let text = "SELECT table_id FROM hoglake_inherited_table WHERE catalog_id = $1";
    Query::collect(match tables {
        Some(tables) => sql!(format!("{text} AND table_id {{in $2}}"), branch, tables),
        None => sql!(text, branch),
    })
}

/// Returns whether the table was inherited. If so, follow it with [`copy_files`].
pub fn end_inheritance(branch: Catalog, table: TableId) -> Query<bool> {
    let text = "DELETE FROM hoglake_inherited_table WHERE catalog_id = $1 AND table_id = $2 RETURNING table_id";
    Query::exists(sql!(text, branch, table))
}

/// Gives the branch the rows of the files that `table` had at the fork.
pub fn copy_files(branch: Catalog, table: TableId, fork: SnapshotId) -> Query<()> {
    let root = branch.root();
    let versioned = [
        ("hog_data_file", format!("data_file_id, table_id, begin_snapshot, spec_id, {FILE_COLUMNS}")),
        (
            "hog_delete_file",
            "delete_file_id, table_id, data_file_id, begin_snapshot, path, file_format, delete_count, file_size_bytes"
                .to_owned(),
        ),
    ];
    let versioned = versioned.map(|(name, columns)| {
        let text = format!(
            "INSERT INTO {name} (catalog_id, {columns}) SELECT $1, {} FROM {name} r
             WHERE r.catalog_id = $2 AND r.table_id = $3 AND {}",
            qualified("r", &columns),
            visible_at("r", "$4")
        );
        sql!(text, branch, root, table, fork)
    });
    let distinct = ("hoglake_distinct_file", "table_id, rule, since", Some("d.since <= $4"));
    let details = DETAILS.into_iter().chain([distinct]).map(|(name, columns, condition)| {
        let text = format!(
            "INSERT INTO {name} (catalog_id, data_file_id, {columns}) SELECT $1, n.data_file_id, {}
             FROM hog_data_file n CROSS JOIN {name} d
             WHERE n.catalog_id = $1 AND n.table_id = $3 AND n.begin_snapshot <= $4
               AND d.catalog_id = $2 AND d.data_file_id = n.data_file_id AND {}",
            qualified("d", columns),
            condition.unwrap_or("TRUE")
        );
        sql!(text, branch, root, table, fork)
    });
    Query::execute_all(versioned.into_iter().chain(details)).then(additions::copy(
        branch,
        table,
        (root.id(), table),
        fork,
    ))
}

/// Takes the branch's name away. The new name of its catalog tells the processes that have it attached.
pub fn mark_dropped(root: Catalog, name: &str) -> Query<()> {
    Query::execute_all(
        [
            "UPDATE hog_catalog SET name = name || '-dropped'
         WHERE catalog_id IN (SELECT catalog_id FROM hoglake_branch WHERE parent_id = $1 AND name = $2)",
            "UPDATE hoglake_branch SET name = NULL WHERE parent_id = $1 AND name = $2",
        ]
        .map(|text| sql!(text, root, name)),
    )
}

/// Deletes the catalog of a dropped branch, once it has no file rows.
pub fn delete_catalog(branch: Catalog) -> Query<()> {
    let keep = "INSERT INTO hoglake_kept_file (catalog_id, path)
                SELECT DISTINCT $2, place FROM hoglake_addition WHERE catalog_id = $1 AND in_data_path ON CONFLICT DO NOTHING";
    // These rows say that the files in those folders are the lake's own, and a merge may have published some.
    let hand_over = "UPDATE hog_table_creation SET catalog_id = $2 WHERE catalog_id = $1";
    let delete = sql!("DELETE FROM hog_catalog WHERE catalog_id = $1", branch);
    Query::execute_all([keep, hand_over].map(|text| sql!(text, branch, branch.root())).into_iter().chain([delete]))
}
