//! The one definition of which rows a snapshot sees, and of which are retained.
//!
//! A versioned row exists from its `begin_snapshot` up to, but not including, its `end_snapshot`. Dropping a table does
//! not end the rows of its files. Each function gives a SQL condition on the row with that alias. A snapshot is given as
//! a SQL expression, such as `$2`.
//!
//! A row is retained while a snapshot from the floor on sees it, or a pinned one does.

/// The row is part of that snapshot.
pub(super) fn visible_at(row: &str, snapshot: &str) -> String {
    format!("{row}.begin_snapshot <= {snapshot} AND {}", ends_after(row, snapshot))
}

/// The row is part of the latest snapshot.
pub(super) fn live(row: &str) -> String {
    format!("{row}.end_snapshot IS NULL")
}

/// The row is part of that snapshot or of a later one.
pub(super) fn ends_after(row: &str, snapshot: &str) -> String {
    format!("({row}.end_snapshot IS NULL OR {row}.end_snapshot > {snapshot})")
}

/// The row began in the snapshots (`after`, `until`].
pub(super) fn began_in(row: &str, after: &str, until: &str) -> String {
    format!("{row}.begin_snapshot > {after} AND {row}.begin_snapshot <= {until}")
}

/// The row ended in the snapshots (`after`, `until`].
pub(super) fn ended_in(row: &str, after: &str, until: &str) -> String {
    format!("{row}.end_snapshot > {after} AND {row}.end_snapshot <= {until}")
}

/// The row ended so early that no snapshot from `floor` on sees it.
pub(super) fn expired(row: &str, floor: &str) -> String {
    format!("{row}.end_snapshot <= {floor}")
}

/// The row belongs to a table that had been dropped by that snapshot.
pub(super) fn of_table_dropped_by(row: &str, snapshot: &str) -> String {
    format!(
        "{row}.table_id IN (SELECT table_id FROM hog_table WHERE catalog_id = $1 AND dropped_snapshot <= {snapshot})"
    )
}

/// The latest snapshot reads the file.
pub(super) fn live_file(file: &str) -> String {
    format!(
        "{} AND EXISTS (SELECT 1 FROM hog_table t
            WHERE t.catalog_id = {file}.catalog_id AND t.table_id = {file}.table_id AND t.dropped_snapshot IS NULL)",
        live(file)
    )
}

/// The pin `g` keeps the file, which may also be a deletion vector.
pub(super) fn kept_by_pin(file: &str) -> String {
    format!(
        "{} AND (g.table_id IS NULL OR g.table_id = {file}.table_id) AND NOT EXISTS (SELECT 1 FROM hog_table gone
            WHERE gone.catalog_id = $1 AND gone.table_id = {file}.table_id AND gone.dropped_snapshot <= g.snapshot_id)",
        visible_at(file, "g.snapshot_id")
    )
}

/// A tag, a branch or an export keeps the file.
pub(super) fn pinned_file(file: &str) -> String {
    format!("EXISTS (SELECT 1 FROM hoglake_pin g WHERE g.catalog_id = $1 AND {})", kept_by_pin(file))
}

/// This row of a definition in `table` outlives expiry. A tag or a branch keeps all that it sees. A purge finds a table
/// by name, so the names stay for as long as an export or a clone may have its rows.
pub(super) fn kept_definition(table: &str, row: &str) -> String {
    let visible = visible_at(row, "g.snapshot_id");
    let pinned = format!("SELECT 1 FROM hoglake_pin g WHERE g.catalog_id = $1 AND g.table_id IS NULL AND {visible}");
    if table != "hog_table_version" {
        return format!("EXISTS ({pinned})");
    }
    format!(
        "(EXISTS ({pinned}) OR {row}.table_id IN (
            SELECT g.table_id FROM hoglake_pin g WHERE g.catalog_id = $1 AND g.table_id IS NOT NULL
            UNION ALL
            SELECT l.source_id FROM hoglake_clone l WHERE l.catalog_id = $1))"
    )
}

/// Some snapshot from `floor` on reads the file, or a pin keeps it.
pub(super) fn retained_file(file: &str, floor: &str) -> String {
    format!("({} AND NOT {} OR {})", ends_after(file, floor), of_table_dropped_by(file, floor), pinned_file(file))
}

/// The earliest snapshot that can be read, as an expression.
pub(super) const FLOOR: &str = "(SELECT earliest_snapshot_id FROM hog_catalog WHERE catalog_id = $1)";
