//! Making a new lake a copy of another: first the files, and then the catalog's rows, in one transaction.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::failpoint;
use super::read::Lake;
use super::storage::{paths, sync_files};
use crate::catalog::dump::{self, Dump, FileUse};
use crate::catalog::{Batch, CommitOutcome, Lock};
use crate::error::Result;
use crate::{bail, error, parallel};

/// Files are copied side by side as long as they take no more memory than this.
const BYTES_AT_ONCE: i64 = 256 << 20;

/// Why `target` cannot become a copy of `source`.
pub fn obstacle(source: &Lake, target: &Lake) -> Result<Option<String>> {
    let instead = "COPY FROM DATABASE copies the present state alone";
    Ok(Some(if source.branch_name().is_some() || source.fixed_snapshot.get().is_some() {
        format!("it is attached at a branch or a past snapshot; attach its latest state. {instead}")
    } else if !source.store().is_migrated() {
        "an earlier release wrote it; attach it once without READ_ONLY, which upgrades it".to_owned()
    } else if target.beside_service() {
        format!("the hoglake service shares the catalog, and would misread the history. {instead}")
    } else if target.branch_name().is_some() || !target.catalog().read(dump::is_new(target.catalog()))? {
        format!("only a new lake can take a history, and this one has its own; attach a new one. {instead}")
    } else {
        return Ok(None);
    }))
}

/// Returns how many files it has copied. `progress` takes the share of them that are done.
pub fn copy(source: &Lake, target: &Lake, progress: &(dyn Fn(f64) + Sync)) -> Result<usize> {
    target.ownership().establish()?;
    // Until the rows are there, cleanup would take the files for orphans. Another import would write the same paths.
    let busy = || error!(Conflict, "another import or a cleanup is running in the lake; try again when it has ended");
    let _lock = target.catalog().try_lock(Lock::Removal)?.ok_or_else(busy)?;
    if let Some(cause) = obstacle(source, target)? {
        bail!(Conflict, "{cause}");
    }
    source.check_is_known_to_writers()?;
    let mut dump = Dump::read(source.catalog(), target.catalog())?;
    if dump.has_branches() {
        bail!(Conflict, "a branch has just been created in the source; drop it, and try again");
    }

    let mut files: BTreeMap<String, FileUse> = BTreeMap::new();
    for file in dump.stored_files() {
        let is_live = file.is_live;
        files.entry(file.path.clone()).or_insert(file).is_live |= is_live;
    }
    let root = paths::identity(source.data_path());
    let inside = |stored: &str| {
        let absolute = source.absolute_path(stored);
        let rest = paths::below(source.data_path(), &absolute).map(str::to_owned);
        let rest = rest.or_else(|| paths::below(&root, &paths::identity(&absolute)).map(str::to_owned));
        rest.map(|rest| format!("{}/{rest}", target.data_path()))
    };
    let added_folder = format!("{}/data/imported", target.data_path());
    let outside = files.keys().filter(|path| inside(path).is_none());
    let outside: HashMap<_, _> =
        outside.map(|path| (path.as_str(), paths::unique(&added_folder, "", "parquet"))).collect();
    let same_place = |stored: &str| inside(stored).unwrap_or_else(|| source.absolute_path(stored));
    let new_place = |stored: &str| outside.get(stored).cloned().unwrap_or_else(|| same_place(stored));
    dump.move_files(&|it| target.stored_path(&new_place(it)), &|it| target.stored_path(&same_place(it)));

    let copies = Vec::from_iter(files.values().map(|file| (file, new_place(&file.path))));
    let outcome = copy_files(source, target, &copies, progress).and_then(|count| {
        failpoint::hit("import.before_commit")?;
        let (mut tx, _) = target.lock_commits()?;
        if !dump::is_new(target.catalog()).run(&mut tx)? {
            bail!(Conflict, "another transaction has written to the lake meanwhile; import into a new one");
        }
        Ok((count, dump.write(target.catalog()).commit(tx)?))
    });
    match outcome {
        Ok((count, CommitOutcome::Committed(()))) => Ok(count),
        Ok((_, CommitOutcome::InDoubt(cause))) => Err(cause),
        Err(cause) => {
            let storage = target.storage();
            parallel::for_each(&copies, storage.width(target.data_path()), |(_, path)| drop(storage.remove(path)));
            Err(cause)
        }
    }
}

fn copy_files(
    source: &Lake,
    target: &Lake,
    copies: &[(&FileUse, String)],
    progress: &(dyn Fn(f64) + Sync),
) -> Result<usize> {
    let folders: HashSet<_> = copies.iter().map(|(_, path)| paths::folder(path)).collect();
    folders.into_iter().try_for_each(|folder| target.ownership().make_folder(folder))?;
    let (storage, done) = (target.storage(), AtomicUsize::new(0));
    let copy = |(file, to): &(&FileUse, String)| {
        let from = source.absolute_path(&file.path);
        progress(done.fetch_add(1, Relaxed) as f64 / copies.len() as f64);
        let bytes = match storage.read(&from) {
            // Past snapshots that cannot read it in the source need not in the copy.
            Err(_) if !file.is_live && storage.size(&from) == Ok(None) => return Ok(0),
            read => read.map_err(|cause| cause.context(format_args!("cannot copy {from}")))?,
        };
        if let Some(size) = file.size.filter(|size| file.is_live && *size != bytes.len() as i64) {
            bail!(Io, "cannot copy {from}: it has {} bytes, not {size}; check the source with hog_verify", bytes.len());
        }
        storage.write(to, &bytes)?;
        sync_files([to.as_str()]).map(|()| 1)
    };
    let largest = copies.iter().filter_map(|(file, _)| file.size).max().unwrap_or_default();
    let room = usize::try_from(BYTES_AT_ONCE / largest.max(1)).unwrap_or_default().max(1);
    let width = storage.width(source.data_path()).max(storage.width(target.data_path())).min(room);
    Ok(parallel::map(copies, width, copy)?.into_iter().sum())
}
