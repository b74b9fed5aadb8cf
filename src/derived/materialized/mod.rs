//! Materialized views.

pub mod storage;

use crate::engine::{Attached, Engine};
use crate::error::Result;

/// Does a bounded share of the work that is due, in transactions of its own. Returns how many items it settled.
pub fn maintain(_engine: &dyn Engine, _lake: &Attached) -> Result<usize> {
    Ok(0)
}
