//! Work that keeps a lake fast and small.

pub mod compaction;
pub mod ledger;

use std::sync::Arc;

use crate::engine::{Attached, Engine};
use crate::error::Result;
use crate::lake::Lake;

/// What `CHECKPOINT` does.
pub fn checkpoint(_engine: &dyn Engine, _lake: &Attached) -> Result<()> {
    Ok(())
}

/// Maintains a lake in the background until it is dropped.
pub struct Worker;

impl Worker {
    /// `cancel` interrupts whatever `engine` is running.
    pub fn start(
        _engine: Arc<dyn Engine>,
        _cancel: Box<dyn Fn() + Send + Sync>,
        _name: &str,
        _lake: &Arc<Lake>,
    ) -> Result<Self> {
        Ok(Self)
    }
}
