//! Working out how a file that another program wrote holds the fields of a table.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::bail;
use crate::error::Result;
use crate::format::binding::FileSchema;
use crate::format::constants::{self, Cast};
use crate::format::footer::{self, FileMatch, Footer, Node};
use crate::format::{Field, FieldId, TableDef};

/// Where added files come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// Their columns have the table's names.
    Plain,
    /// The same, and the names of their folders have the values of the columns that they lack.
    Hive(Cast<'a>),
    /// A table of another format, which gave them its own field ids.
    Table(&'a HashMap<FieldId, Counterpart>, Cast<'a>),
}

/// What a field is in the other table.
pub struct Counterpart {
    pub id: FieldId,
    /// Its value in the files that lack it.
    pub initial_default: Option<String>,
}

pub(super) struct Matcher<'a> {
    table: &'a TableDef,
    source: Source<'a>,
    /// The table's names, which most files share.
    plain: Arc<FileSchema>,
}

impl<'a> Matcher<'a> {
    pub fn new(table: &'a TableDef, source: Source<'a>) -> Result<Self> {
        if let Some(column) = table.columns.iter().find(|column| column.generated.is_some()) {
            bail!(
                Unsupported,
                "cannot add files to table \"{}\", whose files must hold the values of the generated column {}; load \
                 them with INSERT",
                table.name,
                table.label_of(column.id)
            );
        }
        let plain = Arc::new(FileSchema::of_names(table.fields().map(|field| (field.id, field.name.clone()))));
        Ok(Self { table, source, plain })
    }

    /// Fails unless the file fits. `paths` are the ways in which its path is written. There is no schema for a file
    /// whose field ids say it all.
    pub fn check(&self, footer: &Footer, paths: [&str; 2]) -> Result<(FileMatch, Option<Arc<FileSchema>>)> {
        let mut schema = self.plain.clone();
        match self.source {
            Source::Plain => {}
            Source::Hive(cast) => {
                let constants = self.in_folders(footer, paths, cast)?;
                if !constants.is_empty() {
                    Arc::make_mut(&mut schema).constants = constants;
                }
            }
            Source::Table(counterparts, cast) => {
                if !footer.columns.iter().all(Node::has_all_ids) {
                    bail!(InvalidInput, "it has no field ids");
                }
                let mut schema = FileSchema { ignores_ids: true, ..FileSchema::default() };
                translate(&footer.columns, &self.table.columns, (counterparts, cast), &mut schema)?;
                return Ok((footer::match_known_file(self.table, footer, &schema)?, Some(Arc::new(schema))));
            }
        }
        let matched = footer::match_file(self.table, footer, &schema)?;
        if matched.ignores_ids {
            Arc::make_mut(&mut schema).ignores_ids = true;
        }
        let is_needed = matched.missing_field_ids || !schema.has_only_names();
        Ok((matched, is_needed.then_some(schema)))
    }

    fn in_folders(&self, footer: &Footer, paths: [&str; 2], cast: Cast) -> Result<BTreeMap<FieldId, Option<String>>> {
        let mut found = BTreeMap::new();
        for column in self.table.columns.iter().filter(|_| paths.iter().any(|path| path.contains('='))) {
            let is_stored = || footer.columns.iter().any(|node| node.name.eq_ignore_ascii_case(&column.name));
            if let Some(text) = paths.iter().find_map(|it| constants::in_folders(it, column)).filter(|_| !is_stored()) {
                found.insert(column.id, text.map(|text| constants::normalize(column, &text, cast)).transpose()?);
            }
        }
        Ok(found)
    }
}

/// Gives each of `fields` the name of the node that has its counterpart's id, or else its counterpart's initial default.
fn translate(
    nodes: &[Node],
    fields: &[Field],
    other @ (counterparts, cast): (&HashMap<FieldId, Counterpart>, Cast),
    schema: &mut FileSchema,
) -> Result<()> {
    let by_id: HashMap<_, _> = nodes.iter().map(|node| (node.id, node)).collect();
    for field in fields {
        let Some(counterpart) = counterparts.get(&field.id) else { continue };
        if let Some(node) = by_id.get(&Some(counterpart.id)) {
            schema.names.insert(field.id, node.name.clone());
            translate(&node.children, &field.children, other, schema)?;
        } else if counterpart.initial_default.is_some() || field.initial_default.is_some() {
            let value = counterpart.initial_default.as_ref().map(|text| constants::normalize(field, text, cast));
            schema.constants.insert(field.id, value.transpose()?);
        }
    }
    Ok(())
}
