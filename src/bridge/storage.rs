//! The lake's storage, on DuckDB's file systems.

use std::ops::Range;

use cxx::SharedPtr;

use super::ffi::{FileVersion, Files};
use crate::bail;
use crate::error::Result;
use crate::lake::{FileInfo, Storage, Version, paths};

// SAFETY: `Files` holds a copy of some settings and a weak pointer to the database, whose file systems may be used from any thread.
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

    fn read_range(&self, path: &str, version: &Version, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
        self.0.read(whole(path)?, &Some(version.clone()).into(), range.start, &mut bytes)?;
        Ok(bytes)
    }

    fn version(&self, path: &str) -> Result<Option<Version>> {
        let FileVersion { is_known, size, tag, modified } = self.0.version(whole(path)?)?;
        if is_known || paths::is_local(path) || path.starts_with("http") {
            return Ok(is_known.then_some(Version { size, tag, modified }));
        }
        // httpfs also calls an object missing when its server does not answer. A listing fails then.
        let listed = self.glob(&format!("{}*", paths::escape_glob(path)))?.into_iter().find(|file| file.path == path);
        Ok(listed.map(|file| Version { modified: file.modified, ..Version::of_size(file.size) }))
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

    fn memory_limit(&self) -> u64 {
        self.0.memory_limit()
    }
}

impl From<Option<Version>> for FileVersion {
    fn from(version: Option<Version>) -> Self {
        let (is_known, Version { size, tag, modified }) = (version.is_some(), version.unwrap_or_default());
        Self { is_known, size, tag, modified }
    }
}
