//! Data that follows from other data.

pub mod materialized;
pub mod query;
pub mod views;
pub mod windows;
