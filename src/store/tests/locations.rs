use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn both_forms_parse_and_are_shown_without_the_password() {
    for (text, shown) in [
        ("my lake", "my lake"),
        ("postgres:", "postgres:"),
        (r"postgres: dbname = 'a \' b' password=hunter2 host=db", r"postgres:host=db dbname='a \' b'"),
        (
            "postgresql://me:hunter2@db:6/a%20b?sslmode=require",
            "postgres:host=db port=6 dbname='a b' user=me sslmode=require",
        ),
        ("postgres://[::1]:1,b/?password=hunter2&user=a@b", "postgres:host=::1,b port=1, user=a@b"),
        ("postgres:postgres://%2Frun%2Fpg", "postgres:host=/run/pg"),
    ] {
        assert_eq!(Location::parse(text).unwrap().redacted(), shown);
        assert_eq!(Location::parse(shown).unwrap().redacted(), shown);
    }
}

#[test]
fn mistakes_are_named_without_the_password() {
    for (text, words) in [
        ("", "local folder"),
        ("s3://bucket/lake", "DATA_PATH"),
        ("host=db password=hunter2", "postgres:host=db"),
        ("postgres:hots=db password=hunter2", "'hots'"),
        ("postgres:password=my hunter2", "key=value"),
        ("postgres:password='hunter2", "not closed"),
        ("postgres:user= password=hunter2", "appears to contain"),
        ("postgres://me:a/hunter2@db", "percent-encoded"),
        ("postgres://me:hunter2?@db", "percent-encoded"),
    ] {
        assert_fails(Location::parse(text), ErrorKind::InvalidInput, words);
    }
}

#[test]
fn a_secret_outranks_the_location() {
    let Location::Postgres(config) = Location::parse("postgres:host=given port=7 dbname=given").unwrap() else {
        panic!()
    };
    let mut options = StoreOptions::default();
    options.secret.set("DATABASE", "secret").unwrap();
    options.secret.set("password", "hunter2").unwrap();
    assert!(!format!("{options:?}").contains("hunter2"));
    let server = postgres::Server::new(&config, &options).unwrap();
    assert_eq!(server.describe(), "the Postgres database 'secret' at given:7");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_parses_or_fails(text in r"(postgres:|postgres://)?(host|port|user|[ ='\\%@:/?&,\[\]0é\x00]|.){0,24}") {
        if let Ok(location @ Location::Postgres(_)) = Location::parse(&text) {
            prop_assert_eq!(Location::parse(&location.redacted()).map(|again| again.redacted()), Ok(location.redacted()));
        }
    }

    #[test]
    fn a_password_is_never_shown_however_badly_quoted(
        password in r"[ ='\\%@:/?&,#\[\]a1é]{0,4}hunter[ ='\\%@:/?&,#\[\]a1é]{0,4}",
        form in prop::sample::select(vec![
            "postgres:host=db password=PW dbname=x", "postgres:password='PW'", "postgres:host=db;password=PW",
            "postgres://me:PW@db:5/x", "postgres://db/x?password=PW&user=me", "password=PW", "mysql://me:PW@db",
        ]),
    ) {
        let text = form.replace("PW", &password);
        let shown = format!("{:?}", Location::parse(&text).map(|location| (location.redacted(), location)));
        prop_assert!(!shown.contains("hunter"), "{text} gave {shown}");
    }
}
