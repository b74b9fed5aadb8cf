use super::*;
use crate::store::testing::reference_schema;

#[test]
fn processes_that_create_one_lake_at_once_all_attach() {
    each_fresh(|fresh| {
        let ids = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(|| number(&open(fresh), "SELECT max(catalog_id) FROM hog_catalog")))
                .map(|t| t.join().unwrap())
        });
        assert_eq!(ids, [ids[0]; 4]);
        assert_eq!(open(fresh).begin().namespaces(None).unwrap()[0].name, "main");
    });
}

#[test]
fn data_paths_are_kept_apart() {
    each_fresh(|fresh| {
        let lake = open(fresh);
        let at = |catalog: &str, path: String| AttachOptions {
            catalog: catalog.to_owned(),
            data_path: Some(path),
            ..options(fresh)
        };
        let data = lake.data_path();
        open_with(fresh, at("default", format!("{data}/x/..//"))).unwrap();
        assert_fails(
            open_with(fresh, at("default", format!("{data}2"))),
            ErrorKind::InvalidInput,
            "leave DATA_PATH out",
        );
        assert_fails(
            open_with(fresh, at("other", format!("{data}/inner"))),
            ErrorKind::InvalidInput,
            "catalog 'default'",
        );
        for path in [data.to_owned(), format!("{data}/inner"), format!("{data}/..")] {
            let options = AttachOptions { data_path: Some(path), ..AttachOptions::default() };
            let neighbour = Fresh::embedded();
            assert_fails(open_with(&neighbour, options), ErrorKind::InvalidInput, "another lake");
            assert!(!Path::new(&neighbour.text).exists());
        }
        let other = open_with(fresh, at("other", format!("{data}2"))).unwrap();
        lake.ownership().check_sole().unwrap();
        std::fs::copy(files_under(Path::new(other.data_path())).remove(0), files_under(Path::new(data)).remove(0))
            .unwrap();
        assert_fails(lake.ownership().check_sole(), ErrorKind::InvalidInput, "another catalog");
    });
}

#[test]
fn an_embedded_lake_can_move() {
    let fresh = Fresh::embedded();
    run(&open(&fresh), |txn| {
        create(txn, "t");
        insert(txn, "t", &[1, 2]);
        delete(txn, "t", 1);
    });
    let moved = fresh.scratch().join("moved");
    std::fs::rename(&fresh.text, &moved).unwrap();
    assert_eq!(
        values(&Lake::open(moved.to_str().unwrap(), AttachOptions::default(), Arc::new(Disk)).unwrap(), "t"),
        [2]
    );
}

#[test]
fn a_pinned_lake_reads_the_past_and_takes_no_writes() {
    each_fresh(|fresh| {
        let lake = open(fresh);
        let created = run(&lake, |txn| create(txn, "t"));
        run(&lake, |txn| insert(txn, "t", &[1]));
        let pinned =
            |version| open_with(fresh, AttachOptions { snapshot: Some(At::Version(version)), ..options(fresh) });
        let past = pinned(created.0).unwrap();
        assert!(values(&past, "t").is_empty());
        assert_fails(past.begin().ddl().create_namespace("s", false), ErrorKind::Permission, "read-only");
        assert_fails(pinned(9), ErrorKind::InvalidInput, "the latest is 3");
    });
}

#[test]
fn unknown_features_refuse_writers_and_readers() {
    with_two(|a, b| {
        let txn = started(a, |txn| insert(txn, "t", &[50]));
        execute(b, "INSERT INTO hoglake_feature SELECT catalog_id, 'teleport', 'writer' FROM hog_catalog");
        assert_fails(txn.commit(), ErrorKind::Unsupported, "'teleport'");
        assert_eq!(values(a, "t").len(), 5);
        execute(b, "INSERT INTO hoglake_feature SELECT catalog_id, 'warp', 'reader' FROM hog_catalog");
        assert_fails(a.begin().snapshot(), ErrorKind::Unsupported, "'warp'");
    });
}

#[test]
#[ignore = "needs HOGLAKE_REFERENCE_DIR"]
fn a_database_of_the_service_attaches_as_it_is() {
    let (Some(fresh), Some(schema)) = (Fresh::postgres(), reference_schema()) else { return };
    let data = options(&fresh).data_path.unwrap();
    fresh.seed_postgres(&format!(
        "{schema};
         INSERT INTO hog_catalog (name, data_path) VALUES ('default', '{data}');
         INSERT INTO hog_snapshot (catalog_id, snapshot_id, schema_version) VALUES (1, 0, 0)"
    ));
    std::fs::create_dir_all(&data).unwrap();
    let read_only = open_with(&fresh, AttachOptions { read_only: true, ..options(&fresh) }).unwrap();
    assert!(!read_only.store().is_migrated() && read_only.begin().namespaces(None).unwrap().is_empty());
    run(&open(&fresh), |txn| {
        txn.ddl().create_namespace("main", false).unwrap();
        create(txn, "t");
        insert(txn, "t", &[1]);
    });
    assert_eq!(values(&read_only, "t"), [1]);

    fresh.seed_postgres(
        "CREATE TABLE flyway_schema_history (installed_rank int, version text, success boolean);
         INSERT INTO flyway_schema_history VALUES (1, '27', true)",
    );
    assert_fails(open(&fresh).ensure_writable(), ErrorKind::Unsupported, "only s3://");
    fresh.seed_postgres("UPDATE hog_catalog SET data_path = 's3://bucket' || data_path");
    let beside = open_with(&fresh, AttachOptions { data_path: None, ..options(&fresh) }).unwrap();
    let txn = started(&beside, |txn| create(txn, "u"));
    let field = Field { default: Some("1".to_owned()), ..Field::new("w", ColType::Int) };
    let with_default = Alter::AddColumn { parent: Vec::new(), field, if_not_exists: false };
    assert_fails(txn.ddl().alter_table(table(&txn, "t").id, &with_default), ErrorKind::Unsupported, "default");
    std::fs::write(format!("{data}/x.parquet"), [0; 64]).unwrap();
    assert_fails(
        txn.importer().add_files(&table(&txn, "t"), &[format!("{data}/x.parquet")], crate::lake::Adding::PLAIN),
        ErrorKind::Unsupported,
        "inside the data path, s3://",
    );
    fresh.seed_postgres(
        "UPDATE hog_data_file SET missing_field_ids = true; UPDATE flyway_schema_history SET version = '28'",
    );
    assert_fails(
        txn.ddl().alter_table(table(&txn, "t").id, &add_column("w")),
        ErrorKind::Unsupported,
        "without field ids",
    );
    assert_fails(txn.commit(), ErrorKind::Unsupported, "version 28");
}
