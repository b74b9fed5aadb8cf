//! Distinguishing a file that cleanup removed under a running read from one that is lost.
//!
//! Expiry deletes a file's row before cleanup removes the file. So if the row is gone, the read's snapshot has expired,
//! and it can be retried on a newer snapshot. The catalog is asked only after a read has failed.

use crate::catalog::files::FileKind;
use crate::catalog::{files, state};
use crate::error;
use crate::error::Error;
use crate::format::FileId;
use crate::lake::attach::Attachment;
use crate::lake::ids::is_provisional;
use crate::lake::storage::urls;

/// The conflict to raise if any of `listed` has expired. `None` also if the catalog cannot tell.
pub fn expiry_conflict(lake: &Attachment, kind: FileKind, listed: &[(FileId, &str)]) -> Option<Error> {
    let (catalog, committed) = (lake.catalog(), listed.iter().filter(|(id, _)| !is_provisional(id.0)));
    let ids: Vec<_> = committed.clone().map(|(id, _)| *id).collect();
    let inherited = files::existing(catalog.root(), kind, &ids).unless(!catalog.is_branch());
    let (mut retained, inherited, floor) =
        catalog.read((files::existing(catalog, kind, &ids), inherited, state::floor(catalog))).ok()?;
    retained.extend(inherited);
    let (_, path) = committed.clone().find(|(id, _)| !retained.contains(id))?;
    Some(error!(
        Conflict,
        "the snapshot that this query reads has expired, and {} was cleaned up; {floor}. Run the transaction again",
        urls::redact(path)
    ))
}
