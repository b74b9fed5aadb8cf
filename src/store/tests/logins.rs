//! TLS, passwords, sockets and PgBouncer, against servers of the tests' own.

use std::fs::{self, Permissions};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::*;

/// Neither server runs as root.
const NOBODY: u32 = 65534;

struct Cluster {
    folder: tempfile::TempDir,
    port: u16,
    servers: Vec<Child>,
}

fn program(name: &str) -> Option<PathBuf> {
    let versions =
        fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|entry| entry.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = versions.chain(std::env::split_paths(&path)).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
    if found.is_none() {
        testing::skip(&format!("{name} is not installed"));
    }
    found
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Cluster {
    /// `postgres` logs in freely without TLS. `app` needs its password, and over TCP also TLS.
    fn start() -> Option<Self> {
        let (initdb, postgres, openssl) = (program("initdb")?, program("postgres")?, program("openssl")?);
        let mut cluster = Self { folder: tempfile::tempdir().unwrap(), port: free_port(), servers: Vec::new() };
        if cluster.folder.path().metadata().unwrap().uid() == 0 {
            chown(cluster.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let run = |program, arguments: &str| {
            let output = cluster.command(program, arguments).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        };
        run(&initdb, "-D data -U postgres --no-sync --no-locale -E UTF8");
        let request = "req -x509 -nodes -newkey rsa:2048";
        run(&openssl, &format!("{request} -subj /CN=ca -keyout ca.key -out ca.crt"));
        run(&openssl, &format!("{request} -subj /CN=other -keyout other.key -out other.crt"));
        run(
            &openssl,
            &format!(
                "{request} -subj /CN=db -keyout data/server.key -out data/server.crt -CA ca.crt -CAkey ca.key \
             -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
            ),
        );
        let rules = "hostnossl all postgres 127.0.0.1/32 trust\nhostssl all app 127.0.0.1/32 scram-sha-256\nlocal all app scram-sha-256\n";
        fs::write(cluster.path("data/pg_hba.conf"), rules).unwrap();
        let (port, folder) = (cluster.port, cluster.path(""));
        cluster.serve(&postgres, &format!("-D data -F -l -h 127.0.0.1 -p {port} -k {folder}"), port);
        let ready = |_| {
            std::thread::sleep(Duration::from_millis(50));
            cluster.open("user=postgres").ok()
        };
        let setup = "CREATE ROLE app LOGIN PASSWORD 'hunter2:\\'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO app";
        (0..600).find_map(ready).unwrap().write(&[], &[Statement::script(setup)]).unwrap();
        Some(cluster)
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn command(&self, program: &Path, arguments: &str) -> Command {
        let owner = self.folder.path().metadata().unwrap();
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(&self.folder).uid(owner.uid()).gid(owner.gid());
        command
    }

    fn serve(&mut self, program: &Path, arguments: &str, port: u16) {
        self.servers.push(self.command(program, arguments).stderr(Stdio::null()).spawn().unwrap());
        let listens = |_| {
            std::thread::sleep(Duration::from_millis(50));
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        };
        assert!((0..600).any(listens));
    }

    fn location(&self, settings: &str) -> Location {
        let (port, passfile) = (self.port, self.path("pgpass"));
        let defaults =
            format!("host=127.0.0.1 port={port} dbname=postgres user=app passfile={passfile} sslmode=prefer");
        Location::parse(&format!("postgres:{defaults} {settings}")).unwrap()
    }

    fn open(&self, settings: &str) -> Result<Store> {
        Store::open(&self.location(settings), &StoreOptions::default())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for server in self.servers.iter_mut().rev() {
            let _ = Command::new("sh").args(["-c", &format!("kill -INT {}", server.id())]).status();
            let _ = server.wait();
        }
    }
}

#[test]
fn logins_work_as_in_psql() {
    let Some(cluster) = Cluster::start() else { return };
    assert_fails(cluster.open(""), ErrorKind::Permission, "requires a password");
    assert_fails(cluster.open("password=hunter2"), ErrorKind::Permission, "password authentication failed");
    let passfile = cluster.path("pgpass");
    fs::write(&passfile, format!("# comment\n*:1:*:app:no\n*:{}:*:app:hunter2\\:\\\\\n", cluster.port)).unwrap();
    fs::set_permissions(&passfile, Permissions::from_mode(0o644)).unwrap();
    assert_fails(cluster.open(""), ErrorKind::Permission, "chmod");
    fs::set_permissions(&passfile, Permissions::from_mode(0o600)).unwrap();

    let (ca, other) = (cluster.path("ca.crt"), cluster.path("other.crt"));
    for (settings, encrypted) in [
        ("sslmode=allow".to_owned(), 1),
        ("sslmode=prefer".to_owned(), 1),
        ("sslmode=prefer user=postgres".to_owned(), 0),
        ("sslmode=require channel_binding=require".to_owned(), 1),
        (format!("sslmode=verify-ca sslrootcert={ca}"), 1),
        (format!("sslmode=verify-full sslrootcert={ca} host=localhost"), 1),
        (format!("sslmode=require host={}", cluster.path("")), 0),
        (format!("port={},{} host=127.0.0.1,127.0.0.1", free_port(), cluster.port), 1),
    ] {
        let store = cluster.open(&settings).unwrap_or_else(|error| panic!("{settings}: {error}"));
        assert_eq!(
            number(&store, "SELECT ssl::int FROM pg_stat_ssl WHERE pid = pg_backend_pid()"),
            encrypted,
            "{settings}"
        );
        assert!(number(&store, "SELECT count(*) FROM pg_prepared_statements") > 0, "{settings} is direct");
    }
    for (settings, kind, words) in [
        ("sslmode=disable".to_owned(), ErrorKind::Permission, "pg_hba.conf"),
        ("sslmode=sometimes".to_owned(), ErrorKind::Io, "invalid sslmode"),
        ("dbname=missing".to_owned(), ErrorKind::Io, "create it first"),
        (format!("sslmode=verify-full sslrootcert={ca}"), ErrorKind::Io, "does not match host name"),
        (format!("sslmode=verify-ca sslrootcert={other}"), ErrorKind::Io, "an authority in sslrootcert"),
        (format!("sslmode=require sslrootcert={other}"), ErrorKind::Io, "an authority in sslrootcert"),
        (
            "sslmode=verify-full sslrootcert=system host=localhost".to_owned(),
            ErrorKind::Io,
            "an authority in sslrootcert",
        ),
    ] {
        assert_fails(cluster.open(&settings), kind, words);
    }

    assert_fails(cluster.open("").unwrap().write(&[], &[add_catalog("a")]), ErrorKind::Permission, "permission denied");
    let mut options = StoreOptions { read_only: true, ..StoreOptions::default() };
    options.secret.set("password", "hunter2:\\").unwrap();
    assert_eq!(catalogs(&Store::open(&cluster.location("password=wrong"), &options).unwrap()), 0);
}

#[test]
fn nothing_outlives_a_transaction_behind_pgbouncer() {
    let Some(pgbouncer) = program("pgbouncer") else { return };
    let Some(mut cluster) = Cluster::start() else { return };
    let port = free_port();
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n\
         server_round_robin = 1\nserver_tls_sslmode = disable\n",
        cluster.port
    );
    fs::write(cluster.path("pgbouncer.ini"), settings).unwrap();
    cluster.serve(&pgbouncer, "pgbouncer.ini", port);
    let location = cluster.location(&format!("port={port}"));
    let options = StoreOptions { metadata_schema: Some("pooled".into()), ..StoreOptions::default() };
    transactions::count_in_parallel(|| Store::open(&location, &options).unwrap());

    let (store, lock) = (Store::open(&location, &options).unwrap(), private_lock());
    let guard = store.try_lock(lock).unwrap().unwrap();
    assert!(store.try_lock(lock).unwrap().is_none());
    drop(guard);
    let leftovers = "SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_settings
                     WHERE source = 'session' AND name <> 'application_name'
                     UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory'";
    for _ in 0..6 {
        assert_eq!(store.run_outside_transaction(&sql(leftovers)).unwrap().column::<String>(0), Ok(vec![]));
    }
}
