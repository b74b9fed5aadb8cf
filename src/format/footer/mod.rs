//! Parquet footers: what a file holds, whether it fits a table, and the statistics to register it with.

mod conversion;
mod matching;
mod readability;
mod repair;
mod row_groups;
mod schema;
mod statistics;
mod tail;

use std::panic::catch_unwind;

pub use matching::{FileMatch, file_stats, match_file, match_known_file};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
pub use schema::{LeafType, Node, NodeKind, TimeUnit};
pub use tail::Tail;

use crate::error::{Error, Result};
use crate::{bail, error};

/// The bytes that follow the footer: its size, then the magic.
pub const TAIL_SIZE: usize = 8;

const MAX_SPLIT_OFFSETS: usize = 100_000;

/// The catalog's `footer_size` of a file that ends in `tail`.
pub fn footer_size(tail: &[u8]) -> Result<u32> {
    if tail.ends_with(b"PARE") {
        bail!(Unsupported, "it is an encrypted Parquet file; write a copy without encryption");
    }
    let size = tail.strip_suffix(b"PAR1").and_then(<[u8]>::last_chunk);
    size.map(|size| u32::from_le_bytes(*size))
        .ok_or_else(|| error!(InvalidInput, "it is not a Parquet file, or its end is missing"))
}

/// The metadata at the end of a Parquet file.
#[derive(Debug, Clone)]
pub struct Footer {
    pub row_count: i64,
    pub columns: Vec<Node>,
    metadata: ParquetMetaData,
}

impl Footer {
    /// Reads the [`footer_size`] bytes before a file's last [`TAIL_SIZE`]. Errors do not name the file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        // The decoder asserts a few things that a damaged footer can break.
        let decode = |bytes: &[u8]| {
            let decoded = catch_unwind(|| ParquetMetaDataReader::decode_metadata(bytes));
            decoded.map_err(|_| damaged("it does not decode"))?.map_err(damaged)
        };
        let metadata = decode(bytes).or_else(|cause| decode(&repair::without_optional_fields(bytes).ok_or(cause)?))?;
        let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
        let in_groups = groups.iter().try_fold(0_i64, |sum, group| sum.checked_add(group.num_rows()));
        // Early versions of parquet-rs left the file's own count at 0.
        let row_count = in_groups.filter(|_| file.num_rows() == 0).unwrap_or(file.num_rows());
        if in_groups != Some(row_count) || groups.iter().any(|group| group.num_rows() < 0) {
            return Err(damaged(format!("its row groups do not add up to its {row_count} rows")));
        }
        if groups.iter().any(|group| group.num_columns() != file.schema_descr().num_columns()) {
            return Err(damaged("a row group does not have the columns of the schema"));
        }
        if groups.iter().flat_map(|group| group.columns()).any(|chunk| chunk.file_path().is_some_and(|p| !p.is_empty()))
        {
            bail!(InvalidInput, "it only summarizes other Parquet files; use those instead");
        }
        Ok(Self { row_count, columns: schema::columns(file.schema())?, metadata })
    }

    /// Where each row group starts, if that makes a list that the catalog accepts.
    pub fn split_offsets(&self, file_size: u64) -> Option<Vec<i64>> {
        let starts = self.metadata.row_groups().iter().map(|group| group.columns().first().map(chunk_start));
        let offsets: Vec<i64> = starts.collect::<Option<_>>()?;
        let valid = (1..=MAX_SPLIT_OFFSETS).contains(&offsets.len())
            && offsets.is_sorted_by(|earlier, later| earlier < later)
            && offsets.iter().all(|offset| u64::try_from(*offset).is_ok_and(|offset| offset < file_size));
        valid.then_some(offsets)
    }
}

/// Some writers give a dictionary offset of 0 when there is no dictionary.
fn chunk_start(chunk: &ColumnChunkMetaData) -> i64 {
    let data = chunk.data_page_offset();
    chunk.dictionary_page_offset().filter(|dictionary| (1..data).contains(dictionary)).unwrap_or(data)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(InvalidInput, "its Parquet footer is damaged: {cause}")
}
