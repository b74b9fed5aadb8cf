//! Reading the rows of files that are being added, for what their footers cannot show.

use std::collections::{HashMap, HashSet};

use crate::bail;
use crate::engine::sql::{FILE, quote};
use crate::engine::{Engine, Row, Staged, TableRef, checks};
use crate::error::{ErrorKind, Result};
use crate::format::{ColType, Field, Predicate};
use crate::lake::{AddedFile, Scan, ScanFile};

/// How many bytes of files one call reads in full, to see that scans can read them.
const SAMPLE_BYTES: i64 = 64 << 20;
/// How many rows are read of a file that is of a new kind and too large for the sample.
const FIRST_ROWS: usize = 2048;

/// Fails if a file breaks a rule of the table or cannot be read. The caller then rolls back to a savepoint.
pub fn check(engine: &dyn Engine, table: &TableRef, added: &[AddedFile]) -> Result<()> {
    let pending = table.lake.txn.dml().pending_appends(&table.def).files(&Predicate::True)?;
    let mut pending: HashMap<_, _> = pending.into_iter().map(|file| (file.id, file)).collect();
    let with_rows = added.iter().filter(|file| file.record_count > 0);
    let files: Vec<_> = with_rows.filter_map(|file| Some((file, pending.remove(&file.id)?))).collect();
    // DuckDB goes by a file's size and the second of its last change, so it can miss that one was repaired.
    files.iter().try_for_each(|(_, file)| table.lake.lake().storage().uncache(&file.path))?;
    let reader = Reader { engine, table };
    reader.try_reading(&files)?;
    table.def.columns.iter().try_for_each(|column| reader.check_column(column, &files))?;
    let files: Vec<_> = files.into_iter().map(|(_, file)| file).collect();
    for (sql, query) in checks::violations(&table.def, &table.def.constraints) {
        if !reader.read(&files, &query)?.is_empty() {
            let breaks_it =
                |file: &&ScanFile| reader.read(std::slice::from_ref(file), &query).is_ok_and(|it| !it.is_empty());
            let refusal = files.iter().find(breaks_it).or(files.first()).map(|file| reader.refusal(file));
            bail!(Constraint, "{}: CHECK constraint failed with expression CHECK({sql})", refusal.unwrap_or_default());
        }
    }
    table.lake.txn.dml().check_keys(&table.def, &files.into_iter().map(|file| file.path).collect(), &[])
}

struct Reader<'a> {
    engine: &'a dyn Engine,
    table: &'a TableRef,
}

impl Reader<'_> {
    /// Reads all columns of a sample of the files, which has one of each kind.
    fn try_reading(&self, files: &[(&AddedFile, ScanFile)]) -> Result<()> {
        let counts: Vec<_> = self.table.def.columns.iter().map(|it| format!("count({})", quote(&it.name))).collect();
        let counts = counts.join(", ");
        let mut kinds = HashSet::new();
        let (firsts, others): (Vec<_>, Vec<_>) = files.iter().partition(|(added, _)| kinds.insert(added.kind));
        let (mut sample, mut room) = (Vec::new(), SAMPLE_BYTES);
        for (position, (_, file)) in firsts.iter().chain(&others).enumerate() {
            if file.size <= room {
                room -= file.size;
                sample.push(file.clone());
            } else if position < firsts.len() {
                let query = |rows: &str| format!("SELECT {counts} FROM (FROM {rows} LIMIT {FIRST_ROWS})");
                self.read(std::slice::from_ref(file), &query)?;
            }
        }
        self.read(&sample, &|rows| format!("SELECT {counts} FROM {rows}")).map(drop)
    }

    /// Reads the column in the files whose footers do not prove that its constraints hold. A value of the wrong shape
    /// fails the read.
    fn check_column(&self, column: &Field, files: &[(&AddedFile, ScanFile)]) -> Result<()> {
        let in_doubt = |added: &AddedFile| column.walk().any(|field| added.unproven.contains(&field.id));
        let files: Vec<_> = files.iter().filter(|(added, _)| in_doubt(added)).map(|(_, file)| file.clone()).collect();
        let name = quote(&column.name);
        let broken = breaks_rule(&name, column);
        let query = |rows: &str| format!("SELECT min({FILE}) FILTER (WHERE {broken}), count({name}) FROM {rows}");
        let culprit = self.read(&files, &query)?.first().and_then(|row| row.first()?.as_int());
        if let Some(file) = files.iter().find(|file| Some(file.id.0) == culprit) {
            bail!(
                Constraint,
                "{}: column {} contains malformed JSON, or a NULL that violates NOT NULL",
                self.refusal(file),
                column.name
            );
        }
        Ok(())
    }

    /// Runs a query over `files`. DuckDB's errors need not name a file, so the failing one is found by bisection.
    fn read(&self, files: &[ScanFile], query: &dyn Fn(&str) -> String) -> Result<Vec<Row>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let outcome = self.engine.pin(&self.table.lake).and_then(|mut session| {
            let scan = Scan::of_files(self.table.lake.lake().clone(), self.table.def.clone(), files.to_vec());
            let rows = session.stage(Staged::Rows(scan))?;
            session.query(&query(&rows), &[])
        });
        match (outcome, files) {
            (Err(cause), _) if cause.kind == ErrorKind::Interrupted => Err(cause),
            (Err(cause), [file]) => Err(cause.context(self.refusal(file))),
            (Err(cause), _) => {
                files.chunks(files.len().div_ceil(2)).try_for_each(|half| self.read(half, query).map(drop))?;
                Err(cause)
            }
            (rows, _) => rows,
        }
    }

    fn refusal(&self, file: &ScanFile) -> String {
        format!("cannot add {} to table \"{}\"", file.path, self.table.def.name)
    }
}

/// SQL that is true if `value`, of the type of `field`, lacks something required or is malformed JSON.
fn breaks_rule(value: &str, field: &Field) -> String {
    let any_item = |list: String, item: &Field| {
        let variable = format!("item_{}", item.id);
        format!("len(list_filter({list}, lambda {variable}: {})) > 0", breaks_rule(&variable, item))
    };
    let inside = match (field.ty, field.children.as_slice()) {
        (ColType::Json, _) => format!("NOT json_valid({value}::VARCHAR)"),
        (ColType::List, [item]) => any_item(value.to_owned(), item),
        (ColType::Map, [key, item]) => {
            let keys = any_item(format!("map_keys({value})"), key);
            format!("{keys} OR {}", any_item(format!("map_values({value})"), item))
        }
        (ColType::Struct, members) => {
            let tests = members.iter().map(|member| breaks_rule(&format!("({value}).{}", quote(&member.name)), member));
            tests.collect::<Vec<_>>().join(" OR ")
        }
        _ => "false".to_owned(),
    };
    format!("CASE WHEN {value} IS NULL THEN {} ELSE {inside} END", !field.nullable)
}
