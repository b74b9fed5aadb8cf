//! `hog_compaction_claim`.

use uuid::Uuid;

use crate::catalog::record::{record, sql};
use crate::catalog::visibility::live;
use crate::catalog::{Catalog, Query};
use crate::format::{FileId, SnapshotId, TableId};

/// Identifies one claim (a lease) on a group of files.
#[derive(Clone)]
pub struct ClaimKey {
    pub table: TableId,
    pub group: String,
    pub claimant: Uuid,
}

record! {
    pub struct LiveClaim in c {
        pub group: String = "c.group_key",
        pub files: Vec<i64> = "c.input_file_ids",
    }
}

pub fn live_claims(catalog: Catalog, table: TableId) -> Query<Vec<LiveClaim>> {
    let text = format!(
        "SELECT {} FROM hog_compaction_claim c WHERE c.catalog_id = $1 AND c.table_id = $2 AND c.expires_at > {{now}}",
        LiveClaim::COLUMNS
    );
    Query::all(sql!(text, catalog, table))
}

pub fn claim(catalog: Catalog, key: &ClaimKey, files: &[FileId], lease: i64) -> Query<()> {
    let text = "INSERT INTO hog_compaction_claim (catalog_id, table_id, group_key, claimant, input_file_ids, claimed_at, expires_at)
                VALUES ($1, $2, $3, $4, $5, {now}, {now} + {micros $6})
                ON CONFLICT (catalog_id, table_id, group_key) DO UPDATE SET input_file_ids = excluded.input_file_ids,
                    claimant = excluded.claimant, claimed_at = excluded.claimed_at, expires_at = excluded.expires_at";
    Query::execute(sql!(text, catalog, key.table, &key.group, key.claimant, files, lease))
}

const OF_KEY: &str = "WHERE catalog_id = $1 AND table_id = $2 AND group_key = $3 AND claimant = $4";

pub fn release(catalog: Catalog, key: &ClaimKey) -> Query<()> {
    Query::execute(sql!(
        format!("DELETE FROM hog_compaction_claim {OF_KEY}"),
        catalog,
        key.table,
        &key.group,
        key.claimant
    ))
}

/// Extends a claim by `micros`, and narrows it to `files`.
pub fn extend(catalog: Catalog, key: &ClaimKey, files: &[FileId], micros: i64) -> Query<()> {
    let text =
        format!("UPDATE hog_compaction_claim SET input_file_ids = $5, expires_at = {{now}} + {{micros $6}} {OF_KEY}");
    Query::execute(sql!(text, catalog, key.table, &key.group, key.claimant, files, micros))
}

/// Rows that a commit has locked are skipped: it is releasing them, and waiting for several could deadlock.
pub fn renew(catalog: Catalog, claimant: Uuid, lease: i64) -> Query<()> {
    let text = "UPDATE hog_compaction_claim SET expires_at = {now} + {micros $3}
                WHERE catalog_id = $1 AND (table_id, group_key) IN (
                    SELECT table_id, group_key FROM hog_compaction_claim WHERE catalog_id = $1 AND claimant = $2
                    AND expires_at > {now} AND expires_at < {now} + {micros $3} {skip_locked})";
    Query::execute(sql!(text, catalog, claimant, lease))
}

/// How files have changed since they were listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Staleness {
    Ended,
    DeletedFrom,
}

/// Reads the file rows rather than the change rows, which expiry may have deleted.
pub fn staleness(catalog: Catalog, files: &[FileId], since: SnapshotId) -> Query<Option<Staleness>> {
    let text = format!(
        "SELECT count(*), count(d.data_file_id) FROM hog_data_file f
         LEFT JOIN hog_delete_file d ON d.catalog_id = f.catalog_id AND d.data_file_id = f.data_file_id
             AND {} AND d.begin_snapshot > $3
         WHERE f.catalog_id = $1 AND f.data_file_id {{in $2}} AND {}",
        live("d"),
        live("f")
    );
    let listed = files.len();
    Query::one(sql!(text, catalog, files, since)).map(move |(live, deleted_from): (usize, usize)| {
        if live < listed { Some(Staleness::Ended) } else { (deleted_from > 0).then_some(Staleness::DeletedFrom) }
    })
}
