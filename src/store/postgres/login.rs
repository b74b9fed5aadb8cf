//! Turning a location into the settings that libpq logs in with.
//!
//! libpq reads the service file, the environment, the password file and the certificates, so each works as in psql.
//! Only the defaults differ. The settings are resolved once, so that a later connection reaches the same servers.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};

use super::config::{PostgresConfig, invalid, pair};
use super::errors::of_login;
use super::libpq::{Conn, c_string};
use crate::error::Result;
use crate::interrupt::{TICK, Wait};
use crate::{bail, error};

/// Where distributions put the server's socket.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// With these, a server that does not answer or that vanishes is noticed within about a minute.
const DEFAULTS: [(&str, &str); 6] = [
    ("connect_timeout", "10"),
    ("keepalives_idle", "30"),
    ("keepalives_interval", "10"),
    ("keepalives_count", "3"),
    ("tcp_user_timeout", "60000"),
    ("fallback_application_name", "hoglake"),
];

/// libpq refuses this after it has completed the settings, and before it opens a socket.
const DRY_RUN: (&str, &str) = ("max_protocol_version", "none");

type Settings = BTreeMap<String, String>;

pub struct Login(Settings);

impl Login {
    pub fn new(config: &PostgresConfig) -> Result<Self> {
        let given: Settings = config.pairs().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let dry_run = complete(&given)?;
        let mut all: Settings = dry_run.settings().into_iter().collect();
        // Without the key that is always there, libpq did not get as far as the settings.
        if all.remove(DRY_RUN.0).is_none() {
            return Err(invalid(dry_run.message().trim_end()));
        }
        all.extend(given.into_iter().filter(|(key, _)| key == DRY_RUN.0));
        all.retain(|key, value| !value.is_empty() || config.pairs().any(|(given, _)| given == key && key != "service"));
        let mut login = Self(all);
        if login.get("replication").is_some_and(|value| !["0", "false", "no", "off"].contains(&value)) {
            bail!(
                Unsupported,
                "a catalog cannot be used over a replication connection: remove the replication setting"
            );
        }
        for (key, value) in DEFAULTS {
            login.set_default(key, value);
        }
        if login.get("host").or(login.get("hostaddr")).is_none() {
            let socket = format!(".s.PGSQL.{}", login.get("port").unwrap_or("5432"));
            let folder = SOCKET_FOLDERS.into_iter().find(|folder| Path::new(folder).join(&socket).exists());
            login.set_default("host", folder.unwrap_or("localhost"));
        }
        // An empty value keeps a later change of the environment from taking effect.
        for key in ["host", "hostaddr", "options"] {
            login.set_default(key, "");
        }
        login.0.insert("client_encoding".to_owned(), "UTF8".to_owned());
        Ok(login)
    }

    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn set_default(&mut self, key: &str, value: &str) {
        if self.get(key).is_none() {
            self.0.insert(key.to_owned(), value.to_owned());
        }
    }

    /// The servers, as `host:port,host:port`.
    pub fn servers(&self) -> String {
        let list = |key| self.get(key).unwrap_or("").split(',').map(str::trim).collect::<Vec<_>>();
        let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let server = |index: usize| {
            let item =
                |list: &[&'_ str], index: usize| list.get(index).filter(|it| !it.is_empty()).map(ToString::to_string);
            let host = item(&names, index).or_else(|| item(&addresses, index)).unwrap_or_default();
            format!("{host}:{}", item(&ports, index.min(ports.len() - 1)).as_deref().unwrap_or("5432"))
        };
        (0..names.len().max(addresses.len())).map(server).collect::<Vec<_>>().join(",")
    }

    /// Connects to the first server that is suitable. `target` overrides `target_session_attrs`.
    pub fn connect(&self, target: Option<&str>) -> Result<Conn> {
        let mut settings = self.0.clone();
        settings.extend(target.map(|target| ("target_session_attrs".to_owned(), target.to_owned())));
        settings.extend(self.machine_authorities().map(|file| ("sslrootcert".to_owned(), file)));
        settings.extend(self.socket_password().map(|password| ("password".to_owned(), password)));
        // Neither the resolver nor libpq's wait can be interrupted, so they get a thread that can be abandoned.
        let (sender, answer) = channel();
        let thread = std::thread::Builder::new().name("hoglake-connect".to_owned());
        let spawned = thread.spawn(move || drop(sender.send(open(&settings))));
        spawned.map_err(|cause| error!(Io, "cannot start the thread that connects to Postgres: {cause}"))?;
        let mut wait = Wait::start();
        let conn = loop {
            match answer.recv_timeout(TICK) {
                Ok(conn) => break conn?,
                Err(RecvTimeoutError::Timeout) => wait.check()?,
                Err(RecvTimeoutError::Disconnected) => bail!(Io, "the thread that connects to Postgres has ended"),
            }
        };
        if !conn.is_open() {
            return Err(
                of_login(&conn.message()).context(format_args!("cannot connect to Postgres at {}", self.servers()))
            );
        }
        Ok(conn)
    }

    /// The file of the system's CA certificates, if `verify-full` should use them. The OpenSSL that is compiled in does
    /// not know where this machine keeps it.
    fn machine_authorities(&self) -> Option<String> {
        let has_own = || std::env::home_dir().is_some_and(|home| home.join(".postgresql/root.crt").exists());
        let wanted = self.get("sslrootcert").map_or_else(|| !has_own(), |file| file == "system");
        let file = (wanted && self.get("sslmode") == Some("verify-full")).then(|| openssl_probe::probe().cert_file)?;
        Some(file.map_or_else(|| "system".to_owned(), |file| file.display().to_string()))
    }

    /// The password file calls the distribution's socket `localhost`, but this libpq knows only one such folder.
    fn socket_password(&self) -> Option<String> {
        self.get("host").filter(|host| SOCKET_FOLDERS.contains(host) && self.get("password").is_none())?;
        let mut settings = self.0.clone();
        settings.insert("host".to_owned(), "localhost".to_owned());
        complete(&settings).ok()?.password()
    }
}

/// A connection that libpq has set up but not opened.
fn complete(settings: &Settings) -> Result<Conn> {
    let mut settings = settings.clone();
    settings.insert(DRY_RUN.0.to_owned(), DRY_RUN.1.to_owned());
    open(&settings)
}

fn open(settings: &Settings) -> Result<Conn> {
    let text = settings.iter().map(|(key, value)| pair(key, value)).collect::<Vec<_>>().join(" ");
    let text = c_string(&text).ok_or_else(|| invalid("a value contains a NUL character"))?;
    Conn::connect(&text).ok_or_else(|| error!(Io, "there is not enough memory to connect to Postgres"))
}
