//! Ingestion-time panes: a hidden table of the lake, named after its layout.
//!
//! Each fragment has a row whose `covers` describes it, and a row of state for each group. All are in one file. The
//! source names its pane tables among its extras, so a writer learns of them from the definition that it already has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

use super::coverage::Fragment;
use super::grid::runs;
use super::layout::{Layout, among};
use super::window::{from_extra, hidden_name, hidden_tables, to_json};
use crate::derived::materialized::storage;
use crate::derived::query::Source;
use crate::engine::{Attached, Session, Staged, Value, sql};
use crate::error::{ErrorKind, Result};
use crate::format::{
    Alter, ColType, DeletionVector, Field, FileId, NewTable, Op, Predicate, Scalar, TableDef, TableKind,
};
use crate::lake::{OnConflict, Scan, ScanFile};
use crate::{bail, error};

/// The extra that holds a pane table's layout.
const LAYOUT: &str = "panes";
/// The prefix of the source's extra that names a pane table.
const LINK: &str = "panes of ";

pub struct PaneTable {
    lake: Attached,
    schema: String,
    pub table: Arc<TableDef>,
    pub layout: Layout,
}

/// The fragments of some files.
#[derive(Default)]
pub struct Contents {
    pub fragments: Vec<Fragment>,
    /// For each fragment, its file and its number.
    places: Vec<(FileId, i64)>,
    /// Each file with its number of fragments.
    pub files: BTreeMap<FileId, (ScanFile, usize)>,
}

impl Contents {
    pub fn file_of(&self, fragment: usize) -> FileId {
        self.places[fragment].0
    }
}

type Manifest = Arc<Vec<(i64, Fragment)>>;

/// The fragment lists of the files last read from each pane table. Files never change.
#[derive(Default)]
struct Manifests(Mutex<HashMap<Uuid, HashMap<FileId, Manifest>>>);

impl PaneTable {
    pub fn name(layout: &Layout) -> Result<String> {
        Ok(hidden_name(&to_json(layout)?))
    }

    fn read(lake: &Attached, schema: &str, table: Arc<TableDef>) -> Result<Self> {
        Ok(Self { lake: lake.clone(), schema: schema.to_owned(), layout: from_extra(&table, LAYOUT)?, table })
    }

    pub fn find(lake: &Attached, schema: &str, layout: &Layout) -> Result<Option<Self>> {
        let table = lake.txn.table(schema, &Self::name(layout)?, None)?;
        Ok(table.map(|table| Self { lake: lake.clone(), schema: schema.to_owned(), table, layout: layout.clone() }))
    }

    /// The same table in another transaction.
    pub fn seen_by(&self, lake: &Attached) -> Result<Option<Self>> {
        Self::find(lake, &self.schema, &self.layout)
    }

    pub fn all(lake: &Attached) -> Result<Vec<Self>> {
        hidden_tables(lake, TableKind::Panes)?
            .into_iter()
            .map(|(schema, table)| Self::read(lake, &schema, table))
            .collect()
    }

    /// The tables that commits to `source` feed. If there are none, no query is made.
    pub fn fed_by(lake: &Attached, source: &TableDef) -> Result<Vec<Self>> {
        let mut tables = Vec::new();
        for name in source.extras.keys().filter_map(|key| key.strip_prefix(LINK)) {
            let Some(schema) = lake.txn.namespace_by_id(source.namespace, None)? else { break };
            if let Some(table) = lake.txn.table(&schema.name, name, None)? {
                tables.push(Self::read(lake, &schema.name, table)?);
            }
        }
        Ok(tables)
    }

    /// Creates the table if it does not exist.
    pub fn ensure(lake: &Attached, session: &mut dyn Session, source: &Source, layout: &Layout) -> Result<Self> {
        let name = Self::name(layout)?;
        lake.txn.ddl().alter_table(source.table.id, &link(&name, Some(String::new())))?;
        if let Some(found) = Self::find(lake, &source.schema, layout)? {
            return Ok(found);
        }
        let mut columns = vec![Field::new("fragment", ColType::Long), Field::new("covers", ColType::String)];
        let piece = layout.build(&sql::qualified(&lake.name, &source.schema, &source.table.name), &[]);
        for column in session.describe(&piece)? {
            columns.push(column.field?);
        }
        let extras = [(LAYOUT.to_owned(), to_json(layout)?)].into();
        // One file for each write, in row groups small enough to merge in parallel. Each is read many times,
        // and sketches hardly compress.
        let options = [("target_file_size", "1000GB"), ("row_group_size", "16384"), ("compression", "uncompressed")];
        let options = options.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let table = NewTable { name, kind: TableKind::Panes, columns, options, extras, ..NewTable::default() };
        match lake.txn.ddl().create_table(&source.schema, table, OnConflict::Error)? {
            Some(table) => Self::read(lake, &source.schema, table),
            None => bail!(Catalog, "cannot create the table for the window's panes"),
        }
    }

    /// Its source, unless that has been dropped or replaced.
    pub fn source(&self) -> Result<Option<Arc<TableDef>>> {
        let tables = self.lake.txn.tables(&self.schema, None)?;
        Ok(tables.into_iter().find(|table| table.uuid == self.layout.basis.source))
    }

    pub fn remove(&self) -> Result<()> {
        if let Some(source) = self.source()? {
            self.lake.txn.ddl().alter_table(source.id, &link(&self.table.name, None))?;
        }
        self.lake.lake().local::<Manifests>().0.lock().remove(&self.table.uuid);
        self.lake.txn.ddl().drop_table(self.table.id)
    }

    pub fn bytes(&self) -> Result<i64> {
        Ok(self.lake.txn.scan(&self.table, None)?.files(&Predicate::True)?.iter().map(|file| file.size).sum())
    }

    /// The fragments of the files that may hold any of `panes`, or else of all files. A file that cannot be read has no
    /// fragments, so readers ignore it and maintenance drops it.
    pub fn contents(&self, session: &mut dyn Session, panes: Option<&Range<i64>>) -> Result<Contents> {
        let wanted =
            panes.zip(self.table.columns.iter().find(|column| column.name == "pane")).map(|(panes, column)| {
                let compare = |op, pane: i64| Predicate::Compare(column.id, op, Scalar::Int(pane.into()));
                Predicate::and([compare(Op::Ge, panes.start), compare(Op::Lt, panes.end)])
            });
        let mut files = self.lake.txn.scan(&self.table, None)?.files(&wanted.unwrap_or_default())?;
        files.retain(|file| file.delete_count == 0);

        let cache = self.lake.lake().local::<Manifests>();
        let mut known = cache.0.lock().get(&self.table.uuid).cloned().unwrap_or_default();
        let unread: Vec<_> = files.iter().filter(|file| !known.contains_key(&file.id)).cloned().collect();
        let mut batches = vec![unread];
        while let Some(batch) = batches.pop() {
            match self.manifests(session, batch.clone()) {
                Ok(manifests) => known.extend(manifests),
                Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
                Err(_) if batch.len() > 1 => batches.extend(batch.into_iter().map(|file| vec![file])),
                Err(_) => {}
            }
        }

        let mut contents = Contents::default();
        for file in files {
            let manifest = known.get(&file.id).cloned().unwrap_or_default();
            for (number, fragment) in manifest.iter() {
                contents.fragments.push(Fragment { committed: file.snapshot, ..fragment.clone() });
                contents.places.push((file.id, *number));
            }
            contents.files.insert(file.id, (file, manifest.len()));
        }
        known.retain(|id, _| contents.files.contains_key(id));
        cache.0.lock().insert(self.table.uuid, known);
        Ok(contents)
    }

    fn manifests(&self, session: &mut dyn Session, files: Vec<ScanFile>) -> Result<HashMap<FileId, Manifest>> {
        let mut found: HashMap<_, Vec<_>> = files.iter().map(|file| (file.id, Vec::new())).collect();
        if !files.is_empty() {
            let relation = self.stage(session, files)?;
            let query = format!("SELECT {}, fragment, covers FROM {relation} WHERE covers IS NOT NULL", sql::FILE);
            for row in session.query(&query, &[])? {
                let [Value::Int(file), Value::Int(number), Value::Text(covers)] = &row[..] else {
                    bail!(Io, "a pane file of the window is damaged");
                };
                let fragment = serde_json::from_str(covers).map_err(|it| error!(Io, "a pane is damaged: {it}"))?;
                found.entry(FileId(*file)).or_default().push((*number, fragment));
            }
        }
        Ok(found.into_iter().map(|(file, manifest)| (file, Arc::new(manifest))).collect())
    }

    fn stage(&self, session: &mut dyn Session, files: Vec<ScanFile>) -> Result<String> {
        session.stage(Staged::Rows(Scan::of_files(self.lake.lake().clone(), self.table.clone(), files)))
    }

    /// SQL for the pieces of state in the fragments of `contents` at the positions `used`.
    pub fn pieces(
        &self,
        session: &mut dyn Session,
        contents: &Contents,
        used: impl Iterator<Item = usize>,
    ) -> Result<Vec<String>> {
        let mut by_file: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (file, number) in used.map(|position| contents.places[position]) {
            by_file.entry(file).or_default().insert(number);
        }
        let (mut whole, mut partial, mut numbers) = (Vec::new(), Vec::new(), BTreeSet::new());
        for ((file, count), wanted) in by_file.iter().filter_map(|(id, wanted)| Some((contents.files.get(id)?, wanted)))
        {
            if wanted.len() == *count {
                whole.push(file.clone());
            } else {
                partial.push(file.clone());
                numbers.extend(wanted);
            }
        }
        let (columns, mut pieces) = (self.layout.columns(), Vec::new());
        for (files, filter) in [(whole, "true".to_owned()), (partial, among("fragment", &runs(numbers)))] {
            if !files.is_empty() {
                pieces.push(format!(
                    "SELECT {columns} FROM {} WHERE covers IS NULL AND {filter}",
                    self.stage(session, files)?
                ));
            }
        }
        Ok(pieces)
    }

    /// Adds `fragments`, at most one for each pane, whose state is `piece`.
    pub fn append(&self, session: &mut dyn Session, fragments: &[Fragment], piece: &str) -> Result<()> {
        // A fragment's number is its pane number plus a random offset, so that it does not collide with another
        // write's.
        let shift = (Uuid::new_v4().as_u64_pair().1 >> 3).cast_signed();
        let panes: Vec<_> = fragments.iter().map(|fragment| fragment.pane).collect();
        let covers: Vec<_> = fragments.iter().map(to_json).collect::<Result<_>>()?;
        let insert = format!(
            "INSERT INTO {} BY NAME SELECT *, pane + {shift} AS fragment
             FROM (({piece}) UNION ALL BY NAME (SELECT unnest($panes) AS pane, unnest($covers) AS covers))",
            storage::state_name(&self.lake.name, &self.schema, &self.table)
        );
        let written = || self.lake.txn.dml().pending_appends(&self.table).file_count();
        self.lake.txn.atomically(|| {
            let before = written()?;
            session.query(&insert, &[("panes", panes.into()), ("covers", covers.into())])?;
            if written()? > before + 1 {
                bail!(Io, "the panes of one commit did not fit in one file");
            }
            Ok(())
        })
    }

    /// Ends committed files. Unlike TRUNCATE, this does not conflict with writers that add panes meanwhile.
    pub fn retire(&self, files: &[ScanFile]) -> Result<()> {
        let rows = files.iter().map(|file| (file.id, DeletionVector::full(file.record_count.cast_unsigned())));
        self.lake.txn.dml().delete(self.table.id, rows)?;
        self.lake.txn.dml().rewrite(&self.table, files, Vec::new()).map(drop)
    }
}

fn link(pane_table: &str, value: Option<String>) -> Alter {
    Alter::SetExtra { key: format!("{LINK}{pane_table}"), value }
}
