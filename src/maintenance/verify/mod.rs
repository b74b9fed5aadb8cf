//! Checks that a catalog follows the format's rules, and that its files match their catalog rows.

mod files;

use serde::Serialize;

use super::ledger::Task;
use super::run::{MAX_SAMPLES, Report, Run, sample};
use crate::bail;
use crate::catalog::maintenance::checks::{self, Violations};
use crate::catalog::{Catalog, branches};
use crate::error::Result;

#[derive(Debug, Serialize)]
pub struct Check {
    pub check: &'static str,
    pub status: &'static str,
    pub violations: u64,
    pub samples: Vec<String>,
}

impl Check {
    fn new(check: &'static str, Violations { count, samples }: Violations) -> Self {
        Self { check, status: status(count == 0), violations: count, samples }
    }
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub catalog: String,
    pub status: &'static str,
    pub checks: Vec<Check>,
}

impl Report for Verdict {
    fn items(&self) -> u64 {
        self.checks.len() as u64
    }

    fn more(&self) -> bool {
        false
    }
}

fn status(passed: bool) -> &'static str {
    if passed { "pass" } else { "fail" }
}

/// The lake's catalog, and those of its branches with their names.
fn family(run: Run<'_>) -> Result<Vec<(Option<String>, Catalog<'_>)>> {
    let root = run.catalog().root();
    let branches = root.read(branches::all(root))?.into_iter();
    let named = branches.filter_map(|(branch, identity)| Some((Some(branch.name?), root.relative(identity.id()))));
    Ok([(None, root)].into_iter().chain(named).collect())
}

/// Fails if the catalog visibly lacks rows. Its files would then look like orphans.
pub fn check_complete(run: Run) -> Result<()> {
    let signs = family(run)?.into_iter().map(|(_, catalog)| checks::sign_of_missing_rows(catalog));
    match run.catalog().read(Vec::from_iter(signs))?.into_iter().flatten().next() {
        Some(sign) => bail!(
            InvalidInput,
            "cannot remove orphans: the catalog is incomplete ({sign}), so files that it has lost track of may still \
             be needed. If it was restored from a dump, restore it again in full"
        ),
        None => Ok(()),
    }
}

/// The rules are checked on one consistent view of the lake, and of each branch. It writes nothing but its row in the ledger, and that only if the lake
/// is writable.
pub fn verify(run: Run, with_files: bool) -> Result<Verdict> {
    run.recorded(Task::Verify, || {
        let mut found: Vec<(_, Violations)> = Vec::new();
        for (branch, catalog) in family(run)? {
            let mut own = catalog.read(checks::all(catalog, MAX_SAMPLES))?;
            if with_files {
                own.push(("files", files::check(run, catalog)?));
            }
            let Some(branch) = branch else {
                found = own;
                continue;
            };
            for ((_, all), (_, Violations { count, samples })) in found.iter_mut().zip(own) {
                all.count += count;
                samples.iter().for_each(|text| sample(&mut all.samples, format!("branch {branch}: {text}")));
            }
        }
        let checks: Vec<_> = found.into_iter().map(|(name, violations)| Check::new(name, violations)).collect();
        let status = status(checks.iter().all(|check| check.violations == 0));
        Ok(Verdict { catalog: run.lake().catalog_name().to_owned(), status, checks })
    })
}
