//! Table options: what users type, what the table's properties store, and what the rest of hoglake reads.

use std::collections::{BTreeMap, HashSet};

use super::{FieldId, TableDef, names};
use crate::error::Result;
use crate::{bail, error};

const DEDUP_KEY: &str = "dedup_key";
const DEDUP_ORDER: &str = "dedup_order";
const TARGET_FILE_SIZE: &str = "target_file_size";
const COMPRESSION: &str = "compression";
const ROW_GROUP_SIZE: &str = "row_group_size";
const OPTIONS: [&str; 5] = [DEDUP_KEY, DEDUP_ORDER, TARGET_FILE_SIZE, COMPRESSION, ROW_GROUP_SIZE];

const CODECS: [&str; 7] = ["uncompressed", "snappy", "gzip", "zstd", "brotli", "lz4", "lz4_raw"];
const MAX_ROW_GROUP_SIZE: u64 = i32::MAX as u64;
const MAX_PROPERTIES: usize = 100;
const MAX_PROPERTY_LENGTH: usize = 4096;

/// In bytes, for a table that sets no `target_file_size`.
pub const DEFAULT_TARGET_FILE_SIZE: u64 = 512 << 20;

/// Which one of several rows a dedup table shows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DedupRule {
    /// Never empty.
    pub key: Vec<FieldId>,
    /// Among rows of one key, the one where these are highest wins. After them the highest row id decides.
    pub order: Vec<FieldId>,
}

impl DedupRule {
    pub fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.key.iter().chain(&self.order).copied()
    }
}

/// The part of a table's properties that holds its [`DedupRule`].
pub fn dedup_properties(properties: &BTreeMap<String, String>) -> [Option<&String>; 2] {
    [DEDUP_KEY, DEDUP_ORDER].map(|name| properties.get(name))
}

/// A table's options. `None` leaves the choice to the writer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TableOptions {
    /// In bytes.
    pub target_file_size: Option<u64>,
    /// A codec as DuckDB's Parquet writer names it.
    pub compression: Option<String>,
    /// In rows.
    pub row_group_size: Option<u64>,
}

impl TableDef {
    /// The options in effect. A property that another writer set to an invalid value counts as not set.
    pub fn options(&self) -> TableOptions {
        let property = |name: &str| self.properties.get(name).map(String::as_str);
        TableOptions {
            target_file_size: property(TARGET_FILE_SIZE).and_then(file_size),
            compression: property(COMPRESSION).and_then(codec),
            row_group_size: property(ROW_GROUP_SIZE).and_then(row_group_size),
        }
    }

    /// All or nothing: deduplicating by part of a key, or without its order, would remove the wrong rows.
    pub fn dedup(&self) -> Option<DedupRule> {
        let field = |text: &str| Some(self.row_scalar(FieldId(text.parse().ok()?))?.id);
        let list = |text: &String| text.split(',').map(field).collect::<Option<Vec<_>>>();
        let [key, order] = dedup_properties(&self.properties);
        Some(DedupRule { key: list(key?)?, order: order.map_or(Some(Vec::new()), list)? })
    }

    /// This definition with the dedup rule of `other`.
    pub fn with_dedup_of(mut self, other: &Self) -> Self {
        for name in [DEDUP_KEY, DEDUP_ORDER] {
            self.properties.remove(name);
            self.properties.extend(other.properties.get(name).map(|value| (name.to_owned(), value.clone())));
        }
        self
    }

    /// What compaction guarantees of the files that it has deduplicated: under which key, and within which partitions,
    /// their rows are distinct. The catalog stores this text.
    pub fn distinctness(&self) -> Option<String> {
        let mut key = self.dedup()?.key;
        key.sort_unstable();
        let key: Vec<_> = key.iter().map(ToString::to_string).collect();
        let spec = self.partition.as_ref().map_or_else(|| "none".to_owned(), |spec| spec.id.to_string());
        Some(format!("key={} spec={spec}", key.join(",")))
    }

    /// The properties as a user would set them, with column names in place of field ids.
    pub fn shown_options(&self) -> Vec<(String, String)> {
        let mut shown = self.properties.clone();
        shown.extend(self.dedup_options());
        shown.into_iter().collect()
    }

    /// Those of [`Self::shown_options`] that decide which rows the table shows.
    pub fn dedup_options(&self) -> Vec<(String, String)> {
        let Some(DedupRule { key, order }) = self.dedup() else { return Vec::new() };
        let list = |ids: Vec<FieldId>| Vec::from_iter(ids.into_iter().map(|id| self.label_of(id))).join(", ");
        let set = [(DEDUP_KEY, key), (DEDUP_ORDER, order)].into_iter().filter(|(_, ids)| !ids.is_empty());
        set.map(|(name, ids)| (name.to_owned(), list(ids))).collect()
    }

    /// The options that a copy of the table is created with. Other programs' properties are not among them.
    pub fn own_options(&self) -> Vec<(String, String)> {
        let TableOptions { target_file_size, compression, row_group_size } = self.options();
        let valid = [
            (TARGET_FILE_SIZE, target_file_size.is_some()),
            (COMPRESSION, compression.is_some()),
            (ROW_GROUP_SIZE, row_group_size.is_some()),
        ];
        let set = valid.into_iter().filter(|it| it.1).map(|(name, _)| (name.to_owned(), self.properties[name].clone()));
        self.dedup_options().into_iter().chain(set).collect()
    }

    pub(super) fn set_options(&mut self, options: &[(String, String)]) -> Result<()> {
        let mut given = HashSet::new();
        for (name, value) in options {
            let name = known_option(name)?;
            if !given.insert(name) {
                bail!(Binder, "the table option {name} is given twice");
            }
            let stored = self.stored_value(name, value.trim()).map_err(|cause| cause.context(name))?;
            if stored.chars().count() > MAX_PROPERTY_LENGTH {
                bail!(
                    InvalidInput,
                    "{name} is too long: a table option can have at most {MAX_PROPERTY_LENGTH} characters"
                );
            }
            self.properties.insert(name.into(), stored);
        }
        if self.properties.len() > MAX_PROPERTIES {
            bail!(InvalidInput, "a table can have at most {MAX_PROPERTIES} properties; remove some with RESET (name)");
        }
        if given.contains(DEDUP_ORDER) && !self.properties.contains_key(DEDUP_KEY) {
            bail!(
                Binder,
                "{DEDUP_ORDER} requires {DEDUP_KEY}, because it chooses among rows with the same key; set {DEDUP_KEY} \
                 too"
            );
        }
        self.check_one_kind_of_key()?;
        self.check_partitions_follow_key()
    }

    /// Also removes properties that other writers set. Resetting the dedup key also resets the dedup order.
    pub(super) fn reset_options(&mut self, options: &[String]) -> Result<()> {
        for name in options {
            let name = name.to_ascii_lowercase();
            if self.properties.remove(&name).is_none() {
                known_option(&name)?;
            }
            if name == DEDUP_KEY {
                self.properties.remove(DEDUP_ORDER);
            }
        }
        Ok(())
    }

    fn stored_value(&self, name: &str, value: &str) -> Result<String> {
        let checked = |stored: Option<String>, expected: &str| {
            stored.ok_or_else(|| error!(InvalidInput, "'{value}' is not {expected}"))
        };
        match name {
            TARGET_FILE_SIZE => checked(file_size(value).map(|_| value.into()), "a size above zero, such as '64MB'"),
            COMPRESSION => checked(codec(value), &format!("one of {}", CODECS.join(", "))),
            ROW_GROUP_SIZE => checked(
                row_group_size(value).map(|rows| rows.to_string()),
                &format!("a number of rows from 1 to {MAX_ROW_GROUP_SIZE}"),
            ),
            _ => Ok(self.dedup_columns(value)?.iter().map(FieldId::to_string).collect::<Vec<_>>().join(",")),
        }
    }

    fn dedup_columns(&self, list: &str) -> Result<Vec<FieldId>> {
        let mut ids = Vec::new();
        for path in names::parse_paths(list)? {
            let id = self.scalar_source(&path, "dedup column")?;
            if ids.contains(&id) {
                bail!(Binder, "{} is listed twice", self.label_of(id));
            }
            ids.push(id);
        }
        Ok(ids)
    }

    /// Rows are deduplicated within a partition, so the key must decide the partition.
    pub(super) fn check_partitions_follow_key(&self) -> Result<()> {
        let key = self.dedup().map(|rule| rule.key).unwrap_or_default();
        let mut fields = self.partition.iter().flat_map(|spec| &spec.fields);
        match fields.find(|field| !key.is_empty() && !key.contains(&field.source)) {
            Some(field) => bail!(
                Binder,
                "partition column {} is not in the {DEDUP_KEY}, so rows with the same key could be written to \
                 different partitions; add it to the key, or partition by key columns only",
                self.label_of(field.source)
            ),
            None => Ok(()),
        }
    }
}

fn known_option(name: &str) -> Result<&'static str> {
    let known = OPTIONS.into_iter().find(|option| option.eq_ignore_ascii_case(name));
    known.ok_or_else(|| error!(Binder, "unknown table option \"{name}\"; the options are {}", OPTIONS.join(", ")))
}

fn file_size(text: &str) -> Option<u64> {
    parse_size(text).filter(|bytes| *bytes > 0)
}

fn codec(text: &str) -> Option<String> {
    CODECS.into_iter().find(|codec| codec.eq_ignore_ascii_case(text)).map(String::from)
}

fn row_group_size(text: &str) -> Option<u64> {
    text.parse().ok().filter(|rows| (1..=MAX_ROW_GROUP_SIZE).contains(rows))
}

/// The bytes in a size such as `4096`, `64MB` or `1.5 GiB`. As in DuckDB, a KB is 1000 bytes and a KiB is 1024.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit: u64 = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" | "byte" | "bytes" => 1,
        "k" | "kb" => 1000,
        "m" | "mb" => 1000_u64.pow(2),
        "g" | "gb" => 1000_u64.pow(3),
        "t" | "tb" => 1000_u64.pow(4),
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        "tib" => 1 << 40,
        _ => return None,
    };
    let bytes = (number.parse::<f64>().ok()? * unit as f64).round();
    (bytes < i64::MAX as f64).then_some(bytes as u64)
}
