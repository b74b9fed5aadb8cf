//! What a run of compaction is to do.

use std::collections::HashSet;

use super::filter::PartitionFilter;
use super::packing::Effort;
use crate::format::{FileId, TableId};

#[derive(Debug, Clone, Default)]
pub struct Request {
    /// `None` for all the lake's tables.
    pub tables: Option<Vec<TableId>>,
    pub partition: Option<PartitionFilter>,
    /// The run stops after it has compacted this many groups.
    pub max_groups: Option<usize>,
    pub dry_run: bool,
    pub effort: Effort,
    /// Whether every file that has deleted rows is rewritten, and also these.
    pub force: bool,
    pub forced_files: HashSet<FileId>,
    /// Whether the groups become part of the caller's transaction. Otherwise each commits by itself.
    pub joined: bool,
    /// Whether small outputs may stay in the catalog.
    pub may_inline: bool,
    /// If set, the run only merges these.
    pub inline_files: Option<InlineFiles>,
}

#[derive(Debug, Clone)]
pub struct InlineFiles {
    /// Absolute. A cached file list cannot tell which files have been flushed.
    pub paths: HashSet<String>,
    /// A partition with fewer is left alone.
    pub least: usize,
}
