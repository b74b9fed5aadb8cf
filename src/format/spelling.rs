//! The text of identity partition values. Partitions are compared as text, so each value has exactly one canonical
//! form.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use uuid::Uuid;

use super::scalar::ScalarRef;
use super::time::{self, MICROS_PER_DAY};
use super::{ColType, Scalar};

/// `None` if `value` is not of the type.
pub fn of(ty: ColType, value: &Scalar) -> Option<String> {
    spell(ty, value.as_ref())
}

pub(super) fn spell(ty: ColType, value: ScalarRef<'_>) -> Option<String> {
    Some(match (ty, value) {
        (ColType::Boolean, ScalarRef::Int(value)) => (value != 0).to_string(),
        (ColType::Float | ColType::Double, ScalarRef::Float(value)) => float(value),
        (ColType::Decimal { scale, .. }, ScalarRef::Int(unscaled)) => decimal(unscaled, scale.into()),
        (ColType::Date, ScalarRef::Int(days)) => {
            infinite(days, i32::MAX.into()).or_else(|| Some(date(days.try_into().ok()?)))?
        }
        (ColType::Time, ScalarRef::Int(micros)) => time_of_day(micros.try_into().ok()?),
        (_, ScalarRef::Int(micros)) if spelled_as_timestamp(ty) => {
            infinite(micros, i64::MAX.into()).or_else(|| Some(timestamp(ty, micros.try_into().ok()?)))?
        }
        (_, ScalarRef::Int(value)) if ty == ColType::TimestampNs || ty.integer_range().is_some() => value.to_string(),
        (ColType::String | ColType::Json, ScalarRef::Bytes(bytes)) => str::from_utf8(bytes).ok()?.to_owned(),
        (ColType::Uuid, ScalarRef::Bytes(bytes)) => Uuid::from_slice(bytes).ok()?.to_string(),
        (ColType::Binary, ScalarRef::Bytes(bytes)) => BASE64.encode(bytes),
        _ => return None,
    })
}

/// The value that `text` encodes. A non-canonical form gives `None`, as its writer may have meant something else by it.
pub fn read(ty: ColType, text: &str) -> Option<Scalar> {
    let instant = |nanos_per_unit: i64, infinity: i128| match text {
        "infinity" => Some(infinity),
        "-infinity" => Some(-infinity),
        _ => Some(time::parse_instant(text)? / i128::from(nanos_per_unit)),
    };
    let value = match ty {
        ColType::Boolean => Scalar::Bool(text.parse().ok()?),
        ColType::Float => Scalar::Float((text.parse::<f64>().ok()? as f32).into()),
        ColType::Double => Scalar::Float(text.parse().ok()?),
        // All the scale's digits are written, so the digits alone are the unscaled value.
        ColType::Decimal { .. } => Scalar::Int(text.split('E').next()?.replace('.', "").parse().ok()?),
        ColType::Date => Scalar::Int(instant(MICROS_PER_DAY * 1000, i32::MAX.into())?),
        ColType::Time => Scalar::Int((time::parse_time_of_day(text)? / 1000).into()),
        _ if spelled_as_timestamp(ty) => Scalar::Int(instant(1000, i64::MAX.into())?),
        ColType::String | ColType::Json => return Some(text.into()),
        ColType::Uuid => Scalar::Bytes(Uuid::try_parse(text).ok()?.into_bytes().into()),
        ColType::Binary => Scalar::Bytes(BASE64.decode(text).ok()?),
        _ => Scalar::Int(text.parse().ok()?),
    };
    (spell(ty, value.as_ref())? == text).then_some(value)
}

fn spelled_as_timestamp(ty: ColType) -> bool {
    ty.is_timestamp() && ty != ColType::TimestampNs
}

fn infinite(value: i128, infinity: i128) -> Option<String> {
    (value == infinity || value == -infinity).then(|| if value < 0 { "-infinity" } else { "infinity" }.to_owned())
}

/// The shortest digits that read back as `value`. Any exponent has a sign and at least two digits.
pub(super) fn float(value: f64) -> String {
    if value.is_nan() {
        return "nan".into();
    }
    let shortest = format!("{value:e}");
    let Some((_, exponent)) = shortest.split_once('e') else { return shortest };
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let count = shortest.bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count();
    // Between two candidates that are equally near, Rust's shortest form takes the upper; the format wants the even.
    let even = format!("{value:.*e}", count - 1);
    let chosen = if even.parse() == Ok(value) { &even } else { &shortest };
    let mantissa = chosen.split('e').next().unwrap_or_default();
    let digits: String = mantissa.chars().filter(char::is_ascii_digit).collect();
    let sign = if value.is_sign_negative() { "-" } else { "" };
    match exponent {
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat(exponent.unsigned_abs() as usize - 1)),
        0..16 => {
            let whole = exponent.unsigned_abs() as usize + 1;
            let padded = format!("{digits:0<width$}", width = whole + 1);
            format!("{sign}{}.{}", &padded[..whole], &padded[whole..])
        }
        _ => format!("{mantissa}e{exponent:+03}"),
    }
}

fn decimal(unscaled: i128, scale: usize) -> String {
    let sign = if unscaled < 0 { "-" } else { "" };
    let digits = unscaled.unsigned_abs().to_string();
    let negated_exponent = (scale + 1).saturating_sub(digits.len());
    if negated_exponent > 6 {
        let (first, rest) = digits.split_at(1);
        let point = if rest.is_empty() { "" } else { "." };
        return format!("{sign}{first}{point}{rest}E-{negated_exponent}");
    }
    let padded = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{sign}{whole}{point}{fraction}")
}

/// A year outside 0 to 9999 has a sign, as in ISO 8601.
pub(super) fn date(days: i64) -> String {
    match time::civil_from_days(days) {
        (year @ 0..=9999, month, day) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day) => format!("{year:+05}-{month:02}-{day:02}"),
    }
}

fn time_of_day(micros: i64) -> String {
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let whole = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction == 0 { whole } else { format!("{whole}.{fraction:06}") }
}

fn timestamp(ty: ColType, micros: i64) -> String {
    let zone = if ty == ColType::TimestampTz { "+00:00" } else { "" };
    format!("{}T{}{zone}", date(micros.div_euclid(MICROS_PER_DAY)), time_of_day(micros.rem_euclid(MICROS_PER_DAY)))
}
