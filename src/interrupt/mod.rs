//! Ending a wait when the user cancels the statement that it serves.
//!
//! Whoever starts work for a statement runs it in [`Interrupt::scope`]. Code that waits, at any depth, checks a
//! [`Wait`] at every [`TICK`].

mod sigint;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind, Result};

/// The longest that a wait may sleep before it checks again.
pub const TICK: Duration = Duration::from_millis(50);

/// A wait is never interrupted before it has lasted this long. So a cancelled statement can still roll back and release
/// its claims, as long as the catalog answers promptly.
const SHORT_WAIT: Duration = Duration::from_millis(100);

/// Returns whether the work is cancelled. Its argument is whether the process received a SIGINT during the wait.
type Check = Arc<dyn Fn(bool) -> bool + Send + Sync>;

thread_local! {
    static CURRENT: RefCell<Vec<Check>> = const { RefCell::new(Vec::new()) };
}

/// Tells whether some work has been cancelled. The default never is.
#[derive(Clone, Default)]
pub struct Interrupt(Vec<Check>);

impl Interrupt {
    pub fn new(is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(vec![Arc::new(move |_| is_cancelled())])
    }

    /// For a user's statement, which Ctrl-C cancels too. A client such as Python's checks for Ctrl-C only between
    /// tasks.
    pub fn of_statement(
        is_cancelled: impl Fn() -> bool + Send + Sync + 'static,
        cancel: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self(vec![Arc::new(move |signalled| {
            signalled.then(&cancel);
            is_cancelled()
        })])
    }

    /// The combined interrupt of this thread's scopes, for work that continues later or on another thread.
    pub fn current() -> Self {
        Self(CURRENT.with_borrow(Vec::clone))
    }

    /// Runs `body` so that this interrupt ends its waits, as do those of the enclosing scopes.
    pub fn scope<T>(&self, body: impl FnOnce() -> T) -> T {
        struct Leave(usize);
        impl Drop for Leave {
            fn drop(&mut self) {
                CURRENT.with_borrow_mut(|checks| checks.truncate(self.0));
            }
        }
        let _leave = CURRENT.with_borrow_mut(|checks| {
            let leave = Leave(checks.len());
            for check in &self.0 {
                if !checks.iter().any(|present| Arc::ptr_eq(present, check)) {
                    checks.push(check.clone());
                }
            }
            leave
        });
        body()
    }
}

/// One wait for something outside the process.
pub struct Wait {
    next_check: Instant,
    sigint: Option<sigint::Listener>,
}

impl Wait {
    pub fn start() -> Self {
        Self { next_check: Instant::now() + SHORT_WAIT, sigint: None }
    }

    pub fn is_cancelled(&mut self) -> bool {
        self.check().is_err()
    }

    /// Fails if the work has been cancelled. It is cheap enough for a tight loop.
    pub fn check(&mut self) -> Result<()> {
        let now = Instant::now();
        if now >= self.next_check {
            self.next_check = now + TICK / 2;
            let signalled = self.sigint.get_or_insert_with(sigint::Listener::start).has_heard();
            if Interrupt::current().0.iter().any(|is_cancelled| is_cancelled(signalled)) {
                return Err(error());
            }
        }
        Ok(())
    }
}

pub fn error() -> Error {
    Error::new(ErrorKind::Interrupted, "Interrupted!")
}

/// Sleeps, unless the work is cancelled.
pub fn sleep(duration: Duration) -> Result<()> {
    let (mut wait, end) = (Wait::start(), Instant::now() + duration);
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        std::thread::sleep(left.min(TICK));
        wait.check()?;
    }
    Ok(())
}
