//! The statements that DuckDB's parser hands over.

mod ffi;

use ffi::{Recognition, TokenStart, Verdict};

use super::boundary::{Throws, guard};
use crate::derived::materialized::statement::{self, Action};
use crate::engine::secrets;
use crate::engine::tokens::{Class, Token};
use crate::error::Result;

/// See `Engine::tokenize`.
pub fn tokenize(sql: &str) -> Result<Vec<Token>> {
    // DuckDB stops without an error at what it cannot read, so a last token of ours shows whether it got through.
    let mut starts = ffi::token_starts(&format!("{sql}\n;"))?;
    starts.retain(|token| token.start <= sql.len() + 1);
    if starts.pop().is_none_or(|last| last.start != sql.len() + 1) {
        return Ok(Vec::new());
    }
    // DuckDB 2.0 gives a token for each line of a continued string.
    starts.dedup_by(|next, token| token.is_text && next.is_text && sql.as_bytes().get(next.start) == Some(&b'\''));
    let ends = starts.iter().skip(1).map(|next| next.start).chain([sql.len()]);
    let read = |(token, end): (&TokenStart, usize)| {
        let class = if token.is_text {
            Class::Text
        } else if token.is_word {
            Class::NameOrKeyword
        } else {
            Class::Other
        };
        Token::read(sql, token.start..end, class)
    };
    Ok(starts.iter().zip(ends).map(read).collect::<Option<_>>().unwrap_or_default())
}

fn recognize(sql: &str) -> Throws<Recognition> {
    guard(|| {
        let (verdict, text) = match statement::parse(sql, &tokenize(sql)?) {
            Ok(None) => (Verdict::Other, String::new()),
            Ok(Some(ours)) if ours.action == Action::Refresh => (Verdict::ReturnsRows, statement::FUNCTION.to_owned()),
            Ok(Some(_)) => (Verdict::ReturnsNothing, statement::FUNCTION.to_owned()),
            Err(cause) => (Verdict::Malformed, cause.message),
        };
        Ok(Recognition { verdict, text })
    })
}

fn as_typed(statement: &str, script: &str) -> Throws<String> {
    guard(|| Ok(statement::find_in(script, &tokenize(script)?, &tokenize(statement)?).unwrap_or(statement).to_owned()))
}

fn rewrite_script(script: &str) -> Throws<String> {
    guard(|| Ok(statement::rewrite_drops(script, &tokenize(script)?).unwrap_or_default()))
}

fn statement_holds_secret(sql: &[u8]) -> Throws<bool> {
    guard(|| Ok(secrets::statement_holds_secret(&String::from_utf8_lossy(sql))))
}

fn mask_secrets(message: &[u8]) -> Throws<String> {
    guard(|| Ok(secrets::mask(&String::from_utf8_lossy(message))))
}
