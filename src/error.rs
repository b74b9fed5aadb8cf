//! Errors, sorted by what the caller can do about them.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Decides which DuckDB exception an error becomes, and whether trying again can help.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// A named object is missing, or already exists.
    Catalog,
    /// The statement cannot work as written: a wrong type, option or column.
    Binder,
    /// A value that the user gave is out of range or malformed.
    InvalidInput,
    /// A column cannot be part of a key or an index.
    InvalidType,
    /// A sequence has no value to give.
    Sequence,
    /// The data breaks a rule of the table.
    Constraint,
    /// Another transaction got there first. Running the transaction again may succeed.
    Conflict,
    /// The catalog database or the file system failed, or holds something damaged.
    Io,
    /// Valid SQL that a lake cannot do.
    Unsupported,
    /// A read-only lake, a role or a DuckDB setting forbids it.
    Permission,
    /// The user cancelled the statement.
    Interrupted,
}

/// A failure, with a message that names the cause and the way out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Prefixes the message with what was being done, and keeps the kind.
    #[must_use]
    pub fn context(self, what: impl Display) -> Self {
        Self { kind: self.kind, message: format!("{what}: {}", self.message) }
    }
}

/// Runs `body`, and turns a panic into an error. The test harness fails on this error's wording.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let message = format!("internal error in hoglake; please report it: {}", text.unwrap_or("no details"));
        Err(Error::new(ErrorKind::Io, message))
    })
}

/// Makes an [`Error`]: `error!(Catalog, "no table {name}")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`]: `bail!(Catalog, "no table {name}")`.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error!($($arguments)+))
    };
}
