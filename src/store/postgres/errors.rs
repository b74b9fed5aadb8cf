//! The one place where Postgres failures are classified.

use std::fmt::Display;

use crate::error;
use crate::error::{Error, ErrorKind};
use crate::store::backend::lock_timed_out;

/// An error instead of a reply. Its code decides what it means, as its text may be translated.
pub struct ServerError {
    /// The SQLSTATE. Empty if libpq generated the error itself because the connection broke.
    pub code: String,
    pub message: String,
    pub fatal: bool,
}

impl ServerError {
    pub fn is_from_server(&self) -> bool {
        !self.code.is_empty()
    }

    /// Poolers report the loss of their own link to the server in class 08, at any severity.
    pub fn ends_connection(&self) -> bool {
        self.fatal || self.code.starts_with("08") || !self.is_from_server()
    }

    /// Whether a prepared statement no longer fits the tables, or is gone. A new connection has none.
    pub fn is_stale_plan(&self) -> bool {
        self.code == "0A000" || self.code == "26000"
    }

    pub fn is_read_only_server(&self) -> bool {
        self.code == "25006"
    }

    pub fn of_statement(&self) -> Error {
        let (code, message) = (self.code.as_str(), &self.message);
        match (code, code.get(..2).unwrap_or_default()) {
            ("55P03", _) => lock_timed_out(),
            ("40001" | "40P01", _) => {
                error!(Conflict, "the catalog transaction conflicted with another transaction ({message}): try again")
            }
            ("42501", _) => error!(Permission, "Postgres refused: {message}. Grant the role that privilege"),
            _ if self.is_read_only_server() => {
                error!(Permission, "Postgres refused: {message}. Connect to the primary, or attach with READ_ONLY")
            }
            ("3F000", _) => error!(Catalog, "Postgres refused: {message}. Set METADATA_SCHEMA"),
            (_, "23") => error!(Constraint, "the catalog rejected a row: {message}"),
            (_, "22" | "54") | ("42939", _) => error!(InvalidInput, "the catalog cannot store a value: {message}"),
            // Raised by one of our scripts, with its own message.
            ("P0001", _) => error!(Io, "{message}"),
            _ => error!(Io, "the Postgres catalog failed: {message} (SQLSTATE {code})"),
        }
    }
}

/// libpq gives a failed login no code. The message text only selects the advice and the kind of exception.
pub fn of_login(message: &str) -> Error {
    const ADVICE: [(&str, ErrorKind, &str); 11] = [
        (
            "no password supplied",
            ErrorKind::Permission,
            "the server requires a password: use a secret, PGPASSWORD or a password file with chmod 600",
        ),
        ("authentication failed", ErrorKind::Permission, "check the user and password"),
        ("pg_hba.conf", ErrorKind::Permission, "check the user, sslmode and the server's pg_hba.conf"),
        ("permission denied", ErrorKind::Permission, "grant the role that privilege"),
        ("FATAL:  database", ErrorKind::Io, "create it first, or correct dbname"),
        (
            "SSL error",
            ErrorKind::Io,
            "check that an authority in sslrootcert signed the server's certificate, and that it is neither expired nor revoked by sslcrl",
        ),
        ("authentication method requirement", ErrorKind::Permission, "check require_auth"),
        ("hot standby mode", ErrorKind::Io, "check target_session_attrs"),
        ("session is", ErrorKind::Io, "check target_session_attrs"),
        ("could not translate host name", ErrorKind::Io, "check the host's name"),
        ("timeout expired", ErrorKind::Io, "check the host and port, or raise connect_timeout"),
    ];
    let lines = message.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    match ADVICE.iter().find(|(words, ..)| message.contains(words)) {
        Some((_, kind, advice)) => Error::new(*kind, format!("{lines}; {advice}")),
        None => error!(Io, "{lines}"),
    }
}

pub fn of_lost_connection(cause: impl Display) -> Error {
    error!(Io, "lost the connection to the Postgres catalog ({cause}); the next statement connects again")
}
