//! Finding what holds the values that a purge is to destroy, besides the tables' own history.
//!
//! A file of that history is tainted if it has a value that its table no longer shows. Whatever holds only other files,
//! such as the inputs of an ordinary compaction, does not stand in the way, and keeps them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::Target;
use super::relatives::Verdict;
use crate::bail;
use crate::catalog::maintenance::erasure::{self, Sharer};
use crate::catalog::maintenance::expiry::ExpiredFile;
use crate::catalog::pins::{Pin, PinKind};
use crate::catalog::{Batch, Catalog, Query, additions, branches, definitions};
use crate::derived::materialized::CONSUMER_PREFIX;
use crate::engine::Attached;
use crate::engine::sql::literal;
use crate::error::Result;
use crate::format::{FileId, Predicate, TableDef, TableId};
use crate::lake::{Difference, ScanFile, urls};

/// The catalog's part of the answer for one table.
#[derive(PartialEq)]
struct Claims {
    pins: Vec<(FileId, Pin)>,
    sharers: Vec<(FileId, Sharer)>,
    consumers: Vec<String>,
}

impl Claims {
    fn query(catalog: Catalog, table: TableId) -> Query<Self> {
        let reads = (
            erasure::pins(catalog, table),
            erasure::sharers(catalog, table),
            erasure::consumers_behind(catalog, table),
        );
        reads.into_query().map(|(pins, sharers, consumers)| Self { pins, sharers, consumers })
    }

    /// Whether it has nothing that `earlier` lacks.
    fn is_within(&self, earlier: &Self) -> bool {
        let pins: HashSet<_> = earlier.pins.iter().map(|(file, pin)| (file, &pin.name, pin.created_at)).collect();
        let sharers: BTreeSet<_> = earlier.sharers.iter().collect();
        self.pins.iter().all(|(file, pin)| pins.contains(&(file, &pin.name, pin.created_at)))
            && self.sharers.iter().all(|sharer| sharers.contains(sharer))
            && self.consumers.iter().all(|consumer| earlier.consumers.contains(consumer))
    }
}

#[derive(Default)]
pub(super) struct Holders {
    /// Each with the way out.
    pub obstacles: BTreeSet<String>,
    /// The locations of the exports that must go.
    pub exports: BTreeSet<String>,
    claims: Vec<(TableId, Claims)>,
}

pub(super) struct Search<'a> {
    pub lake: &'a Attached,
    pub targets: &'a [Target],
    /// The files of each target that the purge destroys.
    pub doomed: HashMap<TableId, Vec<ExpiredFile>>,
    found: Holders,
}

impl Holders {
    pub fn find(lake: &Attached, targets: &[Target]) -> Result<Self> {
        let catalog = lake.lake().catalog();
        let doomed = catalog.read(Vec::from_iter(targets.iter().map(|target| erasure::doomed(catalog, target.id))))?;
        let doomed = targets.iter().map(|target| target.id).zip(doomed).collect();
        let mut search = Search { lake, targets, doomed, found: Self::default() };
        targets.iter().try_for_each(|target| search.look_at(target)).map(|()| search.found)
    }

    /// Fails if anything has come to hold a doomed file since.
    pub fn unchanged(self, catalog: Catalog) -> Query<()> {
        let check = |(table, earlier): (TableId, Claims)| {
            Claims::query(catalog, table).try_map(move |now| {
                if !now.is_within(&earlier) {
                    bail!(Conflict, "a tag, branch, clone, export or consumer has come to need the history meanwhile");
                }
                Ok(())
            })
        };
        self.claims.into_iter().map(check).collect()
    }
}

impl Search<'_> {
    fn look_at(&mut self, target: &Target) -> Result<()> {
        let (lake, name) = (self.lake.lake(), literal(&self.lake.name));
        let catalog = lake.catalog();
        let (claims, expired) =
            catalog.read((Claims::query(catalog, target.id), additions::expired(catalog, target.id)))?;
        let is_users = |file: &&ExpiredFile| {
            file.is_external && !lake.is_in_prepared_folder(&file.path, file.prepared_folder.as_deref())
        };
        let (mut added, mut gone) = (BTreeMap::new(), HashSet::new());
        for file in self.doomed[&target.id].iter().filter(is_users) {
            match self.exists(&file.path)? {
                true => drop(added.insert(file.id, file.path.clone())),
                false => drop(gone.insert(file.id)),
            }
        }
        let held = claims.pins.iter().map(|(file, _)| *file).chain(claims.sharers.iter().map(|(file, _)| *file));
        let held: BTreeSet<_> = held.chain(added.keys().copied()).filter(|file| !gone.contains(file)).collect();
        let tainted = self.tainted(target, held)?;

        let mut obstacles = Vec::new();
        for (_, pin) in claims.pins.iter().filter(|(file, _)| tainted.contains(file)) {
            let (kind, quoted) = (pin.kind.name(), literal(&pin.name));
            match pin.kind {
                PinKind::Export => drop(self.found.exports.insert(lake.absolute_path(&pin.name))),
                _ => obstacles.push(format!("the {kind} {quoted}: drop it with hog_drop_{kind}({name}, {quoted})")),
            }
        }
        let (in_lake, on_branches): (Vec<_>, Vec<_>) = claims
            .sharers
            .iter()
            .filter(|(file, _)| tainted.contains(file))
            .partition(|(_, it)| it.catalog == catalog.id());
        let paths: HashMap<_, _> = self.doomed[&target.id].iter().map(|file| (file.id, &file.path)).collect();
        let going: HashSet<_> =
            self.doomed.iter().flat_map(|(table, files)| files.iter().map(|file| (*table, &file.path))).collect();
        let goes_too = |file, table| paths.get(file).is_some_and(|path| going.contains(&(table, *path)));
        let relatives = in_lake.iter().filter(|(file, it)| !goes_too(file, it.table)).map(|(_, it)| it.table).collect();
        for (table, verdict) in self.relatives_with_values(target, relatives)? {
            obstacles.push(self.describe_relative(target, table, verdict)?);
        }
        obstacles.extend(self.branches_with_rows(target, on_branches.iter().map(|(_, it)| *it).collect())?);
        for consumer in &claims.consumers {
            obstacles.push(match consumer.strip_prefix(CONSUMER_PREFIX).and_then(|label| label.rsplit_once(':')) {
                Some((view, _)) => format!("the materialized view {view} is behind \"{}\": refresh or drop it", target.name),
                None => format!(
                    "the consumer {0} has yet to read changes of \"{1}\": let it catch up, or drop it with hog_drop_consumer({name}, {0})",
                    literal(consumer),
                    target.name
                ),
            });
        }
        let shown = |path: &str| urls::redact(&lake.absolute_path(path));
        const WAY_OUT: &str =
            "the table no longer reads it, and hoglake never removes an added file, so remove it yourself";
        let tainted_files = added.iter().filter(|(id, _)| tainted.contains(id));
        obstacles.extend(tainted_files.map(|(_, path)| format!("the added file {}: {WAY_OUT}", shown(path))));
        for place in &expired {
            let obstacle = || format!("the added file {}, which is too old to be compared: {WAY_OUT}", shown(place));
            obstacles.extend(self.exists(place)?.then(obstacle));
        }
        self.found.obstacles.extend(obstacles);
        self.found.claims.push((target.id, claims));
        Ok(())
    }

    fn exists(&self, stored: &str) -> Result<bool> {
        Ok(self.lake.lake().storage().size(&self.lake.lake().absolute_path(stored))?.is_some())
    }

    pub fn present(&self, target: &Target) -> Result<Option<(Arc<TableDef>, Vec<ScanFile>)>> {
        let Some(def) = self.lake.txn.table_by_id(target.id, None)? else { return Ok(None) };
        Ok(Some((def.clone(), self.lake.txn.scan(&def, None)?.files(&Predicate::True)?)))
    }

    /// Those of `files` that have a value which the table no longer shows.
    fn tainted(&self, target: &Target, files: BTreeSet<FileId>) -> Result<HashSet<FileId>> {
        let Some((def, present)) = self.present(target)?.filter(|_| !files.is_empty()) else {
            return Ok(files.into_iter().collect());
        };
        let (lake, fields) = (self.lake.lake(), Vec::from_iter(def.fields().map(|field| field.id)));
        let mut tainted = lake.read(erasure::with_dropped_columns(lake.catalog(), def.id, &fields))?;
        let whole = self.lake.txn.listings().whole_files(&def, &Vec::from_iter(files))?;
        tainted.extend(Difference::between(lake, &def, whole, present)?.removed().iter().map(|file| file.id));
        Ok(tainted)
    }

    fn describe_relative(&self, target: &Target, table: TableId, verdict: Verdict) -> Result<String> {
        let (lake, txn) = (self.lake.lake(), &self.lake.txn);
        let (schema, name, way_out) = match txn.table_by_id(table, None)? {
            Some(def) => {
                let schema = txn.namespace_by_id(def.namespace, None)?.map(|schema| schema.name).unwrap_or_default();
                let way_out = match verdict {
                    Verdict::Holds => "delete or overwrite the values there too, or drop it, and",
                    Verdict::MayHold => "make sure that it lacks the values to erase, and",
                };
                (schema, def.name.clone(), way_out)
            }
            None => {
                let dropped =
                    lake.read(erasure::dropped_tables(lake.catalog()))?.into_iter().rfind(|it| it.id == table);
                let Some(dropped) = dropped else {
                    return Ok("a dropped clone whose history has expired: run hog_expire".to_owned());
                };
                (dropped.schema, dropped.name, "it has been dropped, so just")
            }
        };
        let named = self
            .targets
            .iter()
            .filter(|it| it.id == target.id)
            .map(|it| (&it.schema, &it.name))
            .chain([(&schema, &name)]);
        let list = Vec::from_iter(named.map(|(schema, name)| literal(&format!("{}.{schema}.{name}", self.lake.name))))
            .join(", ");
        Ok(format!(
            "the table {schema}.{name}, which shares rows with \"{}\" by a clone: {way_out} call hog_purge([{list}])",
            target.name
        ))
    }

    /// A branch that has written the table may have the rows in files of its own, so it is not looked into.
    fn branches_with_rows(&self, target: &Target, sharers: BTreeSet<Sharer>) -> Result<Vec<String>> {
        let (catalog, mut found) = (self.lake.lake().catalog(), Vec::new());
        for (branch, identity) in catalog.read(branches::all(catalog))? {
            let (Some(name), own) = (branch.name.as_deref().map(literal), catalog.relative(identity.id())) else {
                continue;
            };
            let (ids, inherited) = catalog
                .read((definitions::ids_of(own, &[target.uuid]), branches::inherited(own, Some(&[target.id]))))?;
            let has_written = !ids.is_empty() && inherited.is_empty() && !self.doomed[&target.id].is_empty();
            if has_written || sharers.iter().any(|sharer| sharer.catalog == own.id()) {
                found.push(format!(
                    "the branch {name}: drop it with hog_drop_branch({}, {name})",
                    literal(&self.lake.name)
                ));
            }
        }
        Ok(found)
    }
}
