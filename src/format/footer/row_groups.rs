//! Where a file's row groups and column chunks are, for reading ahead. A damaged footer may give any ranges.

use std::ops::Range;

use parquet::file::metadata::ParquetMetaData;

use super::{Footer, chunk_start};

pub struct RowGroup {
    /// The positions of its rows in the file.
    pub rows: Range<u64>,
    /// The bytes of each leaf, with the position of its top-level column.
    pub chunks: Vec<(usize, Range<u64>)>,
}

impl Footer {
    pub fn row_groups(&self) -> impl Iterator<Item = RowGroup> {
        let (schema, mut first_row) = (self.metadata.file_metadata().schema_descr(), 0);
        self.metadata.row_groups().iter().map(move |group| {
            let rows = first_row..first_row + group.num_rows().unsigned_abs();
            first_row = rows.end;
            let chunks = group.columns().iter().enumerate().map(|(leaf, chunk)| {
                let start = chunk_start(chunk).unsigned_abs();
                (schema.get_column_root_idx(leaf), start..start.saturating_add(chunk.compressed_size().unsigned_abs()))
            });
            RowGroup { rows, chunks: chunks.collect() }
        })
    }

    /// The footer of a file with only that row group.
    pub fn of_row_group(&self, index: usize) -> Self {
        let groups = Vec::from_iter(self.metadata.row_groups().get(index).cloned());
        let row_count = groups.iter().map(|group| group.num_rows()).sum();
        let metadata = ParquetMetaData::new(self.metadata.file_metadata().clone(), groups);
        Self { row_count, columns: self.columns.clone(), metadata }
    }
}
