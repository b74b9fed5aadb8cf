//! Finding passwords and keys in SQL, so that they are neither stored nor shown.

use super::Outline;
use super::tokens::{Kind, Token};
use crate::bail;
use crate::error::Result;

/// How the names of secret settings end, in connection strings, named arguments and URLs.
const SECRET_ENDINGS: [&str; 9] =
    ["password", "passwd", "pwd", "_secret", "secret_access_key", "accountkey", "signature", "_token", "_key_value"];
/// Names that mean a secret only in the query of a URL.
const SECRET_PARAMETERS: [&str; 7] = ["sig", "secret", "token", "key", "apikey", "api_key", "x-amz-security-token"];
/// Table functions whose arguments are data, and never say where to connect.
const DATA_FUNCTIONS: [&str; 5] = ["unnest", "repeat", "repeat_row", "json_each", "json_tree"];
/// What marks a string as a pattern for LIKE, a regular expression or a format.
const PATTERN_MARKS: [&str; 8] = [":%@", "=%", ".*", ".+", "[^", "\\", "{}", "%s"];

/// Whether `text`, which says where to connect, has a password, key or token in it.
pub fn holds_secret(text: &str) -> bool {
    has_secret(&text.to_ascii_lowercase(), &SECRET_ENDINGS, &SECRET_PARAMETERS)
}

/// A stricter test, for text that may be about anything: whether it has a URL or connection string with a password.
fn holds_login(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    (text.contains("://") || is_connection_string(&text)) && has_secret(&text, &["password", "secret_access_key"], &[])
}

fn is_connection_string(text: &str) -> bool {
    let sets = |key: &&str| text.split(key).skip(1).any(|after| after.trim_start().starts_with('='));
    text.contains("postgres:") || ["dbname", "host"].iter().any(sets)
}

fn has_secret(text: &str, endings: &[&str], parameters: &[&str]) -> bool {
    // libpq allows spaces around `=`. In any other text they are more likely to be part of a condition in SQL.
    let allows_spaces = is_connection_string(text);
    text.match_indices("://").any(|(at, _)| starts_with_login(&text[at + 3..]))
        || text.match_indices('=').any(|(at, _)| {
            let (before, after) = (&text[..at], &text[at + 1..]);
            let (before, after) = if allows_spaces { (before.trim_end(), after.trim_start()) } else { (before, after) };
            is_secret_setting(before, after, endings, parameters)
        })
}

/// Whether what follows a URL's scheme starts with `user:password@`.
fn starts_with_login(text: &str) -> bool {
    let url = text.split(|c: char| c.is_whitespace() || matches!(c, '\'' | '"' | '\0')).next().unwrap_or_default();
    let Some((user, rest)) = url.split_once('@').and_then(|(login, _)| login.split_once(':')) else { return false };
    // In `host:9000/a@b` the colon is that of a port.
    let is_port = rest.split_once(['/', '?']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    !user.contains(['/', '[']) && !rest.is_empty() && !is_port
}

/// Judges the text on the two sides of an equals sign.
fn is_secret_setting(before: &str, after: &str, endings: &[&str], parameters: &[&str]) -> bool {
    let context = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    let name = &before[context.len()..];
    let first = after.chars().find(|c| !matches!(c, '\'' | '"'));
    let has_value = first.is_some_and(|c| !c.is_whitespace() && !matches!(c, '\0' | '&' | ';'));
    // After a slash it is the name of a partition's folder.
    let is_secret = !context.ends_with('/') && endings.iter().any(|ending| name.ends_with(ending));
    has_value && (is_secret || context.ends_with(['?', '&']) && parameters.contains(&name))
}

/// Whether `sql` gives a secret to hoglake: in an ATTACH, or in a call of one of its functions.
pub fn statement_holds_secret(sql: &str) -> bool {
    let mentions = |word: &str| sql.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
    sql.contains(['=', '@']) && (mentions("hog_") || mentions("hoglake:")) && holds_secret(sql)
}

/// An error's message without the words that hold a secret, such as the URL of a file that could not be read.
pub fn mask(message: &str) -> String {
    let ends_word = |c: char| c.is_whitespace() || matches!(c, '\'' | '"');
    let pieces = message.split_inclusive(ends_word).flat_map(|piece| {
        let (word, end) = piece.split_at(piece.trim_end_matches(ends_word).len());
        [if holds_secret(word) { "(hidden: it holds a password or key)" } else { word }, end]
    });
    pieces.collect()
}

/// Refuses SQL that is about to be stored if any string, name or comment in it has a login. `what` says whose it is.
pub fn refuse_login(what: &str, sql: &str, tokens: &[Token], way_out: &str) -> Result<()> {
    let in_token = tokens.iter().any(|token| match &token.kind {
        Kind::Text(text) | Kind::QuotedName(text) => {
            holds_login(text) && !PATTERN_MARKS.iter().any(|mark| text.contains(mark))
        }
        Kind::Word(_) | Kind::Other(_) => false,
    });
    // Comments are in the gaps between tokens.
    let starts = [0].into_iter().chain(tokens.iter().map(|token| token.span.end));
    let ends = tokens.iter().map(|token| token.span.start).chain([sql.len()]);
    if in_token || starts.zip(ends).any(|(start, end)| holds_login(&sql[start..end])) {
        bail!(Binder, "{what} has a password or key, which every reader of the lake could see; {way_out}");
    }
    Ok(())
}

impl Outline {
    /// Refuses a query that is about to be stored if it has a secret in its text.
    pub fn refuse_secrets(&self) -> Result<()> {
        let mut calls = self.calls.iter().filter(|(function, _)| !DATA_FUNCTIONS.contains(&function.as_str()));
        let mut files = self.sources.iter().filter(|source| source.function.is_empty()).flat_map(|it| &it.parts);
        let (place, way_out) = match calls.find(|(_, arguments)| holds_secret(arguments)) {
            Some((function, _)) if function == "hog_scan" => (
                "the call of hog_scan".to_owned(),
                "put it in CREATE SECRET name (TYPE hoglake, ...), and call hog_scan('postgres:', 'table', \
                 secret := 'name')",
            ),
            Some((function, _)) => (format!("the call of {function}"), "give it to DuckDB with CREATE SECRET instead"),
            None if files.any(|name| holds_secret(name)) => {
                ("the URL of a file".to_owned(), "give it to DuckDB with CREATE SECRET instead")
            }
            None => return refuse_login("a string or comment in the query", &self.text, &self.tokens, "take it out"),
        };
        bail!(Binder, "{place} has a password or key, and every reader of the lake can see a stored query; {way_out}")
    }
}

#[cfg(test)]
mod tests {
    use super::holds_secret;

    #[test]
    fn secrets_are_told_from_what_resembles_them() {
        for secret in [
            "postgres:password=x",
            "postgres:host=db PASSWORD = 'a b'",
            "postgres:sslpassword=x",
            "postgresql://user:x@db/meta",
            "postgresql://user:x/y@db/meta",
            "postgresql://db/meta?password=x",
            "Server=db;Pwd=x;",
            "s3://bucket/file?s3_region=eu&s3_secret_access_key=x",
            "https://files/a?X-Amz-Signature=x",
            "az://container/a?sv=1&sig=x",
        ] {
            assert!(holds_secret(secret), "{secret}");
        }
        for public in [
            "postgres:host=db user=reader passfile=/etc/pass",
            "postgres:password=\0",
            "postgresql://user@db:5432/meta",
            "http://files:9000/user=a@example.com/f",
            "http://[::1]:9000/a@b",
            "s3://bucket/12:00/a@b",
            "s3://bucket/has_password=true/key=1/*.parquet",
            "secret=meta",
            "SELECT name FROM users WHERE password = hash",
            "SELECT host FROM users WHERE password = hash",
        ] {
            assert!(!holds_secret(public), "{public}");
        }
    }
}
