//! Views, materialized views and windows.

use super::Function;

pub const GROUPS: &[&[Function]] = &[];
