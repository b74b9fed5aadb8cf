//! The queries of views and materialized views.

pub mod calibration;
pub mod programs;
pub mod refreshes;
pub mod views;
