//! Which column of a Parquet file holds which field of a table. Scans and the checks of added files share this rule.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{ColType, Field, FieldId};

/// How a file holds the fields of its table, where field ids do not say it all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSchema {
    /// The name in the file of each field, at any depth. Fields that the table gained later are absent.
    pub names: BTreeMap<FieldId, String>,
    /// Whether the ids in the file are those of another table.
    pub ignores_ids: bool,
    /// Fields that the file lacks and that have one value in all its rows, as text that DuckDB casts to their type.
    pub constants: BTreeMap<FieldId, Option<String>>,
}

impl FileSchema {
    pub fn of_names(names: impl IntoIterator<Item = (FieldId, String)>) -> Self {
        Self { names: names.into_iter().collect(), ..Self::default() }
    }

    pub fn has_only_names(&self) -> bool {
        !self.ignores_ids && self.constants.is_empty()
    }

    /// As the catalog stores it: the names alone, if they say it all.
    pub fn to_json(&self) -> serde_json::Result<String> {
        if self.has_only_names() { serde_json::to_string(&self.names) } else { serde_json::to_string(self) }
    }

    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str::<BTreeMap<_, _>>(json).map(Self::of_names).or_else(|_| serde_json::from_str(json))
    }

    pub fn name_of(&self, field: &Field) -> Option<&str> {
        field.ids().find_map(|id| self.names.get(&id)).map(String::as_str)
    }

    pub fn constant(&self, field: &Field) -> Option<&Option<String>> {
        field.ids().find_map(|id| self.constants.get(&id))
    }
}

/// For each of `fields`, its position among the sibling `columns` of a file, which are given as (field id, name).
///
/// A column binds by its id. Only one without an id binds by name: to the field that has exactly that name in `schema`,
/// or else to one whose name differs only in case. No column binds to two fields. A file with no `schema` has the names
/// of today, since another writer may have registered it without saying that it lacks ids.
pub fn bind_siblings(
    columns: &[(Option<FieldId>, &str)],
    fields: &[Field],
    schema: Option<&FileSchema>,
) -> Vec<Option<usize>> {
    let has_own_ids = schema.is_none_or(|schema| !schema.ignores_ids);
    let columns = Vec::from_iter(columns.iter().map(|(id, name)| (id.filter(|_| has_own_ids), *name)));
    // Reversed, so that the first of two equal keys stays.
    let by_id: HashMap<_, _> =
        columns.iter().enumerate().rev().filter_map(|(at, (id, _))| Some(((*id)?, at))).collect();
    let mut positions: Vec<_> = fields.iter().map(|field| field.ids().find_map(|id| by_id.get(&id).copied())).collect();
    for key in [str::to_owned, str::to_ascii_lowercase] {
        let mut is_free: Vec<_> = columns.iter().map(|(id, _)| id.is_none()).collect();
        positions.iter().flatten().for_each(|at| is_free[*at] = false);
        let free = columns.iter().enumerate().rev().filter(|(at, _)| is_free[*at]);
        let mut by_name: HashMap<_, _> = free.map(|(at, (_, name))| (key(name), at)).collect();
        for (field, position) in fields.iter().zip(&mut positions).filter(|(_, position)| position.is_none()) {
            let name = schema.map_or(Some(field.name.as_str()), |schema| schema.name_of(field));
            *position = name.and_then(|name| by_name.remove(&key(name)));
        }
    }
    positions
}

/// A column of a file, or a member of one.
#[derive(Debug, Clone)]
pub struct FileColumn<'a> {
    pub id: Option<FieldId>,
    pub name: &'a str,
    /// For a struct, list or map.
    pub container: Option<ColType>,
    /// Of a map, the key and the value.
    pub children: Vec<FileColumn<'a>>,
}

/// Where a file holds a field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldBinding {
    pub field: FieldId,
    /// Among its siblings. `None` if the file lacks it, so that it reads as `fallback`.
    pub position: Option<usize>,
    /// The file's constant, or else the field's initial default.
    pub fallback: Option<String>,
    /// One for each child of the field, if the file holds it as a container of the same kind.
    pub members: Vec<FieldBinding>,
}

/// One binding for each of `fields`, at every depth.
pub fn bind_fields(columns: &[FileColumn], fields: &[Field], schema: Option<&FileSchema>) -> Vec<FieldBinding> {
    let positions = bind_siblings(&Vec::from_iter(columns.iter().map(|it| (it.id, it.name))), fields, schema);
    fields.iter().zip(positions).map(|(field, position)| bind_at(columns, position, field, schema)).collect()
}

fn bind_at(
    columns: &[FileColumn],
    position: Option<usize>,
    field: &Field,
    schema: Option<&FileSchema>,
) -> FieldBinding {
    let position = position.filter(|at| *at < columns.len());
    let column = position.map(|at| &columns[at]).filter(|it| it.container == Some(field.ty) && !it.children.is_empty());
    let members = match column {
        None => Vec::new(),
        Some(column) if field.ty == ColType::Struct => bind_fields(&column.children, &field.children, schema),
        // The members of a list or a map have no names to go by.
        Some(column) => {
            let members = field.children.iter().enumerate();
            members.map(|(at, member)| bind_at(&column.children, Some(at), member, schema)).collect()
        }
    };
    let fallback = schema.and_then(|schema| schema.constant(field)).unwrap_or(&field.initial_default);
    FieldBinding { field: field.id, position, fallback: fallback.clone().filter(|_| position.is_none()), members }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_comes_before_a_name_and_an_exact_name_before_one_in_another_case() {
        let field = |id, name| Field { id: FieldId(id), ..Field::new(name, ColType::Int) };
        let fields = [field(1, "a"), field(2, "B"), field(3, "b"), field(4, "c"), field(5, "d")];
        let columns = [(None, "a"), (Some(FieldId(1)), "old"), (None, "b"), (None, "C"), (Some(FieldId(9)), "d")];
        let positions = bind_siblings(&columns, &fields, None);
        assert_eq!(positions, [Some(1), None, Some(2), Some(3), None]);
    }
}
