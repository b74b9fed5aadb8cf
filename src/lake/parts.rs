//! Accessors: from a lake to its transactions, and from a transaction to the parts that work on it.

use std::sync::Arc;

use super::feed::{Consumers, Feed};
use super::listings::Listings;
use super::read::Lake;
use super::transaction::Transaction;
use super::write::pins::Pins;
use super::write::{Creations, Ddl, Dml, Importer, Output, Replay};

impl Lake {
    /// Makes no query: the head is fetched when the transaction first needs it.
    pub fn begin(self: &Arc<Self>) -> Arc<Transaction> {
        Arc::new(Transaction::new(self.clone()))
    }
}

impl Transaction {
    pub fn ddl(&self) -> Ddl<'_> {
        Ddl { txn: self }
    }

    pub fn dml(&self) -> Dml<'_> {
        Dml { txn: self }
    }

    pub fn output(&self) -> Output<'_> {
        Output { txn: self }
    }

    pub fn importer(&self) -> Importer<'_> {
        Importer { txn: self }
    }

    pub fn creations(&self) -> Creations<'_> {
        Creations { txn: self }
    }

    pub fn replay(&self) -> Replay<'_> {
        Replay { txn: self }
    }

    pub fn pins(&self) -> Pins<'_> {
        Pins { txn: self }
    }

    pub fn feed(&self) -> Feed<'_> {
        Feed { txn: self }
    }

    pub fn consumers(&self) -> Consumers<'_> {
        Consumers { txn: self }
    }

    pub fn listings(&self) -> Listings<'_> {
        Listings { txn: self }
    }
}
