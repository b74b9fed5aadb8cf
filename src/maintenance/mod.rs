//! Work that keeps a lake fast and small.
