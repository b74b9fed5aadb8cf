//! Tags, branches, clones, restores, reverts and purges. `docs/versions.md` describes them for users.
//!
//! A tag or a branch is a pin. A clone, a restore, a revert and a merge are ordinary commits that register files which
//! already exist. A purge deletes the history of some tables at once.

mod cloning;
mod marks;
mod merge;
mod objects;
mod purge;
mod restore;
mod revert;

pub use cloning::clone_table;
pub use marks::{branch_heads, create_branch, create_tag, drop_branch, drop_tag, list};
pub use merge::{diff, merge};
pub use objects::ObjectChange;
pub use purge::Purge;
pub use restore::{restore_lake, restore_table, table_to_restore};
pub use revert::revert;
