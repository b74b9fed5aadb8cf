//! Sliding windows.

use super::Function;

pub const FUNCTIONS: &[Function] = &[];
