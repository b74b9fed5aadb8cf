//! Named places where tests make the process fail, panic, die or pause.
//!
//! `HOGLAKE_FAILPOINTS=commit.before_metadata=abort,commit.reply=error` is read once, on the first use.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use crate::bail;
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Action {
    Error,
    Abort,
    Panic,
    Pause,
}

/// Longer than Postgres waits for a silent writer.
const PAUSE: Duration = Duration::from_secs(25);

static ARMED: LazyLock<HashMap<String, Action>> =
    LazyLock::new(|| parse(&std::env::var("HOGLAKE_FAILPOINTS").unwrap_or_default()));

fn parse(text: &str) -> HashMap<String, Action> {
    let entry = |entry: &str| match entry.trim().split_once('=')? {
        (name, "error") => Some((name.to_owned(), Action::Error)),
        (name, "abort") => Some((name.to_owned(), Action::Abort)),
        (name, "panic") => Some((name.to_owned(), Action::Panic)),
        (name, "pause") => Some((name.to_owned(), Action::Pause)),
        _ => None,
    };
    text.split(',').filter_map(entry).collect()
}

/// Does nothing unless `name` is armed.
pub fn hit(name: &str) -> Result<()> {
    let action = ARMED.get(name).copied();
    #[cfg(test)]
    let action = action.or(ON_THREAD.with_borrow(|names| names.contains(&name)).then_some(Action::Error));
    match action {
        None => Ok(()),
        Some(Action::Error) => bail!(Io, "fail point {name} was hit"),
        Some(Action::Abort) => std::process::abort(),
        Some(Action::Panic) => panic!("fail point {name} was hit"),
        Some(Action::Pause) => crate::interrupt::sleep(PAUSE),
    }
}

#[cfg(test)]
thread_local! {
    static ON_THREAD: std::cell::RefCell<Vec<&'static str>> = const { std::cell::RefCell::new(Vec::new()) };
}

/// Runs `body` with `names` failing on this thread alone.
#[cfg(test)]
pub fn failing<T>(names: &[&'static str], body: impl FnOnce() -> T) -> T {
    ON_THREAD.set(names.to_vec());
    let result = body();
    ON_THREAD.take();
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_entries_arm_nothing() {
        let armed = parse("a=error, b=abort,c,d=sleep,");
        assert_eq!(armed, HashMap::from([("a".to_owned(), Action::Error), ("b".to_owned(), Action::Abort)]));
    }
}
