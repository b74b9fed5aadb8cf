//! Names that begin with the source's would go on reading it, so they get the lake's.

use std::collections::HashSet;

use super::request::Import;
use crate::engine::Object;
use crate::engine::sql::{literal, quote};
use crate::engine::tokens::{Kind, Token};
use crate::error::Result;

/// Their text arguments are names or queries.
const TAKE_NAMES: [&str; 4] = ["nextval", "currval", "query", "query_table"];

/// All names are in lower case.
pub(super) struct Renaming<'a> {
    request: &'a Import<'a>,
    source: String,
    schemas: HashSet<String>,
    objects: HashSet<String>,
    /// Those of the tables that are named as the source is.
    columns: HashSet<String>,
}

impl<'a> Renaming<'a> {
    pub fn new(request: &'a Import, objects: &[Object]) -> Self {
        let source = request.source.to_ascii_lowercase();
        let named = |is_schema| {
            let of_kind = objects.iter().filter(|object| (object.kind == "schema") == is_schema);
            of_kind.map(|object| object.name.to_ascii_lowercase()).collect()
        };
        let namesakes = objects.iter().filter(|object| object.name.eq_ignore_ascii_case(&source));
        let columns = namesakes.flat_map(|table| &table.stored_columns).map(|it| it.to_ascii_lowercase()).collect();
        Self { request, source, schemas: named(true), objects: named(false), columns }
    }

    pub fn apply(&self, sql: &str) -> Result<String> {
        let tokens = self.request.engine.tokenize(sql)?;
        let (mut result, mut end) = (String::new(), 0);
        // For each open parenthesis, whether texts in it are names.
        let mut open = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            if token.is_symbol("(") {
                let function = name_at(&tokens, at.wrapping_sub(1));
                open.push(TAKE_NAMES.contains(&&*function));
            } else if token.is_symbol(")") {
                open.pop();
            }
            let renamed = match &token.kind {
                Kind::Text(text) if open.contains(&true) => literal(&self.apply(text)?),
                _ if self.is_the_source(&tokens, at) => quote(&self.request.lake.name),
                _ => continue,
            };
            result += &sql[std::mem::replace(&mut end, token.span.end)..token.span.start];
            result += &renamed;
        }
        Ok(result + &sql[end..])
    }

    fn is_the_source(&self, tokens: &[Token], at: usize) -> bool {
        let is_dot = |at: usize| tokens.get(at).is_some_and(|token| token.is_symbol("."));
        if name_at(tokens, at) != self.source || !is_dot(at + 1) || is_dot(at.wrapping_sub(1)) {
            return false;
        }
        let [next, before, earlier] = [at + 2, at.wrapping_sub(1), at.wrapping_sub(2)].map(|at| name_at(tokens, at));
        let starts_table = at == 0 || before == "join" || before == "from" && earlier != "distinct";
        let is_object = self.objects.contains(&next) && (starts_table || !self.columns.contains(&next));
        self.schemas.contains(&next) && is_dot(at + 3) || is_object && !self.schemas.contains(&self.source)
    }
}

/// Empty if there is none.
fn name_at(tokens: &[Token], at: usize) -> String {
    match tokens.get(at).map(|token| &token.kind) {
        Some(Kind::Word(name) | Kind::QuotedName(name)) => name.to_ascii_lowercase(),
        _ => String::new(),
    }
}
