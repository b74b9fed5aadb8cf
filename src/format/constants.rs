//! Values that a file has in all its rows without storing them, such as those in the names of hive folders.

use percent_encoding::percent_decode_str;

use super::initial_default::widen_float;
use super::time::{self, MICROS_PER_DAY};
use super::{ColType, ColumnStats, Field, Scalar, spelling};
use crate::error;
use crate::error::Result;

/// DuckDB's cast of text to the type of a field and back. `None` if the text is no such value.
pub type Cast<'a> = &'a (dyn Fn(&Field, &str) -> Result<Option<String>> + Sync);

/// The value of `column` in the first folder of `path` that is called `column=value`. Writers escape both as in a URL,
/// and what stands for NULL is as `read_parquet` has it.
pub fn in_folders(path: &str, column: &Field) -> Option<Option<String>> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.into(), String::from);
    let name = column.name.to_lowercase();
    let is_named = |key: &str| {
        [key.to_owned(), decoded(key), decoded(&key.replace('+', " "))].iter().any(|it| it.to_lowercase() == name)
    };
    let (folders, _) = path.rsplit_once('/')?;
    let (_, value) = folders.split('/').filter_map(|folder| folder.split_once('=')).find(|(key, _)| is_named(key))?;
    let is_null = value.eq_ignore_ascii_case("NULL")
        || value == "__HIVE_DEFAULT_PARTITION__"
        || value.is_empty() && column.ty != ColType::String;
    Some((!is_null).then(|| decoded(value)))
}

/// The text to store for a value of `field`. It stays the same value when the field is widened.
pub fn normalize(field: &Field, text: &str, cast: Cast) -> Result<String> {
    let keeps_value = |cast: &String| match field.ty {
        ty if ty.digits().is_some() => text.trim().parse::<f64>().ok().is_none_or(|it| cast.parse() == Ok(it)),
        ty if ty == ColType::Date || ty.is_timestamp() => {
            time::parse_instant(text).zip(time::parse_instant(cast)).is_none_or(|(given, kept)| given == kept)
        }
        ty => ty.is_scalar(),
    };
    let value = cast(field, text)?.filter(|value| keeps_value(value) && !value.contains('\0'));
    let value = value.ok_or_else(|| {
        error!(
            InvalidInput,
            "column \"{}\" would be '{}' in all its rows, which does not fit the table's {}; change the column's type, \
             or load the file with INSERT and a cast",
            field.name,
            text.escape_debug(),
            field.type_name()
        )
    })?;
    Ok(if field.ty == ColType::Float { widen_float(&value) } else { value })
}

/// The statistics of `rows` rows that have a [normalized](normalize) `value`.
pub(super) fn stats(field: &Field, value: Option<&str>, rows: i64) -> ColumnStats {
    let null_count = if value.is_none() { rows } else { 0 };
    let mut stats = ColumnStats { field: field.id, value_count: rows, null_count, ..ColumnStats::default() };
    let value = value.filter(|_| !field.is_encoded()).and_then(|text| read(field.ty, text));
    stats.nan_count = matches!(value, Some(Scalar::Float(number)) if !number.is_nan()).then_some(0);
    stats.set_bounds(field.ty, value.as_ref(), value.as_ref());
    stats
}

/// `None` where the text is of a form that is not understood here.
fn read(ty: ColType, text: &str) -> Option<Scalar> {
    let instant = |nanos_per_unit: i64| Some(Scalar::Int(time::parse_instant(text)? / i128::from(nanos_per_unit)));
    match ty {
        ColType::Float | ColType::Double => text.parse().ok().map(Scalar::Float),
        ColType::Decimal { scale, .. } => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            format!("{whole}{fraction:0<width$}", width = scale.into()).parse().ok().map(Scalar::Int)
        }
        ColType::Date => instant(MICROS_PER_DAY * 1000),
        ColType::TimestampNs => instant(1),
        _ if ty.is_timestamp() => instant(1000),
        ColType::Time => Some(Scalar::Int((time::parse_time_of_day(text)? / 1000).into())),
        ColType::Binary => None,
        _ => spelling::read(ty, text),
    }
}
