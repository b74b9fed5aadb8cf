//! The queries of views and materialized views.

pub mod programs;
pub mod refreshes;
pub mod views;
