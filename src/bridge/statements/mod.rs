//! The statements that DuckDB's parser hands over.

mod ffi;

use ffi::{Recognition, Verdict};

use super::boundary::{Throws, guard};
use crate::derived::materialized::statement::{self, Action};
use crate::engine::secrets;

fn recognize(sql: &str) -> Throws<Recognition> {
    guard(|| {
        let (verdict, text) = match statement::parse(sql) {
            Ok(None) => (Verdict::Other, String::new()),
            Ok(Some(ours)) if ours.action == Action::Refresh => (Verdict::ReturnsRows, statement::FUNCTION.to_owned()),
            Ok(Some(_)) => (Verdict::ReturnsNothing, statement::FUNCTION.to_owned()),
            Err(cause) => (Verdict::Malformed, cause.message),
        };
        Ok(Recognition { verdict, text })
    })
}

fn as_typed(statement: &str, script: &str) -> Throws<String> {
    guard(|| Ok(statement::find_in(script, statement).unwrap_or(statement).to_owned()))
}

fn rewrite_script(script: &str) -> Throws<String> {
    guard(|| Ok(statement::rewrite_drops(script).unwrap_or_default()))
}

fn statement_holds_secret(sql: &[u8]) -> Throws<bool> {
    guard(|| Ok(secrets::statement_holds_secret(&String::from_utf8_lossy(sql))))
}

fn mask_secrets(message: &[u8]) -> Throws<String> {
    guard(|| Ok(secrets::mask(&String::from_utf8_lossy(message))))
}
