//! How much time the Parquet writer spends on making a file small.

use super::TableDef;

/// Below this many rows, DuckDB's own limit on a dictionary is small enough.
const LARGE_ROW_GROUP: u64 = 50_000;
/// A column without repeats fills its dictionary before the writer falls back to plain encoding. At DuckDB's own limit,
/// a fifth of the rows, that is a quarter of the time of a load.
const ROWS_PER_DICTIONARY_ENTRY: u64 = 20;

/// Why a file is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A user's statement is waiting for it.
    Statement,
    /// A compaction's output that is still small, and will be merged again.
    Interim,
    /// A compaction's output that is unlikely to be compacted again.
    Final,
}

impl TableDef {
    /// The options of DuckDB's writer, for a file whose first row group has `rows` rows.
    pub fn writer_options(&self, purpose: Purpose, rows: u64) -> Vec<(&'static str, String)> {
        let chosen = self.options().compression;
        let default = if purpose == Purpose::Statement { "snappy" } else { "zstd" };
        let mut options = vec![("compression", chosen.clone().unwrap_or_else(|| default.to_owned()))];
        if purpose == Purpose::Interim && chosen.is_none() {
            options.push(("compression_level", "-1".to_owned()));
        }
        if purpose != Purpose::Final && rows >= LARGE_ROW_GROUP {
            options.push(("dictionary_size_limit", (rows / ROWS_PER_DICTIONARY_ENTRY).to_string()));
        }
        // A Bloom filter distinguishes -0.0 from 0.0, and so makes readers skip rows that match.
        if self.fields().any(|field| field.ty.is_float()) {
            options.push(("write_bloom_filter", "false".to_owned()));
        }
        options
    }
}
