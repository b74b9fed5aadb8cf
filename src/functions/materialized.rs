//! Materialized views and their programs.

use super::Function;

pub const FUNCTIONS: &[Function] = &[];
