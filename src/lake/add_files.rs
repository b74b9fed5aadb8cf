//! Registering Parquet files that something else wrote.

use std::collections::HashSet;
use std::sync::Arc;

use super::file::{FieldNames, Partition, StatsState, WrittenFile};
use super::pending::NewFile;
use super::staging::check_file_count;
use super::storage::sync_files;
use super::{Lake, Transaction, paths};
use crate::bail;
use crate::error::Result;
use crate::format::footer::{self, Footer, TAIL_SIZE};
use crate::format::{Field, FieldId, FileId, TableDef};

/// One read of this much of a file's end nearly always holds the whole footer.
const TAIL_GUESS: u64 = 64 << 10;

/// A file that [`Transaction::add_files`] registers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddedFile {
    /// Provisional; it finds the file in the transaction's scans.
    pub id: FileId,
    pub path: String,
    pub record_count: i64,
    pub size: i64,
    pub partition: Option<Arc<Partition>>,
    pub stats_state: StatsState,
    /// Fields whose rules the footer cannot prove. The caller reads them, and rolls back to a savepoint if they fail.
    pub unproven: Vec<FieldId>,
    /// Time fields that the file holds in another form, whose values may not all parse.
    pub needs_normalizing: Vec<FieldId>,
}

impl Transaction {
    /// Appends existing files to `table` in list order, all or none. They stay where they are, also on rollback.
    /// With `defer_stats` they are checked all the same, and their statistics are left to the hydrator.
    pub fn add_files(&self, table: &Arc<TableDef>, files: &[String], defer_stats: bool) -> Result<Vec<AddedFile>> {
        self.lake.ensure_writable()?;
        let earlier: usize = self.peek(|pending| pending.tables.values().map(|change| change.appended.len()).sum());
        check_file_count(earlier + files.len())?;
        let names: Arc<FieldNames> = Arc::new(table.fields().map(|field| (field.id, field.name.clone())).collect());
        let (mut described, mut added, mut listed) = (Vec::new(), Vec::new(), HashSet::new());
        for given in files {
            // Other URLs, such as signed ones, may not survive being respelled.
            let path = if paths::is_local(given) || given.starts_with("file://") {
                paths::normalize(given)?
            } else {
                given.clone()
            };
            if !listed.insert(path.clone()) {
                bail!(InvalidInput, "{given} is listed twice, which would double its rows");
            }
            let (new, file) = self
                .examine(table, &path, &names, defer_stats)
                .map_err(|cause| cause.context(format_args!("cannot add {given} to table \"{}\"", table.name)))?;
            added.push(file);
            described.push(new);
        }
        // Files on a read-only mount cannot be synced, and need not be.
        let _ = sync_files(listed.iter().map(String::as_str));
        self.append_described(table.id, described)?;
        Ok(added)
    }

    fn examine(
        &self,
        table: &Arc<TableDef>,
        path: &str,
        names: &Arc<FieldNames>,
        defer_stats: bool,
    ) -> Result<(NewFile, AddedFile)> {
        let lake = &self.lake;
        if lake.beside_service() && !is_service_path(lake.data_path(), path) {
            bail!(
                Unsupported,
                "the hoglake service shares this catalog, and takes only plain paths in the data path, {}; copy the file there",
                lake.data_path()
            );
        }
        let (footer, size, footer_size) = lake.read_footer(path)?;
        let matched = footer::match_file(table, &footer)?;
        if let Some(field) = matched.needs_normalizing.first().filter(|_| lake.beside_service()) {
            bail!(
                Unsupported,
                "column {} holds times in a form that the hoglake service, which shares this catalog, would misread; \
                 load the file with INSERT instead",
                table.label_of(*field)
            );
        }
        let in_folder_name = |field: &&Field| path.to_lowercase().contains(&format!("/{}=", field.name.to_lowercase()));
        if let Some(column) = table.columns.iter().filter(|it| matched.absent.contains(&it.id)).find(in_folder_name) {
            bail!(
                InvalidInput,
                "column {} is only in the name of its folder, and would read as NULL; \
                 load it with INSERT ... FROM read_parquet(..., hive_partitioning = true) instead",
                table.label_of(column.id)
            );
        }
        let written = WrittenFile {
            path: path.to_owned(),
            record_count: footer.row_count,
            size: size.cast_signed(),
            footer_size: Some(footer_size.into()),
            split_offsets: footer.split_offsets(size),
            stats: if defer_stats { Vec::new() } else { matched.stats },
            partition: matched.partition,
            ..WrittenFile::default()
        };
        let mut new = self.describe(table, written)?;
        new.missing_field_ids = matched.missing_field_ids;
        let file = Arc::make_mut(&mut new.file);
        file.foreign = true;
        file.names = matched.missing_field_ids.then(|| names.clone());
        if defer_stats {
            file.stats_state = StatsState::Pending;
        }
        let added = AddedFile {
            id: file.id,
            path: path.to_owned(),
            record_count: file.record_count,
            size: file.size,
            partition: file.partition.clone(),
            stats_state: file.stats_state,
            unproven: matched.unproven,
            needs_normalizing: matched.needs_normalizing,
        };
        Ok((new, added))
    }
}

impl Lake {
    /// The footer of the Parquet file at the absolute `path`, the file's size and the footer's.
    pub fn read_footer(&self, path: &str) -> Result<(Footer, u64, u32)> {
        let storage = self.storage();
        let Some(size) = storage.size(path)? else { bail!(Io, "there is no such file") };
        let last = |len: u64| storage.read_range(path, size - len, len);
        let mut tail = last(size.min(TAIL_GUESS))?;
        let Some(ending) = tail.last_chunk::<TAIL_SIZE>() else {
            bail!(InvalidInput, "it is too short to be a Parquet file")
        };
        let footer_size = footer::footer_size(ending)?;
        let needed = footer_size as usize + TAIL_SIZE;
        if needed > tail.len() && needed as u64 <= size {
            tail = last(needed as u64)?;
        }
        match tail.len().checked_sub(needed).and_then(|start| tail.get(start..tail.len() - TAIL_SIZE)) {
            Some(bytes) => Ok((Footer::parse(bytes)?, size, footer_size)),
            None => {
                bail!(InvalidInput, "its footer claims to be longer than the file, so it is damaged or not Parquet")
            }
        }
    }
}

fn is_service_path(data_path: &str, path: &str) -> bool {
    paths::below(data_path, path).is_some_and(|rest| {
        !rest.contains(|c: char| c.is_whitespace() || c == '\\')
            && !rest.to_ascii_uppercase().contains("%2F")
            && rest.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
    })
}
