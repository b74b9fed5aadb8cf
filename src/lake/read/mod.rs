//! The committed state of a lake: its cache, and the scans that list files from it.

mod cache;
mod change_log;
mod damage;
mod directory;
mod expired_files;
mod file;
mod file_rows;
mod file_set;
mod head;
mod lake;
mod lineage;
pub mod load;
mod memory;
mod opened_files;
mod probe;
mod scan;
mod uncommitted;

pub use change_log::Topic;
pub use directory::{Directory, Namespace};
pub use file::{ChangeKind, DataFile, FieldNames, FileRow, Partition, VectorFile, WrittenFile};
pub use file_rows::assemble_files;
pub use file_set::{Delta, FileSet};
pub use head::Head;
pub use lake::Lake;
pub use lineage::Anchor;
pub use opened_files::OpenedFiles;
pub use scan::{CommittedFiles, Positions, Scan, ScanFile, Selection};
pub use uncommitted::{NewFile, Removal, Rewrite, TableChange};
