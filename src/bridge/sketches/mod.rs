//! KLL sketches.
