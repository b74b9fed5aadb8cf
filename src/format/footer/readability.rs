//! Predicting whether DuckDB can read a file correctly.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use parquet::basic::Compression;

use super::{Footer, Node, NodeKind};
use crate::bail;
use crate::error::Result;

impl Footer {
    /// Refuses the codecs that DuckDB cannot decompress.
    pub(super) fn check_codecs(&self) -> Result<()> {
        for chunk in self.metadata.row_groups().iter().flat_map(|group| group.columns()) {
            let codec = match chunk.compression() {
                Compression::LZ4 => "LZ4",
                Compression::LZO => "LZO",
                _ => continue,
            };
            bail!(
                Unsupported,
                "column {} is compressed with the codec {codec}, which DuckDB cannot read; write the file again with \
                 ZSTD, SNAPPY or LZ4_RAW",
                chunk.column_path()
            );
        }
        Ok(())
    }

    /// Equal for files that have the same writer, schema, encodings and codecs. If one can be read, the rest should be
    /// readable too.
    pub fn kind(&self) -> u64 {
        let (file, mut hasher) = (self.metadata.file_metadata(), DefaultHasher::new());
        let keys: Vec<_> = file.key_value_metadata().into_iter().flatten().map(|pair| &pair.key).collect();
        let mut methods = BTreeSet::new();
        for (column, chunk) in self.metadata.row_groups().iter().flat_map(|group| group.columns().iter().enumerate()) {
            methods.insert((column, format!("{} {:?}", chunk.compression(), chunk.encodings().collect::<Vec<_>>())));
        }
        (file.created_by(), keys, methods, format!("{:?}", self.columns)).hash(&mut hasher);
        hasher.finish()
    }

    /// The positions of the top-level columns with bounds that DuckDB would skip row groups by, though they may be
    /// wrong: especially those of old writers, which compared bytes and unsigned numbers as signed.
    pub fn columns_with_misleading_bounds(&self) -> Vec<usize> {
        self.columns.iter().enumerate().filter(|(_, node)| self.misleads(node)).map(|(position, _)| position).collect()
    }

    fn misleads(&self, node: &Node) -> bool {
        match &node.kind {
            NodeKind::Leaf { ty, column } => self.has_untrusted_bounds(*column, ty),
            NodeKind::Group(_) => node.children.iter().any(|child| self.misleads(child)),
        }
    }
}
