//! Opening or creating a catalog, and deciding whether it may write to its data path.

mod attachment;
mod create;
mod open;
mod options;
mod ownership;
pub mod service;

pub use attachment::{Attachment, check_features};
pub use open::open;
pub use options::{At, AttachOptions, Settings};
pub use ownership::{MARKER, Ownership, marker};
