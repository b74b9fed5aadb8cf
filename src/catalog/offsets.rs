//! `hog_consumer_offset`, and `hoglake_consumed_name`: which table a name referred to when a consumer last read it.

use uuid::Uuid;

use super::record::{record, sql};
use super::{Catalog, Query};
use crate::format::{SnapshotId, TableId};

record! {
    pub struct Offset in o {
        pub consumer: String = "o.consumer_id",
        pub table_uuid: Uuid,
        pub snapshot: SnapshotId = "o.committed_snapshot",
        pub updated_at: i64,
    }
}

/// All offsets, each with the id of its table, if that ever existed.
pub fn all(catalog: Catalog) -> Query<Vec<(Offset, Option<TableId>)>> {
    let text = format!(
        "SELECT {}, t.table_id FROM hog_consumer_offset o
         LEFT JOIN hog_table t ON t.catalog_id = o.catalog_id AND t.table_uuid = o.table_uuid WHERE o.catalog_id = $1",
        Offset::COLUMNS
    );
    Query::all(sql!(text, catalog))
}

pub fn below(catalog: Catalog, snapshot: SnapshotId) -> Query<Vec<Offset>> {
    let text = format!(
        "SELECT {} FROM hog_consumer_offset o WHERE o.catalog_id = $1 AND o.committed_snapshot < $2",
        Offset::COLUMNS
    );
    Query::all(sql!(text, catalog, snapshot))
}

/// Locks and reads all offsets of these consumers.
pub fn lock(catalog: Catalog, consumers: Vec<String>) -> Query<Vec<Offset>> {
    let text = format!(
        "SELECT {} FROM hog_consumer_offset o WHERE o.catalog_id = $1 AND o.consumer_id {{in $2}} {{for_update}}",
        Offset::COLUMNS
    );
    let is_needless = consumers.is_empty();
    Query::all(sql!(text, catalog, consumers)).unless(is_needless)
}

/// An offset never moves back.
pub fn advance(catalog: Catalog, consumer: &str, table: Uuid, to: SnapshotId) -> Query<()> {
    let text = "INSERT INTO hog_consumer_offset (catalog_id, consumer_id, table_uuid, committed_snapshot, updated_at)
                VALUES ($1, $2, $3, $4, {now}) ON CONFLICT (catalog_id, consumer_id, table_uuid)
                DO UPDATE SET committed_snapshot = excluded.committed_snapshot, updated_at = excluded.updated_at
                WHERE hog_consumer_offset.committed_snapshot < excluded.committed_snapshot";
    Query::execute(sql!(text, catalog, consumer, table, to))
}

pub fn delete(catalog: Catalog, consumer: &str, tables: &[Uuid]) -> Query<()> {
    let text =
        "DELETE FROM hog_consumer_offset WHERE catalog_id = $1 AND consumer_id = $2 AND table_uuid {in_uuids $3}";
    Query::execute(sql!(text, catalog, consumer, Vec::from_iter(tables.iter().map(Uuid::to_string))))
        .unless(tables.is_empty())
}

pub fn delete_consumer(catalog: Catalog, consumer: &str) -> Query<()> {
    Query::execute(sql!(
        "DELETE FROM hog_consumer_offset WHERE catalog_id = $1 AND consumer_id = $2",
        catalog,
        consumer
    ))
}

record! {
    /// A table, or a predecessor that it replaced through `CREATE OR REPLACE`.
    pub struct Incarnation in line {
        pub uuid: Uuid = "line.table_uuid",
        pub created: SnapshotId = "line.created_snapshot",
        pub offset: Option<SnapshotId> = "o.committed_snapshot",
    }
}

pub fn along_replacements(catalog: Catalog, consumer: &str, newest: TableId) -> Query<Vec<Incarnation>> {
    let text = format!(
        "WITH RECURSIVE line AS (
            SELECT table_id, table_uuid, created_snapshot, replaced_table_id FROM hog_table WHERE catalog_id = $1 AND table_id = $2
            UNION
            SELECT t.table_id, t.table_uuid, t.created_snapshot, t.replaced_table_id
            FROM line JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = line.replaced_table_id)
         SELECT {} FROM line
         LEFT JOIN hog_consumer_offset o ON o.catalog_id = $1 AND o.consumer_id = $3 AND o.table_uuid = line.table_uuid",
        Incarnation::COLUMNS
    );
    Query::all(sql!(text, catalog, newest, consumer))
}

/// A consumer, and a name that it reads. The schema and the table's name are as stored, in lower case.
#[derive(Clone)]
pub struct ConsumedName {
    pub consumer: String,
    pub schema: String,
    pub name: String,
}

record! {
    /// A table that had the name in the snapshots `begin..end`, with the consumer's offset in it.
    pub struct NameHolder in t {
        pub table: TableId = "t.table_id",
        pub uuid: Uuid = "t.table_uuid",
        pub offset: Option<SnapshotId> = "o.committed_snapshot",
        pub begin: SnapshotId = "v.begin_snapshot",
        pub end: Option<SnapshotId> = "v.end_snapshot",
    }
}

pub fn name_holders(catalog: Catalog, name: &ConsumedName, until: SnapshotId) -> Query<Vec<NameHolder>> {
    let text = format!(
        "SELECT {} FROM hog_namespace n
         JOIN hog_table_version v ON v.catalog_id = $1 AND v.namespace_id = n.namespace_id
         JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = v.table_id
         LEFT JOIN hog_consumer_offset o ON o.catalog_id = $1 AND o.consumer_id = $2 AND o.table_uuid = t.table_uuid
         WHERE n.catalog_id = $1 AND lower(n.name) = $3 AND lower(v.name) = $4 AND v.begin_snapshot <= $5",
        NameHolder::COLUMNS
    );
    Query::all(sql!(text, catalog, &name.consumer, &name.schema, &name.name, until))
}

record! {
    /// The table that a consumer read under a name, and how far.
    pub struct Consumed in t {
        pub table: TableId = "t.table_id",
        pub uuid: Uuid = "t.table_uuid",
        pub offset: SnapshotId = "c.committed_snapshot",
    }
}

/// `None` also if a program that does not maintain these records has dropped the consumer.
pub fn last_consumed(catalog: Catalog, name: &ConsumedName) -> Query<Option<Consumed>> {
    let text = format!(
        "SELECT {} FROM hoglake_consumed_name c JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = c.table_id
         WHERE c.catalog_id = $1 AND c.consumer_id = $2 AND c.schema_name = $3 AND c.table_name = $4
           AND EXISTS (SELECT 1 FROM hog_consumer_offset o WHERE o.catalog_id = $1 AND o.consumer_id = $2)",
        Consumed::COLUMNS
    );
    Query::first(sql!(text, catalog, &name.consumer, &name.schema, &name.name))
}

pub fn record_consumed(catalog: Catalog, name: &ConsumedName, table: TableId, offset: SnapshotId) -> Query<()> {
    let text = "INSERT INTO hoglake_consumed_name (catalog_id, consumer_id, schema_name, table_name, table_id, committed_snapshot)
                VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (catalog_id, consumer_id, schema_name, table_name)
                DO UPDATE SET table_id = excluded.table_id, committed_snapshot = excluded.committed_snapshot
                WHERE hoglake_consumed_name.committed_snapshot <= excluded.committed_snapshot";
    Query::execute(sql!(text, catalog, &name.consumer, &name.schema, &name.name, table, offset))
}

pub fn delete_consumed_names(catalog: Catalog, consumer: &str) -> Query<()> {
    Query::execute(sql!(
        "DELETE FROM hoglake_consumed_name WHERE catalog_id = $1 AND consumer_id = $2",
        catalog,
        consumer
    ))
}

/// The consumer and table of each offset whose consumer has moved on to a table that replaced it.
pub(super) const SUPERSEDED: &str = "
    WITH RECURSIVE line (consumer_id, table_id) AS (
        SELECT o.consumer_id, t.replaced_table_id FROM hog_consumer_offset o
        JOIN hog_table t ON t.catalog_id = $1 AND t.table_uuid = o.table_uuid
        WHERE o.catalog_id = $1 AND t.replaced_table_id IS NOT NULL AND o.committed_snapshot >= t.created_snapshot
        UNION
        SELECT line.consumer_id, t.replaced_table_id FROM line
        JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = line.table_id WHERE t.replaced_table_id IS NOT NULL)
    SELECT o.consumer_id, o.table_uuid FROM line
    JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = line.table_id
    JOIN hog_consumer_offset o ON o.catalog_id = $1 AND o.consumer_id = line.consumer_id AND o.table_uuid = t.table_uuid";

/// The same for offsets in dropped tables, whose consumer has moved on to another table that took their name.
const SWAPPED: &str = "
    SELECT o.consumer_id, o.table_uuid FROM hog_consumer_offset o
    JOIN hog_table t ON t.catalog_id = $1 AND t.table_uuid = o.table_uuid AND t.dropped_snapshot IS NOT NULL
    JOIN hog_table_version v ON v.catalog_id = $1 AND v.table_id = t.table_id AND v.end_snapshot > o.committed_snapshot
    JOIN hog_namespace n ON n.catalog_id = $1 AND n.namespace_id = v.namespace_id
    JOIN hoglake_consumed_name c ON c.catalog_id = $1 AND c.consumer_id = o.consumer_id
     AND c.schema_name = lower(n.name) AND c.table_name = lower(v.name)
    WHERE o.catalog_id = $1 AND c.table_id <> t.table_id AND c.committed_snapshot >= v.end_snapshot";

/// The consumer and table of each offset that is no longer needed.
pub fn obsolete(catalog: Catalog) -> Query<Vec<(String, Uuid)>> {
    Query::all(sql!(format!("{SUPERSEDED} UNION {SWAPPED}"), catalog))
}
