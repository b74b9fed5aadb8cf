//! Distinguishing a process from the children that it forks.

/// The process that made a value. A forked child has a copy of the value, but the connections, locks and uncommitted
/// files behind it are still the parent's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        Self(std::process::id())
    }

    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

impl Default for Process {
    fn default() -> Self {
        Self::current()
    }
}
