//! Errors and panics where they cross to C++. DuckDB reads an exception's kind from JSON in its text.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error;
use crate::error::{Error, ErrorKind, Result, catch_panic};
use crate::interrupt::Interrupt;

/// Each kind with DuckDB's name for it. A name that comes back is looked up from the top.
const KINDS: &[(ErrorKind, &str)] = &[
    (ErrorKind::Catalog, "Catalog"),
    (ErrorKind::Binder, "Binder"),
    (ErrorKind::InvalidInput, "Invalid Input"),
    (ErrorKind::Sequence, "Sequence"),
    (ErrorKind::InvalidType, "Invalid type"),
    (ErrorKind::Constraint, "Constraint"),
    (ErrorKind::Conflict, "TransactionContext"),
    (ErrorKind::Io, "IO"),
    (ErrorKind::Unsupported, "Not implemented"),
    (ErrorKind::Permission, "Permission"),
    (ErrorKind::Interrupted, "INTERRUPT"),
    (ErrorKind::Binder, "Parser"),
    (ErrorKind::Io, "HTTP"),
];

#[derive(Serialize, Deserialize)]
struct Exception {
    exception_type: String,
    exception_message: String,
}

/// An error on its way to DuckDB.
#[derive(Debug)]
pub struct Thrown(Error);

pub type Throws<T> = Result<T, Thrown>;

impl fmt::Display for Thrown {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = KINDS.iter().find(|(kind, _)| *kind == self.0.kind).map_or("IO", |(_, name)| name);
        // An internal query that ran out of memory fails its statement as any other would.
        let own = self.0.message.strip_prefix("Out of Memory Error: ").map(|message| ("Out of Memory", message));
        let (name, message) = own.unwrap_or((name, &self.0.message));
        let exception = Exception { exception_type: name.to_owned(), exception_message: message.to_owned() };
        out.write_str(&serde_json::to_string(&exception).map_err(|_| fmt::Error)?)
    }
}

impl From<cxx::Exception> for Error {
    fn from(caught: cxx::Exception) -> Self {
        let Ok(Exception { exception_type, exception_message }) = serde_json::from_str(caught.what()) else {
            return error!(Io, "{}", caught.what());
        };
        match KINDS.iter().find(|(_, name)| *name == exception_type) {
            Some(&(kind, _)) => Self::new(kind, exception_message),
            None => error!(InvalidInput, "{exception_type} Error: {exception_message}"),
        }
    }
}

/// Runs the body of a function that C++ calls. A panic there would otherwise abort the host's process.
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> Throws<T> {
    catch_panic(body).map_err(Thrown)
}

/// [`guard`] for a body that may wait for the catalog.
pub fn guard_waiting<T>(interrupt: &Interrupt, body: impl FnOnce() -> Result<T>) -> Throws<T> {
    guard(|| interrupt.scope(body))
}
