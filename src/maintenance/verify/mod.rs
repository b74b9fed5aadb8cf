//! Checks that a catalog keeps the format's rules, and that its files are what it says they are.

mod files;
mod rules;

use serde::Serialize;

use super::ledger::Task;
use super::run::{MAX_SAMPLES, Report, Run};
use crate::bail;
use crate::error::Result;
use crate::lake::query::sql;

#[derive(Debug, Serialize)]
pub struct Check {
    pub check: &'static str,
    pub status: &'static str,
    pub violations: u64,
    pub samples: Vec<String>,
}

impl Check {
    fn new(check: &'static str, violations: u64, samples: Vec<String>) -> Self {
        Self { check, status: status(violations == 0), violations, samples }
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
    let text = format!("{} LIMIT 1", rules::missing_rows().join(" UNION ALL "));
    match run.lake().store().query(sql!(text, run.catalog()))?.column::<String>(0)?.pop() {
        Some(sign) => bail!(
            InvalidInput,
            "cannot remove orphans: the catalog is incomplete ({sign}), so files that it has lost track of may still \
             be needed. If it was restored from a dump, restore it again in full"
        ),
        None => Ok(()),
    }
}

/// The rules are checked on one consistent view. It writes nothing but its row in the ledger, and that only if it may.
pub fn verify(run: Run, with_files: bool) -> Result<Verdict> {
    run.recorded(Task::Verify, || {
        let rules = rules::all();
        let statement = |(_, queries): &(&str, Vec<String>)| {
            let text = format!(
                "WITH violations (sample) AS ({}) SELECT sample, count(*) OVER () FROM violations
                 ORDER BY sample LIMIT {MAX_SAMPLES}",
                queries.join(" UNION ALL ")
            );
            sql!(text, run.catalog())
        };
        let results = run.lake().store().read(&rules.iter().map(statement).collect::<Vec<_>>())?;
        let mut checks = Vec::new();
        for ((name, _), rows) in rules.iter().zip(results) {
            checks.push(Check::new(name, rows.first().map_or(Ok(0), |row| row.get(1))?, rows.column(0)?));
        }
        checks.extend(with_files.then(|| files::check(run)).transpose()?);
        let status = status(checks.iter().all(|check| check.violations == 0));
        Ok(Verdict { catalog: run.lake().catalog_name().to_owned(), status, checks })
    })
}
