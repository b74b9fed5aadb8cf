//! Expiry, cleanup, checks and the maintenance pass.

use super::{Bound, Call, Function, LAKE, Typed};
use crate::catalog::maintenance::ledger::RunRecord;
use crate::engine::{Engine, Interval, Row, Value};
use crate::error::Result;
use crate::maintenance::retention::{Policy, Receipts};
use crate::maintenance::status::Status;
use crate::maintenance::{Report, Run, cleanup, expire, hydrate, ledger, pass, reindex, retire, status, verify};
use crate::row;

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_set_retention",
        description: "Sets how long a lake keeps its snapshots. NULL keeps them all.",
        example: "CALL hog_set_retention('lake', INTERVAL 7 DAYS)",
        signatures: &[
            &[("lake", "VARCHAR"), ("interval", "INTERVAL")],
            &[("lake", "VARCHAR"), ("interval", "VARCHAR")],
        ],
        named: &[("consumer_floor", "BOOLEAN"), ("receipts", "INTERVAL")],
        bind: set_retention,
    },
    Function {
        name: "hog_expire",
        description: "Expires old snapshots, and queues the files that only they read for hog_cleanup.",
        example: "CALL hog_expire('lake', older_than := now() - INTERVAL 1 DAY)",
        signatures: LAKE,
        named: &[("older_than", "TIMESTAMPTZ"), ("dry_run", "BOOLEAN")],
        bind: expire,
    },
    Function {
        name: "hog_cleanup",
        description: "Removes queued files that nothing references, and optionally files that no commit registered.",
        example: "CALL hog_cleanup('lake', orphans := true, dry_run := true)",
        signatures: LAKE,
        named: &[("orphans", "BOOLEAN"), ("older_than", "TIMESTAMPTZ"), ("dry_run", "BOOLEAN")],
        bind: cleanup,
    },
    Function {
        name: "hog_hydrate",
        description: "Fills in the statistics of files that were registered without them.",
        example: "CALL hog_hydrate('lake', retry_failed := true)",
        signatures: LAKE,
        named: &[("retry_failed", "BOOLEAN")],
        bind: hydrate,
    },
    Function {
        name: "hog_verify",
        description: "Checks a lake's catalog against the rules of the format, and optionally its files.",
        example: "FROM hog_verify('lake', files := true)",
        signatures: LAKE,
        named: &[("files", "BOOLEAN")],
        bind: verify,
    },
    Function {
        name: "hog_reindex",
        description: "Rebuilds the most bloated index of a Postgres catalog without blocking writers.",
        example: "CALL hog_reindex('lake')",
        signatures: LAKE,
        named: &[],
        bind: reindex,
    },
    Function {
        name: "hog_maintain",
        description: "Runs one bounded pass of all the maintenance that is due.",
        example: "CALL hog_maintain('lake')",
        signatures: LAKE,
        named: &[("background", "BOOLEAN")],
        bind: maintain,
    },
    Function {
        name: "hog_status",
        description: "The retention policy of a lake, and its maintenance backlog.",
        example: "FROM hog_status('lake')",
        signatures: LAKE,
        named: &[],
        bind: status,
    },
    Function {
        name: "hog_maintenance_runs",
        description: "The maintenance runs of the last week, and what each did.",
        example: "FROM hog_maintenance_runs('lake')",
        signatures: LAKE,
        named: &[],
        bind: runs,
    },
];

/// Binds a task on the argument `lake`. One that does not write also works on a read-only lake.
fn task(
    call: &Call,
    writes: bool,
    columns: Typed,
    work: impl Fn(Run) -> Result<Vec<Row>> + Send + Sync + 'static,
) -> Result<Bound> {
    let lake = call.lake()?;
    let run = {
        let lake = lake.clone();
        move |engine: &dyn Engine| work(Run::manual(engine, &lake))
    };
    Ok(if writes { Bound::action(&lake, columns, run) } else { Bound::inspection(columns, run) })
}

fn policy_row(policy: Policy) -> Row {
    row![policy.snapshots.map(Interval::from_micros), policy.consumer_floor, Interval::from_micros(policy.receipts)]
}

fn set_retention(call: &Call) -> Result<Bound> {
    // DuckDB does not implicitly cast a positional string argument to an interval.
    let cast = |text: String| call.engine.pin(&call.lake()?)?.query("SELECT $text::INTERVAL", &[("text", text.into())]);
    let parsed = call.text("interval").map(cast).transpose()?.iter().flatten().flatten().find_map(Value::as_interval);
    let snapshots = parsed.or(call.interval("interval")).map(Interval::total_micros);
    let consumer_floor = call.flag("consumer_floor", true);
    let receipts = match call.interval("receipts") {
        Some(interval) => Receipts::For(interval.total_micros()),
        None if call.has("receipts") => Receipts::Default,
        None => Receipts::Unchanged,
    };
    let columns = &[("retention", "INTERVAL"), ("consumer_floor", "BOOLEAN"), ("receipts", "INTERVAL")];
    task(call, true, columns, move |run| {
        Ok(vec![policy_row(Policy::set(run.attached.lake(), snapshots, consumer_floor, receipts)?)])
    })
}

fn expire(call: &Call) -> Result<Bound> {
    let (older_than, dry_run) = (call.time("older_than"), call.flag("dry_run", false));
    let columns = &[
        ("snapshots_expired", "BIGINT"),
        ("new_earliest_snapshot_id", "BIGINT"),
        ("floored_by_consumer", "VARCHAR"),
        ("floored_by_table", "UUID"),
        ("offsets_released", "BIGINT"),
        ("data_files_queued", "BIGINT"),
        ("delete_files_queued", "BIGINT"),
        ("tables_retired", "BIGINT"),
        ("more", "BOOLEAN"),
    ];
    task(call, !dry_run, columns, move |run| {
        let (expiry, retirement) = match dry_run {
            true => expire::preview(run, older_than)?,
            false => (expire::expire(run, older_than)?, retire::retire(run)?),
        };
        Ok(vec![row![
            expiry.snapshots_expired,
            expiry.new_earliest_snapshot_id,
            expiry.floored_by_consumer.as_deref(),
            expiry.floored_by_table,
            expiry.offsets_released,
            expiry.data_files_queued + retirement.paths_queued - retirement.dvs_queued,
            expiry.delete_files_queued + retirement.dvs_queued,
            retirement.tables,
            expiry.more() || retirement.more(),
        ]])
    })
}

fn cleanup(call: &Call) -> Result<Bound> {
    let options = cleanup::Options {
        orphans: call.flag("orphans", false),
        older_than: call.time("older_than"),
        dry_run: call.flag("dry_run", false),
    };
    let columns = &[
        ("removed", "BIGINT"),
        ("orphans_removed", "BIGINT"),
        ("missing", "BIGINT"),
        ("still_referenced", "BIGINT"),
        ("refused", "BIGINT"),
        ("failed", "BIGINT"),
        ("uploads_abandoned", "BIGINT"),
        ("creations_expired", "BIGINT"),
        ("receipts_purged", "BIGINT"),
        ("claims_purged", "BIGINT"),
        ("runs_purged", "BIGINT"),
        ("more", "BOOLEAN"),
        ("paths", "VARCHAR[]"),
        ("errors", "VARCHAR[]"),
    ];
    task(call, !options.dry_run, columns, move |run| {
        let done = cleanup::cleanup(run, options)?;
        Ok(vec![row![
            done.removed,
            done.orphans_removed,
            done.missing,
            done.still_referenced,
            done.refused,
            done.failed,
            done.uploads_abandoned,
            done.creations_expired,
            done.receipts_purged,
            done.claims_purged,
            done.runs_purged,
            done.more(),
            done.paths,
            done.errors,
        ]])
    })
}

fn hydrate(call: &Call) -> Result<Bound> {
    let retry_failed = call.flag("retry_failed", false);
    let columns = &[
        ("hydrated", "BIGINT"),
        ("failed", "BIGINT"),
        ("transient", "BIGINT"),
        ("requeued", "BIGINT"),
        ("more", "BOOLEAN"),
        ("errors", "VARCHAR[]"),
    ];
    task(call, true, columns, move |run| {
        let done = hydrate::hydrate(run, retry_failed)?;
        Ok(vec![row![done.hydrated, done.failed, done.transient, done.requeued, done.more(), done.errors]])
    })
}

fn verify(call: &Call) -> Result<Bound> {
    let files = call.flag("files", false);
    let columns =
        &[("check_name", "VARCHAR"), ("status", "VARCHAR"), ("violations", "BIGINT"), ("samples", "VARCHAR[]")];
    task(call, false, columns, move |run| {
        let checks = verify::verify(run, files)?.checks.into_iter();
        Ok(checks.map(|check| row![check.check, check.status, check.violations, check.samples]).collect())
    })
}

fn reindex(call: &Call) -> Result<Bound> {
    let columns = &[
        ("index_name", "VARCHAR"),
        ("table_name", "VARCHAR"),
        ("before_bytes", "BIGINT"),
        ("after_bytes", "BIGINT"),
        ("expected_bytes", "BIGINT"),
        ("checked", "BIGINT"),
        ("over_threshold", "BIGINT"),
        ("invalid_dropped", "BIGINT"),
        ("skipped_reason", "VARCHAR"),
    ];
    task(call, true, columns, |run| {
        let done = reindex::reindex(run)?;
        Ok(vec![row![
            done.index,
            done.table,
            done.before_bytes,
            done.after_bytes,
            done.expected_bytes,
            done.checked,
            done.over_threshold,
            done.invalid_dropped,
            done.skipped_reason,
        ]])
    })
}

fn maintain(call: &Call) -> Result<Bound> {
    let columns = &[
        ("task", "VARCHAR"),
        ("status", "VARCHAR"),
        ("items", "BIGINT"),
        ("more", "BOOLEAN"),
        ("elapsed_ms", "DOUBLE"),
        ("error", "VARCHAR"),
    ];
    task(call, true, columns, move |run| {
        let rows = pass::maintain(run.engine, run.attached)?.into_iter().map(|(name, done, elapsed)| {
            let status = if done.error.is_some() { "failed" } else { "ok" };
            row![
                name,
                status,
                done.items,
                done.more,
                elapsed.as_micros() as f64 / 1e3,
                done.error.map(|cause| cause.message)
            ]
        });
        Ok(rows.collect())
    })
}

fn status(call: &Call) -> Result<Bound> {
    let columns = &[
        ("snapshot_id", "BIGINT"),
        ("earliest_snapshot_id", "BIGINT"),
        ("retention", "INTERVAL"),
        ("consumer_floor", "BOOLEAN"),
        ("receipts", "INTERVAL"),
        ("pending_files", "BIGINT"),
        ("failed_files", "BIGINT"),
        ("queued_removals", "BIGINT"),
        ("oldest_queued_at", "TIMESTAMPTZ"),
        ("live_files", "BIGINT"),
        ("live_bytes", "BIGINT"),
        ("live_rows", "BIGINT"),
        ("delete_files", "BIGINT"),
        ("small_files", "BIGINT"),
        ("mergeable_files", "BIGINT"),
        ("sampled_snapshot", "BIGINT"),
        ("sampled_at", "TIMESTAMPTZ"),
        ("floor_held_by", "VARCHAR"),
        ("floor_held_snapshots", "BIGINT"),
        ("floor_held_for", "INTERVAL"),
        ("inline_files", "BIGINT"),
        ("inline_bytes", "BIGINT"),
    ];
    task(call, false, columns, |run| {
        let Status { head, policy, backlog, totals, hold, inline } = status::status(run)?;
        let oldest = backlog.oldest_queued_at.map(Value::Time);
        let (held_snapshots, held_for) = hold.as_ref().map_or((0, 0), |hold| (hold.snapshots, hold.micros));
        let parts = [
            row![head.snapshot, head.floor],
            policy_row(policy),
            row![backlog.pending_files, backlog.failed_files, backlog.queued_removals, oldest],
            row![totals.files, totals.bytes, totals.rows, totals.vectors, totals.small_files, totals.mergeable_files],
            row![totals.snapshot, Value::Time(totals.sampled_at)],
            row![hold.map(|hold| hold.consumer), held_snapshots, Interval::from_micros(held_for)],
            row![inline.0, inline.1],
        ];
        Ok(vec![parts.concat()])
    })
}

fn runs(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns = &[
        ("run_id", "BIGINT"),
        ("task", "VARCHAR"),
        ("run_trigger", "VARCHAR"),
        ("started_at", "TIMESTAMPTZ"),
        ("finished_at", "TIMESTAMPTZ"),
        ("status", "VARCHAR"),
        ("error", "VARCHAR"),
        ("result", "VARCHAR"),
    ];
    Ok(Bound::listing(columns, move |_| {
        let to_row = |run: RunRecord| {
            let (started, finished) = (Value::Time(run.started_at), Value::Time(run.finished_at));
            let result = run.result.map(|json| json.to_string());
            row![run.id, run.task, run.trigger, started, finished, run.status, run.error, result]
        };
        Ok(ledger::entries(lake.lake())?.into_iter().map(to_row).collect())
    }))
}
