use parking_lot::Mutex;

use super::*;
use crate::catalog::maintenance::retention;
use crate::catalog::{Catalog, Query, state};
use crate::format::{PartitionTerm, TableId};

fn head(lake: &Arc<Lake>) -> SnapshotId {
    lake.begin().snapshot().unwrap()
}

fn rename(txn: &Transaction, from: &str, to: &str) {
    alter(txn, from, Alter::Rename(to.to_owned()));
}

#[test]
fn tables_swap_names_in_one_snapshot() {
    with_two(|a, b| {
        let before = head(b);
        let after = run(a, |txn| {
            create(txn, "t_new");
            insert(txn, "t_new", &[7]);
            rename(txn, "t", "t_old");
            rename(txn, "t_new", "t");
        });
        assert_eq!(after.0, before.0 + 1);
        for lake in [a, b] {
            assert_eq!((values(lake, "T"), values(lake, "t_old").len()), (vec![7], 5));
            assert!(lake.begin().table("main", "t_old", Some(before)).unwrap().is_none());
        }
    });
}

#[test]
fn combinations_that_the_format_would_misread_take_consecutive_snapshots() {
    with_two(|a, b| {
        let before = head(a);
        run(a, |txn| {
            alter(txn, "t", add_column("w"));
            delete(txn, "t", 2);
            compact(txn, "t");
            alter(txn, "t", sort_by_value());
        });
        assert_eq!(kinds_after(b, before), ["table_altered", "table_deleted_from", "table_compacted", "table_altered"]);
        assert_eq!((values(a, "t"), values(b, "t")), (vec![1, 3, 11, 12], vec![1, 3, 11, 12]));
        assert_eq!(table(&a.begin(), "t"), table(&b.begin(), "t"));
    });
}

#[test]
fn work_that_cancels_out_leaves_nothing() {
    with_two(|a, _| {
        let txn = started(a, |txn| {
            insert(txn, "t", &[5]);
            delete(txn, "t", 5);
            create(txn, "u");
            insert(txn, "u", &[1]);
            txn.ddl().drop_table(table(txn, "u").id).unwrap();
        });
        assert_eq!((txn.commit(), data_files(a)), (Ok(None), 2));
    });
}

#[test]
fn rollbacks_remove_files() {
    with_two(|a, _| {
        let txn = started(a, |txn| insert(txn, "t", &[20]));
        let savepoint = txn.savepoint();
        update(&txn, "t", 1, 30);
        txn.rollback_to(&savepoint);
        assert_eq!((sorted_values(&scan(&txn, "t")), data_files(a)), (vec![1, 2, 3, 11, 12, 20], 3));
        drop(txn);
        assert_eq!(data_files(a), 2);
    });
}

#[test]
fn an_idempotency_key_commits_once() {
    with_two(|a, b| {
        let attempt = |lake, payload: &str| {
            let info = CommitInfo {
                idempotency_key: Some("batch 1".into()),
                payload: Some(payload.into()),
                ..CommitInfo::default()
            };
            let txn = started(lake, |txn| insert(txn, "t", &[50]));
            txn.set_commit_info(info);
            txn.commit()
        };
        assert_eq!(attempt(a, "x").unwrap(), attempt(b, "x").unwrap());
        assert_fails(attempt(b, "y"), ErrorKind::Constraint, "a different payload");
        assert_eq!((values(a, "t").len(), data_files(a)), (6, 3));
    });
}

#[test]
fn the_receipt_resolves_a_lost_reply() {
    with_two(|a, _| {
        let commit =
            |points: &[&'static str]| failpoint::failing(points, || started(a, |txn| insert(txn, "t", &[50])).commit());
        assert_eq!(commit(&["commit.reply"]), Ok(Some(SnapshotId(3))));
        assert_fails(commit(&["commit.request"]), ErrorKind::Io, "was not committed");
        assert_fails(commit(&["commit.before_metadata"]), ErrorKind::Io, "fail point");
        assert_eq!((values(a, "t").len(), data_files(a)), (6, 3));
        assert_fails(commit(&["commit.reply", "commit.settle"]), ErrorKind::Io, "unknown whether");
        assert_eq!(values(a, "t").len(), 7);
    });
}

#[test]
fn a_promotion_widens_stored_pending_and_concurrent_bounds() {
    with_two(|a, b| {
        let earlier = started(b, |txn| insert(txn, "t", &[60]));
        run(a, |txn| {
            insert(txn, "t", &[-50]);
            alter(txn, "t", Alter::Widen { path: vec!["v".to_owned()], to: Field::new("v", ColType::Long) });
        });
        earlier.commit().unwrap();
        assert_eq!(
            number(
                a,
                "SELECT count(*) FROM hog_file_column_stats WHERE length(lower_bound) + length(upper_bound) = 16"
            ),
            4
        );
        assert_eq!(scan(&a.begin(), "t").files(&equals(-50)).unwrap().len(), 1);
    });
}

#[test]
fn files_keep_the_spec_that_they_were_written_under() {
    with_two(|a, b| {
        let partition = |txn: &Transaction, function: &str, argument, value: &str| {
            let term = PartitionTerm { function: function.to_owned(), argument, column: vec!["v".to_owned()] };
            alter(txn, "t", Alter::SetPartitioning(vec![term]));
            let table = table(txn, "t");
            let file =
                WrittenFile { partition: Some(vec![Some(value.to_owned())]), ..write(txn, &table, &[(None, 7)]) };
            txn.dml().append(&table, vec![file]).unwrap();
        };
        values(a, "t");
        run(a, |txn| {
            partition(txn, "bucket", Some(1), "0");
            partition(txn, "", None, "7");
        });
        run(a, |txn| partition(txn, "bucket", Some(1), "0"));
        for lake in [a, b] {
            let partitions = scan(&lake.begin(), "t").partitions().unwrap();
            let specs: Vec<_> =
                partitions.iter().map(|p| (p.partition.as_ref().map(|p| p.spec.id.0), p.totals.file_count)).collect();
            assert_eq!(specs, [(None, 3), (Some(1), 1), (Some(2), 1)]);
        }
    });
}

#[test]
fn files_that_cleanup_may_take_are_refused() {
    with_two(|a, b| {
        let txn = started(a, |txn| insert(txn, "t", &[50]));
        let path =
            a.stored_path(&txn.dml().pending_appends(&table(&txn, "t")).files(&Predicate::True).unwrap()[0].path);
        let row = format!("SELECT catalog_id, '{path}', 'data', 'snapshot_expiry' FROM hog_catalog");
        execute(b, &format!("INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason) {row}"));
        assert_fails(txn.commit(), ErrorKind::InvalidInput, "queued for removal");

        let [unclaimed, claimed, too_late] = [50, 60, 70].map(|value| started(a, |txn| insert(txn, "t", &[value])));
        claimed.output().claim_files().unwrap();
        b.ownership().start_orphan_sweep(i64::MAX).unwrap();
        too_late.output().claim_files().unwrap();
        assert_fails(unclaimed.commit(), ErrorKind::Conflict, "orphan removal");
        assert_fails(too_late.commit(), ErrorKind::Conflict, "orphan removal");
        claimed.commit().unwrap();
        assert_eq!(number(a, "SELECT count(*) FROM hog_upload WHERE state = 'registered'"), 1);
        assert_eq!(number(a, "SELECT count(*) FROM hog_upload"), 1);
        run(a, |txn| insert(txn, "t", &[80]));
    });
}

#[test]
fn views_have_a_history() {
    with_two(|a, b| {
        let view = |sql: &str| NewView { name: "w".to_owned(), dialect: "duckdb".to_owned(), sql: sql.to_owned() };
        let first = run(a, |txn| {
            txn.ddl().create_namespace("s", false).unwrap();
            txn.ddl().create_view("s", view("SELECT 1"), OnConflict::Error).unwrap();
        });
        let second = run(b, |txn| {
            let replaced = txn.ddl().create_view("s", view("SELECT 2"), OnConflict::Replace).unwrap().unwrap();
            txn.ddl().rename_view(&replaced, "x").unwrap();
            assert_fails(
                txn.ddl().create_table("s", new_table("X"), OnConflict::Replace),
                ErrorKind::Catalog,
                "is a view",
            );
            assert_fails(txn.ddl().drop_namespace("s", false), ErrorKind::Catalog, "CASCADE");
        });
        run(a, |txn| txn.ddl().drop_namespace("s", true).unwrap());
        for txn in [a.begin(), b.begin()] {
            let listed = |at| {
                txn.views("s", at)
                    .unwrap()
                    .iter()
                    .map(|view| format!("{}: {}", view.name, view.sql))
                    .collect::<Vec<_>>()
            };
            assert_eq!(
                [listed(Some(first)), listed(Some(second)), listed(None)],
                [vec!["w: SELECT 1"], vec!["x: SELECT 2"], vec![]]
            );
        }
    });
}

#[derive(Default)]
struct Witness {
    table: TableId,
    refuse: bool,
    seen: Mutex<(Option<TableId>, Option<Outcome>)>,
}

impl CommitHook for Witness {
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
        state::floor(catalog).map(|floor| {
            hook_writes(move |catalog, commit| {
                if self.refuse {
                    return Err(error!(Conflict, "the hook refuses"));
                }
                self.seen.lock().0 = commit.table_id(self.table);
                Ok(retention::set_for_snapshots(catalog, Some(floor.snapshot.0 + 42), true))
            })
        })
    }

    fn finished(&self, outcome: Outcome) {
        self.seen.lock().1 = Some(outcome);
    }
}

#[test]
fn hooks_share_the_commit() {
    with_two(|a, _| {
        let alone = started(a, |txn| txn.add_hook(Arc::new(Witness::default())).unwrap());
        assert_eq!((alone.commit(), number(a, "SELECT snapshot_retention_seconds FROM hog_catalog")), (Ok(None), 42));
        for refuse in [true, false] {
            let txn = started(a, |txn| create(txn, "u"));
            let hook = Arc::new(Witness { table: table(&txn, "u").id, refuse, ..Witness::default() });
            txn.add_hook(hook.clone()).unwrap();
            assert_eq!(txn.commit().is_err(), refuse);
            let outcome = if refuse { Outcome::Abandoned } else { Outcome::Committed(Some(SnapshotId(3))) };
            assert_eq!(*hook.seen.lock(), (a.begin().table_id("main", "u", None).unwrap(), Some(outcome)));
        }
    });
}
