//! Every statement on the metadata tables, as a typed [`Query`].
//!
//! Each module covers one subject. Its functions build queries and send nothing; the caller combines them into a
//! [`Batch`], which takes one round trip. Rules about what to do with the rows belong to the layers above.
//!
//! In every statement `$1` is the catalog's id. `visibility` defines which rows a snapshot sees and which are retained,
//! and [`references`] which files are still needed.

mod handle;
mod optional;
mod query;
mod record;
mod visibility;

pub mod additions;
pub mod branches;
pub mod changes;
pub mod creations;
pub mod definitions;
pub mod derived;
pub mod distinct;
pub mod dump;
pub mod features;
pub mod files;
pub mod filters;
pub mod inline;
pub mod maintenance;
pub mod names;
pub mod offsets;
pub mod ownership;
pub mod pins;
pub mod receipts;
pub mod references;
pub mod registry;
pub mod retention;
pub mod sequences;
pub mod shared_files;
pub mod site;
pub mod snapshot_writer;
pub mod snapshots;
pub mod state;
pub mod statistics;
pub mod uploads;

pub use handle::{Catalog, CatalogId, Lock};
pub use query::{Batch, Query, Reply, Request, Runner};

pub use crate::store::{CommitOutcome, LockGuard, WriteTx};
