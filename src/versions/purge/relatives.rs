//! Finding the tables that cloning has given a purged table's values, maybe in files of their own by now.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::Target;
use super::holders::Search;
use crate::catalog::maintenance::erasure::{self, Lineage};
use crate::error::Result;
use crate::format::{FieldId, TableDef, TableId};
use crate::lake::{Difference, Pairing, ScanFile, Values, count_rows};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Holds,
    /// It has values that the purged table lacks, but these need not be the ones to erase: a clone may have been given
    /// other rows on purpose, and a table may have been dropped. Purging both tables in one call settles it.
    MayHold,
}

/// A table that has the same rows and fields as another under the ids below these.
#[derive(Clone, Copy)]
struct Relative {
    rows_below: i64,
    fields_below: FieldId,
    is_descendant: bool,
}

/// The ancestors of `table`, its descendants, and those of its ancestors.
fn relatives(lineage: &[Lineage], table: TableId) -> BTreeMap<TableId, Relative> {
    let by = |link: &Lineage, is_descendant| Relative {
        rows_below: link.shared_below,
        fields_below: link.fields_below,
        is_descendant,
    };
    let (mut found, mut ancestors) = (BTreeMap::new(), Vec::from_iter(lineage.iter().filter(|it| it.clone == table)));
    // What is said through the nearest ancestor comes last, and so counts.
    ancestors.sort_by_key(|link| link.source);
    for ours in ancestors {
        for theirs in lineage.iter().filter(|it| it.source == ours.source) {
            let (rows_below, fields_below) =
                (ours.shared_below.min(theirs.shared_below), ours.fields_below.min(theirs.fields_below));
            found.insert(theirs.clone, Relative { rows_below, fields_below, is_descendant: false });
        }
        found.insert(ours.source, by(ours, false));
    }
    found.extend(lineage.iter().filter(|it| it.source == table).map(|link| (link.clone, by(link, true))));
    found.remove(&table);
    found
}

/// A live table, and how it differs from the history that is to be destroyed.
struct Losses {
    table: Arc<TableDef>,
    present: Vec<ScanFile>,
    since: Difference,
}

impl Search<'_> {
    /// `sharers` are known to read a file that has such values.
    pub(super) fn relatives_with_values(
        &self,
        target: &Target,
        mut sharers: BTreeSet<TableId>,
    ) -> Result<Vec<(TableId, Verdict)>> {
        let (lake, listings) = (self.lake.lake(), self.lake.txn.listings());
        let relatives = relatives(&lake.read(erasure::lineage(lake.catalog()))?, target.id);
        let doomed = |table| Vec::from_iter(self.doomed.get(&table).into_iter().flatten().map(|file| file.id));
        let mut losses = None;
        if let Some((table, present)) = self.present(target)?.filter(|_| !relatives.is_empty()) {
            let mut history = listings.whole_files(&table, &doomed(table.id))?;
            // An added file may be gone. If it is not, it is listed in its own right.
            history.retain(|file| !file.foreign);
            let since = Difference::between(lake, &table, history, present.clone())?;
            losses = Some(Losses { table, present, since });
        }
        let mut found = Vec::new();
        for (id, relative) in relatives {
            let (mut files, going) =
                (lake.read(erasure::all_files(lake.catalog(), id))?, HashSet::<_>::from_iter(doomed(id)));
            files.retain(|file| !going.contains(file));
            let verdict = match &losses {
                _ if sharers.remove(&id) => Some(Verdict::Holds),
                _ if files.is_empty() => None,
                None => relative.is_descendant.then_some(Verdict::MayHold),
                Some(losses) => {
                    let files = listings.whole_files(&TableDef { id, ..TableDef::clone(&losses.table) }, &files)?;
                    self.judge(losses, (id, relative), &files)?
                }
            };
            let verdict =
                verdict.map(|it| if relative.is_descendant && losses.is_some() { it } else { Verdict::MayHold });
            let is_purged_too = self.targets.iter().any(|it| it.id == id);
            found.extend(verdict.filter(|it| *it == Verdict::Holds || !is_purged_too).map(|verdict| (id, verdict)));
        }
        Ok(found.into_iter().chain(sharers.into_iter().map(|id| (id, Verdict::Holds))).collect())
    }

    fn judge(
        &self,
        losses: &Losses,
        (id, relative): (TableId, Relative),
        files: &[ScanFile],
    ) -> Result<Option<Verdict>> {
        let (Losses { table, present, since }, lake) = (losses, self.lake.lake());
        let partners = |table: &Arc<TableDef>, left: &[ScanFile], right: &[ScanFile], values| {
            Difference::partners(lake, table, (left, right), Pairing { ids_below: relative.rows_below, values })
        };
        if !partners(table, files, &since.deleted, Values::Any)?.is_empty() {
            return Ok(Some(Verdict::Holds));
        }
        let theirs = self.lake.txn.table_by_id(id, None)?;
        let is_dropped_here = |field: FieldId| field < relative.fields_below && table.field(field).is_none();
        if relative.is_descendant {
            // This finds a deleted row even if the delete has expired.
            let (all, common) =
                (partners(table, files, files, Values::Any)?, partners(table, files, present, Values::Any)?);
            let has_dropped_column = theirs.iter().flat_map(|it| it.fields()).any(|it| is_dropped_here(it.id));
            if has_dropped_column || count_rows(&all) > count_rows(&common) {
                return Ok(Some(Verdict::Holds));
            }
        }
        let mut wide = table.clone();
        theirs.iter().for_each(|theirs| Arc::make_mut(&mut wide).widen_to(theirs));
        let has_expired = relative.is_descendant && self.lake.txn.head()?.floor.0 > 0;
        let mut may_hold = relative.is_descendant && (1..relative.fields_below.0).map(FieldId).any(is_dropped_here);
        // The later columns of the two tables may have the same ids, and yet are different columns.
        for (index, _) in table.columns.iter().enumerate().filter(|(_, it)| it.id < relative.fields_below) {
            let overwritten = partners(table, &since.preimages, &since.postimages, Values::DifferIn(index))?;
            if !partners(&wide, files, &overwritten, Values::EqualIn(index))?.is_empty() {
                return Ok(Some(Verdict::Holds));
            }
            may_hold = may_hold || has_expired && !partners(&wide, files, present, Values::DifferIn(index))?.is_empty();
        }
        Ok(may_hold.then_some(Verdict::MayHold))
    }
}
