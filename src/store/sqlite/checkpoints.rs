//! Copies the log into `catalog.sqlite` soon after the last commit.
//!
//! SQLite would wait until the log is large. Until then, a copy of `catalog.sqlite` alone lacks the latest commits, and
//! a backup that is unpacked over the folder gets those commits applied on top of it. The log itself is left as it is,
//! so a copy of the folder that runs meanwhile is still consistent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const QUIET: Duration = Duration::from_millis(200);
/// A reader of an older state holds a checkpoint back. Catalog reads are short.
const ATTEMPTS: usize = 10;

/// Belongs to one connection, so a forked child never uses one that it inherited.
#[derive(Default)]
pub struct Checkpoints(Arc<Mutex<Schedule>>);

#[derive(Default)]
struct Schedule {
    /// Present while the thread runs.
    due: Option<Instant>,
    is_closed: bool,
}

impl Checkpoints {
    /// Call after each commit. `checkpoint` runs on another thread, and returns whether it copied the whole log.
    pub fn schedule(&self, checkpoint: impl Fn() -> bool + Send + 'static) {
        let mut schedule = self.0.lock();
        if schedule.due.replace(Instant::now() + QUIET).is_none() {
            let shared = self.0.clone();
            let thread = std::thread::Builder::new().name("hoglake-sqlite".to_owned());
            if thread.spawn(move || run_when_quiet(&shared, checkpoint)).is_err() {
                schedule.due = None;
            }
        }
    }
}

fn run_when_quiet(shared: &Mutex<Schedule>, checkpoint: impl Fn() -> bool) {
    let (mut pause, mut attempts) = (QUIET, 0);
    loop {
        std::thread::sleep(pause);
        let mut schedule = shared.lock();
        let Some(due) = schedule.due.filter(|_| !schedule.is_closed) else { return };
        pause = due.saturating_duration_since(Instant::now());
        if pause.is_zero() {
            (pause, attempts) = (QUIET, attempts + 1);
            if checkpoint() || attempts == ATTEMPTS {
                schedule.due = None;
                return;
            }
        }
    }
}

impl Drop for Checkpoints {
    /// Waits for a running checkpoint, so that nothing touches the folder after `DETACH`.
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
    }
}
