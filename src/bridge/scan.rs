//! Scans, for DuckDB's multi-file reader to walk.

use std::sync::Arc;

use parking_lot::Mutex;

use super::boundary::{Throws, guard, guard_waiting};
use super::ffi::{Column, Condition, FileEntry, MaybeText};
use crate::engine::Value;
use crate::error;
use crate::error::{Error, Result};
use crate::format::footer::Tail;
use crate::format::{FieldId, Predicate, ROW_ID_FIELD, time};
use crate::interrupt::Interrupt;
use crate::lake::{ChangeKind, OpenedFiles, Scan, ScanFile, Selection, urls};

/// The rows that one statement can read of a table, and what it has asked for of them.
#[derive(Clone)]
pub struct Source {
    pub scan: Scan,
    pub reads: Arc<Mutex<Vec<Predicate>>>,
    interrupt: Interrupt,
}

impl Source {
    pub fn new(scan: Scan) -> Self {
        Self { scan, reads: Arc::default(), interrupt: Interrupt::current() }
    }

    pub fn boxed(&self) -> Box<Self> {
        Box::new(self.clone())
    }

    pub fn label(&self) -> String {
        self.scan.table().name.clone()
    }

    pub fn columns(&self) -> Vec<Column> {
        self.scan.table().columns.iter().filter(|field| !field.hidden).map(Column::from).collect()
    }

    pub fn file_count(&self) -> Throws<u64> {
        guard_waiting(&self.interrupt, || Ok(self.scan.file_count()? as u64))
    }

    pub fn row_count(&self) -> Throws<u64> {
        guard_waiting(&self.interrupt, || Ok(self.scan.row_count()?.try_into().unwrap_or(0)))
    }

    pub fn plan(&self, filter: &Condition) -> Throws<Box<FileList>> {
        guard_waiting(&self.interrupt, || {
            let mut files = self.scan.files(&filter.to_predicate())?;
            files.retain(|file| file.row_count() != 0);
            Ok(Box::new(FileList { scan: self.scan.clone(), files, interrupt: self.interrupt.clone() }))
        })
    }

    pub fn note_read(&self, filter: &Condition) -> Throws<()> {
        guard_waiting(&self.interrupt, || {
            let (predicate, mut reads) = (filter.to_predicate(), self.reads.lock());
            if !reads.contains(&predicate) {
                reads.push(predicate);
            }
            Ok(())
        })
    }

    pub fn explain_unreadable(&self, file_id: i64, path: &str, cause: &str) -> Throws<()> {
        guard_waiting(&self.interrupt, || Err(self.scan.unreadable(crate::format::FileId(file_id), path, cause)))
    }
}

pub struct FileList {
    scan: Scan,
    files: Vec<ScanFile>,
    interrupt: Interrupt,
}

impl FileList {
    fn file(&self, index: usize) -> Result<&ScanFile> {
        self.files.get(index).ok_or_else(|| error!(Io, "the scan has no file {index}"))
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }

    pub fn row_count(&self) -> u64 {
        self.files.iter().fold(0, |rows, file| rows.saturating_add(file.row_count().unsigned_abs()))
    }

    pub fn entry(&self, index: usize) -> Throws<FileEntry> {
        guard(|| {
            let file = self.file(index)?;
            let change = file.change.map(|change| match change {
                ChangeKind::Insert => "insert",
                ChangeKind::Delete => "delete",
                ChangeKind::UpdatePostimage => "update_postimage",
            });
            Ok(FileEntry {
                id: file.id.0,
                path: file.path.clone(),
                size: file.size.unsigned_abs(),
                record_count: file.record_count.unsigned_abs(),
                footer_size: file.footer_size.map_or(0, i64::unsigned_abs),
                immutable: !file.foreign,
                row_id_start: file.row_id_start,
                row_id_field: if file.explicit_row_ids { ROW_ID_FIELD.0 } else { 0 },
                snapshot: Value::from(file.snapshot).into(),
                change: Value::from(change).into(),
            })
        })
    }

    pub fn shown_path(&self, index: usize) -> Throws<String> {
        guard(|| Ok(urls::redact(&self.file(index)?.path)))
    }

    pub fn check_row_count(&self, index: usize, found: u64) -> Throws<()> {
        guard(|| {
            let ScanFile { path, record_count, .. } = self.file(index)?;
            if found.cast_signed() != *record_count {
                let cause = format!("it holds {found} rows, but the catalog records {record_count}");
                return Err(self.scan.damaged(path, &cause));
            }
            Ok(())
        })
    }

    pub fn tail_length(&self, index: usize, size: u64) -> Throws<u64> {
        guard(|| Ok(Tail::length(size, self.file(index)?.footer_size.map_or(0, i64::unsigned_abs))))
    }

    pub fn inspect_added(&self, index: usize, size: u64, tail: &[u8], filtered: bool) -> Throws<Vec<usize>> {
        guard(|| {
            let (file, tail) = (self.file(index)?, Tail(tail));
            let damaged = |cause: Error| self.scan.damaged(&file.path, &cause.message);
            file.check_unchanged(size, &tail).map_err(damaged)?;
            // Without the footer's size, the tail may not reach to its start.
            if !filtered || file.footer_size.is_none() {
                return Ok(Vec::new());
            }
            Ok(tail.footer().map_err(damaged)?.columns_with_misleading_bounds())
        })
    }

    pub fn may_match(&self, index: usize, filter: &Condition) -> Throws<bool> {
        guard_waiting(&self.interrupt, || self.scan.may_match(self.file(index)?, &filter.to_predicate()))
    }

    pub fn name_in_file(&self, index: usize, field: i64) -> Throws<MaybeText> {
        guard(|| {
            let field = FieldId(field);
            // Another writer may have registered a file without saying that it lacks ids.
            let name = match &self.file(index)?.names {
                Some(names) => names.get(&field),
                None => self.scan.table().field(field).map(|field| &field.name),
            };
            Ok(name.into())
        })
    }

    pub fn check_not_expired(&self) -> Throws<()> {
        guard_waiting(&self.interrupt, || self.scan.expiry_conflict(&self.files).map_or(Ok(()), Err))
    }

    pub fn row_filter(&self, index: usize) -> Throws<Box<RowFilter>> {
        guard_waiting(&self.interrupt, || Ok(Box::new(RowFilter(self.scan.selection(self.file(index)?)?))))
    }

    pub fn note_opened(&self, index: usize, opened: &OpenedFiles) -> Throws<Vec<String>> {
        guard(|| Ok(opened.note(self.file(index)?)))
    }
}

pub fn opened_files() -> Box<OpenedFiles> {
    Box::default()
}

pub struct RowFilter(Selection);

impl RowFilter {
    pub fn keeps_all(&self) -> bool {
        matches!(self.0, Selection::All)
    }

    pub fn select(&self, start: u64, offsets: &mut [u32]) -> usize {
        let count = offsets.len() as u64;
        let (listed, keep_listed) = match &self.0 {
            Selection::All => return fill(offsets, 0..count),
            Selection::Except(positions) => (positions, false),
            Selection::Only(positions) => (positions, true),
        };
        let listed = listed.iter_from(start).map(|position| position - start).take_while(|&offset| offset < count);
        if keep_listed {
            return fill(offsets, listed);
        }
        // Without branches, as scattered deletes would defeat their prediction.
        let mut keep = vec![true; offsets.len()];
        listed.for_each(|offset| keep[offset as usize] = false);
        keep.iter().zip(0..).fold(0, |kept, (&keep, offset)| {
            offsets[kept] = offset;
            kept + usize::from(keep)
        })
    }
}

fn fill(offsets: &mut [u32], values: impl Iterator<Item = u64>) -> usize {
    offsets.iter_mut().zip(values).map(|(offset, value)| *offset = value as u32).count()
}

/// A time in an added file's text column, as microseconds or nanoseconds since the epoch.
pub fn parse_instant(text: &[u8], in_nanos: bool) -> Throws<i64> {
    guard(|| {
        let text = String::from_utf8_lossy(text);
        let instant = time::parse_instant(&text).map(|nanos| if in_nanos { nanos } else { nanos.div_euclid(1000) });
        instant.and_then(|instant| instant.try_into().ok()).ok_or_else(|| {
            error!(InvalidInput, "'{text}' is neither an ISO time nor epoch microseconds; mend or replace the file")
        })
    })
}
