//! Adding changes to a transaction. Nothing here reaches the catalog before the commit, except prepared tables.

mod add_files;
pub mod additions;
mod creation;
mod ddl;
mod dml;
pub mod filters;
mod keys;
mod lost_files;
mod output;
pub mod pins;
mod replay;
pub mod sequences;
mod sources;

pub use add_files::{AddedFile, Adding, Importer, Offered};
pub use creation::{Creation, CreationState, Creations, Published};
pub use ddl::{Ddl, NewView, OnConflict};
pub use dml::Dml;
pub use lost_files::{drop_files, dropped_files};
pub use output::Output;
pub use replay::{Replay, Shared};
pub use sources::{Counterpart, Source};
