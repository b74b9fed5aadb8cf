//! Statements of maintenance: compaction, expiry, cleanup, statistics and checks.
