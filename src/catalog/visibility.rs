//! The one definition of which versioned rows a snapshot sees.
//!
//! A row exists from its `begin_snapshot` up to, but not including, its `end_snapshot`. Each function gives a SQL
//! condition on the row with that alias. A snapshot is given as a SQL expression, such as `$2`.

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

/// Some snapshot that can still be read sees the row.
pub(super) fn retained(row: &str, floor: &str) -> String {
    ends_after(row, floor)
}

/// The opposite of [`retained`], in a form that can use an index.
pub(super) fn expired(row: &str, floor: &str) -> String {
    format!("{row}.end_snapshot <= {floor}")
}
