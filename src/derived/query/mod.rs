//! Query analysis.
