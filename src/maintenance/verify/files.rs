//! Opens every file that a retained snapshot reads.

use std::collections::HashMap;

use crate::catalog::Catalog;
use crate::catalog::files::FileKind;
use crate::catalog::maintenance::checks::{self, RetainedFile, Violations};
use crate::error::{Error, ErrorKind, Result};
use crate::format::footer::Tail;
use crate::format::{DeletionVector, FileId};
use crate::lake::{Content, Deletions, Lake, checksums, footers, inline, urls};
use crate::maintenance::run::{Run, sample};
use crate::{bail, error, parallel};

const PAGE: i64 = 1000;

pub fn check(run: Run, catalog: Catalog) -> Result<Violations> {
    let (lake, mut found) = (run.lake(), Violations::default());
    for kind in [FileKind::Data, FileKind::Vector] {
        let retained = |from, limit| catalog.read(checks::retained_files(catalog, kind, from, limit));
        let mut next = Some(FileId(i64::MIN));
        while let Some(from) = next {
            let page = retained(from, PAGE)?;
            next = page.last().and_then(|file| file.id.0.checked_add(1)).map(FileId);
            for (file, cause) in faults(run, kind, &page)? {
                // It may have expired and been cleaned up since the page was read.
                if retained(file.id, 1)?.first().is_some_and(|it| it.id == file.id) {
                    let path = lake.absolute_path(&file.path);
                    found.count += 1;
                    sample(&mut found.samples, format!("{path}: {cause}").replace(&path, &urls::redact(&path)));
                }
            }
        }
    }
    Ok(found)
}

fn faults<'a>(run: Run, kind: FileKind, files: &'a [RetainedFile]) -> Result<Vec<(&'a RetainedFile, Error)>> {
    let (lake, mut faults) = (run.lake(), Vec::new());
    let (inline, stored): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.is_inline);
    let by_path: HashMap<_, _> = inline.iter().map(|file| (&file.path, *file)).collect();
    let mut left = inline.iter().map(|file| (&file.path, file.size)).peekable();
    while left.peek().is_some() {
        run.engine.check_interrupt()?;
        let paths = inline::take_batch(&mut left);
        for (content, file) in inline::fetch(lake, &paths)?.into_iter().zip(paths.iter().map(|path| by_path[path])) {
            faults
                .extend(content.and_then(|it| inspect_inline(lake, kind, &it, file)).err().map(|cause| (file, cause)));
        }
    }
    let inspected = parallel::map(&stored, lake.storage().width(lake.data_path()), |file| {
        run.engine.check_interrupt()?;
        Ok(inspect_stored(run, kind, &lake.absolute_path(&file.path), file).err().map(|cause| (*file, cause)))
    })?;
    faults.extend(inspected.into_iter().flatten());
    faults.sort_by_key(|(file, _)| file.id);
    let interruption = faults.iter().find(|(_, cause)| cause.kind == ErrorKind::Interrupted);
    interruption.map(|(_, cause)| cause.clone()).map_or(Ok(faults), Err)
}

/// Fetching it has compared its checksum.
fn inspect_inline(lake: &Lake, kind: FileKind, content: &Content, file: &RetainedFile) -> Result<()> {
    if kind == FileKind::Vector {
        let fetch =
            |base: &str| inline::fetch(lake, &[base.to_owned()])?.pop().ok_or_else(|| error!(Io, "it is missing"))?;
        return Deletions::decode(content, |base| Ok(fetch(base)?.bytes))?
            .positions
            .check(file.delete_count, file.record_count);
    }
    check_size(content.bytes.len() as u64, file)?;
    check_rows(&Tail(&content.bytes), file)
}

fn inspect_stored(run: Run, kind: FileKind, path: &str, file: &RetainedFile) -> Result<()> {
    let (storage, engine) = (&**run.lake().storage(), run.engine);
    check_size(storage.size(path)?.ok_or_else(|| error!(Io, "it is missing"))?, file)?;
    if kind == FileKind::Vector {
        // It holds a checksum of its own, which decoding compares.
        return DeletionVector::decode(&storage.read(path)?)?.check(file.delete_count, file.record_count);
    }
    if let Some(expected) = file.checksum {
        checksums::compare(storage, path, file.size, expected, &|| engine.check_interrupt())?;
    }
    let Some((_, tail)) = footers::read_tail(storage, path)? else { bail!(Io, "it is missing") };
    check_rows(&Tail(&tail), file)?;
    if file.tail_checksum.is_some_and(|expected| expected != Tail(&tail).checksum()) {
        bail!(Io, "it has been overwritten since it was added");
    }
    Ok(())
}

fn check_size(size: u64, file: &RetainedFile) -> Result<()> {
    if size != file.size {
        bail!(Io, "it has {size} bytes, but the catalog records {}", file.size);
    }
    Ok(())
}

fn check_rows(tail: &Tail, file: &RetainedFile) -> Result<()> {
    let rows = tail.footer()?.row_count;
    if rows != file.record_count {
        bail!(Io, "it has {rows} rows, but the catalog records {}", file.record_count);
    }
    Ok(())
}
