//! Connection strings, in the two forms that psql takes.
//!
//! A mistyped string can put a password anywhere in it, so errors here name keys and never show values.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;

use super::libpq::{self, Key};
use crate::error::{Error, Result};
use crate::{bail, error};

/// The settings of a connection string. Its `Debug` output holds no password.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PostgresConfig(BTreeMap<&'static str, String>);

/// The values of a DuckDB secret, which override the location's. Its `Debug` output holds no password.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Secret(PostgresConfig);

impl Secret {
    pub const FIELDS: [&str; 7] = ["host", "port", "database", "user", "password", "sslmode", "sslrootcert"];

    /// Sets one of [`FIELDS`](Self::FIELDS), named in any case.
    pub fn set(&mut self, field: &str, value: &str) -> Result<()> {
        match field.to_ascii_lowercase().as_str() {
            "database" => self.0.set("dbname", value, true),
            field if Self::FIELDS.contains(&field) => self.0.set(field, value, true),
            _ => bail!(
                InvalidInput,
                "a hoglake secret has no field '{field}'; the fields are {}",
                Self::FIELDS.join(", ")
            ),
        }
    }
}

/// Whether text that should be a plain name looks like a connection string of its own.
pub fn holds_credentials(text: &str) -> bool {
    let packed: String = text.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_ascii_lowercase()).collect();
    ["://", "password=", "pwd=", "secret=", "scram_client_key=", "scram_server_key="]
        .iter()
        .any(|sign| packed.contains(sign))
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
            let after_password = ["password", "sslpassword"].iter().any(|key| config.0.contains_key(key));
            config.set(key.trim_end(), &value, !after_password)?;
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
        // Both are symptoms of a password with an unescaped / or ?.
        if dbname.contains('@') || ports.iter().any(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
            return Err(invalid(
                "a port must be a number, and any / ? or @ in a name or password must be percent-encoded",
            ));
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
        if key == "requiressl" {
            return self.set("sslmode", if value.starts_with('1') { "require" } else { "prefer" }, true);
        }
        let Some(Key { name: key, is_secret }) = find_key(key) else {
            let plain = show_key && key.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            let shown = if plain { format!(" '{key}'") } else { String::new() };
            return Err(invalid(format_args!(
                "unknown key{shown}; the keys are those of psql, such as host, port, dbname, user and sslmode"
            )));
        };
        if value.contains('\0') {
            return Err(invalid(format_args!("{key} contains a NUL character")));
        }
        if !is_secret && holds_credentials(value) {
            return Err(invalid(format_args!(
                "the value of {key} appears to contain another setting; separate them with spaces"
            )));
        }
        self.0.insert(key, value.to_owned());
        Ok(())
    }

    /// These settings, overridden by the secret's.
    pub(super) fn with(&self, Secret(secret): &Secret) -> Self {
        let mut all = self.clone();
        if secret.pairs().any(|(key, value)| key == "host" && !value.is_empty()) {
            all.0.insert("hostaddr", String::new());
        }
        all.0.extend(secret.0.clone().into_iter().filter(|(_, value)| !value.is_empty()));
        all
    }

    pub fn has_secret(&self) -> bool {
        self.0.keys().any(|key| is_hidden(key))
    }

    pub fn database(&self) -> Option<&str> {
        self.0.get("dbname").map(String::as_str).filter(|name| !name.is_empty())
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (*key, value.as_str()))
    }

    /// The settings in key=value form, without those that are hidden.
    pub fn redacted(&self) -> String {
        const FIRST: [&str; 5] = ["host", "hostaddr", "port", "dbname", "user"];
        let mut shown: Vec<_> = self.pairs().filter(|(key, value)| !is_hidden(key) && !value.is_empty()).collect();
        shown.sort_by_key(|(key, _)| FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len()));
        shown.into_iter().map(|(key, value)| pair(key, value)).collect::<Vec<_>>().join(" ")
    }
}

/// `options` could hold anything.
fn is_hidden(key: &str) -> bool {
    key == "options" || find_key(key).is_none_or(|key| key.is_secret)
}

fn find_key(name: &str) -> Option<&'static Key> {
    libpq::keys().iter().find(|key| key.name == name)
}

/// `key=value`, quoted if needed.
pub(super) fn pair(key: &str, value: &str) -> String {
    // libpq's definition of whitespace depends on the locale.
    if value.is_empty() || value.contains(|c: char| !c.is_ascii_graphic() || c == '\'' || c == '\\') {
        format!("{key}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
    } else {
        format!("{key}={value}")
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
