//! Windows.

mod sketch;

pub use sketch::*;

use crate::engine::{Attached, Engine};
use crate::error::Result;

/// Does a bounded share of the work that is due, in transactions of its own. Returns how many items it settled.
pub fn maintain(_engine: &dyn Engine, _lake: &Attached) -> Result<usize> {
    Ok(0)
}

/// Runs just before a user's transaction commits. The engine can pin, but resolves no names.
pub fn before_commit(_engine: &dyn Engine, _lake: &Attached) {}
