//! A Parquet file while DuckDB writes it.

use std::sync::Arc;

use super::boundary::{Throws, guard_waiting};
use crate::engine::{FileSink, TableRef};
use crate::error::Result;
use crate::format::checksum::Checksum;
use crate::lake::{Location, Transaction};

pub struct OutputFile {
    txn: Arc<Transaction>,
    sink: Option<Arc<dyn FileSink>>,
    path: String,
    /// All bytes so far, until there are too many.
    gathered: Option<Vec<u8>>,
    checksum: Checksum,
    location: Location,
}

impl OutputFile {
    pub fn new(table: &TableRef, sink: Option<Arc<dyn FileSink>>) -> Result<Self> {
        let (txn, (checksum, location)) = (table.lake.txn.clone(), Default::default());
        Ok(Self { path: txn.output().new_path(&table.def)?, txn, sink, gathered: Some(Vec::new()), checksum, location })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn checksum(&self) -> u32 {
        self.checksum.clone().finalize()
    }

    pub fn location(&self) -> Location {
        self.location.clone()
    }

    pub fn add(&mut self, bytes: &[u8]) -> bool {
        self.checksum.update(bytes);
        let fits = |gathered: &&mut Vec<u8>| (gathered.len() + bytes.len()) as u64 <= self.txn.output().buffer_size();
        self.gathered.as_mut().filter(fits).map(|gathered| gathered.extend_from_slice(bytes)).is_some()
    }

    pub fn spill(&mut self) -> Throws<Vec<u8>> {
        guard_waiting(self.txn.interrupt(), || self.stage())?;
        Ok(self.gathered.take().unwrap_or_default())
    }

    pub fn close(&mut self) -> Throws<()> {
        let Some(bytes) = self.gathered.take() else { return Ok(()) };
        let output = self.txn.output();
        let may_hold = self.sink.as_ref().is_none_or(|sink| sink.may_hold());
        match may_hold.then(|| output.hold(&bytes)).flatten() {
            Some(held) => self.location = held,
            None => {
                guard_waiting(self.txn.interrupt(), || self.stage().and_then(|()| output.upload(&self.path, bytes)))?
            }
        }
        Ok(())
    }

    fn stage(&self) -> Result<()> {
        self.txn.output().stage(&self.path)?;
        self.sink.as_ref().map_or(Ok(()), |sink| sink.before_storing(&self.path))
    }
}
