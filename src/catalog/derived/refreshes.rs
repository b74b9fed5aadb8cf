//! `hoglake_materialized_view`: how far each view has been refreshed. Also the consumer offsets that keep expiry from
//! passing that point, and the failures of scheduled refreshes.

use std::collections::HashMap;

use uuid::Uuid;

use crate::catalog::record::{record, sql};
use crate::catalog::{Catalog, Query};
use crate::format::SnapshotId;
use crate::store::{Cell, Statement};

const TABLE: &str = "hoglake_materialized_view";

/// Selects the row of the view `$2`, and its offsets.
const OF_VIEW: &str = "WHERE catalog_id = $1 AND view_uuid = $2";
const OFFSETS: &str = "WHERE catalog_id = $1 AND consumer_id =
    (SELECT pin FROM hoglake_materialized_view WHERE catalog_id = $1 AND view_uuid = $2)";

record! {
    pub struct LastRefresh in v {
        /// Counts the refreshes.
        pub generation: i64,
        /// The view equals its query at this snapshot.
        pub refreshed: SnapshotId = "v.refreshed_snapshot",
        /// The view's table has been unchanged since this snapshot.
        pub applied: SnapshotId = "v.applied_snapshot",
        pub fingerprint: String,
        /// JSON.
        pub timings: String,
    }
}

/// With the time at which its schedule's interval began.
pub fn last(catalog: Catalog, view: Uuid) -> Query<Option<(LastRefresh, i64)>> {
    let text = format!("SELECT {}, v.scheduled_from FROM {TABLE} v {OF_VIEW}", LastRefresh::COLUMNS);
    catalog.if_table(TABLE, Query::first(sql!(text, catalog, view)))
}

/// `consumer` names the view's offsets. Follow it with [`move_offsets`] or [`replace_offsets`].
pub fn store(catalog: Catalog, view: Uuid, consumer: &str, refresh: LastRefresh) -> Query<()> {
    let text = "INSERT INTO hoglake_materialized_view (catalog_id, view_uuid, pin, generation, refreshed_snapshot,
                    applied_snapshot, fingerprint, timings, scheduled_from)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, {now})
                ON CONFLICT (catalog_id, view_uuid) DO UPDATE SET generation = excluded.generation,
                    refreshed_snapshot = {greatest}(excluded.refreshed_snapshot, hoglake_materialized_view.refreshed_snapshot),
                    applied_snapshot = excluded.applied_snapshot, fingerprint = excluded.fingerprint,
                    timings = excluded.timings, scheduled_from = excluded.scheduled_from";
    let LastRefresh { generation, refreshed, applied, fingerprint, timings } = refresh;
    Query::execute(sql!(
        text,
        catalog,
        view,
        consumer,
        generation,
        refreshed,
        applied,
        fingerprint,
        Cell::Json(timings)
    ))
}

/// Moves the view's offsets to its refreshed snapshot.
pub fn move_offsets(catalog: Catalog, view: Uuid) -> Query<()> {
    let text = format!(
        "UPDATE hog_consumer_offset SET updated_at = {{now}},
         committed_snapshot = (SELECT refreshed_snapshot FROM {TABLE} {OF_VIEW}) {OFFSETS}"
    );
    Query::execute(sql!(text, catalog, view))
}

/// Gives the view an offset in each of `sources`, and in no other table.
pub fn replace_offsets(catalog: Catalog, view: Uuid, sources: &[Uuid]) -> Query<()> {
    let insert = |source: &Uuid| {
        let text = format!(
            "INSERT INTO hog_consumer_offset (catalog_id, consumer_id, table_uuid, committed_snapshot, updated_at)
             SELECT catalog_id, pin, $3, refreshed_snapshot, {{now}} FROM {TABLE} {OF_VIEW}"
        );
        sql!(text, catalog, view, *source)
    };
    Query::execute_all([delete_offsets(catalog, view)].into_iter().chain(sources.iter().map(insert)))
}

fn delete_offsets(catalog: Catalog, view: Uuid) -> Statement {
    sql!(format!("DELETE FROM hog_consumer_offset {OFFSETS}"), catalog, view)
}

/// Records that the view also equals its query at the snapshot `to`, unless it has been refreshed since `generation`.
pub fn advance(catalog: Catalog, view: Uuid, generation: i64, to: SnapshotId) -> Query<()> {
    let text =
        format!("UPDATE {TABLE} SET refreshed_snapshot = $3 {OF_VIEW} AND generation = $4 AND refreshed_snapshot < $3");
    Query::execute(sql!(text, catalog, view, to, generation)).then(move_offsets(catalog, view))
}

pub fn rename_consumer(catalog: Catalog, view: Uuid, consumer: &str) -> Query<()> {
    let texts = [
        format!("UPDATE hog_consumer_offset SET consumer_id = $3 {OFFSETS}"),
        format!("UPDATE {TABLE} SET pin = $3 {OF_VIEW}"),
    ];
    Query::execute_all(texts.map(|text| sql!(text, catalog, view, consumer)))
}

pub fn delete(catalog: Catalog, view: Uuid) -> Query<()> {
    Query::execute_all([delete_offsets(catalog, view), sql!(format!("DELETE FROM {TABLE} {OF_VIEW}"), catalog, view)])
}

/// The views that have a row although their table is gone, because another program dropped it.
pub fn of_dropped_views(catalog: Catalog) -> Query<Vec<Uuid>> {
    let text = "SELECT v.view_uuid FROM hoglake_materialized_view v
                JOIN hog_table t ON t.catalog_id = v.catalog_id AND t.table_uuid = v.view_uuid
                WHERE v.catalog_id = $1 AND t.dropped_snapshot IS NOT NULL";
    catalog.if_table(TABLE, Query::all(sql!(text, catalog)))
}

/// The error of each view that has not been refreshed or advanced since its scheduled refresh failed.
pub fn failures(catalog: Catalog) -> Query<HashMap<Uuid, String>> {
    let text = "SELECT f.view_uuid, f.error FROM hoglake_refresh_failure f
                JOIN hoglake_materialized_view v ON v.catalog_id = f.catalog_id AND v.view_uuid = f.view_uuid
                WHERE f.catalog_id = $1 AND f.generation = v.generation AND f.refreshed_snapshot = v.refreshed_snapshot";
    catalog.if_table("hoglake_refresh_failure", Query::collect(sql!(text, catalog)))
}

/// Also starts the schedule's interval again.
pub fn store_failure(catalog: Catalog, view: Uuid, error: &str) -> Query<()> {
    let insert = format!(
        "INSERT INTO hoglake_refresh_failure (catalog_id, view_uuid, generation, refreshed_snapshot, error)
         SELECT catalog_id, view_uuid, generation, refreshed_snapshot, $3 FROM {TABLE} {OF_VIEW}
         ON CONFLICT (catalog_id, view_uuid) DO UPDATE SET generation = excluded.generation,
             refreshed_snapshot = excluded.refreshed_snapshot, error = excluded.error"
    );
    Query::execute_all([
        sql!(format!("UPDATE {TABLE} SET scheduled_from = {{now}} {OF_VIEW}"), catalog, view),
        sql!(insert, catalog, view, error.replace('\0', " ")),
    ])
}

pub fn delete_failure(catalog: Catalog, view: Uuid) -> Query<()> {
    Query::execute(sql!(format!("DELETE FROM hoglake_refresh_failure {OF_VIEW}"), catalog, view))
}
