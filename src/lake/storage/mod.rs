//! Paths, URLs and files, with no knowledge of any catalog.

pub mod checksums;
mod file_system;
pub mod footers;
pub mod paths;
mod uploads;
pub mod urls;

pub use checksums::InterruptCheck;
pub use file_system::{FileInfo, Storage, Version, start_writeback, sync_files, sync_folders, write_whole};
pub use footers::Fingerprint;
pub use paths::Paths;
pub use uploads::Uploads;
pub use urls::Url;
