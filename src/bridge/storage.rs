//! The lake's storage, on DuckDB's file systems.

use cxx::SharedPtr;

use super::ffi::Files;
use crate::error::Result;
use crate::format::ROW_ID_COLUMN;
use crate::lake::{FileInfo, Storage};
use crate::{bail, error};

// SAFETY: `Files` holds only a weak pointer to the database, whose file systems may be used from any thread.
unsafe impl Send for Files {}
// SAFETY: as above, and no method changes it.
unsafe impl Sync for Files {}

pub struct DuckStorage(pub SharedPtr<Files>);

impl Storage for DuckStorage {
    fn read(&self, path: &str) -> Result<Vec<u8>> {
        let size = self.size(path)?.ok_or_else(|| error!(Io, "the file {path} does not exist"))?;
        self.read_range(path, 0, size)
    }

    fn read_range(&self, path: &str, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.0.read(path, offset, &mut bytes)?;
        Ok(bytes)
    }

    fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.0.size(path)?.try_into().ok())
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write(path, bytes)?)
    }

    fn remove(&self, path: &str) -> Result<bool> {
        Ok(self.0.remove(path)?)
    }

    fn glob(&self, pattern: &str) -> Result<Vec<FileInfo>> {
        let found = self.0.glob(pattern)?.into_iter();
        Ok(found.map(|file| FileInfo { path: file.path, size: file.size, modified: file.modified }).collect())
    }

    fn create_dirs(&self, path: &str) -> Result<()> {
        Ok(self.0.create_dirs(path)?)
    }

    fn check_access(&self, path: &str) -> Result<()> {
        if !self.0.may_access(path)? {
            bail!(Permission, "DuckDB's settings forbid access to {path}; add its folder to allowed_directories");
        }
        Ok(())
    }

    fn row_ids(&self, path: &str) -> Result<Vec<i64>> {
        Ok(self.0.read_integers(path, ROW_ID_COLUMN)?)
    }
}
