//! Moving the bytes of inline files that only past snapshots read out of the catalog, many to one file on storage.

use std::collections::HashSet;

use crate::bail;
use crate::catalog::files::FileKind;
use crate::catalog::inline::{self, InlineFile};
use crate::catalog::maintenance::removals::Reason;
use crate::catalog::{Batch, CommitOutcome, ownership};
use crate::error::Result;
use crate::lake::inline::fetch;
use crate::lake::{Lake, failpoint, paths, sync_files};
use crate::maintenance::queue::QueueTx;

/// Returns how many of the files at the stored `paths` it moved.
pub fn pack(lake: &Lake, members: Vec<String>) -> Result<usize> {
    let mut files = lake.catalog().read(inline::load(lake.catalog(), members))?;
    files.retain(|file| file.content.is_some());
    write(lake, files, None)
}

/// Moves the files of each pack that also holds bytes of former files into a new pack, and queues the old one.
pub fn repack(lake: &Lake) -> Result<()> {
    let catalog = lake.catalog();
    for (old, used) in catalog.read(inline::packs(catalog))? {
        if lake.storage().size(&lake.absolute_path(&old))?.is_none_or(|size| size == used) {
            continue;
        }
        let mut files = catalog.read(inline::in_pack(catalog, &old))?;
        let contents = fetch(lake, &Vec::from_iter(files.iter().map(|file| file.path.clone())))?;
        for (file, content) in files.iter_mut().zip(contents) {
            file.content = Some(content?.bytes.into());
        }
        write(lake, files, Some(&old))?;
    }
    Ok(())
}

/// `files` come with their content, from the pack `old` or else from the catalog.
fn write(lake: &Lake, mut files: Vec<InlineFile>, old: Option<&str>) -> Result<usize> {
    let folder = format!("{}/data", lake.data_path());
    let (path, mut bytes) = (paths::unique(&folder, paths::PACK_PREFIX, "pack"), Vec::new());
    // A past snapshot reads files of one table and of about one age, which then take one short request.
    files.sort_by_cached_key(|file| (file.table, paths::named_at(&file.path)));
    for file in &mut files {
        (file.pack, file.pack_offset) = (Some(lake.stored_path(&path)), Some(bytes.len() as u64));
        bytes.extend(file.content.take().unwrap_or_default());
    }
    if files.is_empty() {
        return Ok(0);
    }
    lake.ownership().check()?;
    lake.ownership().make_folder(&folder)?;
    let outcome = lake.storage().write(&path, &bytes).and_then(|()| {
        sync_files([path.as_str()])?;
        failpoint::hit("pack.before_commit")?;
        register(lake, &path, files, old)
    });
    if matches!(outcome, Err(_) | Ok(CommitOutcome::Committed(0))) {
        // Otherwise it is an orphan.
        let _ = lake.storage().remove(&path);
    }
    let moved = outcome?.into_result()?;
    failpoint::hit("pack.after_commit").map(|()| moved)
}

/// Files that have been flushed or removed meanwhile stay so.
fn register(lake: &Lake, path: &str, mut files: Vec<InlineFile>, old: Option<&str>) -> Result<CommitOutcome<usize>> {
    let (catalog, mut locked) = (lake.catalog(), QueueTx::begin(lake)?);
    let members = files.iter().map(|file| file.path.clone()).collect();
    let (cutoff, left) =
        (ownership::orphan_cutoff(catalog), inline::delete_from(catalog, old, members)).run(&mut locked.tx)?;
    if cutoff > paths::named_at(path) {
        bail!(Conflict, "orphan removal ran after {path} was written, and may have removed it");
    }
    let left: HashSet<_> = left.into_iter().collect();
    files.retain(|file| left.contains(&file.path));
    locked.queue(Vec::from_iter(old.map(|old| (old.to_owned(), FileKind::Data))), Reason::Expiry)?;
    inline::insert(catalog, files).map(move |()| left.len()).commit(locked.tx)
}
