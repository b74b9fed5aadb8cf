//! The files that a transaction has written, until its commit registers them or they are removed.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::catalog::files::FileKind;
use crate::catalog::{Lock, ownership, uploads};
use crate::clock::{HOUR, now};
use crate::error::Result;
use crate::interrupt::Interrupt;
use crate::lake::read::{Charge, Lake, Meter};
use crate::lake::storage::{Uploads, paths};
use crate::{bail, parallel};

/// A transaction whose oldest file is this old claims its files, and renews the claims at the same interval.
const CLAIM_AFTER: i64 = HOUR;
const CLAIM_LEASE: i64 = 24 * HOUR;

/// Bounds the length of a commit's metadata transaction, during which no one else can commit.
const MAX_FILES: usize = 1_000_000;

/// How many bytes of small files a transaction keeps in memory.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Refuses a transaction that would write, or add, `count` files.
pub fn check_file_count(count: usize) -> Result<()> {
    if count > MAX_FILES {
        bail!(InvalidInput, "a transaction can write or add at most {MAX_FILES} files; commit the work in parts");
    }
    Ok(())
}

struct Staged {
    path: String,
    /// When the path was chosen. The file is no older.
    begun: i64,
    claimed: bool,
}

#[derive(Default)]
struct Files {
    staged: Vec<Staged>,
    folders: HashSet<String>,
    /// When the claims were last renewed, once there are any.
    renewed: Option<i64>,
}

pub struct Staging {
    lake: Arc<Lake>,
    /// Owns the upload claims.
    pub owner: Uuid,
    files: Mutex<Files>,
    uploads: Mutex<Uploads>,
    held: Meter,
    /// Reads the data path's marker while the first file is being written.
    renewal: Mutex<Option<JoinHandle<()>>>,
}

impl Staging {
    pub fn new(lake: Arc<Lake>) -> Self {
        let (files, uploads, held, renewal) = Default::default();
        Self { lake, owner: Uuid::now_v7(), files, uploads, held, renewal }
    }

    pub fn len(&self) -> usize {
        self.files.lock().staged.len()
    }

    /// Starts to read the data path's marker if the commit would have to. It checks again, and reports what is wrong.
    pub fn renew_lease(&self) {
        let mut renewal = self.renewal.lock();
        if renewal.is_none() && self.lake.ownership().lease_is_due() {
            let (lake, interrupt) = (self.lake.clone(), Interrupt::current());
            let renew = move || drop(interrupt.scope(|| lake.ownership().check()));
            *renewal = thread::Builder::new().name("hoglake-lease".to_owned()).spawn(renew).ok();
        }
    }

    /// Call before the first byte is written to a path from [`paths::unique`]. It makes the folder.
    pub fn stage(&self, path: &str) -> Result<()> {
        let (mut files, folder) = (self.files.lock(), paths::folder(path));
        check_file_count(files.staged.len() + 1)?;
        if !files.folders.contains(folder) {
            self.lake.ownership().make_folder(folder)?;
            files.folders.insert(folder.to_owned());
        }
        let begun = paths::named_at(path).unwrap_or_default();
        files.staged.push(Staged { path: path.to_owned(), begun, claimed: false });
        let oldest = files.staged.first().map_or(begun, |first| first.begun.min(begun));
        if files.renewed.is_some() || now() - oldest > CLAIM_AFTER {
            self.claim_all(&mut files)?;
        }
        Ok(())
    }

    /// Starts to write a staged file.
    pub fn upload(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.uploads.lock().start(self.lake.storage(), path, bytes)
    }

    pub fn await_uploads(&self) -> Result<()> {
        self.uploads.lock().finish()
    }

    /// A copy of a small file to keep in memory, unless the transaction holds too many already.
    pub fn hold(&self, bytes: &[u8]) -> Option<Bytes> {
        struct Held(Vec<u8>, #[expect(dead_code, reason = "it counts until it is dropped")] Charge);
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let fits = self.held.bytes() + bytes.len() <= MAX_HELD_BYTES;
        fits.then(|| Bytes::from_owner(Held(bytes.to_vec(), self.held.charge(bytes.len()))))
    }

    pub fn await_renewal(&self) {
        if let Some(renewal) = self.renewal.lock().take() {
            let _ = renewal.join();
        }
    }

    #[cfg(test)]
    pub fn claim(&self) -> Result<()> {
        self.claim_all(&mut self.files.lock())
    }

    fn claim_all(&self, files: &mut Files) -> Result<()> {
        let (lake, catalog, time) = (&self.lake, self.lake.catalog(), now());
        let claim = |file: &Staged| {
            (
                lake.stored_path(&file.path),
                if file.path.ends_with(".puffin") { FileKind::Vector } else { FileKind::Data },
            )
        };
        let unclaimed = files.staged.iter().filter(|file| !file.claimed);
        let renew = files.renewed.is_none_or(|renewed| time - renewed > CLAIM_AFTER);
        let claims = uploads::claim(catalog, self.owner, &lake.stored_path(lake.data_path()), unclaimed.map(claim))
            .then(uploads::renew(catalog, self.owner, CLAIM_LEASE).unless(!renew));
        // A claim protects only against later sweeps: a file that an earlier one could have removed stays unclaimed.
        let ((), cutoff) = catalog.write(&[Lock::Commit], (claims, ownership::orphan_cutoff(catalog)))?;
        for file in &mut files.staged {
            file.claimed |= cutoff.is_none_or(|cutoff| file.begun >= cutoff);
        }
        if renew {
            files.renewed = Some(time);
        }
        Ok(())
    }

    pub fn has_claims(&self) -> bool {
        self.files.lock().renewed.is_some()
    }

    /// One of `paths` that may have been removed as an orphan, given the sweep's cutoff and the claims still active.
    pub fn endangered(&self, paths: &HashSet<String>, cutoff: Option<i64>, active: &HashSet<String>) -> Option<String> {
        let at_risk = |file: &&Staged| match file.claimed {
            true => !active.contains(&self.lake.stored_path(&file.path)),
            false => cutoff.is_some_and(|cutoff| file.begun < cutoff),
        };
        self.files
            .lock()
            .staged
            .iter()
            .filter(|file| paths.contains(&file.path))
            .find(at_risk)
            .map(|file| file.path.clone())
    }

    /// Stops tracking `kept` without removing them.
    pub fn release(&self, kept: &HashSet<String>) {
        self.files.lock().staged.retain(|file| !kept.contains(&file.path));
    }

    /// Removes the files staged after the first `count`. What cannot be removed is left to orphan removal.
    pub fn discard_from(&self, count: usize) {
        self.await_renewal();
        let (discarded, claimed) = {
            let mut files = self.files.lock();
            let count = count.min(files.staged.len());
            (files.staged.split_off(count), files.renewed.is_some())
        };
        if discarded.is_empty() {
            return;
        }
        let _ = self.await_uploads();
        let storage = self.lake.storage();
        parallel::for_each(&discarded, storage.width(self.lake.data_path()), |file| drop(storage.remove(&file.path)));
        discarded.iter().for_each(|file| self.uploads.lock().forget(&file.path));
        if claimed {
            let paths: Vec<_> = discarded.iter().map(|file| self.lake.stored_path(&file.path)).collect();
            let _ = self.lake.catalog().write(&[], uploads::delete(self.lake.catalog(), paths));
        }
    }
}
