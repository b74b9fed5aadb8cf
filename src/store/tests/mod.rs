//! Tests of the store, on both backends wherever both have the behaviour.

mod connections;
mod locations;
mod logins;
mod opening;
mod schema;
mod statements;
mod transactions;

use super::testing::{Fresh, each_fresh};
use super::*;
use crate::cells;
use crate::error::ErrorKind;

fn sql(text: &str) -> Statement {
    Statement::new(text.to_owned(), [])
}

fn number(store: &Store, query: &str) -> i64 {
    store.query(sql(query)).unwrap().one().unwrap().get(0).unwrap()
}

fn add_catalog(name: &str) -> Statement {
    Statement::new("INSERT INTO hog_catalog (name, data_path) VALUES ($1, 'data')", cells![name])
}

fn catalogs(store: &Store) -> i64 {
    number(store, "SELECT count(*) FROM hog_catalog")
}

/// Advisory locks span the database, which other tests share.
fn private_lock() -> Lock {
    Lock::new(77, uuid::Uuid::new_v4().as_u128() as i64)
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind == kind && error.message.contains(words), "{error:?}");
    assert!(!error.message.contains("hunter2"), "{error:?}");
}
