//! Just enough of DuckDB's lexer to find keywords and the ends of statements.

use std::ops::Range;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, a bare name or a number.
    Word(String),
    QuotedName(String),
    Text(String),
    Symbol(char),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Token {
    pub kind: Kind,
    pub span: Range<usize>,
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(&self.kind, Kind::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

/// Comments are left out. `None` if a quote or a comment is never closed.
pub fn tokenize(sql: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut rest = sql;
    loop {
        rest = skip_blanks(rest)?;
        let Some(first) = rest.chars().next() else { return Some(tokens) };
        let (kind, after) = if let Some(body) = rest.strip_prefix('"') {
            quoted(body, '"', false).map(|(name, after)| (Kind::QuotedName(name), after))?
        } else if let Some(body) = rest.strip_prefix('\'') {
            quoted(body, '\'', false).map(|(text, after)| (Kind::Text(text), after))?
        } else if let Some(body) = rest.strip_prefix("e'").or_else(|| rest.strip_prefix("E'")) {
            quoted(body, '\'', true).map(|(text, after)| (Kind::Text(text), after))?
        } else if let Some(tag) = dollar_tag(rest) {
            rest[tag.len()..].split_once(tag).map(|(text, after)| (Kind::Text(text.to_owned()), after))?
        } else if is_word_char(first) {
            let (word, after) = rest.split_at(rest.find(|c| !is_word_char(c) && c != '$').unwrap_or(rest.len()));
            (Kind::Word(word.to_owned()), after)
        } else {
            (Kind::Symbol(first), &rest[first.len_utf8()..])
        };
        tokens.push(Token { kind, span: sql.len() - rest.len()..sql.len() - after.len() });
        rest = after;
    }
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii()
}

fn skip_blanks(mut rest: &str) -> Option<&str> {
    let mut depth = 0;
    loop {
        if let Some(after) = rest.strip_prefix("/*") {
            (depth, rest) = (depth + 1, after);
        } else if let Some(after) = rest.strip_prefix("*/").filter(|_| depth > 0) {
            (depth, rest) = (depth - 1, after);
        } else if depth > 0 || rest.starts_with(|c: char| c.is_ascii_whitespace()) {
            rest = &rest[rest.chars().next()?.len_utf8()..];
        } else if rest.starts_with("--") {
            rest = rest.trim_start_matches(|c| c != '\n' && c != '\r');
        } else {
            return Some(rest);
        }
    }
}

/// What stands before the closing `quote`, and what follows it.
fn quoted(body: &str, quote: char, has_escapes: bool) -> Option<(String, &str)> {
    let (mut text, mut chars) = (String::new(), body.chars());
    loop {
        match chars.next()? {
            '\\' if has_escapes => text.push(chars.next()?),
            c if c != quote => text.push(c),
            _ if chars.as_str().starts_with(quote) => text.push(chars.next()?),
            _ => return Some((text, chars.as_str())),
        }
    }
}

/// The `$tag$` that `rest` starts with.
fn dollar_tag(rest: &str) -> Option<&str> {
    let (name, _) = rest.strip_prefix('$')?.split_once('$')?;
    let is_tag = name.chars().all(is_word_char) && !name.starts_with(|c: char| c.is_ascii_digit());
    is_tag.then(|| &rest[..name.len() + 2])
}
