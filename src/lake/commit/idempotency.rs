//! Idempotency keys: a commit whose key has been committed before adds nothing.

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::bail;
use crate::catalog::receipts;
use crate::catalog::receipts::Receipt;
use crate::error::{ErrorKind, Result};
use crate::format::SnapshotId;
use crate::lake::transaction::{CommitInfo, Transaction};

/// Idempotency keys are stored as version 5 UUIDs in this namespace.
const KEY_NAMESPACE: Uuid = Uuid::from_u128(0x686f_676c_616b_45b1_9d0c_5f3a_7c21_e64d);

/// The first byte of our receipts' fingerprints. The service's is 1.
const FINGERPRINT_KIND: u8 = b'h';

/// Whether the idempotency key has been committed with the same payload. If so this transaction commits nothing,
/// even if cleanup purges the receipt first: the caller may have skipped part of its work.
pub fn is_replay(txn: &Transaction) -> Result<bool> {
    let info = txn.commit_info();
    let Some(key) = receipt_key(&info) else { return Ok(false) };
    let receipt = txn.lake.catalog().read(receipts::find(txn.lake.catalog(), key))?;
    // A key with a different payload is not a replay, and the commit will refuse it.
    let found = match repeated(&info, receipt) {
        Err(cause) if cause.kind == ErrorKind::Constraint => None,
        found => found?,
    };
    txn.seen.lock().replay_of = found;
    Ok(found.is_some())
}

pub fn receipt_key(info: &CommitInfo) -> Option<Uuid> {
    info.idempotency_key.as_ref().map(|key| Uuid::new_v5(&KEY_NAMESPACE, key.as_bytes()))
}

pub fn fingerprint(info: &CommitInfo) -> Vec<u8> {
    let digest = Sha256::digest(info.payload.as_deref().unwrap_or_default());
    [FINGERPRINT_KIND].into_iter().chain(digest).collect()
}

/// The snapshot of `receipt`, if there is one.
pub fn repeated(info: &CommitInfo, receipt: Option<Receipt>) -> Result<Option<SnapshotId>> {
    let Some(Receipt { snapshot, fingerprint: stored }) = receipt else { return Ok(None) };
    let stored = stored.unwrap_or_default();
    if stored.first() == Some(&FINGERPRINT_KIND) && stored != fingerprint(info) {
        let key = info.idempotency_key.as_deref().unwrap_or_default();
        bail!(
            Constraint,
            "the idempotency key '{key}' was already committed with a different payload, as snapshot {snapshot}; use \
             a new key"
        );
    }
    Ok(Some(snapshot))
}
