//! What the server answered to one request.

use std::ffi::c_int;
use std::ptr::NonNull;

use pq_sys::{self as pq, ExecStatusType};

use super::{Value, text};
use crate::store::postgres::errors::ServerError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done,
    Failed,
    /// An earlier request in its part of the pipeline failed.
    Skipped,
    /// The end of a part of the pipeline.
    Sync,
}

pub struct Reply(NonNull<pq::PGresult>);

impl Reply {
    /// # Safety
    /// `raw` is null, or a result that libpq has just returned.
    pub(super) unsafe fn take(raw: *mut pq::PGresult) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    pub fn status(&self) -> Status {
        // SAFETY: the result is valid until `self` is dropped.
        match unsafe { pq::PQresultStatus(self.0.as_ptr()) } {
            ExecStatusType::PGRES_COMMAND_OK | ExecStatusType::PGRES_TUPLES_OK | ExecStatusType::PGRES_EMPTY_QUERY => {
                Status::Done
            }
            ExecStatusType::PGRES_PIPELINE_SYNC => Status::Sync,
            ExecStatusType::PGRES_PIPELINE_ABORTED => Status::Skipped,
            _ => Status::Failed,
        }
    }

    pub fn error(&self) -> ServerError {
        // SAFETY: the result is valid.
        unsafe { error_of(self.0.as_ptr()) }
    }

    /// How many rows the statement returned or changed.
    pub fn affected(&self) -> u64 {
        // SAFETY: the result is valid, and the text is copied at once.
        unsafe { text(pq::PQcmdTuples(self.0.as_ptr())) }.and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    /// The object id of each column's type.
    pub fn types(&self) -> impl Iterator<Item = u32> {
        // SAFETY: the result is valid, and has these columns.
        self.columns().map(|column| unsafe { pq::PQftype(self.0.as_ptr(), column) })
    }

    pub fn rows(&self) -> impl Iterator<Item = impl Iterator<Item = Value<'_>>> {
        // SAFETY: the result is valid.
        let (rows, columns) = (0..unsafe { pq::PQntuples(self.0.as_ptr()) }, self.columns());
        rows.map(move |row| columns.clone().map(move |column| self.value(row, column)))
    }

    fn columns(&self) -> std::ops::Range<c_int> {
        // SAFETY: the result is valid.
        0..unsafe { pq::PQnfields(self.0.as_ptr()) }
    }

    fn value(&self, row: c_int, column: c_int) -> Value<'_> {
        let raw = self.0.as_ptr();
        // SAFETY: libpq calls a value outside the result NULL. Any other has that many bytes until `self` is dropped.
        unsafe {
            (pq::PQgetisnull(raw, row, column) == 0).then(|| {
                let length = usize::try_from(pq::PQgetlength(raw, row, column)).unwrap_or(0);
                std::slice::from_raw_parts(pq::PQgetvalue(raw, row, column).cast(), length)
            })
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // SAFETY: the result is valid, and nothing uses it afterwards.
        unsafe { pq::PQclear(self.0.as_ptr()) };
    }
}

/// # Safety
/// `raw` is a valid result.
pub(super) unsafe fn error_of(raw: *const pq::PGresult) -> ServerError {
    // SAFETY: guaranteed by the caller. Each text is copied at once.
    let (field, whole) = (
        |code: u8| unsafe { text(pq::PQresultErrorField(raw, code.into())) },
        || unsafe { text(pq::PQresultErrorMessage(raw)) },
    );
    ServerError {
        code: field(b'C').unwrap_or_default(),
        message: field(b'M').or_else(|| Some(whole()?.lines().next()?.to_owned())).unwrap_or_default(),
        // `S` may be translated, and a pooler sends no `V`.
        fatal: [b'S', b'V'].into_iter().filter_map(field).any(|severity| severity == "FATAL" || severity == "PANIC"),
    }
}
