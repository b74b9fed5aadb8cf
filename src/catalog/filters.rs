//! `hoglake_filter`: the membership filters of indexed columns, piece by piece.

use std::collections::HashMap;

use super::record::sql;
use super::{Catalog, Query};
use crate::cells;
use crate::format::filter::{MAX_PIECES, Piece};
use crate::format::{FieldId, FileId, TableId};
use crate::store::Statement;

/// A list of pieces is sent as one list of integers: each file's id times this, plus the piece's number.
const SCALE: i64 = MAX_PIECES.cast_signed();

/// A file, and the number of a piece of its filter.
pub type PieceId = (FileId, usize);

/// Those of `pieces` that are stored and undamaged.
pub fn load(catalog: Catalog, field: FieldId, pieces: &[PieceId]) -> Query<HashMap<PieceId, Piece>> {
    // The subquery makes both planners look each piece up by the primary key.
    let text = format!(
        "SELECT e.value, (SELECT entries FROM hoglake_filter WHERE catalog_id = $1 AND field_id = $2
                          AND data_file_id = e.value / {SCALE} AND piece = e.value % {SCALE})
         FROM {{each $3}} AS e"
    );
    let unpack = |(packed, bytes): (i64, Option<Vec<u8>>)| {
        Some(((FileId(packed / SCALE), (packed % SCALE) as usize), Piece::decode(&bytes?)?))
    };
    let query = Query::all(sql!(text, catalog, field, pack(pieces)));
    catalog.if_table("hoglake_filter", query.map(move |rows| rows.into_iter().filter_map(unpack).collect()))
}

/// The file must exist. Pieces that are stored already stay.
pub fn insert(catalog: Catalog, pieces: impl IntoIterator<Item = (FieldId, PieceId, Vec<u8>)>) -> Query<()> {
    let row = |(field, (file, piece), bytes): (_, PieceId, _)| cells![catalog, file, field, piece as i64, bytes];
    let rows: Vec<_> = pieces.into_iter().map(row).collect();
    let (columns, is_needless) = (["catalog_id", "data_file_id", "field_id", "piece", "entries"], rows.is_empty());
    Query::execute(Statement::insert("hoglake_filter", &columns, rows).suffix("ON CONFLICT DO NOTHING"))
        .unless(is_needless)
}

/// The files of those of `pieces` that are stored.
pub fn existing(catalog: Catalog, field: FieldId, pieces: &[PieceId]) -> Query<Vec<FileId>> {
    let text = format!(
        "SELECT e.value / {SCALE} FROM {{each $3}} AS e
         WHERE (SELECT 1 FROM hoglake_filter WHERE catalog_id = $1 AND field_id = $2
                AND data_file_id = e.value / {SCALE} AND piece = e.value % {SCALE}) = 1"
    );
    Query::all(sql!(text, catalog, field, pack(pieces)))
}

fn pack(pieces: &[PieceId]) -> Vec<i64> {
    pieces.iter().filter_map(|(file, piece)| file.0.checked_mul(SCALE)?.checked_add(*piece as i64)).collect()
}

pub fn delete(catalog: Catalog, table: TableId, fields: &[FieldId]) -> Query<()> {
    let text = "DELETE FROM hoglake_filter WHERE catalog_id = $1 AND field_id {in $3} AND data_file_id IN
                (SELECT data_file_id FROM hog_data_file WHERE catalog_id = $1 AND table_id = $2)";
    Query::execute(sql!(text, catalog, table, fields)).unless(fields.is_empty())
}
