//! The record of the files that users have added, in `hoglake_addition`.
//!
//! It outlives the files' own rows. It keeps a table from adding a file twice, and cleanup from removing one, however
//! the path is written. Earlier releases do not write it, so their files are recorded before it is relied on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::bail;
use crate::catalog::additions::{Addition, Place, Unrecorded};
use crate::catalog::maintenance::removals;
use crate::catalog::{Batch, Catalog, Query, Runner, additions};
use crate::error::Result;
use crate::format::{FileId, TableDef, TableId};
use crate::lake::ids::is_provisional;
use crate::lake::read::{Lake, ScanFile};
use crate::lake::storage::{Fingerprint, paths};
use crate::lake::transaction::{CommitContext, CommitHook, HookWrites, Transaction, hook_writes, queued_for_removal};

/// How many files of earlier releases are recorded per acquisition of the commit lock.
const BATCH: i64 = 2000;

/// What the catalog knows of the files that are offered to a table.
#[derive(Default)]
pub struct Known {
    /// By [`paths::identity`].
    pub added: HashMap<String, Addition>,
    /// The same rows by their stored place, which a symbolic link may since have replaced.
    stored: HashMap<String, Addition>,
    /// The stored paths of those that are in the table's file rows, and whether `hog_drop_files` dropped each.
    pub registered: HashMap<String, bool>,
}

/// A file to look up.
pub struct Offer<'a> {
    pub identity: &'a str,
    pub size: Option<i64>,
    /// The paths under which a file row could refer to it.
    pub spellings: &'a [String],
}

/// Takes one round trip, unless an earlier release has added files.
pub fn known_files(lake: &Lake, table: &TableDef, offers: &[Offer]) -> Result<Known> {
    if is_provisional(table.id.0) {
        return Ok(Known::default());
    }
    lake.adopt(table)?;
    let (catalog, table) = (lake.catalog(), table.id);
    let look_up = || {
        let names: HashSet<_> = offers.iter().map(|offer| paths::file_name(offer.identity).to_owned()).collect();
        let places = offers.iter().map(|offer| lake.stored_path(offer.identity)).collect();
        let sizes = offers.iter().filter_map(|offer| offer.size).collect();
        let spellings = offers.iter().flat_map(|offer| offer.spellings).cloned().collect();
        (
            additions::like(catalog, table, Vec::from_iter(names), places, sizes),
            additions::registered(catalog, table, spellings),
        )
    };
    let (unrecorded, mut found) = catalog.read((additions::unrecorded(catalog, 1), look_up()))?;
    if !unrecorded.is_empty() {
        record_earlier(lake)?;
        found = catalog.read(look_up())?;
    }
    let (stored, registered) = found;
    let mut by_age: Vec<_> = stored.iter().collect();
    by_age.sort_by_key(|(_, addition)| addition.row_id_end);
    let added = by_age.into_iter().map(|(place, it)| (paths::identity(&lake.absolute_path(place)), *it)).collect();
    Ok(Known { added, stored, registered })
}

/// The stored paths under which the lake itself would know the added files that have one of these names.
pub fn in_data_path(lake: &Lake, reader: &mut dyn Runner, names: Vec<String>) -> Result<Vec<String>> {
    let catalog = lake.catalog();
    let (unrecorded, recorded) =
        (additions::unrecorded(catalog, i64::MAX), additions::in_data_path(catalog, names)).run(reader)?;
    let places = users_files(lake, unrecorded).map(|file| file.path).chain(recorded);
    Ok(places.flat_map(|place| lake.own_spellings(&paths::identity(&lake.absolute_path(&place)))).collect())
}

/// Records the files that earlier releases have added. Without any, it costs one read.
pub fn record_earlier(lake: &Lake) -> Result<()> {
    lake.ensure_writable()?;
    let catalog = lake.catalog();
    loop {
        let unrecorded = catalog.read(additions::unrecorded(catalog, BATCH))?;
        if unrecorded.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = unrecorded.iter().map(|(file, _)| file.id).collect();
        let rows = users_files(lake, unrecorded).map(|Unrecorded { table, path, size, row_id_end, .. }| {
            let (place, _) = place_of(lake, &paths::identity(&lake.absolute_path(&path)));
            (table, place, Addition { size, tail_checksum: None, row_id_end })
        });
        let writes = additions::insert(catalog, rows).then(additions::mark_recorded(catalog, &ids));
        writes.commit(lake.lock_commits()?.0)?.into_result()?;
    }
}

/// Makes the commit record the added files among the shared `files`, unless `table` has them on record.
pub(super) fn record_shared(txn: &Transaction, table: TableId, files: &[ScanFile]) -> Result<()> {
    let record = |file: &ScanFile| {
        let row_id_end = file.row_id_start.saturating_add(file.record_count);
        let addition = Addition { size: file.size, tail_checksum: file.file.tail_checksum, row_id_end };
        (place_of(&txn.lake, &paths::identity(&file.path)).0, addition)
    };
    // Those in the data path may have been written for a prepared table, and so be the lake's own. The row of a user's
    // file there keeps it from being added again.
    let rows: Vec<_> =
        files.iter().filter(|file| file.foreign).map(record).filter(|(place, _)| !place.in_data_path).collect();
    if rows.is_empty() {
        return Ok(());
    }
    txn.on_commit(move |catalog, commit| {
        let of_table = |table| rows.iter().cloned().map(move |(place, addition)| (table, place, addition));
        Ok(additions::insert(catalog, commit.table_id(table).into_iter().flat_map(of_table)))
    })
}

/// Leaves out the files that were written for a prepared table, and so are the lake's own.
fn users_files(lake: &Lake, files: Vec<(Unrecorded, Option<String>)>) -> impl Iterator<Item = Unrecorded> {
    files
        .into_iter()
        .filter(|(file, folder)| !lake.is_in_prepared_folder(&file.path, folder.as_deref()))
        .map(|(file, _)| file)
}

/// With the paths that the lake itself would give the file.
fn place_of(lake: &Lake, identity: &str) -> (Place, Vec<String>) {
    let (path, own_spellings) = (lake.stored_path(identity), lake.own_spellings(identity));
    (
        Place { file_name: paths::file_name(&path).to_owned(), in_data_path: !own_spellings.is_empty(), path },
        own_spellings,
    )
}

/// Records the files of one call, and refuses the commit if another transaction or cleanup added or removed one of them
/// first.
pub struct NewAdditions {
    pub table: TableId,
    table_name: String,
    /// The catalog's clock when the transaction began.
    began: i64,
    /// The rows that the call found.
    seen: HashMap<String, Addition>,
    files: Vec<NewAddition>,
}

struct NewAddition {
    id: FileId,
    identity: String,
    place: Place,
    own_spellings: Vec<String>,
    /// Until the commit, its rows can only be in the file itself or in files without explicit ids.
    addition: Addition,
}

impl NewAdditions {
    pub fn new(table: TableId, table_name: &str, began: i64, known: &Known) -> Self {
        Self { table, table_name: table_name.to_owned(), began, seen: known.stored.clone(), files: Vec::new() }
    }

    pub fn push(&mut self, lake: &Lake, id: FileId, identity: &str, Fingerprint { size, tail_checksum }: Fingerprint) {
        let ((place, own_spellings), addition) =
            (place_of(lake, identity), Addition { size, tail_checksum, row_id_end: 0 });
        self.files.push(NewAddition { id, identity: identity.to_owned(), place, own_spellings, addition });
    }

    /// By identity.
    pub fn additions(&self) -> impl Iterator<Item = (String, Addition)> {
        self.files.iter().map(|file| (file.identity.clone(), file.addition))
    }

    fn places(&self) -> Vec<String> {
        self.files.iter().map(|file| file.place.path.clone()).collect()
    }

    fn writes(&self, catalog: Catalog, table: TableId, commit: &CommitContext) -> Query<()> {
        // A file that lost all its rows in this transaction is not registered, and is still recorded.
        let with_rows = self.files.iter().filter(|file| commit.file_id(file.id).is_some());
        additions::delete(catalog, table, self.places())
            .then(additions::note_folder(catalog))
            .then(additions::insert(catalog, self.files.iter().map(|file| (table, file.place.clone(), file.addition))))
            .then(additions::note_rows(catalog, table, with_rows.map(|file| file.place.path.clone()).collect()))
    }
}

impl CommitHook for NewAdditions {
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
        let own = self.files.iter().flat_map(|file| &file.own_spellings).cloned().collect();
        let reads = (
            additions::at_places(catalog, self.table, self.places()),
            removals::waiting_or_removed(catalog, own, self.began),
        );
        reads.into_query().map(|(stored, queued)| {
            hook_writes(move |catalog, commit| {
                let Some(table) = commit.table_id(self.table) else { return Ok(Query::ready(())) };
                if let Some((place, _)) =
                    stored.iter().find(|(place, addition)| self.seen.get(*place) != Some(addition))
                {
                    bail!(
                        Conflict,
                        "conflict on table \"{}\": another transaction added {place} first; run the transaction again, \
                         which will skip that file",
                        self.table_name
                    );
                }
                queued.map_or_else(|| Ok(self.writes(catalog, table, commit)), |path| Err(queued_for_removal(&path)))
            })
        })
    }
}
