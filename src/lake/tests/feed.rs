use super::*;
use ChangeKind::{Delete, Insert, UpdatePostimage};

fn listed(scan: Result<Scan>) -> Vec<(i64, ChangeKind, i64)> {
    let rows = read(&scan.unwrap(), &Predicate::True);
    rows.iter().map(|row| (row.file.snapshot.unwrap().0, row.file.change.unwrap(), row.value)).collect()
}

fn consume(txn: &Transaction, resync: bool) -> Result<Scan> {
    txn.consumers().consume(&table(txn, "t"), "etl", resync)
}

fn commit_offset(txn: &Transaction) {
    txn.consumers().commit_offset(&table(txn, "t"), "etl", txn.snapshot().unwrap().0).unwrap();
}

#[test]
fn each_change_is_listed_once_before_and_after_its_commit() {
    with_two(|a, b| {
        let txn = started(a, |txn| {
            update(txn, "t", 1, 21);
            update(txn, "t", 21, 31);
            insert(txn, "t", &[40, 41]);
            delete(txn, "t", 41);
            delete(txn, "t", 2);
        });
        let expected = [(3, Delete, 1), (3, Delete, 2), (3, UpdatePostimage, 31), (3, Insert, 40)];
        assert_eq!(listed(txn.feed().changes(&table(&txn, "t"), SnapshotId(2), Until::Pending)), expected);
        txn.commit().unwrap();
        run(a, |txn| delete(txn, "t", 3));
        run(a, |txn| compact(txn, "t"));
        run(a, |txn| delete(txn, "t", 11));
        run(a, |txn| txn.dml().truncate(table(txn, "t").id).unwrap());
        let txn = b.begin();
        let window =
            |from, to| listed(txn.feed().changes(&table(&txn, "t"), SnapshotId(from), Until::Snapshot(SnapshotId(to))));
        assert_eq!(window(2, 3), expected);
        assert_eq!(window(3, 7), [(4, Delete, 3), (6, Delete, 11), (7, Delete, 40), (7, Delete, 12), (7, Delete, 31)]);
    });
}

#[test]
fn a_window_cannot_reach_into_expired_history() {
    with_two(|a, _| {
        let since = |from| {
            let txn = a.begin();
            txn.feed().changes(&table(&txn, "t"), SnapshotId(from), Until::Pending)
        };
        run(a, |txn| insert(txn, "t", &[50]));
        expire(a);
        assert_eq!(listed(since(2)), [(3, Insert, 50)]);
        assert_fails(since(1), ErrorKind::InvalidInput, "the earliest snapshot is 3");
        run(a, |txn| txn.dml().truncate(table(txn, "t").id).unwrap());
        expire(a);
        assert_fails(since(3), ErrorKind::InvalidInput, "the earliest snapshot is 4");
    });
}

#[test]
fn only_one_of_two_consumers_commits_a_batch() {
    with_two(|a, b| {
        let [first, second] = [a, b].map(|lake| started(lake, |txn| assert_eq!(listed(consume(txn, false)).len(), 5)));
        let blind = started(b, |_| ());
        commit_offset(&first);
        assert_eq!(first.commit(), Ok(None));
        for late in [second, blind] {
            commit_offset(&late);
            assert_fails(late.commit(), ErrorKind::Conflict, "consumer 'etl'");
        }
        run(a, |txn| insert(txn, "t", &[50]));
        let txn = b.begin();
        assert_eq!(listed(consume(&txn, false)), [(3, Insert, 50)]);
        assert_eq!(txn.consumers().offsets().unwrap()[0].lag, 1);
        assert_fails(
            txn.consumers().commit_offset(&table(&txn, "t"), "etl", 1),
            ErrorKind::InvalidInput,
            "cannot go back",
        );
        run(a, |txn| assert_eq!(txn.consumers().drop_consumer("etl").unwrap().len(), 1));
        assert_eq!(b.begin().consumers().offsets(), Ok(Vec::new()));
    });
}

#[test]
fn a_consumer_resyncs_across_replacements() {
    with_two(|a, b| {
        run(a, commit_offset);
        for value in [7, 8] {
            run(a, |txn| {
                txn.ddl().create_table("main", new_table("t"), OnConflict::Replace).unwrap();
                insert(txn, "t", &[value]);
            });
        }
        run(b, |txn| {
            assert_fails(
                txn.feed().changes(&table(txn, "t"), SnapshotId(2), Until::Pending),
                ErrorKind::InvalidInput,
                "replaced in snapshot 4",
            );
            assert_fails(consume(txn, false), ErrorKind::InvalidInput, "resync");
            assert_eq!(listed(consume(txn, true)), [(4, Insert, 8)]);
            commit_offset(txn);
        });
        let offsets = a.begin().consumers().offsets().unwrap();
        assert_eq!((offsets.len(), offsets[0].table.clone()), (1, Some(("main".to_owned(), "t".to_owned()))));
    });
}
