//! Where a lake's catalog is.

use std::path::PathBuf;

use super::postgres::{PostgresConfig, holds_credentials};
use crate::bail;
use crate::error::Result;

/// What follows `hoglake:` in an ATTACH. Its `Debug` output holds no password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// A folder with a SQLite catalog in it.
    Embedded(PathBuf),
    Postgres(PostgresConfig),
}

impl Location {
    /// Touches neither the disk nor the network. No error repeats a part of `text` that could be a password.
    pub fn parse(text: &str) -> Result<Self> {
        if text.contains('\0') {
            bail!(InvalidInput, "a lake's location cannot contain a NUL character");
        }
        let trimmed = text.trim_start();
        if let Some(rest) = after_scheme(trimmed) {
            // A URL may also follow the prefix of the key=value form.
            let url = rest.strip_prefix("//").or_else(|| after_scheme(rest.trim_start())?.strip_prefix("//"));
            return url.map_or_else(|| PostgresConfig::from_pairs(rest), PostgresConfig::from_url).map(Self::Postgres);
        }
        let forgot_prefix = ["host=", "dbname=", "user="].iter().any(|key| trimmed.starts_with(key));
        if trimmed.is_empty() || forgot_prefix || holds_credentials(text) {
            bail!(
                InvalidInput,
                "a lake's location must be a local folder ('hoglake:my_lake') or a Postgres database \
                 ('hoglake:postgres:host=db dbname=meta', 'hoglake:postgresql://db/meta'). To keep the data on S3, \
                 set DATA_PATH"
            );
        }
        Ok(Self::Embedded(match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => PathBuf::from(text),
        }))
    }

    /// What to name the attached database after, where the location's own text would reveal a password.
    pub fn harmless_name(&self) -> Option<&str> {
        match self {
            Self::Postgres(config) if config.has_secret() => Some(config.database().unwrap_or("lake")),
            _ => None,
        }
    }

    /// The location without its password, for listings. It parses back to the same place.
    pub fn redacted(&self) -> String {
        match self {
            Self::Embedded(folder) => folder.display().to_string(),
            Self::Postgres(config) => format!("postgres:{}", config.redacted()),
        }
    }
}

fn after_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_once(':')?;
    ["postgres", "postgresql"].iter().any(|known| scheme.eq_ignore_ascii_case(known)).then_some(rest)
}
