//! Derived data: views, materialized views and sliding windows.

mod fixed_settings;
pub mod materialized;
mod names;
pub mod query;
pub mod views;
pub mod windows;

pub use fixed_settings::FixedSettings;
