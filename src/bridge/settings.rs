//! The settings, for DuckDB to register and check.

use super::boundary::{Throws, guard};
use super::ffi::{Datum, SecretField, SettingInfo, SettingKind};
use crate::engine::settings::{self, Kind, Setting};
use crate::store::Secret;

pub fn settings() -> Vec<SettingInfo> {
    let describe = |setting: &Setting| SettingInfo {
        name: setting.name.to_owned(),
        description: setting.description.to_owned(),
        default_text: setting.default.to_owned(),
        kind: match setting.kind {
            Kind::Size => SettingKind::Size,
            Kind::InlineLimit => SettingKind::InlineLimit,
            Kind::Duration => SettingKind::Duration,
            Kind::Flag => SettingKind::Flag,
            Kind::Count => SettingKind::Count,
            Kind::Text => SettingKind::Text,
        },
    };
    settings::ALL.iter().map(describe).collect()
}

pub fn check_size(value: &Datum) -> Throws<()> {
    guard(|| settings::size(&value.to_value()).map(drop))
}

pub fn check_inline_limit(value: &Datum) -> Throws<()> {
    guard(|| settings::inline_limit(&value.to_value()).map(drop))
}

pub fn check_duration(value: &Datum) -> Throws<()> {
    guard(|| settings::duration(&value.to_value()).map(drop))
}

/// The fields of `CREATE SECRET (TYPE hoglake)`.
pub fn secret_fields() -> Vec<SecretField> {
    Secret::FIELDS.map(|name| SecretField { name: name.to_owned(), redacted: name == "password" }).into()
}
