//! `hoglake_sequence`: how many values each sequence has given out.

use std::collections::HashMap;

use uuid::Uuid;

use super::record::sql;
use super::{Catalog, Query};

/// Takes the next `count` values, and returns how many have then been taken. Repeating it only leaves a gap.
pub fn reserve(catalog: Catalog, sequence: Uuid, count: i64, reservation: Uuid) -> Query<i64> {
    let text = "INSERT INTO hoglake_sequence (catalog_id, sequence_uuid, drawn, reservation) VALUES ($1, $2, $3, $4)
                ON CONFLICT (catalog_id, sequence_uuid)
                DO UPDATE SET drawn = hoglake_sequence.drawn + excluded.drawn, reservation = excluded.reservation
                RETURNING drawn";
    Query::one(sql!(text, catalog.root(), sequence, count, reservation))
}

/// Gives back the values from the `drawn`th on, unless another reservation has followed.
pub fn release(catalog: Catalog, sequence: Uuid, drawn: i64, reservation: Uuid) -> Query<()> {
    let text =
        "UPDATE hoglake_sequence SET drawn = $3 WHERE catalog_id = $1 AND sequence_uuid = $2 AND reservation = $4";
    Query::execute(sql!(text, catalog.root(), sequence, drawn, reservation))
}

/// Of each sequence that has been used, with its last reservation.
pub fn drawn(catalog: Catalog) -> Query<HashMap<Uuid, (i64, Uuid)>> {
    let text = "SELECT sequence_uuid, drawn, reservation FROM hoglake_sequence WHERE catalog_id = $1";
    catalog.if_table("hoglake_sequence", Query::collect(sql!(text, catalog.root())))
}
