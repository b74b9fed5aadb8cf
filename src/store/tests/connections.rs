//! Postgres connections that are counted, cut or killed.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{sleep, spawn};

use super::*;

/// Stands between a store and the test server.
#[derive(Default)]
struct Proxy {
    /// How often the client spoke after the server had.
    turns: AtomicUsize,
    answered: AtomicBool,
    /// Ends a connection in place of the next reply.
    cut: AtomicBool,
}

impl Proxy {
    fn open(fresh: &Fresh) -> Option<(Arc<Self>, Store)> {
        let row = fresh.on_server(sql("SELECT host(inet_server_addr()), inet_server_port()")).unwrap();
        let (Ok(host), Ok(port)) = (row[0].get::<String>(0), row[0].get::<u32>(1)) else {
            testing::skip("the test server is not reached over TCP");
            return None;
        };
        let (proxy, listener) = (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").unwrap());
        let text = format!("{} host=127.0.0.1 port={}", fresh.text, listener.local_addr().unwrap().port());
        let shared = proxy.clone();
        spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect((host.as_str(), port as u16)).unwrap();
                shared.relay(client.try_clone().unwrap(), server.try_clone().unwrap(), false);
                shared.relay(server, client, true);
            }
        });
        Some((proxy, Store::open(&Location::parse(&text).unwrap(), &fresh.options).unwrap()))
    }

    fn relay(self: &Arc<Self>, mut from: TcpStream, mut to: TcpStream, replies: bool) {
        let proxy = self.clone();
        spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                if proxy.answered.swap(replies, SeqCst) && !replies {
                    proxy.turns.fetch_add(1, SeqCst);
                }
                if replies && proxy.cut.swap(false, SeqCst) || to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}

#[test]
fn a_batch_is_one_round_trip_whether_or_not_it_is_prepared() {
    let Some(fresh) = Fresh::postgres() else { return };
    let Some((proxy, store)) = Proxy::open(&fresh) else { return };
    for name in ["a", "b"] {
        let before = (proxy.turns.load(SeqCst), store.round_trips());
        store.read(&[sql("SELECT 1"), sql("SELECT * FROM hog_catalog")]).unwrap();
        let mut transaction = store.begin(&[private_lock(), private_lock()]);
        transaction.run(&[sql("SELECT 2"), sql("SELECT 3")]).unwrap();
        transaction.commit(&[add_catalog(name), sql("SELECT 4")]).unwrap().into_result().unwrap();
        assert_eq!((proxy.turns.load(SeqCst) - before.0, store.round_trips() - before.1), (3, 3));
    }
    assert_eq!(number(&store, "SELECT count(*) FROM pg_prepared_statements WHERE statement = 'SELECT 4'"), 1);
}

#[test]
fn a_lost_reply_is_retried_unless_it_was_to_a_commit() {
    let Some(fresh) = Fresh::postgres() else { return };
    let Some((proxy, store)) = Proxy::open(&fresh) else { return };
    let lock = private_lock();
    proxy.cut.store(true, SeqCst);
    assert_eq!(catalogs(&store), 0);

    proxy.cut.store(true, SeqCst);
    let mut transaction = store.begin(&[lock]);
    transaction.run(&[add_catalog("a")]).unwrap();
    proxy.cut.store(true, SeqCst);
    assert!(matches!(transaction.commit(&[]), Ok(CommitOutcome::InDoubt(_))));
    assert_eq!(store.begin(&[lock]).query(sql("SELECT 1 FROM hog_catalog")).unwrap().len(), 1);
}

#[test]
fn a_killed_backend_costs_only_an_open_transaction() {
    let Some(fresh) = Fresh::postgres() else { return };
    let store = fresh.open();
    let kill = |pid: i64| {
        fresh.on_server(sql(&format!("SELECT pg_terminate_backend({pid}, 30000)"))).unwrap();
    };
    kill(number(&store, "SELECT pg_backend_pid()"));
    store.write(&[], &[add_catalog("a")]).unwrap();

    let mut transaction = store.begin(&[]);
    kill(transaction.run(&[add_catalog("b"), sql("SELECT pg_backend_pid()")]).unwrap()[1][0].get(0).unwrap());
    assert_fails(transaction.commit(&[]), ErrorKind::Io, "lost the connection");
    assert_eq!(catalogs(&store), 1);

    let find =
        sql(&format!("SELECT 1 FROM pg_stat_activity WHERE pid = {}", number(&store, "SELECT pg_backend_pid()")));
    drop(store);
    let gone = |_| {
        sleep(Duration::from_millis(10));
        fresh.on_server(find.clone()).unwrap().is_empty()
    };
    assert!((0..1000).any(gone));
}

#[test]
fn a_server_that_is_silent_or_absent_is_an_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let text = format!("postgres://me:hunter2@{}/x?connect_timeout=1", listener.local_addr().unwrap());
    let open = || Store::open(&Location::parse(&text).unwrap(), &StoreOptions::default());
    assert_fails(open(), ErrorKind::Io, "connect_timeout");
    drop(listener);
    assert_fails(open(), ErrorKind::Io, "Is the server running");
}
