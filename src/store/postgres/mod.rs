//! A catalog in Postgres: finding the server and logging in.

mod config;
mod errors;
mod passfile;
mod session;
mod startup_key;
mod tls;
mod values;
mod wire;

use std::net::{IpAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, TargetSessionAttrs};

use config::invalid;
pub use config::{PostgresConfig, Secret, holds_credentials};
use session::Session;
use tls::Tls;
use wire::Wire;

use super::StoreOptions;
use super::backend::{Connection, Connector};
use crate::error::{ErrorKind, Result};
use crate::{bail, error};

/// Where distributions put the server's socket.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
/// Postgres would cut a longer name short without a word.
const MAX_NAME_BYTES: usize = 63;

/// Everything needed to connect, with the environment and the secret applied.
pub struct Server {
    config: PostgresConfig,
    /// Tried in order.
    hosts: Vec<Host>,
    /// What all hosts have in common.
    common: Config,
    connect_timeout: Duration,
    schema: Option<String>,
}

struct Host {
    /// A name, an address, or the folder of a socket.
    name: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Host {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

impl Server {
    pub fn new(config: &PostgresConfig, options: &StoreOptions) -> Result<Self> {
        Self::in_environment(config, options, |name| std::env::var(name).ok())
    }

    pub fn in_environment(
        config: &PostgresConfig,
        options: &StoreOptions,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let schema = options.metadata_schema.clone();
        // `$user` means something else in a search path, even in quotes.
        let unusable =
            |name: &String| !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains('\0') || name == "$user";
        if schema.as_ref().is_some_and(unusable) {
            bail!(InvalidInput, "METADATA_SCHEMA must be a schema's name: 1 to {MAX_NAME_BYTES} bytes, with no NUL");
        }
        let config = config.completed(&options.secret, environment);
        let connect_timeout = match config.number("connect_timeout", 10)? {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()),
        };
        Ok(Self { hosts: hosts(&config)?, common: common_settings(&config)?, config, connect_timeout, schema })
    }

    /// The error tells of a password file that was passed over.
    fn password(&self, host: &Host) -> Result<Option<String>, String> {
        if let Some(password) = self.config.get("password") {
            return Ok(Some(password.to_owned()));
        }
        let default = || Some(std::env::home_dir()?.join(".pgpass"));
        let Some(path) = self.config.get("passfile").map(PathBuf::from).or_else(default) else { return Ok(None) };
        let login = std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_default();
        let user = self.config.get("user").unwrap_or(&login);
        let name = if SOCKET_FOLDERS.contains(&host.name.as_str()) { "localhost" } else { &host.name };
        passfile::look_up(&path, [name, &host.port.to_string(), self.config.get("dbname").unwrap_or(user), user])
    }

    fn connect_to(&self, host: &Host) -> Result<Wire> {
        let tls = Tls::new(&self.config, !host.is_socket())?;
        let mut settings = self.common.clone();
        settings.host(&host.name).port(host.port);
        let password = self.password(host);
        if let Ok(Some(password)) = &password {
            settings.password(password);
        }
        // Resolving here spares the runtime the thread that it would start for it.
        let addresses = match host.address {
            None if !host.is_socket() => (host.name.as_str(), host.port)
                .to_socket_addrs()
                .map_err(|cause| error!(Io, "{cause}: check the host's name"))?
                .map(|address| Some(address.ip()))
                .collect(),
            given => vec![given],
        };
        let mut failure = error!(Io, "the host has no address");
        for address in addresses {
            let mut settings = settings.clone();
            if let Some(address) = address {
                settings.hostaddr(address);
            }
            match Wire::connect(settings, &tls, self.connect_timeout) {
                Ok(wire) => return Ok(wire),
                Err(cause) => failure = cause,
            }
            if failure.kind != ErrorKind::Io {
                break;
            }
        }
        if let (Err(note), ErrorKind::Permission) = (password, failure.kind) {
            failure.message = format!("{failure} ({note})");
        }
        Err(failure)
    }
}

impl Connector for Server {
    fn connect(&self, _lock_timeout: Duration) -> Result<Box<dyn Connection>> {
        let mut failure = invalid("there is no host");
        for host in &self.hosts {
            match self.connect_to(host) {
                Ok(wire) => return Ok(Box::new(Session::new(wire, self.schema.as_deref()))),
                Err(cause) => {
                    failure = cause.context(format_args!("cannot connect to Postgres at {}:{}", host.name, host.port))
                }
            }
            if failure.kind != ErrorKind::Io {
                break;
            }
        }
        Err(failure)
    }

    fn describe(&self) -> String {
        let hosts: Vec<_> = self.hosts.iter().map(|host| format!("{}:{}", host.name, host.port)).collect();
        let schema = self.schema.as_ref().map(|schema| format!("the schema '{schema}' of ")).unwrap_or_default();
        let database = self.config.get("dbname").or(self.config.get("user")).map(|name| format!(" '{name}'"));
        format!("{schema}the Postgres database{} at {}", database.unwrap_or_default(), hosts.join(","))
    }
}

/// Pairs up the lists in `host`, `hostaddr` and `port`. One port serves every host.
fn hosts(config: &PostgresConfig) -> Result<Vec<Host>> {
    let list = |key| config.get(key).map_or(Vec::new(), |text| text.split(',').map(str::trim).collect());
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if [names.len(), addresses.len()].iter().any(|len| ![0, count].contains(len))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(invalid("the lists in host, hostaddr and port differ in length"));
    }
    let item = |list: &[&str], index: usize| list.get(index).filter(|item| !item.is_empty()).map(ToString::to_string);
    let host = |index| {
        let port = item(&ports, if ports.len() == 1 { 0 } else { index }).map_or(Ok(5432), |port| port.parse());
        let port =
            port.ok().filter(|port| *port > 0).ok_or_else(|| invalid("port must be a number from 1 to 65535"))?;
        let address = item(&addresses, index).map(|address| address.parse()).transpose();
        let address = address.map_err(|_| invalid("hostaddr must be an IP address"))?;
        let name = item(&names, index).or_else(|| item(&addresses, index)).unwrap_or_else(|| {
            let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
            SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or("localhost").to_owned()
        });
        Ok(Host { name, address, port })
    };
    (0..count).map(host).collect()
}

fn common_settings(config: &PostgresConfig) -> Result<Config> {
    let mut settings = Config::new();
    if let Some(user) = config.get("user") {
        settings.user(user);
    }
    if let Some(dbname) = config.get("dbname") {
        settings.dbname(dbname);
    }
    if let Some(options) = config.get("options") {
        settings.options(options);
    }
    config.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    let targets = [
        ("any", TargetSessionAttrs::Any),
        ("read-write", TargetSessionAttrs::ReadWrite),
        ("read-only", TargetSessionAttrs::ReadOnly),
    ];
    // With these defaults, a server that vanishes without closing the connection is noticed in about a minute.
    let positive = |key, default| config.number(key, default).map(|value| if value == 0 { default } else { value });
    settings
        .application_name(config.get("application_name").unwrap_or("hoglake"))
        .channel_binding(config.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer))
        .target_session_attrs(config.choice("target_session_attrs", &targets)?.unwrap_or(TargetSessionAttrs::Any))
        .keepalives(config.number("keepalives", 1)? != 0)
        .keepalives_idle(Duration::from_secs(positive("keepalives_idle", 30)?.into()))
        .keepalives_interval(Duration::from_secs(positive("keepalives_interval", 10)?.into()))
        .keepalives_retries(positive("keepalives_count", 3)?)
        .tcp_user_timeout(Duration::from_millis(config.number("tcp_user_timeout", 60_000)?.into()));
    Ok(settings)
}
