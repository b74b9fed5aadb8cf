//! The tables, functions and columns that a query names. DuckDB flattens the tree, so any depth will do.

use std::ops::Range;

use super::syntax::{Json, Tree, text_at};
use crate::engine::Session;
use crate::error::Result;

/// Each object of the tree, cut down to the members that matter. One extraction parses it once.
const NODES: &str = "SELECT fullkey, json_object('type', m[1], 'at', m[2], 'table', m[3:5], 'column', m[6], \
    'function', m[7], 'second_argument', coalesce(m[8], m[13]), 'cte', m[9], 'recursive', m[10], 'sample', m[11], \
    'table_function', m[12]) \
    FROM (SELECT id, fullkey, json_extract(value, ['$.type', '$.query_location', '$.catalog_name', '$.schema_name', \
    '$.table_name', '$.column_names', '$.function_name', '$.children[1].class', '$.key', '$.cte_name', \
    '$.sample.method', '$.function.function_name', '$.arguments[1].expression.class']) AS m \
    FROM json_tree(json_serialize_sql(CAST($query AS VARCHAR))) WHERE type = 'OBJECT') ORDER BY id";

/// A dotted name, and the byte of the query at which it starts.
pub struct Name {
    pub parts: Vec<String>,
    pub start: usize,
}

#[derive(Default)]
pub struct Mentions {
    /// Without the names of common table expressions.
    pub tables: Vec<Name>,
    pub columns: Vec<Name>,
    /// Each with whether it has several arguments.
    pub functions: Vec<(String, bool)>,
    pub table_functions: Vec<String>,
    pub samples: bool,
    /// Whether it has `DESCRIBE`, `SHOW` or `SUMMARIZE`.
    pub inspects: bool,
}

/// A common table expression, by the paths in the tree from which it can be seen.
struct Cte {
    name: String,
    owner: String,
    /// Its place in the `WITH` list. `None` within its own recursion.
    place: Option<usize>,
}

const WITH_LIST: &str = ".cte_map.map[";

impl Cte {
    fn is_visible_at(&self, path: &str) -> bool {
        let Some(rest) = path.strip_prefix(&self.owner).filter(|rest| rest.starts_with('.')) else { return false };
        match self.place {
            Some(place) => rest.strip_prefix(WITH_LIST).and_then(leading_number).is_none_or(|within| place < within),
            None => rest.starts_with(".right"),
        }
    }
}

fn leading_number(text: &str) -> Option<usize> {
    text.split(']').next()?.parse().ok()
}

impl Mentions {
    pub fn of(session: &mut dyn Session, sql: &str) -> Result<Self> {
        let mut mentions = Self::default();
        let (mut ctes, mut tables) = (Vec::new(), Vec::new());
        for row in session.query(NODES, &[("query", sql.into())])? {
            let (path, node) = (text_at(&row, 0), serde_json::from_str::<Json>(text_at(&row, 1)).unwrap_or_default());
            let start = node["at"].as_u64().and_then(|at| usize::try_from(at).ok()).unwrap_or(usize::MAX);
            let name =
                |member| Name { parts: node.texts(member).into_iter().filter(|p| !p.is_empty()).collect(), start };
            mentions.samples |= node.has("sample");
            match node.text("type") {
                "BASE_TABLE" => tables.push((path.to_owned(), name("table"))),
                "COLUMN_REF" => mentions.columns.push(name("column")),
                "TABLE_FUNCTION" => mentions.table_functions.push(node.text("table_function").to_lowercase()),
                "SHOW_REF" => mentions.inspects = true,
                "RECURSIVE_CTE_NODE" => {
                    ctes.push(Cte { name: node.text("recursive").to_owned(), owner: path.to_owned(), place: None });
                }
                _ if node.has("function") => {
                    mentions.functions.push((node.text("function").to_lowercase(), node.has("second_argument")));
                }
                _ => {
                    if let Some((owner, place)) = path.rsplit_once(WITH_LIST).filter(|(_, rest)| !rest.contains('.')) {
                        let name = node.text("cte").to_owned();
                        ctes.push(Cte { name, owner: owner.to_owned(), place: leading_number(place) });
                    }
                }
            }
        }
        let is_cte = |path: &str, table: &Name| {
            let name = match table.parts.as_slice() {
                [name] => name,
                [schema, name] if schema == "recurring" => name,
                _ => return false,
            };
            ctes.iter().any(|cte| cte.name.eq_ignore_ascii_case(name) && cte.is_visible_at(path))
        };
        mentions.tables = tables.into_iter().filter(|(path, table)| !is_cte(path, table)).map(|(_, t)| t).collect();
        Ok(mentions)
    }
}

impl Name {
    /// Where its first `count` parts are written in `sql`. `None` if something else is there.
    pub fn span(&self, sql: &str, count: usize) -> Option<Range<usize>> {
        let mut rest = skip_alias(sql.get(self.start..)?);
        let start = sql.len() - rest.len();
        for (index, part) in self.parts.iter().take(count).enumerate() {
            if index > 0 {
                rest = skip_blanks(skip_blanks(rest).strip_prefix('.')?);
            }
            let quoted = |mark: &str| format!("{mark}{}{mark}", part.replace(mark, &mark.repeat(2)));
            rest = [quoted("\""), quoted("'"), part.clone()].iter().find_map(|spelling| {
                let (written, after) = rest.split_at_checked(spelling.len())?;
                written.eq_ignore_ascii_case(spelling).then_some(after)
            })?;
        }
        Some(start..sql.len() - rest.len())
    }
}

/// In DuckDB 2.0 `alias: name` starts at the alias.
fn skip_alias(text: &str) -> &str {
    let mut after = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_$".contains(c) || !c.is_ascii());
    while let Some(mark) = after.chars().next().filter(|c| "\"'".contains(*c)) {
        after = after[1..].split_once(mark).map_or("", |(_, rest)| rest);
    }
    skip_blanks(after).strip_prefix(':').map_or(text, skip_blanks)
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let comment = |open, close| Some(text.strip_prefix(open)?.split_once(close)?.1);
        match comment("--", "\n").or_else(|| comment("/*", "*/")) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}
