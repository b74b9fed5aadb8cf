//! Which column a name stands for.

use super::{Bound, unsupported};
use crate::derived::query::plan::NodeId;
use crate::derived::query::syntax::{Json, field_of};

pub fn same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
}

/// A column of a `FROM` clause.
#[derive(Clone)]
pub struct ScopeColumn {
    /// The alias of its table, or the table's database, schema and name. Empty if it has none.
    pub table: Vec<String>,
    pub name: String,
    /// DuckDB 2.0 names the one column of `range(3) AS r` after the alias, and also finds it as `range`.
    pub former_name: Option<String>,
    pub value: Json,
    /// `USING` has merged it with another, so it can only be named with its table.
    pub merged: bool,
}

impl ScopeColumn {
    fn is_called(&self, name: &str) -> bool {
        std::iter::once(&self.name).chain(&self.former_name).any(|own| same(own, name))
    }

    pub fn belongs_to(&self, qualifier: &[String]) -> bool {
        match (qualifier, self.table.as_slice()) {
            ([], _) => !self.merged,
            ([name], [.., table]) => same(name, table),
            ([first, name], [database, schema, table]) => {
                same(name, table) && (same(first, schema) || same(first, database))
            }
            (given, own) => given.len() == own.len() && given.iter().zip(own).all(|(a, b)| same(a, b)),
        }
    }
}

pub struct Scope<'a> {
    pub entries: Vec<ScopeColumn>,
    /// Gives the columns of the entries.
    pub node: NodeId,
    pub outer: Option<&'a Scope<'a>>,
}

impl Scope<'_> {
    /// A column of this scope itself, or a field of one. The longest qualifier that fits is taken.
    pub fn find(&self, names: &[String]) -> Bound<Option<Json>> {
        for length in (0..names.len().min(4)).rev() {
            let (qualifier, [name, fields @ ..]) = names.split_at(length) else { continue };
            let mut matches = self.entries.iter().filter(|entry| entry.is_called(name) && entry.belongs_to(qualifier));
            let Some(entry) = matches.next() else { continue };
            if matches.next().is_some() {
                return unsupported(format!("more than one of its columns is named {name}"));
            }
            return Ok(Some(fields.iter().fold(entry.value.clone(), |value, field| field_of(value, field))));
        }
        if names.len() == 1 && self.entries.iter().any(|entry| entry.belongs_to(names)) {
            return unsupported("it uses a whole row as a value");
        }
        Ok(None)
    }
}
