//! Opens every file that a retained snapshot reads.

use crate::bail;
use crate::catalog::files::FileKind;
use crate::catalog::maintenance::checks::{self, RetainedFile, Violations};
use crate::error::{ErrorKind, Result};
use crate::format::footer::Tail;
use crate::format::{DeletionVector, FileId};
use crate::lake::{checksums, footers, urls};
use crate::maintenance::run::{Run, sample};

const PAGE: i64 = 1000;

pub fn check(run: Run) -> Result<Violations> {
    let (lake, catalog, mut found) = (run.lake(), run.catalog(), Violations::default());
    for kind in [FileKind::Data, FileKind::Vector] {
        let retained = |from, limit| catalog.read(checks::retained_files(catalog, kind, from, limit));
        let mut next = Some(FileId(i64::MIN));
        while let Some(from) = next.take() {
            for file in retained(from, PAGE)? {
                run.engine.check_interrupt()?;
                let path = lake.absolute_path(&file.path);
                next = file.id.0.checked_add(1).map(FileId);
                match inspect(run, kind, &path, &file) {
                    Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
                    // It may have expired and been cleaned up since the page was read.
                    Err(cause) if retained(file.id, 1)?.first().is_some_and(|it| it.id == file.id) => {
                        found.count += 1;
                        sample(&mut found.samples, format!("{path}: {cause}").replace(&path, &urls::redact(&path)));
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(found)
}

fn inspect(run: Run, kind: FileKind, path: &str, file: &RetainedFile) -> Result<()> {
    let (storage, engine) = (&**run.lake().storage(), run.engine);
    match storage.size(path)? {
        None => bail!(Io, "it is missing"),
        Some(size) if size != file.size => bail!(Io, "it has {size} bytes, but the catalog records {}", file.size),
        Some(_) => {}
    }
    if kind == FileKind::Vector {
        // It holds a checksum of its own, which decoding compares.
        return DeletionVector::decode(&storage.read(path)?)?.check(file.delete_count, file.record_count);
    }
    if let Some(expected) = file.checksum {
        checksums::compare(storage, path, file.size, expected, &|| engine.check_interrupt())?;
    }
    let Some((_, tail)) = footers::read_tail(storage, path)? else { bail!(Io, "it is missing") };
    let rows = Tail(&tail).footer()?.row_count;
    if rows != file.record_count {
        bail!(Io, "it has {rows} rows, but the catalog records {}", file.record_count);
    }
    if file.tail_checksum.is_some_and(|expected| expected != Tail(&tail).checksum()) {
        bail!(Io, "it has been overwritten since it was added");
    }
    Ok(())
}
