//! Types made by `CREATE TYPE`. One that a query names can change though none of its sources does.

use super::syntax::text_at;
use crate::engine::Session;
use crate::error::Result;

const USER_TYPES: &str = "SELECT DISTINCT lower(type_name) FROM system.main.duckdb_types() WHERE NOT internal";

/// The names of the types in casts: as DuckDB 1.5 writes them in the syntax tree, and as 2.0 does.
const CAST_TYPES: &str = "SELECT DISTINCT lower(value ->> '$') \
    FROM json_tree(json_serialize_sql(CAST($query AS VARCHAR))) \
    WHERE key = 'type_name' OR (key = 'name' AND suffix(path, '.type_info'))";

/// Parts of the names of the functions that take types as text, such as `from_json(j, '{"a": "mood"}')`.
const TAKE_TYPES_AS_TEXT: [&str; 3] = ["from_json", "json_transform", "make_type"];

/// Why the result of `sql` can change with the definition of a type.
pub fn instability(session: &mut dyn Session, sql: &str) -> Result<Option<String>> {
    let text = sql.to_lowercase();
    let mut names: Vec<_> = session.query(USER_TYPES, &[])?.iter().map(|row| text_at(row, 0).to_owned()).collect();
    if !names.is_empty() {
        let casts = session.query(CAST_TYPES, &[("query", sql.into())])?;
        let parses_types = TAKE_TYPES_AS_TEXT.iter().any(|function| text.contains(function));
        names.retain(|name| casts.iter().any(|row| text_at(row, 0) == name) || (parses_types && text.contains(name)));
    }
    Ok(names.iter().min().map(|name| format!("it uses the type {name}, which a user has defined")))
}
