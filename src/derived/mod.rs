//! Data that follows from other data: views, materialized views and windows.
