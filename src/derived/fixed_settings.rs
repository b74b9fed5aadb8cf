//! Settings that a stored query keeps from its creation, so that it means the same on every connection.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::engine::{Attached, Engine, Session, Value, sql};
use crate::error::Result;

/// The settings that can change what a query returns.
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct FixedSettings(BTreeMap<String, String>);

impl FixedSettings {
    pub fn capture(engine: &dyn Engine) -> Result<Self> {
        let mut settings = BTreeMap::new();
        for name in NAMES {
            settings.extend(text(engine, name)?.map(|value| (name.to_owned(), value)));
        }
        Ok(Self(settings))
    }

    /// A pinned connection with these settings.
    pub fn pin<'e>(&self, engine: &'e dyn Engine, lake: &Attached) -> Result<Box<dyn Session + 'e>> {
        let mut session = engine.pin(lake)?;
        for name in NAMES {
            if let Some(fixed) = self.0.get(name)
                && text(engine, name)?.as_ref() != Some(fixed)
            {
                session.execute(&format!("SET SESSION {name} = {}", sql::literal(fixed)))?;
            }
        }
        Ok(session)
    }
}

fn text(engine: &dyn Engine, name: &str) -> Result<Option<String>> {
    Ok(match engine.setting(name)? {
        Value::Text(text) => Some(text),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    })
}
