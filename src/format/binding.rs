//! Which column of a Parquet file holds which field of a table. Scans and the checks of added files share this rule.

use std::collections::HashMap;

use super::{ColType, Field, FieldId};

/// For each of `fields`, its position among the sibling `columns` of a file, which are given as (field id, name).
///
/// A column binds by its id. Only one without an id binds by name: to the field that `name_in_file` gives exactly that
/// name, or else to one whose name differs only in case. No column binds to two fields.
pub fn bind_siblings<'a>(
    columns: &[(Option<FieldId>, &str)],
    fields: &'a [Field],
    name_in_file: impl Fn(&'a Field) -> Option<&'a str>,
) -> Vec<Option<usize>> {
    // Reversed, so that the first of two equal keys stays.
    let by_id: HashMap<_, _> =
        columns.iter().enumerate().rev().filter_map(|(at, (id, _))| Some(((*id)?, at))).collect();
    let mut positions: Vec<_> = fields.iter().map(|field| by_id.get(&field.id).copied()).collect();
    for key in [str::to_owned, str::to_ascii_lowercase] {
        let mut is_free: Vec<_> = columns.iter().map(|(id, _)| id.is_none()).collect();
        positions.iter().flatten().for_each(|at| is_free[*at] = false);
        let free = columns.iter().enumerate().rev().filter(|(at, _)| is_free[*at]);
        let mut by_name: HashMap<_, _> = free.map(|(at, (_, name))| (key(name), at)).collect();
        for (field, position) in fields.iter().zip(&mut positions).filter(|(_, position)| position.is_none()) {
            *position = name_in_file(field).and_then(|name| by_name.remove(&key(name)));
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
    /// Among its siblings. `None` if the file lacks it, so that it reads as its initial default.
    pub position: Option<usize>,
    /// One for each child of the field, if the file holds it as a container of the same kind.
    pub members: Vec<FieldBinding>,
}

/// One binding for each of `fields`, at every depth.
pub fn bind_fields<'a>(
    columns: &[FileColumn],
    fields: &'a [Field],
    name_in_file: &impl Fn(&'a Field) -> Option<&'a str>,
) -> Vec<FieldBinding> {
    let positions = bind_siblings(&Vec::from_iter(columns.iter().map(|it| (it.id, it.name))), fields, name_in_file);
    fields.iter().zip(positions).map(|(field, position)| bind_at(columns, position, field, name_in_file)).collect()
}

fn bind_at<'a>(
    columns: &[FileColumn],
    position: Option<usize>,
    field: &'a Field,
    name_in_file: &impl Fn(&'a Field) -> Option<&'a str>,
) -> FieldBinding {
    let position = position.filter(|at| *at < columns.len());
    let column = position.map(|at| &columns[at]).filter(|it| it.container == Some(field.ty) && !it.children.is_empty());
    let members = match column {
        None => Vec::new(),
        Some(column) if field.ty == ColType::Struct => bind_fields(&column.children, &field.children, name_in_file),
        // The members of a list or a map have no names to go by.
        Some(column) => {
            let members = field.children.iter().enumerate();
            members.map(|(at, member)| bind_at(&column.children, Some(at), member, name_in_file)).collect()
        }
    };
    FieldBinding { field: field.id, position, members }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_comes_before_a_name_and_an_exact_name_before_one_in_another_case() {
        let field = |id, name| Field { id: FieldId(id), ..Field::new(name, ColType::Int) };
        let fields = [field(1, "a"), field(2, "B"), field(3, "b"), field(4, "c"), field(5, "d")];
        let columns = [(None, "a"), (Some(FieldId(1)), "old"), (None, "b"), (None, "C"), (Some(FieldId(9)), "d")];
        let positions = bind_siblings(&columns, &fields, |field| Some(&field.name));
        assert_eq!(positions, [Some(1), None, Some(2), Some(3), None]);
    }
}
