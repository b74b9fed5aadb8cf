//! Work that mostly waits, such as requests to an object store, on more threads than there are cores.
//!
//! The threads end with the call. So there is no pool for a forked process to inherit, or to outlive its database.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::error::Result;
use crate::interrupt::{Interrupt, Wait};

/// The results of `work` on each item, with up to `width` of them in progress. After an error, or once the caller is
/// interrupted, no further item is started.
pub fn map<'a, T: Sync, R: Send>(
    items: &'a [T],
    width: usize,
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let shares = on_threads(width.min(items.len()), || {
        let (mut wait, mut results) = (Wait::start(), Vec::new());
        loop {
            let index = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(index) else { return results };
            let result = wait.check().and_then(|()| work(item));
            if result.is_err() {
                next.fetch_max(items.len(), Relaxed);
            }
            results.push((index, result));
        }
    });
    let mut results: Vec<_> = shares.into_iter().flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The same for work that must go on after an interrupt, such as a rollback.
pub fn for_each<T: Sync>(items: &[T], width: usize, work: impl Fn(&T) + Sync) {
    let next = AtomicUsize::new(0);
    on_threads(width.min(items.len()), || std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed))).for_each(&work));
}

/// Runs `work` on this thread, and on as many of `count - 1` others as the system can start.
fn on_threads<R: Send>(count: usize, work: impl Fn() -> R + Sync) -> Vec<R> {
    let interrupt = Interrupt::current();
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, || interrupt.scope(&work)).ok();
        let others: Vec<_> = (1..count).map_while(spawn).collect();
        let own = work();
        let joined = others.into_iter().map(|other| other.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
        joined.chain([own]).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::error;

    #[test]
    fn items_overlap_and_keep_their_order() {
        let (items, barrier) = (Vec::from_iter(0..16), Barrier::new(16));
        assert_eq!(map(&items, 16, |item| Ok((barrier.wait(), *item).1)), Ok(items.clone()));
    }

    #[test]
    fn an_error_ends_the_work() {
        let started = AtomicUsize::new(0);
        let fail = |item: &i32| (started.fetch_add(1, Relaxed), Err::<(), _>(error!(Io, "item {item}"))).1;
        assert_eq!(map(&Vec::from_iter(0..100), 4, fail), Err(error!(Io, "item 0")));
        assert!(started.into_inner() <= 4);
    }
}
