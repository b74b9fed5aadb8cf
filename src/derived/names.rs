//! Finding and replacing the names of tables in a query, for views, materialized views and windows alike.
//!
//! Only the names are replaced, in place, so constants and comments stay as they were typed.

use std::ops::Range;

use crate::engine::{Mention, Outline, split_name};

pub const SCAN: &str = "hog_scan";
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
