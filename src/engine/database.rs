//! Any attached database, as the host describes it.

pub struct Database {
    /// Such as `duckdb` or `ducklake`.
    pub kind: String,
    pub objects: Vec<Object>,
}

#[derive(Debug, Clone, Default)]
pub struct Object {
    pub schema: String,
    pub name: String,
    /// `schema`, `type`, `sequence`, `macro`, `table macro`, `table`, `view` or `index`.
    pub kind: String,
    /// Empty for a schema.
    pub sql: String,
    /// A table's columns, without the generated ones.
    pub stored_columns: Vec<String>,
    /// By column. The object's own has an empty name.
    pub comments: Vec<(String, String)>,
}
