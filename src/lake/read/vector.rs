//! Committed deletion vectors.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::expired_files::expiry_conflict;
use super::memory::{Charge, Meter};
use crate::catalog::files::{FileKind, VectorRecord};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{DeletionVector, FileId};
use crate::lake::attach::{Attachment, Content, inline};
use crate::lake::storage::paths;
use crate::{error, parallel};

/// What a deletion vector deletes.
#[derive(Debug, Clone)]
pub struct Deletions {
    pub positions: Arc<DeletionVector>,
    /// If it is a delta: the stored path of its base, and the positions that the base lacks.
    pub delta: Option<(String, DeletionVector)>,
}

impl Deletions {
    /// `read` gives the bytes of the base of a delta.
    pub fn decode(content: &Content, read: impl FnOnce(&str) -> Result<Bytes>) -> Result<Self> {
        let own = DeletionVector::decode(&content.bytes)?;
        let Some(base) = content.base.clone() else { return Ok(Self { positions: Arc::new(own), delta: None }) };
        let decoded = read(&base).and_then(|bytes| DeletionVector::decode(&bytes));
        let mut positions = decoded.map_err(|cause| cause.context(format_args!("it builds on {base}")))?;
        positions.union_with(&own);
        Ok(Self { positions: Arc::new(positions), delta: Some((base, own)) })
    }
}

/// Its content is read on first use, and kept as long as any file list holds it.
#[derive(Debug)]
pub struct VectorFile {
    pub id: FileId,
    pub path: String,
    pub delete_count: i64,
    pub size: i64,
    /// As when it was listed.
    pub is_inline: bool,
    content: OnceLock<(Deletions, Charge)>,
    meter: Meter,
}

impl VectorFile {
    /// With the data file that it applies to.
    pub fn of_record(record: VectorRecord, meter: &Meter) -> (FileId, Arc<Self>) {
        let VectorRecord { data_file, id, path, delete_count, size, is_inline, .. } = record;
        let (content, meter) = (OnceLock::new(), meter.clone());
        (data_file, Arc::new(Self { id, path, delete_count, size, is_inline, content, meter }))
    }

    /// The same vector, taken to hold `positions`.
    pub fn assuming(&self, positions: DeletionVector) -> Self {
        let copy = Self { path: self.path.clone(), content: OnceLock::new(), meter: self.meter.clone(), ..*self };
        copy.remember(Deletions { positions: Arc::new(positions), delta: None });
        copy
    }

    pub fn is_loaded(&self) -> bool {
        self.content.get().is_some()
    }

    pub fn remember(&self, deletions: Deletions) -> &Deletions {
        let size = deletions.positions.byte_size() + deletions.delta.as_ref().map_or(0, |(_, own)| own.byte_size());
        &self.content.get_or_init(|| (deletions, self.meter.charge(size))).0
    }

    pub fn load(&self, lake: &Attachment, record_count: i64) -> Result<&Deletions> {
        if let Some((deletions, _)) = self.content.get() {
            return Ok(deletions);
        }
        let (path, read_whole) = (lake.absolute_path(&self.path), |path: &str| inline::read_whole(lake, path));
        let content = match self.is_inline {
            true => inline::read(lake, &self.path, std::iter::empty())
                .map_err(|cause| cause.context(format_args!("reading {path}"))),
            false => lake.storage().read(&path).map(|bytes| Content { bytes: bytes.into(), base: None }),
        };
        let content = content.map_err(|cause| self.explain(lake, &path, cause))?;
        // The cache may hold a delta that has been flushed since, and whose base is gone.
        let decode_afresh = |cause| match read_whole(&self.path) {
            Ok(bytes) => Deletions::decode(&Content { bytes, base: None }, read_whole),
            Err(_) => Err(cause),
        };
        let deletions = Deletions::decode(&content, read_whole)
            .or_else(|cause| if content.base.is_some() { decode_afresh(cause) } else { Err(cause) })
            .and_then(|it| it.positions.check(self.delete_count, record_count).map(|()| it))
            .map_err(|cause| self.explain(lake, &path, cause.context(format_args!("reading {path}"))))?;
        Ok(self.remember(deletions))
    }

    fn explain(&self, lake: &Attachment, path: &str, cause: Error) -> Error {
        if cause.kind == ErrorKind::Interrupted {
            return cause;
        }
        match expiry_conflict(lake, FileKind::Vector, &[(self.id, path)]) {
            Some(conflict) => conflict,
            None if !self.is_inline && lake.storage().size(path) == Ok(None) => error!(
                Io,
                "the deletion vector {path} is missing; restore it, or discard the rows of its data file with \
                 hog_drop_files"
            ),
            None => cause,
        }
    }
}

/// Loads the first of `vectors`, each given with the row count of its data file, and some of the others along with it.
/// Whoever needs one that failed to load gets the error then.
pub fn load_ahead<'a>(lake: &Attachment, vectors: impl Iterator<Item = (&'a Arc<VectorFile>, i64)>) {
    const MAX_VECTORS: usize = 256;
    const MAX_BYTES: i64 = 8 << 20;
    let mut bytes = 0_i64;
    let fits = |(vector, _): &(&Arc<VectorFile>, i64)| {
        let before = bytes;
        // A delta is small, but its base is not.
        bytes = bytes.saturating_add(vector.size.max(vector.delete_count / 4));
        before < MAX_BYTES
    };
    let wanted: Vec<_> = vectors.filter(|(vector, _)| !vector.is_loaded()).take(MAX_VECTORS).take_while(fits).collect();
    let inline = wanted.iter().filter(|(vector, _)| vector.is_inline);
    let mut inline = inline.map(|(vector, _)| (vector.path.as_str(), vector.size.unsigned_abs()));
    if let Some((first, _)) = inline.next()
        && inline::read(lake, first, inline).is_err()
    {
        return;
    }
    let base_of = |(vector, _): &(&Arc<VectorFile>, i64)| {
        // A position takes two bytes at most.
        Some((lake.inline.get(&vector.path)?.base?, vector.delete_count.unsigned_abs().saturating_mul(2)))
    };
    let bases: Vec<_> = wanted.iter().filter_map(base_of).collect();
    let mut bases = bases.iter().map(|(path, size)| (path.as_str(), *size));
    while let Some((first, _)) = bases.next()
        && inline::read(lake, first, bases.clone()).is_ok()
    {}
    let (quick, slow): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|(vector, _)| vector.is_inline);
    let width = if paths::is_local(lake.data_path()) { 1 } else { lake.storage().width(lake.data_path()) };
    for (vectors, width) in [(quick, 1), (slow, width)] {
        let _ = parallel::map(&vectors, width, |(vector, record_count)| vector.load(lake, *record_count).map(drop));
    }
}
