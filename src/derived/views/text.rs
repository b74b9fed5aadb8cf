//! How a view's SQL names its sources, as it is stored and as it runs.
//!
//! In stored SQL a bare name is in the view's own schema, a name of two parts is in the lake, and a name of three parts
//! is in another database. A bare name that the format would not accept, such as `'data.csv'`, is left to the engine,
//! so a table of such a name is always stored with its schema.

use std::ops::Range;

use crate::derived::names::{SCAN, Source, THIS_LAKE, closed, cut, lake_columns, sources};
use crate::derived::objects::references;
use crate::engine::{Attached, Mention, Outline, sql};
use crate::error::Result;
use crate::format::{SnapshotId, names};

type Edit = (Range<usize>, String);

impl Source<'_> {
    /// Its schema and name, if stored SQL in `schema` means something in the lake by it.
    pub fn in_lake<'s>(&'s self, schema: &'s str) -> Option<(&'s str, &'s str)> {
        match self.parts.as_slice() {
            [name] if names::conforms(name) => Some((schema, name)),
            [schema, name] => Some((schema, name)),
            _ => None,
        }
    }

    pub fn travels(&self) -> bool {
        self.mention.travels
    }

    /// Puts `qualifier` in the place of whatever comes before the last part.
    fn qualify(&self, qualifier: &[&str]) -> Option<Edit> {
        let (name, written) = self.parts.split_last()?;
        if self.mention.is_string {
            let path: Vec<_> = qualifier.iter().map(|&part| part.to_owned()).chain([name.clone()]).collect();
            let text = if self.is_argument() { sql::literal(&names::show_path(&path)) } else { sql::quote_path(&path) };
            return Some((self.span.clone(), text));
        }
        let kept = written.iter().rev().zip(qualifier.iter().rev()).take_while(|(old, new)| old == new).count();
        let range = self.span.start..self.mention.spans.get(written.len() - kept)?.start;
        Some((range, prefix(qualifier.get(..qualifier.len() - kept)?)))
    }
}

fn prefix(parts: &[&str]) -> String {
    parts.iter().map(|&part| if part == "main" { "main.".to_owned() } else { sql::quote(part) + "." }).collect()
}

/// The SQL to store for a view in `schema` of the lake attached as `lake`.
/// `locate` gives the database and schema that a name means to the view's creator, and `binds` whether stored SQL is valid.
pub fn to_stored(
    outline: &Outline,
    lake: &str,
    schema: &str,
    locate: impl Fn(&[String]) -> Result<Option<(String, String)>>,
    binds: impl Fn(&str) -> Result<bool>,
) -> Result<String> {
    let (mut edits, mut tables) = (Vec::new(), Vec::new());
    for source in sources(outline) {
        let home = match locate(&source.parts)? {
            Some((database, home)) if database.eq_ignore_ascii_case(lake) => {
                // A name that was qualified stays so, or a CTE could capture it.
                edits.extend(
                    source
                        .qualify(&[&home])
                        .filter(|_| source.parts.len() > 1 || home != schema || !names::conforms(&source.parts[0])),
                );
                Some(home)
            }
            elsewhere => {
                edits.extend(elsewhere.and_then(|(database, home)| source.qualify(&[&database, &home])));
                None
            }
        };
        tables.push((source, home));
    }
    let mut column_edits = Vec::new();
    for column in lake_columns(outline, lake, &tables) {
        column
            .refuse_if_ambiguous(|span, text| binds(&apply(&outline.text, [&edits, &[(span, text)][..]].concat())))?;
        let [first, second, ..] = column.mention.spans.as_slice() else { continue };
        let qualifier =
            if column.has_namesake { format!("{THIS_LAKE}.") } else { prefix(column.omitted_schema.as_slice()) };
        column_edits.push((first.start..second.start, qualifier));
    }
    edits.extend(column_edits);
    Ok(closed(apply(&outline.text, edits).trim().to_owned()))
}

/// Stored SQL with its sources, macros, types and sequences fully qualified, so that no search path or temp table has a say.
/// The engine carries `at` to table references, but not to `hog_scan`.
pub fn to_runnable(outline: &Outline, lake: &Attached, schema: &str, at: Option<SnapshotId>) -> Result<String> {
    let (objects, lake) = (references(lake, &[schema], &outline.tokens, at)?, lake.name.as_str());
    let objects = objects.iter().map(|it| (it.span.clone(), it.written(&[lake, &it.object.schema])));
    let edit = |source: &Source| {
        let (range, text) = source.qualify(&[lake, source.in_lake(schema)?.0])?;
        let at = at.filter(|_| source.mention.function == SCAN && !source.travels());
        Some((range, at.map_or_else(|| text.clone(), |at| format!("{text}, snapshot := {at}"))))
    };
    let columns = this_lake_spans(outline).map(|span| (span, sql::quote(lake)));
    Ok(apply(&outline.text, sources(outline).iter().filter_map(edit).chain(columns).chain(objects).collect()))
}

/// Where stored SQL qualifies a column by [`THIS_LAKE`].
fn this_lake_spans(outline: &Outline) -> impl Iterator<Item = Range<usize>> {
    let is_qualified = |column: &&Mention| matches!(column.parts.as_slice(), [first, _, _, ..] if first == THIS_LAKE);
    outline.columns.iter().filter(is_qualified).filter_map(|column| column.spans.first().cloned())
}

fn apply(text: &str, edits: Vec<Edit>) -> String {
    let (pieces, rest) = cut(text, edits);
    pieces.into_iter().flat_map(<[String; 2]>::from).collect::<String>() + rest
}
