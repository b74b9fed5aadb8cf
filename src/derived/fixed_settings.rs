//! Settings that a stored query keeps from its creation, so that it means the same on every connection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::bail;
use crate::engine::{Attached, Engine, Session, Value};
use crate::error::Result;

/// The settings that can change what a query returns, and that every DuckDB has.
const NAMES: [&str; 12] = [
    "TimeZone",
    "Calendar",
    "default_collation",
    "default_order",
    "default_null_order",
    "integer_division",
    "ieee_floating_point_ops",
    "scalar_subquery_error_on_multiple_rows",
    "old_implicit_casting",
    "order_by_non_integer_literal",
    "disable_timestamptz_casts",
    "preserve_identifier_case",
];

const REGEX: &str = "regex_match_operator_semantics";

/// The settings that DuckDB 2.0 added or gave a new default, each with the value that reproduces 1.5's behaviour.
const LATER: [(&str, &str); 3] =
    [("error_on_division_by_zero", "false"), (REGEX, "full"), ("lambda_syntax", "ENABLE_SINGLE_ARROW")];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FixedSettings(BTreeMap<String, String>);

impl FixedSettings {
    pub fn capture(engine: &dyn Engine) -> Result<Self> {
        let mut settings = BTreeMap::new();
        for name in NAMES.into_iter().chain(later(engine)?.iter().map(|(name, _)| *name)) {
            settings.extend(text(engine, name)?.map(|value| (name.to_owned(), value)));
        }
        Ok(Self(settings))
    }

    /// Fails if `query` would mean something else in this DuckDB than where it was created.
    pub fn check(&self, engine: &dyn Engine, query: &str) -> Result<()> {
        let has_match = || query.split('\'').step_by(2).any(|code| code.replace("~~", "").contains('~'));
        if self.0.get(REGEX).is_some_and(|mode| mode == "partial") && has_match() && later(engine)?.is_empty() {
            bail!(
                Unsupported,
                "the query was created in DuckDB 2.0, where ~ matches part of a string; run it in DuckDB 2.0, or \
                 create it again with regexp_matches"
            );
        }
        Ok(())
    }

    /// Whether the caller's connection has them, so that the query means the same there.
    pub fn are_those_of(&self, engine: &dyn Engine) -> Result<bool> {
        Ok(self.differences(engine)?.is_empty())
    }

    fn differences(&self, engine: &dyn Engine) -> Result<Vec<(&'static str, &str)>> {
        let mut found = Vec::new();
        let later = later(engine)?.iter().map(|&(name, before)| (name, Some(before)));
        for (name, before) in NAMES.into_iter().map(|name| (name, None)).chain(later) {
            if let Some(fixed) = self.0.get(name).map(String::as_str).or(before)
                && text(engine, name)?.is_some_and(|current| current != fixed)
            {
                found.push((name, fixed));
            }
        }
        Ok(found)
    }

    /// A pinned connection with these settings.
    pub fn pin<'e>(&self, engine: &'e dyn Engine, lake: &Attached) -> Result<Box<dyn Session + 'e>> {
        let mut session = engine.pin(lake)?;
        self.differences(engine)?.into_iter().try_for_each(|(name, fixed)| session.set(name, fixed))?;
        Ok(session)
    }
}

/// Those of [`LATER`] that this DuckDB needs.
fn later(engine: &dyn Engine) -> Result<&'static [(&'static str, &'static str)]> {
    Ok(if text(engine, LATER[0].0)?.is_some() { &LATER } else { &[] })
}

fn text(engine: &dyn Engine, name: &str) -> Result<Option<String>> {
    Ok(match engine.setting(name)? {
        // In 1.5 `preserve_identifier_case` is a flag, which 2.0 also accepts.
        Value::Text(text) if text == "preserve_case" || text == "lowercase" => Some((text != "lowercase").to_string()),
        Value::Text(text) => Some(text),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    })
}
