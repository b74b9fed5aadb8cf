//! Finding and replacing the names of tables in a query, for views, materialized views and windows alike.
//!
//! Only the names are replaced, in place, so constants and comments stay as they were typed.

use std::collections::HashMap;
use std::ops::Range;

use crate::bail;
use crate::engine::{Mention, Outline, split_name, sql};
use crate::error::{ErrorKind, Result};

pub const SCAN: &str = "hog_scan";
/// Stands for the lake in a view's stored SQL, where a column would be ambiguous without a database.
pub const THIS_LAKE: &str = "_hog_lake";
/// The functions whose string argument names a table.
const TABLE_FUNCTIONS: [&str; 5] = [SCAN, "hog_changes", "hog_consume", "hog_files", "hog_partitions"];

/// A table or view that a query reads.
pub struct Source<'a> {
    pub parts: Vec<String>,
    /// Where the whole name is written.
    pub span: Range<usize>,
    pub mention: &'a Mention,
}

impl Source<'_> {
    /// Whether the name is the string argument of a function, rather than a name in `FROM`.
    pub fn is_argument(&self) -> bool {
        !self.mention.function.is_empty()
    }
}

/// The sources of a query, in the order of its text.
pub fn sources(outline: &Outline) -> Vec<Source<'_>> {
    let source = |mention| {
        let Mention { parts, spans, function, .. }: &Mention = mention;
        let parts = match function.as_str() {
            "" => parts.clone(),
            function => split_name(parts.first()?).ok().filter(|_| TABLE_FUNCTIONS.contains(&function))?,
        };
        Some(Source { parts, span: spans.first()?.start..spans.last()?.end, mention })
    };
    let mut sources: Vec<_> = outline.sources.iter().filter_map(source).collect();
    sources.sort_by_key(|source| source.span.start);
    sources
}

/// Refuses a table name that is computed, as it would depend on the reader's search path and attach name.
pub fn refuse_computed_names(outline: &Outline) -> Result<()> {
    let is_computed = |it: &&Mention| it.parts.is_empty() && TABLE_FUNCTIONS.contains(&it.function.as_str());
    if let Some(Mention { function, .. }) = outline.sources.iter().find(is_computed) {
        bail!(Binder, "in a stored query, give {function} the table's name as a plain string, as in {function}('t')");
    }
    Ok(())
}

/// A column that is written as `lake.table.column` or `lake.schema.table.column`.
pub struct LakeColumn<'a> {
    pub mention: &'a Mention,
    /// The schema of its table, if the column leaves that out.
    pub omitted_schema: Option<&'a str>,
    /// Whether the query also reads another table that the column could mean, but for the lake's name.
    pub has_namesake: bool,
    /// Whether its table belongs to an enclosing query.
    is_correlated: bool,
}

/// The columns that are qualified by `lake`. `tables` has each source, with its schema if it is in the lake.
pub fn lake_columns<'a>(
    outline: &'a Outline,
    lake: &str,
    tables: &'a [(Source, Option<String>)],
) -> Vec<LakeColumn<'a>> {
    // A table with an alias is known only by that.
    let mut by_name: HashMap<String, Vec<(u64, Option<&str>)>> = HashMap::new();
    for (source, schema) in tables.iter().filter(|(source, _)| !source.is_argument() && !source.mention.has_alias) {
        let name = source.parts.last().map(|name| name.to_ascii_lowercase()).unwrap_or_default();
        by_name.entry(name).or_default().push((source.mention.scope, schema.as_deref()));
    }
    let lake_column = |mention: &'a Mention| {
        let [database, second, third, ..] = mention.parts.as_slice() else { return None };
        let reading = |written_schema: Option<&String>, name: &String| {
            let named = by_name.get(&name.to_ascii_lowercase())?;
            let fits = |schema: &&str| written_schema.is_none_or(|written| written.eq_ignore_ascii_case(schema));
            let schema = named.iter().find_map(|(_, schema)| schema.filter(fits))?;
            Some(LakeColumn {
                mention,
                omitted_schema: written_schema.is_none().then_some(schema),
                has_namesake: named.iter().any(|(_, other)| other.is_none_or(|it| it != schema && fits(&it))),
                is_correlated: !named.iter().any(|(scope, it)| *scope == mention.scope && it.filter(fits).is_some()),
            })
        };
        database.eq_ignore_ascii_case(lake).then(|| reading(Some(second), third).or_else(|| reading(None, second)))?
    };
    outline.columns.iter().filter_map(lake_column).collect()
}

impl LakeColumn<'_> {
    /// In a subquery, an alias or a struct that is named like the lake can take precedence over the lake. `binds` tells
    /// whether the query is valid once a span is replaced by some text.
    pub fn refuse_if_ambiguous(&self, binds: impl FnOnce(Range<usize>, String) -> Result<bool>) -> Result<()> {
        let (Some(first), Some(span)) = (self.mention.parts.first(), self.mention.spans.first()) else { return Ok(()) };
        // In parentheses, the name cannot be that of a database.
        if self.is_correlated && binds(span.clone(), format!("({})", sql::quote(first)))? {
            bail!(
                Binder,
                "in {}, {first} can be the lake, or a column or alias of that name; give the tables aliases that differ from it, and use those",
                self.mention.parts.join(".")
            );
        }
        Ok(())
    }
}

/// Whether an attempt to bind a query succeeded. An interrupt says nothing about that.
pub fn is_bound<T>(attempt: Result<T>) -> Result<bool> {
    match attempt {
        Err(cause) if cause.kind == ErrorKind::Interrupted => Err(cause),
        attempt => Ok(attempt.is_ok()),
    }
}

/// Cuts `text` at the edits. Returns each edit with the text before it, and the text after the last.
pub fn cut<T>(text: &str, mut edits: Vec<(Range<usize>, T)>) -> (Vec<(String, T)>, &str) {
    edits.sort_by_key(|(span, _)| span.start);
    // The parser copies some expressions, such as those of a named window.
    edits.dedup_by_key(|(span, _)| span.start);
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (span, edit) in edits {
        let Some(before) = text.get(done..span.start).filter(|_| text.is_char_boundary(span.end)) else { continue };
        // A string needs no space after FROM, but a name does.
        let gap = if before.ends_with(|c: char| c.is_ascii_alphanumeric()) { " " } else { "" };
        pieces.push((format!("{before}{gap}"), edit));
        done = span.end;
    }
    (pieces, text.get(done..).unwrap_or_default())
}

/// `sql`, made safe to append to: what follows it must not end up in a comment.
pub fn closed(sql: String) -> String {
    if sql.lines().last().is_some_and(|line| line.contains("--")) { sql + "\n" } else { sql }
}
