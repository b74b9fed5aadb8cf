use std::fs;
use std::sync::Barrier;

use super::*;

fn open_with(fresh: &Fresh, change: impl FnOnce(&mut StoreOptions)) -> Result<Store> {
    let mut options = fresh.options.clone();
    change(&mut options);
    Store::open(&fresh.location, &options)
}

#[test]
fn racing_creators_all_succeed() {
    for _ in 0..3 {
        each_fresh(|fresh| {
            let start = Barrier::new(6);
            std::thread::scope(|threads| {
                for n in 0..6 {
                    let start = &start;
                    threads.spawn(move || {
                        start.wait();
                        fresh.open().write(&[], &[add_catalog(&format!("c{n}"))]).unwrap();
                    });
                }
            });
            let store = fresh.open();
            assert_eq!(store.round_trips(), 1);
            assert_eq!(catalogs(&store), 6);
        });
    }
}

#[test]
fn a_missing_lake_is_not_created_unasked() {
    each_fresh(|fresh| {
        assert_fails(open_with(fresh, |options| options.create = false), ErrorKind::Catalog, "CREATE_IF_NOT_EXISTS");
        assert_fails(open_with(fresh, |options| options.read_only = true), ErrorKind::Catalog, "no lake");
        assert_eq!(fs::read_dir(fresh.scratch()).unwrap().count(), 0);
        if let Some(schema) = &fresh.options.metadata_schema {
            let find = Statement::new("SELECT 1 FROM pg_namespace WHERE nspname = $1", cells![schema]);
            assert!(fresh.on_server(find).unwrap().is_empty());
        }
    });
}

#[test]
fn a_folder_that_is_no_lake_is_left_as_it_was() {
    let fresh = Fresh::embedded();
    let (folder, open) = (Path::new(&fresh.text), || open_with(&fresh, |_| ()));
    fs::write(folder, "").unwrap();
    assert_fails(open(), ErrorKind::Io, "is a file");
    fs::remove_file(folder).unwrap();
    fs::create_dir(folder).unwrap();
    fs::write(folder.join("notes"), "text ".repeat(200)).unwrap();
    assert_fails(open(), ErrorKind::Io, "is not a lake");

    let catalog = folder.join(CATALOG_FILE);
    fs::rename(folder.join("notes"), &catalog).unwrap();
    assert_fails(open(), ErrorKind::Io, "not a SQLite database");
    fs::remove_file(&catalog).unwrap();
    rusqlite::Connection::open(&catalog).unwrap().execute_batch("CREATE TABLE other (x)").unwrap();
    let before = fs::read(&catalog).unwrap();
    assert_fails(open(), ErrorKind::Io, "other tables");
    assert_eq!(fs::read(&catalog).unwrap(), before);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn an_embedded_catalog_is_durable_and_closes_to_one_file() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("new/it's 100% a lake?#");
    let store = Store::open(&Location::Embedded(folder.clone()), &StoreOptions::default()).unwrap();
    let settings = "SELECT count(*) FROM pragma_journal_mode, pragma_synchronous, pragma_foreign_keys
                    WHERE journal_mode = 'wal' AND synchronous = 2 AND foreign_keys";
    assert_eq!(number(&store, settings), 1);
    drop(store);
    let names: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(names, [CATALOG_FILE]);
}

#[test]
fn read_only_writes_nothing_and_a_writer_adds_what_is_missing() {
    each_fresh(|fresh| {
        if let Location::Embedded(folder) = &fresh.location {
            fs::create_dir(folder).unwrap();
            let db = rusqlite::Connection::open(folder.join(CATALOG_FILE)).unwrap();
            db.execute_batch(migrate::migrations(Dialect::Sqlite)[0].sql).unwrap();
        } else {
            let reference = testing::reference_schema();
            fresh.seed_postgres(reference.as_deref().unwrap_or(migrate::migrations(Dialect::Postgres)[0].sql));
        }
        check_adoption(fresh);
    });
}

fn check_adoption(fresh: &Fresh) {
    let reader = open_with(fresh, |options| options.read_only = true).unwrap();
    assert!(reader.has_table("hog_upload") && !reader.has_table("hoglake_migration"));
    assert_fails(reader.write(&[], &[add_catalog("a")]), ErrorKind::Permission, "read-only");

    let writer = open_with(fresh, |options| options.create = false).unwrap();
    let known = migrate::migrations(writer.dialect()).len() as i64;
    assert_eq!(number(&writer, "SELECT count(*) FROM hoglake_migration"), known);
    reader.refresh().unwrap();
    assert!(reader.has_table("hoglake_migration"));

    writer.write(&[], &[sql("INSERT INTO hoglake_migration VALUES (9999, 'future', {now})")]).unwrap();
    assert_eq!(fresh.open().round_trips(), 1);
}

#[test]
fn flyway_history_is_reported_and_a_newer_schema_is_not_touched() {
    let Some(fresh) = Fresh::postgres() else { return };
    fresh.seed_postgres(
        "CREATE TABLE flyway_schema_history (version varchar(50), success boolean);
         INSERT INTO flyway_schema_history VALUES ('9', true), ('28.1', true), ('29', false), (NULL, true)",
    );
    assert_fails(open_with(&fresh, |_| ()), ErrorKind::Catalog, "Flyway");
    fresh.seed_postgres(migrate::migrations(Dialect::Postgres)[0].sql);
    let store = fresh.open();
    assert_eq!((store.flyway_version(), store.has_table("hoglake_migration")), (Some(28), false));
    fresh.seed_postgres("UPDATE flyway_schema_history SET version = '27' WHERE version = '28.1'");
    let store = fresh.open();
    assert_eq!((store.flyway_version(), store.has_table("hoglake_migration")), (Some(27), true));
}

#[test]
fn any_schema_name_is_quoted_and_a_failed_creation_leaves_nothing() {
    let Some(mut fresh) = Fresh::postgres() else { return };
    fresh.options.metadata_schema.as_mut().unwrap().push_str("\"'; A, {now} $1");
    fresh.seed_postgres("CREATE TABLE hog_upload (x int)");
    assert_fails(open_with(&fresh, |_| ()), ErrorKind::Io, "cannot create a lake");
    fresh.seed_postgres("DROP TABLE hog_upload; CREATE TABLE hoglake_migration (); DROP TABLE hoglake_migration");
    assert_eq!(catalogs(&fresh.open()), 0);
    let long = open_with(&fresh, |options| options.metadata_schema = Some("s".repeat(64)));
    assert_fails(long, ErrorKind::InvalidInput, "63 bytes");
}
