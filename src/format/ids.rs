//! One type per kind of id, so that they cannot be swapped.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),+ $(,)?) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl $name {
            /// Carried by an object until it is given an id.
            #[allow(dead_code, reason = "this kind of object never has a provisional id")]
            pub const UNASSIGNED: Self = Self(-1);
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )+};
}

ids! {
    /// A state of the whole lake. Snapshots count up from 0 without gaps.
    SnapshotId,
    /// A table, through all its renames.
    TableId,
    /// A schema.
    NamespaceId,
    /// A view.
    ViewId,
    /// A data file or a deletion vector: they share one counter.
    FileId,
    /// A column or nested field within its table, through renames and promotions.
    FieldId,
    /// One of the ways a table has been partitioned.
    SpecId,
    /// One of the ways a table has been sorted.
    SortId,
}
