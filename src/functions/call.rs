//! The arguments of one call.

use crate::engine::{Attached, Engine, Interval, TableRef, Value};
use crate::error::Result;
use crate::lake::At;
use crate::{bail, error};

/// DuckDB has already cast each argument to its declared type. A NULL counts as left out.
pub struct Call<'a> {
    pub engine: &'a dyn Engine,
    pub function: &'static str,
    /// Positional and named arguments alike, by their declared names.
    pub arguments: Vec<(String, Value)>,
}

impl Call<'_> {
    /// Whether the argument was written, even as NULL.
    pub fn has(&self, name: &str) -> bool {
        self.arguments.iter().any(|(given, _)| given == name)
    }

    pub fn value(&self, name: &str) -> &Value {
        self.arguments.iter().find(|(given, _)| given == name).map_or(&Value::Null, |(_, value)| value)
    }

    /// Turns a missing argument into an error: `call.required("to", Call::int)`.
    pub fn required<T>(&self, name: &str, get: impl Fn(&Self, &str) -> Option<T>) -> Result<T> {
        get(self, name).ok_or_else(|| error!(Binder, "{} needs a value for '{name}', not NULL", self.function))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.value(name).as_text().map(str::to_owned)
    }

    /// One text, or a list of them without a NULL.
    pub fn texts(&self, name: &str) -> Option<Vec<String>> {
        match self.value(name) {
            Value::List(items) => items.iter().map(|item| item.as_text().map(str::to_owned)).collect(),
            _ => Some(vec![self.text(name)?]),
        }
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.value(name).as_int()
    }

    pub fn time(&self, name: &str) -> Option<i64> {
        self.value(name).as_time()
    }

    pub fn interval(&self, name: &str) -> Option<Interval> {
        self.value(name).as_interval()
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.value(name).as_bool().unwrap_or(default)
    }

    /// The lake that the argument `lake` names.
    pub fn lake(&self) -> Result<Attached> {
        self.engine.lake(&self.required("lake", Self::text)?)
    }

    /// The table that the argument `name` names, at [`Self::at`].
    pub fn table(&self) -> Result<TableRef> {
        self.engine.table(&self.required("name", Self::text)?, self.at()?)
    }

    /// The past state that the argument `snapshot`, `as_of` or `tag` asks for.
    pub fn at(&self) -> Result<Option<At>> {
        let given =
            [self.int("snapshot").map(At::Version), self.time("as_of").map(At::Time), self.text("tag").map(At::Tag)];
        let mut given = given.into_iter().flatten();
        match (given.next(), given.next()) {
            (at, None) => Ok(at),
            _ => bail!(Binder, "{} takes only one of snapshot, as_of and tag", self.function),
        }
    }
}
