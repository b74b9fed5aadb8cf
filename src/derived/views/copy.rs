//! Views as values, which a restore or a merge compares and carries from one state of a lake to another.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::metadata::{Details, Record};
use super::rows;
use crate::error::Result;
use crate::format::{NamespaceId, SnapshotId};
use crate::lake::{Transaction, View};

/// A view with its comments and column names.
#[derive(Clone)]
pub struct WholeView {
    pub schema: String,
    pub view: Arc<View>,
    details: Details,
}

/// Equal if users would see no difference.
impl PartialEq for WholeView {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.view, &other.view);
        (&ours.name, &ours.dialect, &ours.sql, &self.details)
            == (&theirs.name, &theirs.dialect, &theirs.sql, &other.details)
    }
}

impl WholeView {
    /// The views at `snapshot`, by their schemas and names in lower case.
    pub fn all(txn: &Transaction, snapshot: SnapshotId) -> Result<BTreeMap<(String, String), Self>> {
        let mut views = Vec::new();
        for schema in txn.namespaces(Some(snapshot))? {
            views.extend(txn.views(&schema.name, Some(snapshot))?.into_iter().map(|view| (schema.name.clone(), view)));
        }
        let records = rows::load(txn, views.iter().map(|(_, view)| view.id))?;
        let whole = |(schema, view): (String, Arc<View>)| {
            let details =
                records.get(&view.id).map_or_else(|| Ok(Details::default()), |record| record.details.clone())?;
            Ok(((schema.to_ascii_lowercase(), view.name.to_ascii_lowercase()), Self { schema, view, details }))
        };
        views.into_iter().map(whole).collect()
    }

    /// The caller checks its name. Its metadata is derived when it is next needed.
    pub fn create_in(&self, txn: &Transaction, namespace: NamespaceId) -> Result<()> {
        let view = txn.ddl().copy_view(&self.view, namespace)?;
        rows::insert(txn, view.id, Arc::new(Record { details: Ok(self.details.clone()), stamp: None }))
    }
}
