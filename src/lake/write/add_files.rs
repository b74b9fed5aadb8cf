//! Registering Parquet files that another program wrote.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use uuid::Uuid;

use super::additions::{NewAdditions, Offer, known_files};
use super::dml::Dml;
use super::sources::{Matcher, Source};
use crate::catalog::additions::Addition;
use crate::catalog::files::StatsState;
use crate::error::{Error, Result};
use crate::format::footer::Tail;
use crate::format::{FieldId, FileId, Predicate, TableDef};
use crate::lake::attach::{marker, service};
use crate::lake::read::{Lake, NewFile, Partition, ScanFile, WrittenFile};
use crate::lake::storage::{Fingerprint, Url, footers, paths, sync_files, urls};
use crate::lake::transaction::{Transaction, check_file_count};
use crate::{bail, error, parallel};

/// The result for one of the paths given to [`Importer::add_files`].
pub enum Offered {
    Added(AddedFile),
    /// The file at this path was already added to the table.
    Skipped(String),
}

/// A file that [`Importer::add_files`] registers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AddedFile {
    /// Provisional; it finds the file in the transaction's scans.
    pub id: FileId,
    pub path: String,
    pub record_count: i64,
    pub size: i64,
    pub partition: Option<Arc<Partition>>,
    pub stats_state: StatsState,
    /// Fields whose constraints the footer cannot prove. The caller reads them, and rolls back to a savepoint if they
    /// fail.
    pub unproven: Vec<FieldId>,
    /// See [`Footer::kind`].
    pub kind: u64,
}

/// A file that has been inspected. Whether it fits the table matters only if it was not added before.
struct Candidate<'a> {
    given: &'a str,
    path: String,
    identity: String,
    /// The paths under which a file row could refer to it.
    spellings: Vec<String>,
    /// `None` if there is no such file.
    fingerprint: Option<Fingerprint>,
    examined: Result<(NewFile, AddedFile)>,
}

/// How to add files.
#[derive(Clone, Copy)]
pub struct Adding<'a> {
    pub source: Source<'a>,
    /// The files are still checked, and their statistics are left to hydration.
    pub defer_stats: bool,
    /// Takes the share of the footers that have been read.
    pub progress: &'a (dyn Fn(f64) + Sync),
}

impl Adding<'_> {
    /// For files that hold all their values themselves.
    pub const PLAIN: Self = Self { source: Source::Plain, defer_stats: false, progress: &|_| () };
}

/// Adds files that another program wrote to the tables of a transaction.
pub struct Importer<'a> {
    pub(in crate::lake) txn: &'a Transaction,
}

impl Importer<'_> {
    /// Appends to `table`, in list order, those of `files` that were never added to it, atomically. They stay where
    /// they are, even on rollback.
    pub fn add_files(&self, table: &Arc<TableDef>, files: &[String], how: Adding) -> Result<Vec<Offered>> {
        let (lake, candidates) = (&self.txn.lake, self.candidates(table, files, how)?);
        let offers = candidates.iter().map(|file| Offer {
            identity: &file.identity,
            size: file.fingerprint.map(|found| found.size),
            spellings: &file.spellings,
        });
        refuse_files_of_other_lakes(lake, table, &candidates)?;
        let mut known = known_files(lake, table, &offers.collect::<Vec<_>>())?;
        let mut record = NewAdditions::new(table.id, &table.name, self.txn.head()?.read_at, &known);
        let change = self.txn.change_of(table.id);
        if change.as_ref().is_some_and(|change| change.truncated) {
            // A TRUNCATE and a call in one transaction are a reload. The lake's own files are still not added.
            let had = std::mem::take(&mut known.added);
            for spelling in candidates.iter().filter(|it| had.contains_key(&it.identity)).flat_map(|it| &it.spellings) {
                known.registered.remove(spelling);
            }
        }
        for earlier in self.txn.hooks::<NewAdditions>().iter().filter(|earlier| earlier.table == table.id) {
            known.added.extend(earlier.additions());
        }
        known
            .registered
            .extend(change.iter().flat_map(|change| change.new_files()).map(|new| (new.file.path.clone(), false)));

        let (mut offered, mut described, mut listed, mut live) = (Vec::new(), Vec::new(), HashSet::new(), None);
        for Candidate { given, path, identity, spellings, fingerprint, examined } in candidates {
            let is_new = match (known.added.get(&identity), fingerprint) {
                _ if !listed.insert(identity.clone()) => false,
                (Some(had), Some(found))
                    if !Fingerprint { size: had.size, tail_checksum: had.tail_checksum }.admits(found) =>
                {
                    let live = match &live {
                        Some(live) => live,
                        None => {
                            live.insert(LiveRows::of(&self.txn.scan(table, None)?.stored().files(&Predicate::True)?))
                        }
                    };
                    if live.may_come_from(&identity, had) {
                        return Err(overwritten().context(refusal(given, table)));
                    }
                    true
                }
                (Some(_), _) => false,
                (None, Some(_)) if spellings.iter().any(|spelling| known.registered.get(spelling) == Some(&true)) => {
                    bail!(
                        InvalidInput,
                        "{}: it was dropped by hog_drop_files, and cleanup will remove it; move it to another path \
                         and add that",
                        refusal(given, table)
                    )
                }
                (None, _) => !spellings.iter().any(|spelling| known.registered.contains_key(spelling)),
            };
            if !is_new {
                offered.push(Offered::Skipped(path));
                continue;
            }
            let (new, added) = examined?;
            if let Some(fingerprint) = fingerprint {
                record.push(lake, added.id, &identity, fingerprint);
            }
            described.push(new);
            offered.push(Offered::Added(added));
        }
        if !described.is_empty() {
            self.append_foreign(table, described)?;
            self.txn.add_hook(Arc::new(record))?;
        }
        Ok(offered)
    }

    /// Appends the files that were written for a prepared table. They become the lake's own.
    pub(in crate::lake) fn add_uploaded_files(
        &self,
        table: &Arc<TableDef>,
        files: &[String],
    ) -> Result<Vec<AddedFile>> {
        let examined = self.candidates(table, files, Adding::PLAIN)?.into_iter().map(|file| file.examined);
        let (described, added) = examined.collect::<Result<(Vec<_>, Vec<_>)>>()?;
        self.append_foreign(table, described)?;
        Ok(added)
    }

    fn append_foreign(&self, table: &TableDef, files: Vec<NewFile>) -> Result<()> {
        let paths: Vec<_> = files.iter().map(|new| self.txn.lake.absolute_path(&new.file.path)).collect();
        // Files on a read-only mount cannot be synced, and need not be.
        let _ = sync_files(paths.iter().map(String::as_str));
        Dml { txn: self.txn }.append_described(table.id, files)
    }

    fn candidates<'a>(&self, table: &Arc<TableDef>, files: &'a [String], how: Adding) -> Result<Vec<Candidate<'a>>> {
        let lake = &self.txn.lake;
        lake.ensure_writable()?;
        let earlier: usize = self.txn.peek(|pending| pending.tables.values().map(|change| change.appended.len()).sum());
        check_file_count(earlier + files.len())?;
        let (matcher, done) = (Matcher::new(table, how.source)?, AtomicUsize::new(0));
        let candidate = |given: &'a String| {
            urls::refuse_credentials(given)?;
            let (path, identity) = (path_to_register(lake, given)?, paths::identity(given));
            let tail =
                footers::read_tail(&**lake.storage(), &path).map_err(|cause| cause.context(refusal(given, table)))?;
            let fingerprint = tail.as_ref().map(|(size, tail)| Fingerprint::of(*size, &Tail(tail)));
            let examined = tail
                .ok_or_else(footers::no_such_file)
                .and_then(|(size, tail)| {
                    self.examine(table, (given, &path), (size, &Tail(&tail)), &matcher, how.defer_stats)
                })
                .map_err(|cause| cause.context(refusal(given, table)));
            let mut spellings = lake.own_spellings(&identity);
            spellings.push(lake.stored_path(&path));
            (how.progress)((done.fetch_add(1, Relaxed) + 1) as f64 / files.len() as f64);
            Ok(Candidate { given, path, identity, spellings, fingerprint, examined })
        };
        let has_remote = files.iter().find(|given| !paths::is_local(given));
        parallel::map(files, has_remote.map_or(1, |path| lake.storage().width(path)), candidate)
    }

    fn examine(
        &self,
        table: &Arc<TableDef>,
        (given, path): (&str, &str),
        (size, tail): (u64, &Tail),
        matcher: &Matcher,
        defer_stats: bool,
    ) -> Result<(NewFile, AddedFile)> {
        let lake = &self.txn.lake;
        if lake.beside_service() {
            service::check_added_path(lake.data_path(), path)?;
        }
        let (footer, footer_size) = (tail.footer()?, tail.footer_size()?);
        let (matched, schema) = matcher.check(&footer, [given, path])?;
        if lake.beside_service() {
            service::check_added_columns(table, &matched.needs_normalizing, schema.as_deref())?;
        }
        let written = WrittenFile {
            path: path.to_owned(),
            record_count: footer.row_count,
            size: size.cast_signed(),
            footer_size: Some(footer_size.into()),
            split_offsets: footer.split_offsets(size),
            stats: if defer_stats { Vec::new() } else { matched.stats },
            partition: matched.partition,
            ..WrittenFile::default()
        };
        let mut new = Dml { txn: self.txn }.describe(table, written)?;
        new.missing_field_ids = matched.missing_field_ids;
        let file = Arc::make_mut(&mut new.file);
        file.foreign = true;
        file.tail_checksum = Some(tail.checksum());
        file.schema = schema;
        if defer_stats {
            file.stats_state = StatsState::Pending;
        }
        let added = AddedFile {
            id: file.id,
            path: path.to_owned(),
            record_count: file.record_count,
            size: file.size,
            partition: file.partition.clone(),
            stats_state: file.stats_state,
            unproven: matched.unproven,
            kind: footer.kind(),
        };
        Ok((new, added))
    }
}

/// Where the rows of a table are.
struct LiveRows {
    /// The identities of the added files that still have rows.
    added: HashSet<String>,
    /// No row that has been compacted or updated has a lower id.
    first_moved: i64,
}

impl LiveRows {
    fn of(files: &[ScanFile]) -> Self {
        let with_rows = || files.iter().filter(|file| file.row_count() > 0);
        let moved = with_rows().filter(|file| file.explicit_row_ids).map(|file| file.row_id_start);
        Self {
            added: with_rows().filter(|file| file.foreign).map(|file| paths::identity(&file.path)).collect(),
            first_moved: moved.min().unwrap_or(i64::MAX),
        }
    }

    fn may_come_from(&self, identity: &str, addition: &Addition) -> bool {
        self.added.contains(identity) || self.first_moved < addition.row_id_end
    }
}

fn refusal(given: &str, table: &TableDef) -> String {
    format!("cannot add {given} to table \"{}\"", table.name)
}

/// Another lake's cleanup would not know that this one needs the file. A lake's files are `data/.../<uuid>.parquet`.
fn refuse_files_of_other_lakes(lake: &Lake, table: &TableDef, files: &[Candidate]) -> Result<()> {
    let mut checked = HashSet::from([paths::identity(lake.data_path())]);
    for Candidate { given, identity, .. } in files {
        if paths::file_name(identity).strip_suffix(".parquet").is_none_or(|stem| Uuid::parse_str(stem).is_err()) {
            continue;
        }
        for root in identity.match_indices("/data").map(|(end, _)| &identity[..end]) {
            if checked.insert(root.to_owned()) && matches!(lake.storage().size(&marker::path_in(root)), Ok(Some(_))) {
                bail!(
                    InvalidInput,
                    "{}: it belongs to the lake in {root}, whose cleanup may remove it; copy the file first, or use \
                     INSERT ... SELECT",
                    refusal(given, table)
                );
            }
        }
    }
    Ok(())
}

fn overwritten() -> Error {
    error!(
        InvalidInput,
        "it has been overwritten since it was added, and the table may still have its earlier rows; restore the \
         earlier file, and add the new one under another name"
    )
}

/// A local path is normalized. A URL stays as it is, since its key and its query may be significant, and a secret may
/// be scoped to its scheme. But inside the data path it gets the data path's scheme, by which other programs know it.
fn path_to_register(lake: &Lake, given: &str) -> Result<String> {
    let Some(url) = Url::parse(given) else { return paths::normalize(given) };
    let is_inside = paths::below(&paths::identity(lake.data_path()), &paths::identity(given)).is_some();
    Ok(match Url::parse(lake.data_path()).filter(|_| is_inside) {
        Some(own) => given.replacen(url.scheme, own.scheme, 1),
        None => given.to_owned(),
    })
}
