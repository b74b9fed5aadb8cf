//! Where SQL text names a lake's macros, types and sequences.

use std::ops::Range;

use super::{Kind, Object};
use crate::derived::names::cut;
use crate::engine::tokens::{self, Token};
use crate::engine::{Attached, Engine, split_name, sql};
use crate::error::Result;
use crate::format::{SnapshotId, names};

pub struct Reference {
    /// The whole name. That of a sequence is a string.
    pub span: Range<usize>,
    pub object: Object,
    is_qualified: bool,
}

impl Reference {
    /// The text that names it with this `qualifier`.
    pub fn written(&self, qualifier: &[&str]) -> String {
        let path = Vec::from_iter(qualifier.iter().copied().chain([self.object.name.as_str()]).map(str::to_owned));
        match self.object.kind {
            Kind::Sequence => sql::literal(&names::show_path(&path)),
            _ => sql::quote_path(&path),
        }
    }
}

/// `sql` as it is stored for an object of `schema`: without the name that the lake is attached as.
pub fn relative(engine: &dyn Engine, lake: &Attached, schema: &str, sql: &str) -> Result<String> {
    let path = engine.search_path()?;
    let on_path = path.iter().filter(|(database, _)| *database == lake.name).map(|(_, schema)| schema.as_str());
    let schemas = Vec::from_iter([schema].into_iter().chain(on_path));
    let edit = |it: Reference| match it.object.schema == schema {
        true => it.is_qualified.then(|| (it.span.clone(), it.written(&[]))),
        false => Some((it.span.clone(), it.written(&[&it.object.schema]))),
    };
    let edits = references(lake, &schemas, &engine.tokenize(sql)?, None)?.into_iter().filter_map(edit).collect();
    let (pieces, rest) = cut(sql, edits);
    Ok(pieces.into_iter().flat_map(<[String; 2]>::from).collect::<String>() + rest)
}

/// What a parenthesis encloses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Inside {
    Cast,
    /// The members of a type such as `STRUCT(...)`.
    Type,
    Other,
}

/// A name without a schema is looked for in `schemas`, and then in `main`.
pub fn references(
    lake: &Attached,
    schemas: &[&str],
    tokens: &[Token],
    at: Option<SnapshotId>,
) -> Result<Vec<Reference>> {
    let (mut found, mut open, mut next, mut opens) = (Vec::new(), Vec::new(), 0, Inside::Other);
    while let Some(token) = tokens.get(next) {
        let (before, parts) = (next.checked_sub(1).map(|it| &tokens[it]), dotted_name(&tokens[next..]));
        next += (2 * parts.len()).saturating_sub(1).max(1);
        let (inside, rest) = (open.last().copied(), &tokens[next..]);
        let follows = |word: &str| before.is_some_and(|it| it.is(word) || it.is_symbol(word));
        let precedes = |symbol: &str| rest.first().is_some_and(|it| it.is_symbol(symbol));
        let is_type = follows("::")
            || follows("as") && inside == Some(Inside::Cast)
            || inside == Some(Inside::Type) && [",", ")", "[", "("].into_iter().any(precedes);
        if token.is_symbol("(") {
            open.push(opens);
        } else if token.is_symbol(")") {
            open.pop();
        }
        opens = match token {
            _ if is_type => Inside::Type,
            _ if token.is("cast") || token.is("try_cast") => Inside::Cast,
            _ => Inside::Other,
        };
        let (kinds, parts, span): (&[_], _, _) = match rest {
            _ if parts.is_empty() || follows(".") => continue,
            _ if is_type => (&[Kind::Type], parts, token.span.start..tokens[next - 1].span.end),
            [_, Token { kind: tokens::Kind::Text(name), span }, ..] if token.is("nextval") || token.is("currval") => {
                (&[Kind::Sequence], split_name(name).unwrap_or_default(), span.clone())
            }
            // An alias or a CTE may list its columns in parentheses.
            _ if precedes("(") && !follows("as") && !follows(")") && !defines_cte(rest) => {
                (&[Kind::Macro, Kind::TableMacro], parts, token.span.start..tokens[next - 1].span.end)
            }
            _ => continue,
        };
        let object = resolve(lake, schemas, kinds, &parts, at)?;
        found.extend(object.map(|object| Reference { span, object, is_qualified: parts.len() > 1 }));
    }
    Ok(found)
}

/// The parts of the name that `tokens` begin with.
fn dotted_name(tokens: &[Token]) -> Vec<String> {
    let mut parts = Vec::new();
    for pair in tokens.chunks(2) {
        let (tokens::Kind::Word(part) | tokens::Kind::QuotedName(part)) = &pair[0].kind else { break };
        parts.push(part.clone());
        if !pair.get(1).is_some_and(|next| next.is_symbol(".")) {
            break;
        }
    }
    parts
}

/// Whether `tokens` begin with `(a, b) AS (`.
fn defines_cte(tokens: &[Token]) -> bool {
    let end = tokens.iter().skip(1).position(|it| it.is_symbol(")") || it.is_symbol("(")).map_or(0, |end| end + 1);
    matches!(&tokens[end..], [close, word, next, ..]
        if close.is_symbol(")") && word.is("as") && (next.is_symbol("(") || next.is("materialized") || next.is("not")))
}

fn resolve(
    lake: &Attached,
    schemas: &[&str],
    kinds: &[Kind],
    parts: &[String],
    at: Option<SnapshotId>,
) -> Result<Option<Object>> {
    let (is_lake, default) = (|part: &String| part.eq_ignore_ascii_case(&lake.name), [schemas, &["main"]].concat());
    let (places, name) = match parts {
        [name] => (default, name),
        [first, name] if is_lake(first) => ([&[first.as_str(), "main"], schemas].concat(), name),
        [schema, name] => (vec![schema.as_str()], name),
        [database, schema, name] if is_lake(database) => (vec![schema.as_str()], name),
        _ => return Ok(None),
    };
    let candidates = places.into_iter().flat_map(|schema| kinds.iter().map(move |kind| (schema, *kind)));
    candidates.map(|(schema, kind)| Object::find(lake, schema, kind, name, at)).find_map(Result::transpose).transpose()
}
