//! Reading and pruning the program archive. A transaction sees its own runs as if they had committed.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::archive::{self, PendingRun, Run};
use crate::catalog::derived::programs;
pub use crate::catalog::derived::programs::{Summary, Version};
use crate::catalog::{Batch, Catalog};
use crate::engine::Attached;
use crate::error::Result;

fn read<B: Batch>(lake: &Attached, query: impl FnOnce(Catalog) -> B) -> Result<B::Output> {
    // Reading the head detects tables that were added since the lake was attached.
    lake.txn.head()?;
    lake.lake().catalog().read(query(lake.lake().catalog()))
}

pub fn programs(lake: &Attached) -> Result<BTreeMap<Version, Summary>> {
    let mut programs = read(lake, programs::all)?;
    for entry in lake.txn.hooks::<PendingRun>() {
        programs.entry(entry.run.version()).or_insert_with(|| Summary {
            statement_count: i64::try_from(entry.program.statements.len()).unwrap_or(i64::MAX),
            sha256: entry.program.sha256.clone(),
            created_at: entry.run.started_at,
        });
    }
    Ok(programs)
}

/// Each program's statements, in the order that they ran.
pub fn statements(lake: &Attached) -> Result<BTreeMap<Version, Vec<String>>> {
    let mut programs = BTreeMap::from_iter(read(lake, programs::statements)?);
    for entry in lake.txn.hooks::<PendingRun>() {
        programs.entry(entry.run.version()).or_insert_with(|| entry.program.statements.to_vec());
    }
    Ok(programs)
}

/// Oldest first.
pub fn runs(lake: &Attached) -> Result<Vec<Run>> {
    let mut runs = read(lake, programs::runs)?;
    let stored: HashSet<_> = runs.iter().map(|run| run.id).collect();
    runs.extend(archive::in_doubt(lake).into_iter().map(|(run, _)| run).filter(|run| !stored.contains(&run.id)));
    runs.extend(lake.txn.hooks::<PendingRun>().iter().map(|entry| entry.run.clone()));
    runs.sort_by_key(|run| (run.started_at, run.id));
    Ok(runs)
}

/// Makes the commit remove, with their runs, the superseded programs that last ran before `older_than`, and returns
/// them. With `all_runs`, it also removes the earlier runs of the remaining programs.
pub fn prune(lake: &Attached, older_than: i64, all_runs: bool) -> Result<BTreeMap<Version, Summary>> {
    let (mut pruned, last_run) = read(lake, |catalog| (programs::all(catalog), programs::last_runs(catalog)))?;
    let series = |version: &Version| (version.schema.clone(), version.view.clone(), version.operation);
    let mut by_use = Vec::from_iter(pruned.keys());
    by_use.sort_by_key(|version| last_run.get(version));
    let latest: HashMap<_, _> = by_use.into_iter().map(|version| (series(version), version.number)).collect();
    pruned.retain(|version, summary| {
        latest.get(&series(version)) != Some(&version.number)
            && *last_run.get(version).unwrap_or(&summary.created_at) < older_than
    });
    let runs_before =
        last_run.values().max().filter(|_| all_runs).map(|newest| older_than.min(newest.saturating_add(1)));
    let versions: Vec<_> = pruned.keys().cloned().collect();
    if !versions.is_empty() || runs_before.is_some() {
        lake.txn.on_commit(move |catalog, _| {
            let runs = runs_before.map(|time| programs::delete_runs(catalog, time));
            Ok(versions.iter().map(|version| programs::delete(catalog, version)).chain(runs).collect())
        })?;
    }
    Ok(pruned)
}
