//! The tokens of some SQL. The engine's tokenizer says where each starts; this reads their values.

use std::ops::Range;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    /// A keyword or a bare name.
    Word(String),
    QuotedName(String),
    Text(String),
    /// A number, an operator or punctuation.
    Other(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Token {
    pub kind: Kind,
    pub span: Range<usize>,
}

/// What the engine takes a token for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    NameOrKeyword,
    Text,
    Other,
}

impl Token {
    /// `within` runs from the token's start to that of the next one, so it may end in blanks and comments.
    pub fn read(sql: &str, within: Range<usize>, class: Class) -> Option<Self> {
        let text = sql.get(within.clone())?;
        let bare = || {
            let ends = [text.find(|c: char| c.is_ascii_whitespace()), text.find("--"), text.find("/*")];
            let (token, after) = text.split_at(ends.into_iter().flatten().min().unwrap_or(text.len()));
            (token.to_owned(), after)
        };
        let (kind, (value, after)): (fn(String) -> Kind, _) = match (class, text.strip_prefix('"')) {
            (Class::Text, _) => (Kind::Text, string(text)?),
            (_, Some(body)) => (Kind::QuotedName, unquote(body, '"', false)?),
            (Class::NameOrKeyword, None) => (Kind::Word, bare()),
            (Class::Other, None) => (Kind::Other, bare()),
        };
        Some(Self { kind: kind(value), span: within.start..within.end - after.len() })
    }

    pub fn is(&self, keyword: &str) -> bool {
        matches!(&self.kind, Kind::Word(word) if word.eq_ignore_ascii_case(keyword))
    }

    pub fn is_symbol(&self, symbol: &str) -> bool {
        matches!(&self.kind, Kind::Other(text) if text == symbol)
    }
}

/// The value of the string constant that `text` starts with, and what follows it.
fn string(text: &str) -> Option<(String, &str)> {
    if let Some(rest) = text.strip_prefix('$') {
        let (tag, body) = text.split_at(rest.find('$')? + 2);
        return body.split_once(tag).map(|(value, after)| (value.to_owned(), after));
    }
    let (prefix, mut body) = text.split_once('\'')?;
    let mut value = String::new();
    loop {
        let (piece, after) = unquote(body, '\'', prefix.eq_ignore_ascii_case("e"))?;
        value += &piece;
        // A string continues if the next line starts with another.
        let mut next = after.trim_start();
        while let Some(comment) = next.strip_prefix("--") {
            next = comment.trim_start_matches(|c| !matches!(c, '\n' | '\r')).trim_start();
        }
        match next.strip_prefix('\'') {
            Some(more) => body = more,
            None => return Some((value, after)),
        }
    }
}

/// What stands before the closing `quote`, and what follows it.
fn unquote(body: &str, quote: char, has_escapes: bool) -> Option<(String, &str)> {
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
