//! The one place where Postgres failures are sorted. Codes decide; message text never does.

use std::error::Error as _;
use std::io;

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::error;
use crate::error::Error;
use crate::store::backend::lock_timed_out;

pub type DriverError = tokio_postgres::Error;

/// The server's answer, if it refused one statement and carries on.
pub fn refusal(cause: &DriverError) -> Option<&DbError> {
    let fatal = |error: &DbError| matches!(error.parsed_severity(), Some(Severity::Fatal | Severity::Panic));
    // Poolers report the loss of their own link to the server in class 08, at any severity.
    cause.as_db_error().filter(|error| !fatal(error) && !error.code().code().starts_with("08"))
}

/// Whether a prepared statement no longer fits the tables, or is gone. A new connection has none.
pub fn is_stale_plan(error: &DbError) -> bool {
    [SqlState::FEATURE_NOT_SUPPORTED, SqlState::INVALID_SQL_STATEMENT_NAME].contains(error.code())
}

pub fn of_statement(error: &DbError) -> Error {
    let (code, message) = (error.code().code(), error.message());
    match (code, code.get(..2).unwrap_or_default()) {
        ("55P03", _) => lock_timed_out(),
        ("40001" | "40P01", _) => error!(Conflict, "the catalog transaction lost to another ({message}): try again"),
        ("42501", _) => error!(Permission, "Postgres refused: {message}. Grant the role that right"),
        ("25006", _) => {
            error!(Permission, "Postgres refused: {message}. Connect to the primary, or attach with READ_ONLY")
        }
        ("3F000", _) => error!(Catalog, "Postgres refused: {message}. Set METADATA_SCHEMA"),
        (_, "23") => error!(Constraint, "the catalog refused a row: {message}"),
        (_, "22" | "54") | ("42939", _) => error!(InvalidInput, "the catalog cannot take a value: {message}"),
        _ => error!(Io, "the Postgres catalog failed: {message} (SQLSTATE {code})"),
    }
}

pub fn of_lost_connection(cause: &str) -> Error {
    error!(Io, "lost the connection to the Postgres catalog ({cause}); the next statement connects again")
}

pub fn of_connecting(cause: &DriverError, has_password: bool) -> Error {
    let text = describe(cause);
    match cause.code().map(SqlState::code) {
        Some("28P01") => error!(Permission, "{text}: check the user and password"),
        Some("28000" | "42501") => error!(Permission, "{text}: check the user, sslmode and the server's pg_hba.conf"),
        Some("3D000") => error!(Io, "{text}: create it first, or correct dbname"),
        Some(_) => error!(Io, "{text}"),
        None if is_handshake_failure(cause) => error!(Io, "{text}: check sslmode, sslrootcert and the host's name"),
        None if io_cause(cause).is_some() => error!(Io, "{text}: check the host and port, and that the server runs"),
        // The driver has no code for a password that was asked for and is not there.
        None if !has_password && text.ends_with("password missing") => {
            error!(Permission, "the server wants a password: give one in a SECRET, PGPASSWORD or ~/.pgpass")
        }
        None => error!(Io, "{text}"),
    }
}

/// Whether the same login could succeed with TLS switched the other way.
pub fn depends_on_tls(cause: &DriverError) -> bool {
    is_handshake_failure(cause) || cause.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

pub fn describe(cause: &DriverError) -> String {
    match (cause.as_db_error(), cause.source()) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(source)) => format!("{cause}: {source}"),
        (None, None) => cause.to_string(),
    }
}

fn io_cause(cause: &DriverError) -> Option<&io::Error> {
    cause.source()?.downcast_ref()
}

fn is_handshake_failure(cause: &DriverError) -> bool {
    io_cause(cause).and_then(io::Error::get_ref).is_some_and(|inner| inner.is::<rustls::Error>())
}
