//! Creating, listing and dropping tags and branches.

use std::collections::HashMap;

use super::objects::begin_work;
use crate::bail;
use crate::catalog::branches;
use crate::catalog::pins::{self, Pin, PinKind};
use crate::engine::Attached;
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::pins::Kept;
use crate::lake::{At, additions, unknown_branch, unknown_tag, urls};

const MAX_NAME_CHARACTERS: usize = 128;

/// Returns the tag's snapshot, unless that is the one which this transaction will commit.
pub fn create_tag(lake: &Attached, name: &str, at: Option<At>) -> Result<Option<SnapshotId>> {
    if !matches!(At::of_version_text(name.to_owned()), At::Tag(_)) {
        bail!(
            InvalidInput,
            "a tag cannot be named '{name}', which AT (VERSION => ...) takes for a snapshot; try 'v{}'",
            name.trim()
        );
    }
    create(lake, PinKind::Tag, name, at)
}

/// The same for a branch.
pub fn create_branch(lake: &Attached, name: &str, at: Option<At>) -> Result<Option<SnapshotId>> {
    refuse_on_branch(lake, "create a branch")?;
    let fork = create(lake, PinKind::Branch, name, at)?;
    // Cleanup on the branch must know the files that earlier releases have added.
    additions::record_earlier(lake.lake()).map(|()| fork)
}

fn create(lake: &Attached, kind: PinKind, name: &str, at: Option<At>) -> Result<Option<SnapshotId>> {
    let (txn, noun) = (&lake.txn, kind.name());
    begin_work(lake, &format!("create a {noun}"))?;
    if !(1..=MAX_NAME_CHARACTERS).contains(&name.chars().count())
        || name.contains(char::is_control)
        || name.trim() != name
    {
        bail!(
            InvalidInput,
            "the name of a {noun} must have 1 to {MAX_NAME_CHARACTERS} characters, no control character, and no space at \
             either end"
        );
    }
    let kept = match at {
        Some(at) => Kept::Snapshot(txn.resolve(at)?),
        None if txn.has_changes() => Kept::Commit,
        None => Kept::Snapshot(txn.snapshot()?),
    };
    txn.pins().create(kind, name, kept.clone()).map(|()| kept.snapshot())
}

pub fn drop_tag(lake: &Attached, name: &str) -> Result<Pin> {
    lake.txn.pins().drop(PinKind::Tag, name)?.ok_or_else(|| unknown_tag(name))
}

pub fn drop_branch(lake: &Attached, name: &str) -> Result<Pin> {
    refuse_on_branch(lake, "drop a branch")?;
    if let Some(branch) = lake.lake().branch(name)?
        && let Some(export) = branch.begin().pins().list(PinKind::Export)?.first()
    {
        bail!(
            InvalidInput,
            "the Iceberg export {} needs files of branch '{name}'; attach the branch, and drop that with hog_drop_export first",
            urls::redact(&branch.absolute_path(&export.name))
        );
    }
    lake.txn.pins().drop(PinKind::Branch, name)?.ok_or_else(|| unknown_branch(name))
}

/// Each pin with the bytes that it keeps beyond those of the latest snapshot.
pub fn list(lake: &Attached, kind: PinKind) -> Result<Vec<(Pin, i64)>> {
    let pins = lake.txn.pins().list(kind)?;
    let bytes = lake.lake().read(pins::retained_bytes(lake.lake().catalog(), kind).unless(pins.is_empty()))?;
    Ok(pins
        .into_iter()
        .map(|pin| (bytes.get(&pin.name).copied().unwrap_or_default(), pin))
        .map(|(bytes, pin)| (pin, bytes))
        .collect())
}

/// The latest snapshot of each branch that has a catalog.
pub fn branch_heads(lake: &Attached) -> Result<HashMap<String, SnapshotId>> {
    refuse_on_branch(lake, "list branches")?;
    let all = lake.lake().read(branches::all(lake.lake().catalog()))?;
    Ok(all.into_iter().filter_map(|(branch, _)| Some((branch.name?, branch.head))).collect())
}

/// `what` completes "cannot ...".
pub(super) fn refuse_on_branch(lake: &Attached, what: &str) -> Result<()> {
    match lake.lake().branch_name() {
        Some(branch) => bail!(
            Unsupported,
            "cannot {what} through '{}', which is the branch '{branch}'; attach the lake without BRANCH, and name that",
            lake.name
        ),
        None => Ok(()),
    }
}
