//! Checking under the commit lock that the rows which a commit copies are still there. While they are, nothing removes
//! their files.

use std::collections::{BTreeMap, HashMap};

use crate::catalog::files::{self, FileKind};
use crate::catalog::{Batch, Catalog, CatalogId, Query, definitions};
use crate::format::FileId;
use crate::lake::read::TableChange;
use crate::lake::transaction::{Pending, conflict};

/// The sizes of the deletion vectors that shared files come with. A flush changes them.
pub type VectorSizes = HashMap<(CatalogId, FileId), i64>;

pub fn check(catalog: Catalog, pending: &Pending) -> Query<VectorSizes> {
    let replayed = pending.tables.values().filter(|change| change.replays.is_some());
    let checks = replayed.flat_map(|change| of_table(catalog, change));
    Vec::from_iter(checks).into_query().map(|sizes| sizes.into_iter().flatten().collect())
}

fn of_table(catalog: Catalog, change: &TableChange) -> Vec<Query<VectorSizes>> {
    let mut origins = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for new in &change.appended {
        let Some((home, id)) = new.origin else { continue };
        let (files, vectors) = origins.entry(home).or_default();
        files.push(id);
        vectors.extend(new.file.vector_id());
    }
    let of_home = |(home, (files, vectors)): (CatalogId, (Vec<_>, Vec<_>))| {
        let (table, from) = (change.def.clone(), catalog.relative(home));
        let reads = (files::existing(from, FileKind::Data, &files), files::vector_sizes(from, &vectors));
        reads.into_query().try_map(move |(found, sizes)| {
            if files.iter().any(|id| !found.contains(id)) || vectors.iter().any(|id| !sizes.contains_key(id)) {
                return Err(conflict(&table, "the snapshot that its files come from has expired or been purged"));
            }
            Ok(sizes.into_iter().map(|(id, size)| ((home, id), size)).collect())
        })
    };
    let table = change.def.clone();
    let is_still_dropped = change.is_revived().then(|| {
        definitions::creation(catalog, table.id).try_map(move |creation| match creation.dropped {
            Some(_) => Ok(VectorSizes::new()),
            None => Err(conflict(&table, "another transaction restored it")),
        })
    });
    origins.into_iter().map(of_home).chain(is_still_dropped).collect()
}
