//! Data that follows from other data.

mod fixed_settings;
pub mod materialized;
mod names;
pub mod query;
pub mod views;
pub mod windows;

pub use fixed_settings::FixedSettings;
