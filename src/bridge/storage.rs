//! The lake's storage, on DuckDB's file systems.

use cxx::SharedPtr;

use super::ffi::Files;
use crate::bail;
use crate::error::Result;
use crate::format::ROW_ID_COLUMN;
use crate::lake::{FileInfo, Storage, paths};

// SAFETY: `Files` holds only a weak pointer to the database, whose file systems may be used from any thread.
unsafe impl Send for Files {}
// SAFETY: as above, and no method changes it.
unsafe impl Sync for Files {}

pub struct DuckStorage(pub SharedPtr<Files>);

/// The operating system would end the path at a NUL, and so reach another file.
fn whole(path: &str) -> Result<&str> {
    if path.contains('\0') {
        bail!(InvalidInput, "the path {} holds a NUL character", path.escape_debug());
    }
    Ok(path)
}

impl Storage for DuckStorage {
    fn read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(self.0.read_all(whole(path)?)?.as_bytes().to_vec())
    }

    fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.0.read(whole(path)?, offset, &mut bytes)?;
        Ok(bytes)
    }

    fn size(&self, path: &str) -> Result<Option<u64>> {
        let size = self.0.size(whole(path)?)?.try_into().ok();
        if size.is_some() || paths::is_local(path) || path.starts_with("http") {
            return Ok(size);
        }
        // httpfs also calls an object missing when its server does not answer. A listing fails then.
        let listed = self.glob(&format!("{}*", paths::escape_glob(path)))?;
        Ok(listed.into_iter().find(|file| file.path == path).map(|file| file.size))
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write(whole(path)?, bytes)?)
    }

    fn remove(&self, path: &str) -> Result<bool> {
        Ok(self.0.remove(whole(path)?)?)
    }

    fn uncache(&self, path: &str) -> Result<()> {
        Ok(self.0.uncache(path)?)
    }

    fn glob(&self, pattern: &str) -> Result<Vec<FileInfo>> {
        let found = self.0.glob(whole(pattern)?)?.into_iter();
        Ok(found.map(|file| FileInfo { path: file.path, size: file.size, modified: file.modified }).collect())
    }

    fn create_dirs(&self, path: &str) -> Result<()> {
        if paths::is_local(path) && path.contains('\\') {
            bail!(InvalidInput, "DuckDB takes the backslash in {path} for a separator; choose a folder without one");
        }
        Ok(self.0.create_dirs(whole(path)?)?)
    }

    fn check_access(&self, path: &str) -> Result<()> {
        if !self.0.may_access(whole(path)?)? {
            bail!(Permission, "DuckDB's settings forbid access to {path}; add its folder to allowed_directories");
        }
        Ok(())
    }

    fn check_network(&self) -> Result<()> {
        if !self.0.may_connect()? {
            bail!(Permission, "enable_external_access is off, which forbids reaching Postgres; attach the lake first");
        }
        Ok(())
    }

    fn row_ids(&self, path: &str) -> Result<Vec<i64>> {
        Ok(self.0.read_integers(&paths::escape_glob(whole(path)?), ROW_ID_COLUMN)?)
    }
}
