//! Safe handles on the parts of libpq that hoglake uses. All of the store's `unsafe` Postgres code is in this folder.

mod options;
mod reply;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{NonNull, null};
use std::sync::Once;
use std::time::Duration;

pub use options::{Key, keys};
use pq_sys as pq;
pub use reply::{Reply, Status};

const BINARY: c_int = 1;

/// Why the connection can no longer be used, in libpq's words or the server's.
pub struct Broken(pub String);

/// A parameter in the binary format, or NULL.
pub type Value<'a> = Option<&'a [u8]>;

/// One connection. Only [`Conn::connect`] blocks.
pub struct Conn {
    raw: NonNull<pq::PGconn>,
    /// What the server said when it ended the session between two requests. libpq holds a pointer to it.
    farewell: Box<RefCell<Option<String>>>,
}

// SAFETY: libpq lets a connection move between threads as long as one uses it at a time, which `!Sync` ensures.
unsafe impl Send for Conn {}

impl Conn {
    /// Logs in, or fails: see [`Self::is_open`]. `None` if libpq is out of memory.
    pub fn connect(conninfo: &CStr) -> Option<Self> {
        static SET_UP: Once = Once::new();
        SET_UP.call_once(|| {
            // This also keeps OpenSSL from freeing its state at exit, while other threads may still use it.
            openssl_sys::init();
            // SAFETY: the hook is libpq's own. It supplies `sslpassword`, where OpenSSL would ask on the terminal.
            unsafe { pq::PQsetSSLKeyPassHook_OpenSSL(Some(pq::PQdefaultSSLKeyPassHook_OpenSSL)) };
        });
        // SAFETY: the argument is a C string.
        let conn = Self { raw: NonNull::new(unsafe { pq::PQconnectdb(conninfo.as_ptr()) })?, farewell: Box::default() };
        let farewell = std::ptr::from_ref(&*conn.farewell).cast_mut().cast();
        // SAFETY: the connection is valid, and the box outlives it. On a failed connection these calls do nothing.
        unsafe {
            pq::PQsetNoticeReceiver(conn.raw(), Some(keep_farewell), farewell);
            pq::PQsetnonblocking(conn.raw(), 1);
        }
        Some(conn)
    }

    /// Valid until `self` is dropped.
    fn raw(&self) -> *mut pq::PGconn {
        self.raw.as_ptr()
    }

    pub fn is_open(&self) -> bool {
        // SAFETY: the connection is valid.
        unsafe { pq::PQstatus(self.raw()) == pq::ConnStatusType::CONNECTION_OK }
    }

    pub fn message(&self) -> String {
        // SAFETY: the connection is valid, and its text is copied before the next call.
        unsafe { text(pq::PQerrorMessage(self.raw())) }.unwrap_or_default()
    }

    /// The password that libpq found, in the settings or in the password file.
    pub fn password(&self) -> Option<String> {
        // SAFETY: as in `message`.
        unsafe { text(pq::PQpass(self.raw())) }.filter(|password| !password.is_empty())
    }

    /// The host, or the folder of the socket, and the port that it reached.
    pub fn peer(&self) -> (String, String) {
        // SAFETY: as in `message`.
        let (host, port) = unsafe { (text(pq::PQhost(self.raw())), text(pq::PQport(self.raw()))) };
        (host.unwrap_or_default(), port.unwrap_or_default())
    }

    /// The settings in effect: those given, completed from the service file, the environment and libpq's defaults.
    pub fn settings(&self) -> Vec<(String, String)> {
        // SAFETY: the connection is valid, and the list is new.
        let options = unsafe { options::take(pq::PQconninfo(self.raw())) };
        options.into_iter().filter_map(|(key, value)| Some((key.name, value?))).collect()
    }

    /// The process id that the other end gave at login. Postgres gives its backend's, and a pooler invents one.
    pub fn announced_pid(&self) -> i32 {
        // SAFETY: the connection is valid.
        unsafe { pq::PQbackendPID(self.raw()) }
    }

    /// Meaningful once all replies have been read.
    pub fn in_transaction(&self) -> bool {
        // SAFETY: the connection is valid.
        unsafe { pq::PQtransactionStatus(self.raw()) != pq::PGTransactionStatusType::PQTRANS_IDLE }
    }

    fn check(&self, succeeded: bool) -> Result<(), Broken> {
        match self.farewell.borrow().clone() {
            None if succeeded && self.is_open() => Ok(()),
            farewell => Err(Broken(farewell.unwrap_or_else(|| self.message().lines().next().unwrap_or("").to_owned()))),
        }
    }

    /// In a pipeline, requests are sent without waiting for replies, but each holds only one statement.
    pub fn set_pipelined(&mut self, pipelined: bool) -> Result<(), Broken> {
        let switch = if pipelined { pq::PQenterPipelineMode } else { pq::PQexitPipelineMode };
        // SAFETY: the connection is valid.
        self.check(unsafe { switch(self.raw()) } == 1)
    }

    /// Queues any number of statements, outside a pipeline.
    pub fn send_script(&mut self, sql: &CStr) -> Result<(), Broken> {
        // SAFETY: the connection is valid, and the text is a C string.
        self.check(unsafe { pq::PQsendQuery(self.raw(), sql.as_ptr()) } == 1)
    }

    /// Queues the parsing of a statement. The empty name lasts until the next statement is given it.
    pub fn send_prepare(&mut self, name: &CStr, sql: &CStr, types: &[u32]) -> Result<(), Broken> {
        let count = c_int::try_from(types.len()).unwrap_or(c_int::MAX);
        // SAFETY: the connection is valid, the texts are C strings, and `types` has at least `count` items.
        self.check(unsafe { pq::PQsendPrepare(self.raw(), name.as_ptr(), sql.as_ptr(), count, types.as_ptr()) } == 1)
    }

    /// Queues a run of a prepared statement, whose rows come in the binary format.
    pub fn send_run(&mut self, name: &CStr, values: &[Value]) -> Result<(), Broken> {
        let too_large = |_| Broken("a statement is too large".to_owned());
        let count = c_int::try_from(values.len()).map_err(too_large)?;
        let pointers: Vec<_> = values.iter().map(|value| value.map_or(null(), |it| it.as_ptr().cast())).collect();
        let lengths = values.iter().map(|value| c_int::try_from(value.map_or(0, <[u8]>::len)));
        let (lengths, formats) =
            (lengths.collect::<Result<Vec<_>, _>>().map_err(too_large)?, vec![BINARY; values.len()]);
        let (pointers, lengths, formats) = (pointers.as_ptr(), lengths.as_ptr(), formats.as_ptr());
        // SAFETY: the three arrays have `count` items, and each pointer is null or has as many bytes as its length
        // says. libpq copies them before it returns.
        self.check(
            unsafe { pq::PQsendQueryPrepared(self.raw(), name.as_ptr(), count, pointers, lengths, formats, BINARY) }
                == 1,
        )
    }

    /// Queues the end of a part of the pipeline. An error skips the requests up to it.
    pub fn send_sync(&mut self) -> Result<(), Broken> {
        // SAFETY: the connection is valid.
        self.check(unsafe { pq::PQsendPipelineSync(self.raw()) } == 1)
    }

    /// Sends what the socket accepts. Returns whether everything was sent.
    pub fn flush(&mut self) -> Result<bool, Broken> {
        // SAFETY: the connection is valid.
        let left = unsafe { pq::PQflush(self.raw()) };
        self.check(left >= 0).map(|()| left == 0)
    }

    /// Sends and receives what it can, waiting up to `timeout` for the socket. Returns whether anything arrived.
    pub fn transfer(&mut self, timeout: Duration) -> Result<bool, Broken> {
        let events = libc::POLLIN | if self.flush()? { 0 } else { libc::POLLOUT };
        // SAFETY: the connection is valid.
        let mut request = libc::pollfd { fd: unsafe { pq::PQsocket(self.raw()) }, events, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`, as the count says. After a signal it reports no events.
        unsafe { libc::poll(&raw mut request, 1, c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX)) };
        // OpenSSL may hold bytes that the socket no longer shows, so this reads in any case.
        // SAFETY: the connection is valid.
        let read = unsafe { pq::PQconsumeInput(self.raw()) } == 1;
        // What arrived before the connection broke is for `next_reply`, and the next call fails.
        if self.has_reply() && !read {
            Ok(true)
        } else {
            self.check(read).map(|()| request.revents & !libc::POLLOUT != 0)
        }
    }

    /// Whether [`Self::next_reply`] can answer from what has arrived.
    pub fn has_reply(&mut self) -> bool {
        // SAFETY: the connection is valid.
        unsafe { pq::PQisBusy(self.raw()) == 0 }
    }

    /// `None` ends the replies to a request. It would block unless [`Self::has_reply`].
    pub fn next_reply(&mut self) -> Result<Option<Reply>, Broken> {
        // SAFETY: the connection is valid, and the result is new.
        match unsafe { Reply::take(pq::PQgetResult(self.raw())) } {
            None => self.check(true).map(|()| None),
            reply => Ok(reply),
        }
    }

    /// Asks the server to cancel the running statement, on a detached thread.
    pub fn cancel(&self) {
        struct Request(*mut pq::PGcancelConn);
        // SAFETY: it is a copy of what it needs from the connection, and one thread owns it.
        unsafe impl Send for Request {}
        impl Request {
            fn send(self) {
                // SAFETY: the request is valid or null, which libpq checks for.
                unsafe { pq::PQcancelBlocking(self.0) };
            }
        }
        impl Drop for Request {
            fn drop(&mut self) {
                // SAFETY: as above, and nothing uses it afterwards.
                unsafe { pq::PQcancelFinish(self.0) };
            }
        }
        // SAFETY: the connection is valid.
        let request = Request(unsafe { pq::PQcancelCreate(self.raw()) });
        // Without the request, the server notices the closed connection when the statement ends.
        drop(std::thread::Builder::new().name("hoglake-cancel".to_owned()).spawn(|| request.send()));
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        // SAFETY: the connection is valid, and nothing uses it afterwards.
        unsafe { pq::PQfinish(self.raw()) };
    }
}

/// libpq reports an error between requests as a notice. Other notices would go to the host's terminal, and are dropped.
unsafe extern "C" fn keep_farewell(farewell: *mut c_void, notice: *const pq::PGresult) {
    // SAFETY: libpq passes a valid notice, and the pointer that `connect` gave it, on the thread that has the `Conn`.
    let (farewell, error) = unsafe { (&*farewell.cast::<RefCell<Option<String>>>(), reply::error_of(notice)) };
    if error.ends_connection()
        && let Ok(mut farewell) = farewell.try_borrow_mut()
    {
        *farewell = Some(error.message);
    }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: guaranteed by the caller.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// `None` if `text` holds a NUL.
pub fn c_string(text: &str) -> Option<CString> {
    CString::new(text).ok()
}
