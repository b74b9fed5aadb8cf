use super::*;

type Step = fn(&Transaction);

/// Starts `ours`, commits each of `theirs`, then commits `ours`: once as it is, and once with the history expired.
fn race(ours: Step, theirs: &[Step], expected: Result<&[i64], &str>) {
    for expired in [false, true] {
        with_two(|a, b| {
            let txn = started(a, ours);
            for step in theirs {
                run(b, step);
            }
            if expired {
                run(b, |txn| txn.ddl().create_namespace("unrelated", false).unwrap());
                expire(b);
            }
            match expected {
                Ok(rows) => {
                    txn.commit().unwrap();
                    assert_eq!((values(a, "t"), values(b, "t")), (rows.to_vec(), rows.to_vec()));
                }
                Err(words) => {
                    assert_fails(txn.commit(), ErrorKind::Conflict, if expired { "conflict on" } else { words })
                }
            }
        });
    }
}

const DELETE_2: Step = |txn| drop(delete(txn, "t", 2));
const DELETE_3: Step = |txn| drop(delete(txn, "t", 3));
const INSERT_50: Step = |txn| insert(txn, "t", &[50]);
const READ_AND_INSERT_50: Step = |txn| {
    txn.note_read(table(txn, "t").id);
    insert(txn, "t", &[50]);
};
const COMPACT: Step = |txn| compact(txn, "t");
const TRUNCATE: Step = |txn| assert!(txn.dml().truncate(table(txn, "t").id).is_ok());
const DROP: Step = |txn| txn.ddl().drop_table(table(txn, "t").id).unwrap();
const REPLACE: Step = |txn| drop(txn.ddl().create_table("main", new_table("t"), OnConflict::Replace).unwrap());
const ADD_COLUMN: Step = |txn| alter(txn, "t", add_column("w"));
const NOT_NULL: Step = |txn| alter(txn, "t", Alter::SetNotNull { path: vec!["v".to_owned()] });
const INSERT_WITHOUT_STATS: Step = |txn| {
    let table = table(txn, "t");
    txn.dml().append(&table, vec![WrittenFile { stats: Vec::new(), ..write(txn, &table, &[(None, 50)]) }]).unwrap();
};

#[test]
fn an_append_survives_other_changes_to_rows() {
    race(INSERT_50, &[INSERT_50, DELETE_2, COMPACT], Ok(&[1, 3, 11, 12, 50, 50]));
    race(INSERT_50, &[TRUNCATE], Ok(&[50]));
}

#[test]
fn an_append_conflicts_only_with_alters_that_its_files_break() {
    race(INSERT_50, &[ADD_COLUMN, NOT_NULL, |txn| alter(txn, "t", sort_by_value())], Ok(&[1, 2, 3, 11, 12, 50]));
    race(INSERT_WITHOUT_STATS, &[NOT_NULL], Err("NOT NULL"));
    race(|txn| update(txn, "t", 2, 4), &[|txn| alter(txn, "t", sort_by_value())], Err("sort order"));
    race(INSERT_50, &[DROP], Err("table \"t\": another transaction dropped"));
    race(INSERT_50, &[REPLACE], Err("replaced"));
}

#[test]
fn not_null_conflicts_with_an_append_that_may_hold_nulls() {
    race(NOT_NULL, &[INSERT_50], Ok(&[1, 2, 3, 11, 12, 50]));
    race(NOT_NULL, &[INSERT_WITHOUT_STATS], Err("added or updated rows"));
    race(NOT_NULL, &[ADD_COLUMN], Err("altered"));
}

#[test]
fn deletes_of_one_file_merge_unless_they_share_a_row() {
    race(DELETE_2, &[DELETE_3, ADD_COLUMN], Ok(&[1, 11, 12]));
    race(DELETE_2, &[DELETE_3, DELETE_2], Err("deleted or updated a row"));
    race(DELETE_2, &[TRUNCATE], Err("deleted or updated a row"));
}

#[test]
fn a_delete_conflicts_with_appends_that_could_match_what_it_read() {
    race(DELETE_2, &[INSERT_50], Ok(&[1, 3, 11, 12, 50]));
    let delete_then_insert: Step = |txn| {
        assert!(delete(txn, "t", 50).is_empty());
        insert(txn, "t", &[50]);
    };
    race(delete_then_insert, &[delete_then_insert], Err("may match this transaction's filter"));
    race(delete_then_insert, &[READ_AND_INSERT_50, COMPACT], Err("may match this transaction's filter"));
}

#[test]
fn a_delete_comes_before_a_blind_append() {
    let cases: [(Step, &[i64]); 2] = [(DELETE_2, &[1, 2, 3, 11, 12]), (TRUNCATE, &[2])];
    for ((ours, rows), compacts) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        with_two(|a, b| {
            let txn = started(a, ours);
            run(b, |txn| insert(txn, "t", &[2]));
            compacts.then(|| run(b, COMPACT));
            txn.commit().unwrap();
            assert_eq!(values(b, "t"), rows);
        });
    }
}

#[test]
fn changes_follow_their_rows_through_compactions() {
    race(DELETE_2, &[COMPACT, DELETE_3, COMPACT], Ok(&[1, 11, 12]));
    race(|txn| update(txn, "t", 2, 4), &[COMPACT, INSERT_50], Ok(&[1, 3, 4, 11, 12, 50]));
    race(TRUNCATE, &[COMPACT, COMPACT], Ok(&[]));
    race(REPLACE, &[ADD_COLUMN], Err("altered"));
}

#[test]
fn a_compaction_cannot_hide_a_change_to_the_same_row() {
    race(DELETE_2, &[DELETE_2, COMPACT], Err("deleted or updated a row"));
    race(DELETE_2, &[COMPACT, DELETE_2], Err("deleted or updated a row"));
    race(DELETE_2, &[|txn| update(txn, "t", 2, 70), COMPACT], Err("deleted or updated a row"));
    race(TRUNCATE, &[READ_AND_INSERT_50, COMPACT], Err("added or updated rows"));
    race(TRUNCATE, &[DELETE_2, COMPACT], Err("deleted rows"));
}

#[test]
fn a_compaction_needs_its_inputs_as_planned() {
    race(COMPACT, &[INSERT_50, ADD_COLUMN], Ok(&[1, 2, 3, 11, 12, 50]));
    race(COMPACT, &[DELETE_2], Err("deleted rows of the files being compacted"));
    race(COMPACT, &[COMPACT], Err("compacted or truncated"));
    race(COMPACT, &[|txn| alter(txn, "t", sort_by_value())], Err("sort order"));
}

#[test]
fn assumptions_are_checked() {
    let same_rows: Step = |txn| {
        values_in(txn);
        txn.dml().assume(Assumption::SameRows(table(txn, "t").id)).unwrap();
        create(txn, "derived");
    };
    race(same_rows, &[COMPACT, ADD_COLUMN], Ok(&[1, 2, 3, 11, 12]));
    race(same_rows, &[DELETE_2], Err("deleted rows"));
    let not_altered: Step = |txn| {
        txn.dml().assume(Assumption::NotAltered(table(txn, "t").id)).unwrap();
        compact(txn, "t");
    };
    race(not_altered, &[ADD_COLUMN], Err("altered"));
}

fn values_in(txn: &Transaction) -> Vec<i64> {
    sorted_values(&scan(txn, "t"))
}

#[test]
fn names_are_checked_at_the_head() {
    race(|txn| create(txn, "u"), &[|txn| create(txn, "U")], Err("used that name"));
    race(DROP, &[|txn| alter(txn, "t", Alter::Rename("kept".to_owned()))], Err("renamed"));
}

#[test]
fn no_table_is_committed_to_a_dropped_schema() {
    let create: Step = |txn| drop(txn.ddl().create_table("s", new_table("u"), OnConflict::Error).unwrap());
    let drop_schema: Step = |txn| txn.ddl().drop_namespace("s", true).unwrap();
    for (ours, theirs, words) in
        [(create, drop_schema, "dropped its schema"), (drop_schema, create, "created the table \"u\"")]
    {
        for expired in [false, true] {
            with_two(|a, b| {
                run(a, |txn| txn.ddl().create_namespace("s", false).unwrap());
                let txn = started(a, ours);
                run(b, theirs);
                if expired {
                    run(b, |txn| txn.ddl().create_namespace("unrelated", false).unwrap());
                    expire(b);
                }
                assert_fails(txn.commit(), ErrorKind::Conflict, if expired { "conflict on" } else { words });
            });
        }
    }
}

#[test]
fn racing_deletes_and_appends_all_commit() {
    each_fresh(|fresh| {
        let lake = open(fresh);
        run(&lake, |txn| {
            create(txn, "t");
            insert(txn, "t", &(0..40).collect::<Vec<_>>());
        });
        std::thread::scope(|scope| {
            for worker in 0..4 {
                let lake = if worker % 2 == 0 { lake.clone() } else { open(fresh) };
                scope.spawn(move || {
                    for value in worker * 10..worker * 10 + 10 {
                        run(&lake, |txn| update(txn, "t", value, value + 100));
                    }
                });
            }
        });
        assert_eq!(values(&lake, "t"), (100..140).collect::<Vec<_>>());
        assert_eq!(data_files(&lake), 1 + 40 + 40);
    });
}
