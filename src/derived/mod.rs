//! Derived data: views, materialized views and sliding windows, with the macros, types and sequences that they use.

pub mod copying;
mod fixed_settings;
pub mod materialized;
mod names;
pub mod objects;
pub mod query;
pub mod views;
pub mod windows;

pub use fixed_settings::FixedSettings;
