//! The record of the files that users have added, in `hoglake_addition`.
//!
//! It outlives the files' own rows. It keeps a table from taking a file twice, and cleanup from removing one, however
//! the path is spelled. Earlier builds do not write it, so their files are entered before it is relied on.

use std::collections::{HashMap, HashSet};

use super::query::{Fetch, sql};
use super::{CommitContext, CommitHook, Lake, is_provisional, paths};
use crate::catalog::Runner;
use crate::error::Result;
use crate::format::footer::Tail;
use crate::format::{FileId, TableId};
use crate::store::{Cell, Lock, Row, Rows, Statement};
use crate::{bail, cells};

const TABLE: &str = "hoglake_addition";
const COLUMNS: [&str; 8] =
    ["catalog_id", "table_id", "place", "file_name", "in_data_path", "size_bytes", "tail_checksum", "row_id_end"];

/// How many files of earlier builds are entered under one hold of the commit lock.
const BATCH: i64 = 2000;

/// What tells a file from another one under the same path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Fingerprint {
    pub size: i64,
    /// `None` if an earlier build added the file.
    pub tail_checksum: Option<u32>,
}

impl Fingerprint {
    pub fn of(size: u64, tail: &Tail) -> Self {
        Self { size: size.cast_signed(), tail_checksum: Some(tail.checksum()) }
    }

    pub fn admits(self, found: Self) -> bool {
        self.size == found.size && self.tail_checksum.is_none_or(|checksum| Some(checksum) == found.tail_checksum)
    }
}

/// A file that a table has had.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Addition {
    pub fingerprint: Fingerprint,
    /// Its rows got ids below this one.
    pub row_id_end: i64,
}

impl Addition {
    /// From the columns `place, size_bytes, tail_checksum, row_id_end`.
    fn read(row: &Row) -> Result<(String, Self)> {
        let fingerprint = Fingerprint { size: row.get(1)?, tail_checksum: row.get(2)? };
        Ok((row.get(0)?, Self { fingerprint, row_id_end: row.get(3)? }))
    }
}

/// What the catalog knows of the files that are offered to a table.
#[derive(Default)]
pub(super) struct Known {
    /// By [`paths::identity`].
    pub added: HashMap<String, Addition>,
    /// The same rows by their stored place, which a symbolic link may since have replaced.
    stored: HashMap<String, Addition>,
    /// The stored paths of those that are in the table's file rows.
    pub registered: HashSet<String>,
    /// Those of `registered` that `hog_drop_files` took out.
    pub lost: HashSet<String>,
}

/// A file to look up.
pub(super) struct Offer<'a> {
    pub identity: &'a str,
    pub size: Option<i64>,
    /// What a file row could call it.
    pub spellings: &'a [String],
}

impl Lake {
    /// Takes one round trip, unless an earlier build has added files.
    pub(super) fn known_files(&self, table: TableId, offers: &[Offer]) -> Result<Known> {
        if is_provisional(table.0) {
            return Ok(Known::default());
        }
        let names: HashSet<_> = offers.iter().map(|offer| paths::file_name(offer.identity).to_owned()).collect();
        // `+ 0` steers both planners to the indexes on names and paths.
        let statements = [
            self.unrecorded(1),
            sql!(
                "SELECT place, size_bytes, tail_checksum, row_id_end FROM hoglake_addition
                 WHERE catalog_id = $1 AND table_id + 0 = $2 AND file_name {in $3}
                 AND (place {in $4} OR size_bytes {in $5})",
                self.catalog_id(),
                table.0,
                Vec::from_iter(names),
                offers.iter().map(|offer| self.stored_path(offer.identity)).collect::<Vec<_>>(),
                offers.iter().filter_map(|offer| offer.size).collect::<Vec<_>>()
            ),
            sql!(
                "SELECT path, EXISTS (SELECT 1 FROM hoglake_lost_file l WHERE l.catalog_id = $1 AND l.data_file_id = f.data_file_id)
                 FROM hog_data_file f WHERE catalog_id = $1 AND table_id + 0 = $2 AND path {in $3}",
                self.catalog_id(),
                table.0,
                offers.iter().flat_map(|offer| offer.spellings).cloned().collect::<Vec<_>>()
            ),
        ];
        let mut results = self.store().fetch(&statements)?;
        if !results.take()?.is_empty() {
            self.record_earlier_additions()?;
            results = self.store().fetch(&statements[1..])?;
        }
        let stored: HashMap<_, _> = results.take()?.iter().map(Addition::read).collect::<Result<_>>()?;
        let mut by_age: Vec<_> = stored.iter().collect();
        by_age.sort_by_key(|(_, addition)| addition.row_id_end);
        let added = by_age.into_iter().map(|(place, it)| (paths::identity(&self.absolute_path(place)), *it)).collect();
        let registered =
            results.take()?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<Vec<_>>>()?;
        let lost = registered.iter().filter(|(_, is_lost)| *is_lost).map(|(path, _)| String::clone(path)).collect();
        Ok(Known { added, stored, lost, registered: registered.into_iter().map(|(path, _)| path).collect() })
    }

    /// The stored paths under which the lake itself would know the added files that have one of these names.
    pub(crate) fn added_in_data_path(&self, reader: &mut dyn Runner, names: Vec<String>) -> Result<Vec<String>> {
        if !self.has_extensions() {
            return Ok(Vec::new());
        }
        let mut statements = vec![self.unrecorded(i64::MAX)];
        statements.extend(self.store().has_table(TABLE).then(|| {
            let text =
                "SELECT place FROM hoglake_addition WHERE catalog_id = $1 AND file_name {in $2} AND in_data_path";
            sql!(text, self.catalog_id(), names)
        }));
        let mut results = reader.fetch(&statements)?;
        let mut places = Vec::new();
        for row in &results.take()? {
            places.extend(self.users_path(row)?);
        }
        places.extend(results.take_if(statements.len() > 1)?.column::<String>(0)?);
        Ok(places.iter().flat_map(|place| self.own_spellings(&paths::identity(&self.absolute_path(place)))).collect())
    }

    /// Enters the files that earlier builds have added. Without any, it costs one read.
    pub(crate) fn record_earlier_additions(&self) -> Result<()> {
        self.ensure_writable()?;
        loop {
            let (rows, mut entries) = (self.store().query(self.unrecorded(BATCH))?, Vec::new());
            if rows.is_empty() {
                return Ok(());
            }
            for row in &rows {
                if let Some(path) = self.users_path(row)? {
                    let fingerprint = Fingerprint { size: row.get(4)?, tail_checksum: None };
                    let entry = Entry::new(self, &paths::identity(&self.absolute_path(&path)), fingerprint);
                    entries.push(entry.row(self.catalog_id(), TableId(row.get(3)?), row.get(5)?));
                }
            }
            let mut tx = self.store().begin(&[Lock::commit(self.catalog_id())]);
            self.head_for_writing(&mut tx)?;
            let mark = "UPDATE hoglake_added_file SET recorded = TRUE WHERE catalog_id = $1 AND data_file_id {in $2}";
            tx.commit(&[
                Statement::insert(TABLE, &COLUMNS, entries).suffix("ON CONFLICT DO NOTHING"),
                sql!(mark, self.catalog_id(), rows.column::<i64>(0)?),
            ])?
            .into_result()?;
        }
    }

    /// The newest come first, and so win if one path was added twice.
    fn unrecorded(&self, limit: i64) -> Statement {
        let text = format!(
            "SELECT a.data_file_id, f.path,
                (SELECT c.write_path FROM hog_table t
                 JOIN hog_table_creation c ON c.catalog_id = $1 AND c.table_uuid = t.table_uuid
                 WHERE t.catalog_id = $1 AND t.table_id = f.table_id),
                f.table_id, f.file_size_bytes, f.row_id_start + f.record_count
             FROM hoglake_added_file a CROSS JOIN hog_data_file f
             WHERE a.catalog_id = $1 AND f.catalog_id = $1 AND f.data_file_id = a.data_file_id {}
             ORDER BY a.data_file_id DESC LIMIT $2",
            if self.store().has_table(TABLE) { "AND NOT a.recorded" } else { "" }
        );
        sql!(text, self.catalog_id(), limit)
    }

    /// The path in a row of [`Self::unrecorded`], unless the file was written for a prepared table and is the lake's.
    fn users_path(&self, row: &Row) -> Result<Option<String>> {
        let path: String = row.get(1)?;
        let holds = |folder: String| paths::below(&self.absolute_path(&folder), &self.absolute_path(&path)).is_some();
        Ok((!row.get::<Option<String>>(2)?.is_some_and(holds)).then_some(path))
    }
}

/// A row of `hoglake_addition`, but for its table and its row ids.
struct Entry {
    place: String,
    fingerprint: Fingerprint,
    /// See [`Lake::own_spellings`].
    own_spellings: Vec<String>,
}

impl Entry {
    fn new(lake: &Lake, identity: &str, fingerprint: Fingerprint) -> Self {
        Self { place: lake.stored_path(identity), fingerprint, own_spellings: lake.own_spellings(identity) }
    }

    fn row(&self, catalog: i64, table: TableId, row_id_end: i64) -> Vec<Cell> {
        let Fingerprint { size, tail_checksum } = self.fingerprint;
        let (name, in_data_path) = (paths::file_name(&self.place), !self.own_spellings.is_empty());
        cells![catalog, table.0, self.place.as_str(), name, in_data_path, size, tail_checksum, row_id_end]
    }
}

/// Enters the files of one call in the record, and refuses the commit if another adder or cleanup got there first.
pub(super) struct NewAdditions {
    catalog: i64,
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
    entry: Entry,
}

impl NewAdditions {
    pub fn new(lake: &Lake, table: TableId, table_name: &str, began: i64, known: &Known) -> Self {
        let (catalog, table_name) = (lake.catalog_id(), table_name.to_owned());
        Self { catalog, table, table_name, began, seen: known.stored.clone(), files: Vec::new() }
    }

    pub fn push(&mut self, lake: &Lake, id: FileId, identity: &str, fingerprint: Fingerprint) {
        self.files.push(NewAddition {
            id,
            identity: identity.to_owned(),
            entry: Entry::new(lake, identity, fingerprint),
        });
    }

    /// By identity. Until the commit, their rows can only be in the files themselves or in files without explicit ids.
    pub fn additions(&self) -> impl Iterator<Item = (String, Addition)> {
        let addition = |file: &NewAddition| Addition { fingerprint: file.entry.fingerprint, row_id_end: 0 };
        self.files.iter().map(move |file| (file.identity.clone(), addition(file)))
    }

    fn places(&self) -> Vec<String> {
        self.files.iter().map(|file| file.entry.place.clone()).collect()
    }
}

impl CommitHook for NewAdditions {
    fn reads(&self) -> Vec<Statement> {
        let mut statements = vec![sql!(
            "SELECT place, size_bytes, tail_checksum, row_id_end FROM hoglake_addition
             WHERE catalog_id = $1 AND table_id = $2 AND place {in $3}",
            self.catalog,
            self.table.0,
            self.places()
        )];
        let own: Vec<_> = self.files.iter().flat_map(|file| &file.entry.own_spellings).cloned().collect();
        statements.extend((!own.is_empty()).then(|| {
            sql!(
                "SELECT path FROM hog_file_removal WHERE catalog_id = $1 AND path {in $2}
                 AND (drained_at IS NULL OR drained_outcome = 'deleted' AND drained_at >= $3)",
                self.catalog,
                own,
                Cell::Time(self.began)
            )
        }));
        statements
    }

    fn writes(&self, read: &[Rows], commit: &CommitContext) -> Result<Vec<Statement>> {
        let Some(table) = commit.table_id(self.table) else { return Ok(Vec::new()) };
        for row in read.first().into_iter().flatten() {
            let (place, addition) = Addition::read(row)?;
            if self.seen.get(&place) != Some(&addition) {
                bail!(
                    Conflict,
                    "conflict on table \"{}\": another transaction added {place} first; run the transaction again, \
                     which will skip that file",
                    self.table_name
                );
            }
        }
        if let Some(row) = read.get(1).and_then(|queued| queued.first()) {
            let path: String = row.get(0)?;
            bail!(
                InvalidInput,
                "cannot register {path}: it is queued for removal; copy it to another path and add that"
            );
        }
        // A file that lost all its rows in this transaction is not registered, and is remembered all the same.
        let has_rows = |file: &&NewAddition| commit.file_id(file.id).is_some();
        let with_rows: Vec<_> = self.files.iter().filter(has_rows).map(|file| file.entry.place.clone()).collect();
        Ok(vec![
            sql!(
                "DELETE FROM hoglake_addition WHERE catalog_id = $1 AND table_id = $2 AND place {in $3}",
                self.catalog,
                table.0,
                self.places()
            ),
            Statement::insert(TABLE, &COLUMNS, self.files.iter().map(|file| file.entry.row(self.catalog, table, 0))),
            sql!(
                "UPDATE hoglake_addition
                 SET row_id_end = (SELECT next_row_id FROM hog_table_stats WHERE catalog_id = $1 AND table_id = $2)
                 WHERE catalog_id = $1 AND table_id = $2 AND place {in $3}",
                self.catalog,
                table.0,
                with_rows
            ),
        ])
    }
}

/// Notes that none of the rows that were added from these files is left, so that other files may take their paths.
pub(super) fn forget_rows(lake: &Lake, table: TableId, identities: &[String]) -> Statement {
    sql!(
        "UPDATE hoglake_addition SET row_id_end = 0 WHERE catalog_id = $1 AND table_id = $2 AND place {in $3}",
        lake.catalog_id(),
        table.0,
        identities.iter().map(|identity| lake.stored_path(identity)).collect::<Vec<_>>()
    )
}
