//! A lakehouse for DuckDB: Parquet files and a Postgres or SQLite catalog.
//!
//! Each module uses only those listed before it. `docs/architecture.md` shows how they fit.

pub mod error;

pub mod format;

pub mod store;

pub mod lake;

pub mod engine;

pub mod derived;

pub mod maintenance;

pub mod iceberg;

pub mod functions;

mod bridge;
