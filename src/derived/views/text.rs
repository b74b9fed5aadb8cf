//! The names in a view's SQL. Only they are rewritten, in place, so constants and comments stay as they were typed.
//!
//! In stored SQL a bare name is in the view's own schema, a name of two parts is in the lake, and a name of three parts
//! is in another database. What cannot be the name of a lake table, such as `'data.csv'`, is left to the engine.

use std::ops::Range;

use crate::engine::{Mention, Outline, split_name, sql};
use crate::error::Result;
use crate::format::{SnapshotId, names};

/// The functions whose string argument names a table.
const TABLE_FUNCTIONS: [&str; 5] = [SCAN, "hog_changes", "hog_consume", "hog_files", "hog_partitions"];
const SCAN: &str = "hog_scan";

type Edit = (Range<usize>, String);

/// Something that a query reads.
pub struct Source<'a> {
    pub parts: Vec<String>,
    mention: &'a Mention,
    /// Where the name is, if it is written as a string constant.
    string: Option<Range<usize>>,
}

/// The sources of a query, in the order of its text.
pub fn sources(outline: &Outline) -> Vec<Source<'_>> {
    let mut sources: Vec<_> = outline.sources.iter().filter_map(|it| Source::new(&outline.text, it)).collect();
    sources.sort_by_key(|source| source.mention.starts.first().copied());
    sources
}

impl<'a> Source<'a> {
    fn new(text: &str, mention: &'a Mention) -> Option<Self> {
        let (start, first) = (*mention.starts.first()?, mention.parts.first()?);
        let constant = sql::literal(first);
        let string = text.get(start..)?.starts_with(&constant).then(|| start..start + constant.len());
        if mention.function.is_empty() {
            return Some(Self { parts: mention.parts.clone(), mention, string });
        }
        let parts = split_name(first).ok().filter(|_| TABLE_FUNCTIONS.contains(&mention.function.as_str()))?;
        Some(Self { parts, mention, string: Some(string?) })
    }

    /// Its schema and name, if stored SQL in `schema` means something in the lake by it.
    pub fn in_lake<'s>(&'s self, schema: &'s str) -> Option<(&'s str, &'s str)> {
        match self.parts.as_slice() {
            parts if !parts.iter().all(|part| names::conforms(part)) => None,
            [name] => Some((schema, name)),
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
        if let Some(range) = self.string.clone() {
            let path: Vec<_> = qualifier.iter().map(|&part| part.to_owned()).chain([name.clone()]).collect();
            let is_table = self.mention.function.is_empty();
            let text = if is_table { sql::quote_path(&path) } else { sql::literal(&names::show_path(&path)) };
            return Some((range, text));
        }
        let kept = written.iter().rev().zip(qualifier.iter().rev()).take_while(|(old, new)| old == new).count();
        let range = *self.mention.starts.first()?..*self.mention.starts.get(written.len() - kept)?;
        Some((range, prefix(qualifier.get(..qualifier.len() - kept)?)))
    }
}

fn prefix(parts: &[&str]) -> String {
    parts.iter().map(|&part| if part == "main" { "main.".to_owned() } else { sql::quote(part) + "." }).collect()
}

/// The SQL to store for a view in `schema` of the lake attached as `lake`.
/// `locate` gives the database and schema that a name means to the view's creator.
pub fn to_stored(
    outline: &Outline,
    lake: &str,
    schema: &str,
    locate: impl Fn(&[String]) -> Result<Option<(String, String)>>,
) -> Result<String> {
    let (mut edits, mut in_lake) = (Vec::new(), Vec::new());
    for source in sources(outline) {
        let Some((database, home)) = locate(&source.parts)? else { continue };
        if !database.eq_ignore_ascii_case(lake) {
            edits.extend(source.qualify(&[&database, &home]));
            continue;
        }
        // A name that was qualified stays so, or a CTE could capture it.
        if source.parts.len() > 1 || home != schema {
            edits.extend(source.qualify(&[&home]));
        }
        in_lake.extend(source.parts.last().map(|name| (home, name.clone())));
    }
    edits.extend(outline.columns.iter().filter_map(|column| without_database(column, lake, &in_lake)));
    let text = apply(&outline.text, edits).trim().to_owned();
    // Whatever is appended to the query must not end up in a comment.
    Ok(if text.lines().last().is_some_and(|line| line.contains("--")) { text + "\n" } else { text })
}

/// Takes the lake's name out of `lake.schema.table.column` and `lake.table.column`.
fn without_database(column: &Mention, lake: &str, tables: &[(String, String)]) -> Option<Edit> {
    let ([database, second, third, ..], [from, to, ..]) = (column.parts.as_slice(), column.starts.as_slice()) else {
        return None;
    };
    let same = |a: &str, b: &str| a.eq_ignore_ascii_case(b);
    if !same(database, lake) {
        return None;
    }
    if tables.iter().any(|(schema, name)| same(schema, second) && same(name, third)) {
        return Some((*from..*to, String::new()));
    }
    tables.iter().find(|(_, name)| same(name, second)).map(|(schema, _)| (*from..*to, prefix(&[schema])))
}

/// Stored SQL with its sources fully qualified, so that no search path or temp table has a say.
/// The engine carries `at` to table references, but not to `hog_scan`.
pub fn to_runnable(outline: &Outline, lake: &str, schema: &str, at: Option<SnapshotId>) -> String {
    let edit = |source: &Source| {
        let (range, text) = source.qualify(&[lake, source.in_lake(schema)?.0])?;
        let at = at.filter(|_| source.mention.function == SCAN && !source.travels());
        Some((range, at.map_or_else(|| text.clone(), |at| format!("{text}, snapshot := {at}"))))
    };
    apply(&outline.text, sources(outline).iter().filter_map(edit).collect())
}

fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    // The parser copies some expressions, such as those of a named window.
    edits.dedup_by_key(|(range, _)| range.start);
    let (mut result, mut done) = (String::new(), 0);
    for (range, replacement) in edits {
        let Some(before) = text.get(done..range.start).filter(|_| text.is_char_boundary(range.end)) else { continue };
        // A string needs no space after FROM, but a name does.
        let joins = before.ends_with(|c: char| c.is_ascii_alphanumeric());
        result.extend([before, if joins { " " } else { "" }, &replacement]);
        done = range.end;
    }
    result + text.get(done..).unwrap_or_default()
}
