//! Opening or creating a catalog, finding the bytes of its files, and deciding whether it may write to its data path.

mod attachment;
mod branch;
mod create;
pub mod inline;
mod inline_cache;
mod open;
mod options;
mod ownership;
pub mod service;

pub use attachment::{Attachment, check_features};
pub use branch::{Opened, open_branch, unknown_branch};
pub use inline_cache::Content;
pub use open::open;
pub use options::{At, AttachOptions, Settings};
pub use ownership::{MARKER, Ownership, marker};
