//! `hoglake_calibration`: the measured unit costs by which windows are planned.

use crate::catalog::record::sql;
use crate::catalog::{Catalog, Query};

pub fn get(catalog: Catalog) -> Query<Option<String>> {
    let query = Query::first(sql!("SELECT costs FROM hoglake_calibration WHERE catalog_id = $1", catalog.root()));
    catalog.if_table("hoglake_calibration", query)
}

pub fn set(catalog: Catalog, costs: &str) -> Query<()> {
    let text = "INSERT INTO hoglake_calibration (catalog_id, costs) VALUES ($1, $2)
                ON CONFLICT (catalog_id) DO UPDATE SET costs = excluded.costs";
    Query::execute(sql!(text, catalog.root(), costs))
}
