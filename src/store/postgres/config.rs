//! Connection strings, in the two forms that psql takes.
//!
//! A mistyped string can put a password anywhere in it, so errors here name keys and never show values.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::{bail, error};

/// The keys that are understood, each with the environment variable that supplies its default.
const KEYS: [(&str, Option<&str>); 23] = [
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("port", Some("PGPORT")),
    ("dbname", Some("PGDATABASE")),
    ("user", Some("PGUSER")),
    ("password", Some("PGPASSWORD")),
    ("passfile", Some("PGPASSFILE")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("application_name", Some("PGAPPNAME")),
    ("options", Some("PGOPTIONS")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("client_encoding", None),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("keepalives_count", None),
    ("tcp_user_timeout", None),
];

/// The settings of a connection string. Its `Debug` output holds no password.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PostgresConfig(BTreeMap<&'static str, String>);

/// The values of a DuckDB secret, which take the place of the location's. Its `Debug` output holds no password.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Secret(PostgresConfig);

impl Secret {
    pub const FIELDS: [&str; 7] = ["host", "port", "database", "user", "password", "sslmode", "sslrootcert"];

    /// Sets one of [`FIELDS`](Self::FIELDS), named in any case.
    pub fn set(&mut self, field: &str, value: &str) -> Result<()> {
        match field.to_ascii_lowercase().as_str() {
            "database" => self.0.set("dbname", value, true),
            field if Self::FIELDS.contains(&field) => self.0.set(field, value, true),
            _ => bail!(InvalidInput, "a hoglake secret has no field '{field}', only {}", Self::FIELDS.join(", ")),
        }
    }
}

/// Whether text that should be a plain name looks like a connection string of its own.
pub fn holds_credentials(text: &str) -> bool {
    let packed: String = text.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_ascii_lowercase()).collect();
    ["://", "password=", "pwd="].iter().any(|sign| packed.contains(sign))
}

impl PostgresConfig {
    /// `host=db password='a \' b'`
    pub(in crate::store) fn from_pairs(text: &str) -> Result<Self> {
        let mut config = Self::default();
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            let (key, after) = rest.split_once('=').ok_or_else(|| {
                invalid("expected key=value, as in 'postgres:host=db dbname=meta'; quote a value that has spaces")
            })?;
            let (value, after) = take_value(after.trim_start())?;
            config.set(key.trim_end(), &value, !config.0.contains_key("password"))?;
            rest = after.trim_start();
        }
        Ok(config)
    }

    /// `user:password@host:port,host:port/dbname?key=value`, every part optional.
    pub(in crate::store) fn from_url(text: &str) -> Result<Self> {
        let mut config = Self::default();
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let (authority, dbname) = address.split_once('/').unwrap_or((address, ""));
        let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(split_port).unzip();
        // Both are what a password with a bare / or ? looks like from here.
        if dbname.contains('@') || ports.iter().any(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
            return Err(invalid("a port must be a number, and any / ? or @ in a name or password percent-encoded"));
        }
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        for (key, value) in
            [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", dbname)]
        {
            if !value.is_empty() {
                config.set(key, &decode(value)?, true)?;
            }
        }
        let harmless = !query.contains('@') && !holds_credentials(query);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| invalid("expected key=value after ? and each &"))?;
            match (decode(key)?.as_str(), decode(value)?.as_str()) {
                ("ssl", "true") => config.set("sslmode", "require", true)?,
                (key, value) => config.set(key, value, harmless)?,
            }
        }
        Ok(config)
    }

    /// `show_key` is false where an unknown key may be the tail of a password.
    fn set(&mut self, key: &str, value: &str, show_key: bool) -> Result<()> {
        let Some(&(key, _)) = KEYS.iter().find(|(known, _)| *known == key) else {
            let plain = show_key && key.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            let shown = if plain { format!(" '{key}'") } else { String::new() };
            return Err(invalid(format_args!(
                "unknown key{shown}; the keys are {}",
                KEYS.map(|(key, _)| key).join(", ")
            )));
        };
        if value.contains('\0') {
            return Err(invalid(format_args!("{key} holds a NUL character")));
        }
        if key != "password" && holds_credentials(value) {
            return Err(invalid(format_args!(
                "the value of {key} runs into another setting; separate them with spaces"
            )));
        }
        self.0.insert(key, value.to_owned());
        Ok(())
    }

    /// Lays the secret over these settings, and the environment under them.
    pub(super) fn completed(&self, secret: &Secret, environment: impl Fn(&str) -> Option<String>) -> Self {
        let mut all: BTreeMap<_, _> = KEYS.iter().filter_map(|&(key, name)| Some((key, environment(name?)?))).collect();
        all.extend(self.0.clone());
        if secret.0.get("host").is_some() {
            all.remove("hostaddr");
        }
        all.extend(secret.0.0.clone().into_iter().filter(|(_, value)| !value.is_empty()));
        Self(all)
    }

    /// An empty value counts as none.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The value of a key that takes one of a few words.
    pub(super) fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
        let found = choices.iter().find(|(word, _)| *word == value).map(|(_, choice)| *choice);
        found.map(Some).ok_or_else(|| invalid(format_args!("{key} must be one of {}", words())))
    }

    pub(super) fn number(&self, key: &str, default: u32) -> Result<u32> {
        let parsed = self.get(key).map_or(Ok(default), |value| value.trim().parse());
        parsed.map_err(|_| invalid(format_args!("{key} must be a whole number")))
    }

    /// The settings in key=value form, without the password or `options`, which could hold anything.
    pub fn redacted(&self) -> String {
        let shown = KEYS.iter().filter(|(key, _)| !["password", "options"].contains(key));
        let pairs = shown.filter_map(|(key, _)| {
            let value = self.get(key)?;
            Some(if value.contains(|c: char| c.is_whitespace() || c == '\'' || c == '\\') {
                format!("{key}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
            } else {
                format!("{key}={value}")
            })
        });
        pairs.collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Debug for PostgresConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.redacted())
    }
}

pub(super) fn invalid(reason: impl fmt::Display) -> Error {
    error!(InvalidInput, "invalid Postgres connection settings: {reason}")
}

/// Splits off a bare or quoted value, in which a backslash escapes the next character.
fn take_value(text: &str) -> Result<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let mut chars = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted.is_some() => break,
            None if quoted.is_some() => return Err(invalid("a quoted value is not closed")),
            Some(c) if quoted.is_some() || !c.is_ascii_whitespace() => value.push(c),
            _ => break,
        }
    }
    Ok((value, chars.as_str()))
}

/// `host`, `host:port`, `[::1]` or `[::1]:port`.
fn split_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn decode(text: &str) -> Result<String> {
    Ok(percent_decode_str(text).decode_utf8().map_err(|_| invalid("a percent-encoded part is not UTF-8"))?.into_owned())
}
