//! The thread behind `ATTACH ... (MAINTENANCE)`.

use std::ffi::c_int;
use std::sync::{self, Arc, Condvar, Once, PoisonError, Weak};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::pass::STEPS;
use crate::engine::settings::MAINTENANCE_INTERVAL;
use crate::engine::{Attached, Engine};
use crate::error;
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::lake::Lake;
use crate::store::Process;

/// The lake has no name that SQL could find it by until its ATTACH has ended.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The interval is a setting, so a long sleep checks this often whether it has been shortened.
const POLL: Duration = Duration::from_millis(250);
const MIN_REST: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(600);
/// How long DETACH or exit waits for the thread. One that is stuck on a lock or the network ends when that call returns.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// The threads that have not ended, including those whose [`Worker`] is gone.
static RUNNING: Mutex<Vec<Weak<Control>>> = Mutex::new(Vec::new());

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> c_int;
}

/// Maintains a lake in the background until it is dropped.
pub struct Worker {
    control: Arc<Control>,
    thread: ThreadId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    Stopping,
    /// The thread has released the lake and the database.
    Ended,
}

struct Control {
    cancel: Box<dyn Fn() + Send + Sync>,
    /// Not `parking_lot`'s, whose process-wide table of sleeping threads would name this one in a forked child too.
    phase: sync::Mutex<Phase>,
    changed: Condvar,
    /// A forked child has the worker's memory, and not its thread.
    process: Process,
}

impl Control {
    fn enter(&self, next: Phase) {
        let mut phase = self.phase.lock().unwrap_or_else(PoisonError::into_inner);
        *phase = next.max(*phase);
        self.changed.notify_all();
    }

    /// Returns whether `awaited` was reached within `timeout`.
    fn wait_for(&self, awaited: Phase, timeout: Duration) -> bool {
        let phase = self.phase.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_timeout_while(phase, timeout, |phase| *phase < awaited);
        *waited.unwrap_or_else(PoisonError::into_inner).0 >= awaited
    }

    fn stop(&self, timeout: Duration) {
        if self.process.is_current() {
            (self.cancel)();
            self.enter(Phase::Stopping);
            self.wait_for(Phase::Ended, timeout);
        }
    }
}

/// A thread that is inside DuckDB while the process destroys DuckDB's statics could crash it.
extern "C" fn stop_all() {
    let running = RUNNING.try_lock_for(STOP_TIMEOUT).map(|running| running.clone()).unwrap_or_default();
    running.iter().filter_map(Weak::upgrade).for_each(|control| control.stop(STOP_TIMEOUT));
}

impl Worker {
    /// `cancel` interrupts whatever `engine` is running.
    pub fn start(
        engine: Arc<dyn Engine>,
        cancel: Box<dyn Fn() + Send + Sync>,
        name: &str,
        lake: &Arc<Lake>,
    ) -> Result<Self> {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function of this library, which DuckDB never unloads, and it does not unwind.
        AT_EXIT.call_once(|| _ = unsafe { atexit(stop_all) });
        let (phase, changed) = (sync::Mutex::new(Phase::Working), Condvar::new());
        let control = Arc::new(Control { cancel, phase, changed, process: Process::current() });
        let worker_loop = WorkerLoop { engine, name: name.to_owned(), lake: lake.clone(), control: control.clone() };
        let spawned = thread::Builder::new().name("hoglake-maintain".to_owned()).stack_size(8 << 20).spawn(move || {
            let (control, engine) = (worker_loop.control.clone(), worker_loop.engine.clone());
            Interrupt::new(move || engine.check_interrupt().is_err()).scope(|| worker_loop.work());
            control.enter(Phase::Ended);
        });
        let thread = spawned.map_err(|cause| error!(Io, "cannot start the maintenance worker: {cause}"))?.thread().id();
        let mut running = RUNNING.lock();
        running.retain(|other| other.strong_count() > 0);
        running.push(Arc::downgrade(&control));
        Ok(Self { control, thread })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // The worker's own connection may have been the last to hold the database, and then this is its thread.
        self.control.stop(if thread::current().id() == self.thread { Duration::ZERO } else { STOP_TIMEOUT });
    }
}

struct WorkerLoop {
    engine: Arc<dyn Engine>,
    name: String,
    lake: Arc<Lake>,
    control: Arc<Control>,
}

/// Each step backs off by itself, so that one which keeps failing does not slow the others.
#[derive(Debug, Clone, Copy, Default)]
struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    fn is_over(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() >= until)
    }

    fn after_failure(self, interval: Duration) -> Self {
        let failures = self.failures.saturating_add(1);
        let pause = interval.saturating_mul(2_u32.saturating_pow(failures)).min(MAX_BACKOFF);
        Self { failures, until: Some(Instant::now() + pause) }
    }
}

impl WorkerLoop {
    fn work(self) {
        let mut backoffs = [Backoff::default(); STEPS.len()];
        let mut going = self.pause(FIRST_PAUSE);
        while going {
            going = match self.pass(&mut backoffs) {
                Ok(true) => self.pause(MIN_REST),
                Ok(false) => self.rest(),
                Err(_cancelled) => false,
            };
        }
    }

    /// Returns whether a step has more to do.
    fn pass(&self, backoffs: &mut [Backoff]) -> Result<bool> {
        let mut more = false;
        for (step, backoff) in STEPS.iter().zip(backoffs).filter(|(_, backoff)| backoff.is_over()) {
            let attached = Attached { name: self.name.clone(), txn: self.lake.begin() };
            let progress = step.run(&*self.engine, &attached)?;
            // A step that made progress despite a failing item must not back off, or it would fall behind on the other
            // items.
            if progress.error.is_some() && progress.items == 0 && !progress.paces_retries {
                *backoff = backoff.after_failure(self.interval());
            } else {
                *backoff = Backoff::default();
                more |= progress.more;
            }
        }
        Ok(more)
    }

    fn interval(&self) -> Duration {
        MAINTENANCE_INTERVAL.duration(&*self.engine).unwrap_or(MAX_BACKOFF).max(MIN_REST)
    }

    /// Like [`Self::pause`], for the interval.
    fn rest(&self) -> bool {
        let started = Instant::now();
        while let Some(left) = self.interval().checked_sub(started.elapsed()) {
            if !self.pause(left.min(POLL)) {
                return false;
            }
        }
        true
    }

    /// Returns whether to continue.
    fn pause(&self, length: Duration) -> bool {
        !self.control.wait_for(Phase::Stopping, length)
    }
}
