//! Writing the result of a query to files that the caller then registers.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{FileSink, Session, Staged};
use crate::error::Result;
use crate::format::{Purpose, TableDef};
use crate::lake::WrittenFile;

/// `query` has the columns of `table`, and with `keeps_row_ids` then the row id. The files belong to the session's
/// transaction, like those of any statement.
pub fn write_files(
    session: &mut dyn Session,
    table: &Arc<TableDef>,
    query: &str,
    keeps_row_ids: bool,
) -> Result<Vec<WrittenFile>> {
    let gathered = Arc::new(Gathered { keeps_row_ids, files: Mutex::default() });
    let sink = session.stage(Staged::Files(table.clone(), gathered.clone()))?;
    session.execute(&format!("INSERT INTO {sink} {query}"))?;
    Ok(std::mem::take(&mut *gathered.files.lock()))
}

struct Gathered {
    keeps_row_ids: bool,
    files: Mutex<Vec<WrittenFile>>,
}

impl FileSink for Gathered {
    fn purpose(&self) -> Purpose {
        Purpose::Statement
    }

    fn keeps_row_ids(&self) -> bool {
        self.keeps_row_ids
    }

    fn may_hold(&self) -> bool {
        true
    }

    fn before_storing(&self, _path: &str) -> Result<()> {
        Ok(())
    }

    fn written(&self, files: Vec<WrittenFile>) -> Result<()> {
        self.files.lock().extend(files);
        Ok(())
    }
}
