use std::thread::scope;

use super::*;

#[test]
fn an_error_or_a_drop_rolls_back() {
    each_fresh(|fresh| {
        let store = fresh.open();
        store.begin(&[]).run(&[add_catalog("dropped")]).unwrap();
        assert_fails(store.write(&[], &[add_catalog("a"), add_catalog("a")]), ErrorKind::Constraint, "rejected a row");

        let mut transaction = store.begin(&[]);
        transaction.run(&[add_catalog("a")]).unwrap();
        assert_eq!(transaction.query(sql("SELECT 1 FROM hog_catalog")).unwrap().len(), 1);
        assert_eq!(catalogs(&store), 0);
        assert_fails(transaction.run(&[add_catalog("Not valid")]), ErrorKind::Constraint, "");
        assert_fails(transaction.commit(&[]), ErrorKind::Constraint, "");
        assert_eq!(catalogs(&store), 0);
    });
}

#[test]
fn a_constraint_that_fails_at_commit_leaves_no_doubt() {
    each_fresh(|fresh| {
        let store = fresh.open();
        let view = "INSERT INTO hog_view (catalog_id, view_id, namespace_id, name, sql, begin_snapshot)
                    SELECT catalog_id, 1, 99, 'v', '', 1 FROM hog_catalog";
        let mut transaction = store.begin(&[]);
        transaction.run(&[add_catalog("a"), sql(view)]).unwrap();
        assert_fails(transaction.commit(&[]), ErrorKind::Constraint, "");
        assert_eq!(catalogs(&store), 0);
    });
}

/// Several stores each add 1 to two counters by reading and then writing, while another watches.
pub fn count_in_parallel(open: impl Fn() -> Store + Sync) {
    let (reader, lock) = (open(), private_lock());
    reader.write(&[], &[add_catalog("a"), add_catalog("b")]).unwrap();
    let get = |name: &str| Statement::new("SELECT last_snapshot_id FROM hog_catalog WHERE name = $1", cells![name]);
    let set = |name: &str, to: i64| {
        Statement::new("UPDATE hog_catalog SET last_snapshot_id = $2 WHERE name = $1", cells![name, to])
    };
    scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| {
                let store = open();
                for _ in 0..25 {
                    let mut transaction = store.begin(&[lock]);
                    let next = transaction.query(get("a")).unwrap()[0].get::<i64>(0).unwrap() + 1;
                    transaction.commit(&[set("a", next), set("b", next)]).unwrap().into_result().unwrap();
                }
            });
        }
        for _ in 0..200 {
            let both = reader.read(&[get("a"), get("b")]).unwrap();
            assert_eq!(both[0], both[1]);
        }
    });
    assert_eq!(number(&reader, "SELECT sum(last_snapshot_id) FROM hog_catalog"), 400);
}

#[test]
fn writers_take_turns_and_readers_see_whole_commits() {
    each_fresh(|fresh| count_in_parallel(|| fresh.open()));
}

#[test]
fn waiting_for_a_lock_times_out_as_a_conflict() {
    each_fresh(|fresh| {
        let (first, second, lock) = (fresh.open(), fresh.open(), private_lock());
        let mut holder = first.begin(&[lock]);
        holder.run(&[]).unwrap();
        second.set_lock_timeout(Duration::ZERO);
        assert_fails(second.write(&[lock], &[add_catalog("a")]), ErrorKind::Conflict, "hoglake_lock_timeout");
        assert_eq!(catalogs(&second), 0);
        drop(holder);
        second.set_lock_timeout(Duration::from_secs(30));
        second.write(&[lock], &[add_catalog("a")]).unwrap();
    });
}

#[test]
fn a_try_lock_excludes_only_itself() {
    each_fresh(|fresh| {
        let (first, second, lock) = (fresh.open(), fresh.open(), private_lock());
        let guard = first.try_lock(lock).unwrap().unwrap();
        assert!(first.try_lock(lock).unwrap().is_none());
        assert!(second.try_lock(lock).unwrap().is_none());
        second.write(&[], &[add_catalog("a")]).unwrap();
        drop(guard);
        assert!(second.try_lock(lock).unwrap().is_some());
    });
}

#[test]
fn the_pool_is_bounded_and_keeps_room_for_readers() {
    each_fresh(|fresh| {
        let store = fresh.open();
        store.set_lock_timeout(Duration::from_millis(20));
        let guards: Vec<_> = (0..20).map_while(|_| store.try_lock(private_lock()).ok()).collect();
        assert_eq!(guards.len(), 6);
        assert_fails(store.write(&[], &[]), ErrorKind::Conflict, "free catalog connection");
        store.set_lock_timeout(Duration::from_secs(30));
        assert_eq!(catalogs(&store), 0);
    });
}

#[test]
fn a_statement_can_run_outside_a_transaction() {
    each_fresh(|fresh| {
        let store = fresh.open();
        let statement = sql(&match &fresh.options.metadata_schema {
            Some(schema) => format!("VACUUM {schema}.hog_catalog"),
            None => "VACUUM".to_owned(),
        });
        assert_fails(store.write(&[], std::slice::from_ref(&statement)), ErrorKind::Io, "transaction");
        store.run_outside_transaction(&statement).unwrap();
    });
}
