//! Detecting Ctrl-C during a long wait, without taking the signal from the host.
//!
//! While any wait listens, a handler of ours counts each SIGINT and then calls the host's. A host that has no handler
//! is left as it is.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

static LISTENERS: AtomicUsize = AtomicUsize::new(0);
static SIGNALS: AtomicUsize = AtomicUsize::new(0);
static HOST_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static HOST_TAKES_INFO: AtomicBool = AtomicBool::new(false);

pub struct Listener {
    signals_before: usize,
}

impl Listener {
    pub fn start() -> Self {
        LISTENERS.fetch_add(1, SeqCst);
        let listener = Self { signals_before: SIGNALS.load(SeqCst) };
        listener.has_heard();
        listener
    }

    /// It also puts the handler back, as the host or a listener that ended at the same moment may have removed it.
    pub fn has_heard(&self) -> bool {
        let mut action = current_action();
        if ![libc::SIG_DFL, libc::SIG_IGN, own_handler()].contains(&action.sa_sigaction) {
            HOST_HANDLER.store(action.sa_sigaction, SeqCst);
            HOST_TAKES_INFO.store(action.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
            (action.sa_sigaction, action.sa_flags) = (own_handler(), action.sa_flags | libc::SA_SIGINFO);
            set_action(&action);
        }
        SIGNALS.load(SeqCst) != self.signals_before
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut action = current_action();
        if LISTENERS.fetch_sub(1, SeqCst) == 1 && action.sa_sigaction == own_handler() {
            action.sa_sigaction = HOST_HANDLER.load(SeqCst);
            action.sa_flags &= if HOST_TAKES_INFO.load(SeqCst) { !0 } else { !libc::SA_SIGINFO };
            set_action(&action);
        }
    }
}

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn own_handler() -> libc::sighandler_t {
    count_and_pass_on as Handler as libc::sighandler_t
}

unsafe extern "C" fn count_and_pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    SIGNALS.fetch_add(1, SeqCst);
    // SAFETY: the address was stored before this handler was installed, and is that of a handler. One that takes only
    // the first argument ignores the others, just as when the kernel calls it.
    unsafe { std::mem::transmute::<usize, Handler>(HOST_HANDLER.load(SeqCst))(signal, info, context) }
}

fn current_action() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &raw mut action);
        action
    }
}

fn set_action(action: &libc::sigaction) {
    // SAFETY: the handler is the host's own, or one in this library, which DuckDB never unloads.
    unsafe { libc::sigaction(libc::SIGINT, action, std::ptr::null_mut()) };
}
