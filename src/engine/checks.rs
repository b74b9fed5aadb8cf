//! CHECK constraints on rows that no statement has written.

use super::sql::quote;
use crate::format::{Constraint, TableDef};

/// For each of `constraints` that is a check: its SQL, and a function from a relation with the columns of `table` to a
/// query that has a row if the check fails.
pub fn violations<'a>(
    table: &'a TableDef,
    constraints: &'a [Constraint],
) -> impl Iterator<Item = (&'a str, impl Fn(&str) -> String)> {
    constraints.iter().filter_map(|constraint| {
        let Constraint::Check { sql, columns } = constraint else { return None };
        let named = columns
            .iter()
            .filter_map(|(name, id)| Some(format!("{} AS {}", quote(&table.field(*id)?.name), quote(name))));
        let select = Vec::from_iter(named.chain([r#"1 AS "_hog$""#.to_owned()])).join(", ");
        let query =
            move |rows: &str| format!("SELECT 1 FROM (SELECT {select} FROM {rows}) WHERE ({sql})::INTEGER = 0 LIMIT 1");
        Some((sql.as_str(), query))
    })
}
