//! Sets of deleted row positions, and the Puffin files that hold them.

use std::ops::Range;

use roaring::{RoaringBitmap, RoaringTreemap};
use serde::Deserialize;
use serde_json::json;

use crate::error;
use crate::error::{Error, Result};

const FILE_MAGIC: &[u8; 4] = b"PFA1";
const BLOB_MAGIC: &[u8; 4] = &[0xD1, 0xD3, 0x39, 0x64];
const BLOB_TYPE: &str = "deletion-vector-v1";

/// Physical row numbers within one data file, counted from 0.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeletionVector(RoaringTreemap);

impl Eq for DeletionVector {}

impl DeletionVector {
    /// Every position of a file of `count` rows.
    pub fn full(count: u64) -> Self {
        Self::of_ranges(std::iter::once(0..count))
    }

    pub fn of_ranges(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut positions = RoaringTreemap::new();
        for range in ranges {
            positions.insert_range(range);
        }
        Self(positions)
    }

    /// Returns whether the position is new.
    pub fn insert(&mut self, position: u64) -> bool {
        self.0.insert(position)
    }

    pub fn contains(&self, position: u64) -> bool {
        self.0.contains(position)
    }

    pub fn len(&self) -> u64 {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn max(&self) -> Option<u64> {
        self.0.max()
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn union_with(&mut self, other: &Self) {
        self.0 |= &other.0;
    }

    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.is_disjoint(&other.0)
    }

    /// The positions, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter()
    }

    /// The positions from `start` on, ascending. Those before it are skipped, not visited.
    pub fn iter_from(&self, start: u64) -> impl Iterator<Item = u64> + '_ {
        let (first_bucket, low) = ((start >> 32) as u32, start as u32);
        self.0.bitmaps().filter(move |(bucket, _)| *bucket >= first_bucket).flat_map(move |(bucket, bitmap)| {
            let from = if bucket == first_bucket { low } else { 0 };
            bitmap.range(from..).map(move |low| u64::from(bucket) << 32 | u64::from(low))
        })
    }

    /// About how much memory it takes.
    pub fn byte_size(&self) -> usize {
        size_of::<Self>() + self.0.serialized_size()
    }

    /// A whole Puffin file, which names `data_file` as the one it applies to.
    pub fn encode(&self, data_file: &str) -> Vec<u8> {
        let buckets: Vec<_> = self.0.bitmaps().filter(|(_, bitmap)| !bitmap.is_empty()).collect();
        let mut body = [&BLOB_MAGIC[..], &(buckets.len() as u64).to_le_bytes()].concat();
        for (bucket, bitmap) in buckets {
            let mut compact = bitmap.clone();
            compact.optimize();
            body.extend(bucket.to_le_bytes());
            compact.serialize_into(&mut body).expect("writing to memory cannot fail");
        }
        let blob = [&(body.len() as u32).to_be_bytes()[..], &body, &crc32fast::hash(&body).to_be_bytes()].concat();
        let footer = json!({
            "blobs": [{
                "type": BLOB_TYPE,
                "fields": [],
                "snapshot-id": -1,
                "sequence-number": -1,
                "offset": FILE_MAGIC.len(),
                "length": blob.len(),
                "properties": {"referenced-data-file": data_file, "cardinality": self.len().to_string()},
            }],
            "properties": {},
        })
        .to_string();
        let (length, flags) = ((footer.len() as u32).to_le_bytes(), [0; 4]);
        [&FILE_MAGIC[..], &blob, FILE_MAGIC, footer.as_bytes(), &length, &flags, FILE_MAGIC].concat()
    }

    /// Reads a whole Puffin file. The data file that it names is ignored: the catalog decides where it applies.
    pub fn decode(file: &[u8]) -> Result<Self> {
        let blob = PuffinBlob::locate(file)?;
        let vector = Self(read_buckets(checked_body(blob.bytes)?)?);
        match blob.cardinality {
            Some(stated) if stated != vector.len().to_string() => {
                Err(damaged(format!("it contains {} positions, but its footer says {stated}", vector.len())))
            }
            _ => Ok(vector),
        }
    }

    /// Checks the vector against the catalog's `delete_count` for it and `record_count` for its data file.
    pub fn check(&self, delete_count: i64, record_count: i64) -> Result<()> {
        if i64::try_from(self.len()) != Ok(delete_count) {
            return Err(damaged(format!("it contains {} positions, but the catalog says {delete_count}", self.len())));
        }
        match self.max() {
            Some(last) if i128::from(last) >= i128::from(record_count) => {
                Err(damaged(format!("it deletes position {last} of a file that has {record_count} rows")))
            }
            _ => Ok(()),
        }
    }
}

impl FromIterator<u64> for DeletionVector {
    fn from_iter<I: IntoIterator<Item = u64>>(positions: I) -> Self {
        Self(positions.into_iter().collect())
    }
}

impl Extend<u64> for DeletionVector {
    fn extend<I: IntoIterator<Item = u64>>(&mut self, positions: I) {
        self.0.extend(positions);
    }
}

/// The deletion vector's blob within a Puffin file, and its metadata from the footer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PuffinBlob<'a> {
    pub offset: usize,
    pub bytes: &'a [u8],
    pub referenced_data_file: Option<String>,
    cardinality: Option<String>,
}

#[derive(Deserialize)]
struct PuffinFooter {
    blobs: Vec<BlobEntry>,
}

#[derive(Deserialize)]
struct BlobEntry {
    #[serde(rename = "type")]
    kind: String,
    offset: usize,
    length: usize,
    #[serde(default)]
    properties: serde_json::Value,
}

impl<'a> PuffinBlob<'a> {
    /// Finds the blob through the footer, without reading it.
    pub fn locate(file: &'a [u8]) -> Result<Self> {
        if !file.starts_with(FILE_MAGIC) {
            return Err(damaged("it does not start with the Puffin magic bytes"));
        }
        let cut_short = || damaged("its footer is missing or truncated");
        let (rest, flags) = file.strip_suffix(FILE_MAGIC).and_then(<[u8]>::split_last_chunk).ok_or_else(cut_short)?;
        let (rest, length) = rest.split_last_chunk().ok_or_else(cut_short)?;
        if u32::from_le_bytes(*flags) != 0 {
            return Err(damaged("its footer is compressed or has unknown flags"));
        }
        let start = rest.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or_else(cut_short)?;
        let (rest, json) = rest.split_at(start);
        let blobs = rest.strip_suffix(FILE_MAGIC).ok_or_else(cut_short)?;
        let footer: PuffinFooter =
            serde_json::from_slice(json).map_err(|cause| damaged(format!("its footer cannot be parsed: {cause}")))?;
        let entries: Vec<_> = footer.blobs.iter().filter(|entry| entry.kind == BLOB_TYPE).collect();
        let [entry] = entries[..] else {
            return Err(damaged(format!("it has {} blobs of type {BLOB_TYPE} instead of one", entries.len())));
        };
        let bytes = blobs.get(entry.offset..).and_then(|from| from.get(..entry.length));
        let property = |name: &str| Some(entry.properties.get(name)?.as_str()?.to_owned());
        Ok(Self {
            offset: entry.offset,
            bytes: bytes.ok_or_else(|| damaged("its footer places the blob outside the file"))?,
            referenced_data_file: property("referenced-data-file"),
            cardinality: property("cardinality"),
        })
    }
}

/// The bitmaps of a blob whose length, checksum and magic are right.
fn checked_body(blob: &[u8]) -> Result<&[u8]> {
    let wrong_length = || damaged("the length of its blob is wrong");
    let (length, rest) = blob.split_first_chunk().ok_or_else(wrong_length)?;
    let (body, checksum) = rest.split_last_chunk().ok_or_else(wrong_length)?;
    if u32::from_be_bytes(*length) as usize != body.len() {
        return Err(wrong_length());
    }
    if u32::from_be_bytes(*checksum) != crc32fast::hash(body) {
        return Err(damaged("its checksum does not match"));
    }
    body.strip_prefix(BLOB_MAGIC).ok_or_else(|| damaged("its blob does not start with the deletion vector magic bytes"))
}

fn read_buckets(bytes: &[u8]) -> Result<RoaringTreemap> {
    let cut_short = || damaged("its bitmaps are truncated");
    let (count, mut rest) = bytes.split_first_chunk().ok_or_else(cut_short)?;
    let mut buckets: Vec<(u32, RoaringBitmap)> = Vec::new();
    for _ in 0..u64::from_le_bytes(*count) {
        let (key, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let key = u32::from_le_bytes(*key);
        if buckets.last().is_some_and(|(previous, _)| *previous >= key) {
            return Err(damaged("its bitmaps are out of order"));
        }
        rest = after;
        let bitmap = RoaringBitmap::deserialize_from(&mut rest);
        buckets.push((key, bitmap.map_err(|cause| damaged(format!("a bitmap cannot be parsed: {cause}")))?));
    }
    if !rest.is_empty() {
        return Err(damaged("it has unexpected bytes after its last bitmap"));
    }
    Ok(RoaringTreemap::from_bitmaps(buckets.into_iter().filter(|(_, bitmap)| !bitmap.is_empty())))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Io, "the deletion vector is damaged: {cause}; restore the file from a backup")
}
