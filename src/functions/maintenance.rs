//! Compaction, expiry, cleanup and checks.

use super::Function;

pub const FUNCTIONS: &[Function] = &[];
