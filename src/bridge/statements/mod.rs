//! Our own statements.
