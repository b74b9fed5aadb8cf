//! Which files cleanup may touch, and whether the catalog still needs them.
//!
//! A path in a catalog row is only text that some writer stored. It is resolved before it is trusted.

use std::collections::{BTreeSet, HashSet};

use crate::catalog::{Batch, Runner, references};
use crate::error::Result;
pub use crate::lake::paths::file_name;
use crate::lake::{Lake, MARKER, additions, paths};
use crate::store::CATALOG_FILE;

/// A lake's data path, with its links resolved.
pub struct DataPath<'a> {
    lake: &'a Lake,
    pub root: String,
}

impl<'a> DataPath<'a> {
    pub fn of(lake: &'a Lake) -> Result<Self> {
        Ok(Self { lake, root: paths::normalize(lake.data_path())? })
    }

    /// Where `stored` resolves to, if that is inside the data path and not the marker or the catalog.
    pub fn removable(&self, stored: &str) -> Option<String> {
        let given = self.lake.absolute_path(stored);
        let real = paths::normalize(&given).ok()?;
        let rest = paths::below(&self.root, &real)?;
        // An object store uses a key literally, and a server in between may unescape it.
        let is_plain = paths::is_local(&real) || real == given && !rest.contains(['\\', '%', '?', '#']);
        let name = file_name(rest);
        (is_plain && name != MARKER && !name.starts_with(CATALOG_FILE)).then_some(real)
    }

    /// The paths under which a catalog row could name the same file as `stored`.
    fn spellings(&self, stored: &str) -> BTreeSet<String> {
        let given = self.lake.absolute_path(stored);
        let real = paths::normalize(&given).unwrap_or_else(|_| given.clone());
        let by_data_path = paths::below(&self.root, &real).map(|rest| format!("{}/{rest}", self.lake.data_path()));
        let mut all = BTreeSet::from([stored.to_owned()]);
        for absolute in [given, real].into_iter().chain(by_data_path) {
            all.extend(paths::is_local(&absolute).then(|| format!("file://{absolute}")));
            all.extend([self.lake.stored_path(&absolute), absolute]);
        }
        all
    }

    /// Those of `candidates` that a file row, an active upload or an added-file record still references.
    pub fn referenced(&self, reader: &mut dyn Runner, candidates: &[&str]) -> Result<HashSet<String>> {
        if candidates.is_empty() {
            return Ok(HashSet::new());
        }
        let spellings: Vec<_> = candidates.iter().map(|path| self.spellings(path)).collect();
        let mut named =
            references::among(self.lake.catalog(), spellings.iter().flatten().cloned().collect()).run(reader)?;
        // A user may have written the path in any equivalent form.
        let names = spellings.iter().flatten().map(|path| file_name(path).to_owned()).collect::<HashSet<_>>();
        named.extend(additions::in_data_path(self.lake, reader, Vec::from_iter(names))?);
        let found = candidates.iter().zip(&spellings).filter(|(_, all)| all.iter().any(|path| named.contains(path)));
        Ok(found.map(|(path, _)| (*path).to_owned()).collect())
    }
}
