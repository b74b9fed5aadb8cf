//! The stored statistics of chosen files, read past the cache, which holds only the bounds of filtered columns.

use std::collections::HashMap;

use super::file_rows::{STATS_COLUMNS, read_stats};
use super::query::sql;
use super::{Lake, ScanFile};
use crate::error::Result;
use crate::format::{ColumnStats, FieldId, FileId};

impl Lake {
    pub fn statistics_of(&self, files: impl IntoIterator<Item = FileId>) -> Result<HashMap<FileId, Vec<ColumnStats>>> {
        let text = format!(
            "SELECT {STATS_COLUMNS} FROM hog_data_file f CROSS JOIN hog_file_column_stats s
             WHERE f.catalog_id = $1 AND f.data_file_id {{in $2}} AND f.stats_state = 'provided'
             AND s.catalog_id = $1 AND s.data_file_id = f.data_file_id ORDER BY s.field_id"
        );
        let ids: Vec<_> = files.into_iter().map(|file| file.0).collect();
        let mut found: HashMap<FileId, Vec<ColumnStats>> = HashMap::new();
        for row in &self.store().query(sql!(text, self.catalog_id(), ids))? {
            let (file, stats) = read_stats(row)?;
            found.entry(file).or_default().push(stats);
        }
        Ok(found)
    }

    /// Whether each of `files` has statistics of `field`, and so holds it.
    pub fn all_have_statistics(&self, files: &[ScanFile], field: FieldId) -> Result<bool> {
        let count = self.store().query(sql!(
            "SELECT count(*) FROM hog_file_column_stats WHERE catalog_id = $1 AND data_file_id {in $2} AND field_id = $3",
            self.catalog_id(),
            files.iter().map(|file| file.id.0).collect::<Vec<_>>(),
            field.0
        ))?;
        Ok(count.one()?.get::<usize>(0)? == files.len())
    }
}
