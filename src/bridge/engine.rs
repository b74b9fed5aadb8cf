//! DuckDB as the [`Engine`] of the upper layers.

use std::sync::Arc;

use cxx::UniquePtr;

use super::catalog::Txn;
use super::ffi::{Host, NamedDatum, Pinned};
use super::storage::DuckStorage;
use super::values::from_pairs;
use crate::bail;
use crate::engine::{Attached, Engine, ResultColumn, Row, Session, Staged, Value};
use crate::error::Result;
use crate::lake::{CommitInfo, Storage};

// SAFETY: a host's own state is atomic, and it uses its connection only as DuckDB's worker threads do during a query.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

impl Engine for Host {
    fn attached(&self, name: &str) -> Result<Option<Attached>> {
        Ok(if self.is_lake(name)? { Some(self.transaction(name)?.lake) } else { None })
    }

    fn search_path(&self) -> Result<Vec<(String, String)>> {
        Ok(from_pairs(&Host::search_path(self)?))
    }

    fn setting(&self, name: &str) -> Result<Value> {
        Ok(Host::setting(self, name)?.to_value())
    }

    fn autocommit(&self) -> bool {
        Host::autocommit(self)
    }

    fn hold_commit_info(&self, lake: &Attached, info: CommitInfo) -> Result<()> {
        self.held()?.hold(lake, info);
        Ok(())
    }

    fn pin(&self, lake: &Attached) -> Result<Box<dyn Session + '_>> {
        let txn = Txn::pinned(lake.clone());
        Ok(Box::new(PinnedSession { connection: Host::pin(self, txn.share())?, txn }))
    }

    fn storage(&self) -> Arc<dyn Storage> {
        Arc::new(DuckStorage(self.files()))
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.interrupted() {
            bail!(Interrupted, "Interrupted!");
        }
        Ok(())
    }

    fn report_progress(&self, done: f64, step: f64) {
        Host::report_progress(self, done, step);
    }
}

struct PinnedSession {
    connection: UniquePtr<Pinned>,
    txn: Txn,
}

impl Session for PinnedSession {
    fn query(&mut self, sql: &str, parameters: &[(&str, Value)]) -> Result<Vec<Row>> {
        let named = |(name, value): &(&str, Value)| NamedDatum { name: (*name).to_owned(), value: value.clone().into() };
        let parameters: Vec<_> = parameters.iter().map(named).collect();
        let result = self.txn.lake.txn.atomically(|| Ok(self.connection.query(sql, &parameters)?))?;
        Ok(result.rows.iter().map(|row| row.items.iter().map(|value| value.to_value()).collect()).collect())
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<ResultColumn>> {
        let columns = self.connection.describe(sql)?.into_iter();
        Ok(columns.map(|it| ResultColumn { field: it.to_field(), name: it.name, sql_type: it.shown.text }).collect())
    }

    fn stage(&mut self, staged: Staged) -> Result<String> {
        Ok(self.txn.stage(staged))
    }
}
