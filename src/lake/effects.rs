//! Updating the cache from one of our own commits, without reading anything back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::change_log::Topic;
use super::directory::{Entry, Kind};
use super::file_set::{Delta, FileSet};
use super::lineage::Anchor;
use super::{Head, Lake};
use crate::format::{SnapshotId, TableDef, TableId};

/// What a commit did, in the cache's terms.
#[derive(Default)]
pub(super) struct Effects {
    pub changes: Vec<(SnapshotId, Topic)>,
    pub ended_names: Vec<(Kind, i64, SnapshotId)>,
    pub names: Vec<Entry>,
    pub definitions: Vec<TableDef>,
    /// With whether the table was truncated first.
    pub files: BTreeMap<TableId, (Arc<TableDef>, bool, Delta)>,
}

impl Effects {
    /// The commit has taken the head from `before` to `made`.
    pub fn apply(self, lake: &Lake, before: &Head, made: Anchor) {
        let (epoch, before, after) = (before.epoch, before.snapshot, made.snapshot);
        let directory = lake.cached_directory(before);
        let Ok(mut cache) = lake.cache_of(epoch) else { return };
        cache.lineage.advance(made);
        if let Some(directory) = directory {
            directory.write().advance(before, after, &self.ended_names, self.names);
        }
        cache.advance(before, after, self.changes);
        for def in self.definitions {
            cache.add_definition(def, after);
        }
        for (id, (table, truncated, delta)) in self.files {
            let earlier =
                if truncated { Some(Arc::new(FileSet::default())) } else { cache.file_set_to_extend(id, before) };
            if let Some(earlier) = earlier {
                cache.add_file_set(id, after, Arc::new(earlier.apply(delta, &table, &lake.meter)));
            }
        }
        cache.evict();
    }
}
