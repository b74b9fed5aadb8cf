//! Checks that a catalog follows the format's rules, and that its files match their catalog rows.

mod files;

use serde::Serialize;

use super::ledger::Task;
use super::run::{MAX_SAMPLES, Report, Run};
use crate::bail;
use crate::catalog::maintenance::checks::{self, Violations};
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

/// Fails if the catalog visibly lacks rows. Its files would then look like orphans.
pub fn check_complete(run: Run) -> Result<()> {
    match run.catalog().read(checks::sign_of_missing_rows(run.catalog()))? {
        Some(sign) => bail!(
            InvalidInput,
            "cannot remove orphans: the catalog is incomplete ({sign}), so files that it has lost track of may still \
             be needed. If it was restored from a dump, restore it again in full"
        ),
        None => Ok(()),
    }
}

/// The rules are checked on one consistent view. It writes nothing but its row in the ledger, and that only if the lake
/// is writable.
pub fn verify(run: Run, with_files: bool) -> Result<Verdict> {
    run.recorded(Task::Verify, || {
        let mut found = run.catalog().read(checks::all(run.catalog(), MAX_SAMPLES))?;
        if with_files {
            found.push(("files", files::check(run)?));
        }
        let checks: Vec<_> = found.into_iter().map(|(name, violations)| Check::new(name, violations)).collect();
        let status = status(checks.iter().all(|check| check.violations == 0));
        Ok(Verdict { catalog: run.lake().catalog_name().to_owned(), status, checks })
    })
}
