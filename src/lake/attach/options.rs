//! The options of ATTACH, and the settings that affect a lake.

use std::time::Duration;

use crate::bail;
use crate::error::Result;
use crate::lake::storage::urls;
use crate::store::Secret;

/// A past state of the lake.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum At {
    Version(i64),
    /// Microseconds since the epoch: the last snapshot taken by then.
    Time(i64),
    Tag(String),
}

impl At {
    /// What `AT (VERSION => 'text')` means.
    pub fn of_version_text(text: String) -> Self {
        text.trim().parse().map_or(Self::Tag(text), Self::Version)
    }
}

/// The options of ATTACH.
#[derive(Clone)]
pub struct AttachOptions {
    pub catalog: String,
    pub data_path: Option<String>,
    pub metadata_schema: Option<String>,
    pub create_if_not_exists: bool,
    pub read_only: bool,
    /// Selects a past state, and implies `read_only`. The host sets it for `SNAPSHOT_TIME`, as it knows the time zone.
    pub snapshot: Option<At>,
    pub branch: Option<String>,
    /// The name given as `SECRET`. The host looks it up and fills `secret`.
    pub secret_name: Option<String>,
    pub secret: Secret,
    /// Whether this catalog becomes the owner of its data path, or of `data_path` if the files have moved there.
    pub take_over: bool,
    /// Whether the host should run background maintenance.
    pub maintenance: bool,
    /// The settings in effect while attaching.
    pub settings: Settings,
}

impl Default for AttachOptions {
    fn default() -> Self {
        Self {
            catalog: "default".to_owned(),
            data_path: None,
            metadata_schema: None,
            create_if_not_exists: true,
            read_only: false,
            snapshot: None,
            branch: None,
            secret_name: None,
            secret: Secret::default(),
            take_over: false,
            maintenance: false,
            settings: Settings::default(),
        }
    }
}

impl AttachOptions {
    /// Reads (name, value) pairs. Names ignore case; a flag with an empty value is true.
    pub fn parse<N: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (N, V)>) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in pairs {
            let (name, value) = (name.as_ref().to_ascii_uppercase(), value.as_ref());
            match name.as_str() {
                "CATALOG" => options.catalog = catalog_name(value)?,
                "DATA_PATH" => {
                    urls::check_data_path(value)?;
                    options.data_path = Some(text(&name, value)?);
                }
                "METADATA_SCHEMA" => options.metadata_schema = Some(text(&name, value)?),
                "SECRET" => options.secret_name = Some(text(&name, value)?),
                "CREATE_IF_NOT_EXISTS" => options.create_if_not_exists = flag(&name, value)?,
                "READ_ONLY" => options.read_only = flag(&name, value)?,
                "TAKE_OVER" => options.take_over = flag(&name, value)?,
                "MAINTENANCE" => options.maintenance = flag(&name, value)?,
                "BRANCH" => options.branch = Some(text(&name, value)?),
                "TAG" => options.pin(At::Tag(text(&name, value)?))?,
                "SNAPSHOT_VERSION" => match value.parse() {
                    Ok(version) => options.pin(At::Version(version))?,
                    Err(_) => bail!(Binder, "SNAPSHOT_VERSION must be a snapshot id, not '{value}'"),
                },
                _ => bail!(
                    Binder,
                    "unknown hoglake option {name}; the options are CATALOG, DATA_PATH, METADATA_SCHEMA, \
                     CREATE_IF_NOT_EXISTS, READ_ONLY, SNAPSHOT_VERSION, SNAPSHOT_TIME, TAG, BRANCH, SECRET, \
                     MAINTENANCE and TAKE_OVER"
                ),
            }
        }
        Ok(options)
    }

    /// Sets `snapshot`, unless an option has set it already.
    pub fn pin(&mut self, at: At) -> Result<()> {
        if self.snapshot.replace(at).is_some() {
            bail!(Binder, "give only one of SNAPSHOT_VERSION, SNAPSHOT_TIME and TAG");
        }
        Ok(())
    }
}

fn text(name: &str, value: &str) -> Result<String> {
    if value.is_empty() || value.contains('\0') {
        bail!(Binder, "{name} cannot be empty or contain a NUL character");
    }
    Ok(value.to_owned())
}

fn flag(name: &str, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "" | "true" | "t" | "1" | "on" | "yes" => Ok(true),
        "false" | "f" | "0" | "off" | "no" => Ok(false),
        _ => bail!(Binder, "{name} must be true or false, not '{value}'"),
    }
}

fn catalog_name(name: &str) -> Result<String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.len() > 63 || !name.starts_with(plain) || !name.chars().all(|c| plain(c) || c == '_' || c == '-') {
        bail!(
            Binder,
            "invalid CATALOG name '{name}'; use up to 63 lowercase letters, digits, '_' and '-', starting with a \
             letter or digit"
        );
    }
    Ok(name.to_owned())
}

/// What can change while a lake is attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    /// Bytes of table definitions, file lists, bounds and deletion vectors to keep.
    pub cache_size: usize,
    /// How long a commit waits for the catalog lock.
    pub lock_timeout: Duration,
    /// The largest file that a commit keeps in the catalog.
    pub inline_limit: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { cache_size: 256 << 20, lock_timeout: Duration::from_secs(30), inline_limit: 64 << 10 }
    }
}
