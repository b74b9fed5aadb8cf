//! Ids that an open transaction assigns before its commit allocates the final ones.

/// Rows that an open transaction appended have ids from here up, until its commit gives them final ones.
pub const PROVISIONAL_ROW_ID: i64 = 1 << 62;

/// Whether the id of a row, file, table, view, schema or spec is one that only an open transaction knows.
pub fn is_provisional(id: i64) -> bool {
    id >= PROVISIONAL_ROW_ID
}
