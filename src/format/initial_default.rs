//! Preserving the value of an initial default when the column's type changes.
//!
//! The default is text that DuckDB casts to the column's current type, so `{'a': 0.1}` must change when `a` is renamed,
//! dropped or promoted.

use super::{ColType, Field, spelling};

/// What happens to one member of a struct.
pub(super) enum Edit<'a> {
    Add(&'a Field),
    Drop,
    Rename(&'a str),
    WidenFloat,
}

/// The text of a FLOAT, as that of the same value in a DOUBLE.
pub fn widen_float(text: &str) -> String {
    text.parse::<f32>().map_or_else(|_| text.to_owned(), |value| spelling::float(value.into()))
}

/// Applies `change` to the last field of `path`, which begins with the field that `text` is a value of. `None` if the
/// text is not of that type.
pub(super) fn edit(text: &str, path: &[(ColType, String)], change: &Edit<'_>) -> Option<String> {
    let [(ty, _), inner @ ..] = path else { return None };
    let Some((_, name)) = inner.first().filter(|_| text != "NULL") else {
        return Some(if matches!(change, Edit::WidenFloat) { widen_float(text) } else { text.into() });
    };
    let each = |open, close, edit_item: &dyn Fn(&str) -> Option<String>| {
        let (mut rest, mut items) = (text.strip_prefix(open)?.strip_suffix(close)?, Vec::new());
        while !rest.is_empty() {
            let (item, after) = rest.split_at(value_length(rest, ',')?);
            items.push(edit_item(item.trim_ascii())?);
            rest = after.strip_prefix(',').unwrap_or(after);
        }
        Some(format!("{open}{}{close}", items.join(", ")))
    };
    match ty {
        ColType::List => each('[', ']', &|item| edit(item, inner, change)),
        ColType::Map => each('{', '}', &|entry| {
            let (key, value) = entry.split_at(value_length(entry, '=')?);
            let value = value.strip_prefix('=')?;
            Some(match name == "key" {
                true => format!("{}={value}", edit(key, inner, change)?),
                false => format!("{key}={}", edit(value, inner, change)?),
            })
        }),
        _ => edit_struct(text, inner, change),
    }
}

/// `path` begins with a member of the struct.
fn edit_struct(text: &str, path: &[(ColType, String)], change: &Edit<'_>) -> Option<String> {
    let ((_, name), deeper) = path.split_first()?;
    let mut members = split(text)?;
    let position = members.iter().position(|(key, _)| key.eq_ignore_ascii_case(name));
    match (position, change) {
        (Some(at), _) if !deeper.is_empty() => members[at].1 = edit(&members[at].1, path, change)?,
        (Some(at), Edit::Drop) => drop(members.remove(at)),
        (Some(at), Edit::Rename(to)) => members[at].0 = (*to).into(),
        (Some(at), Edit::WidenFloat) => members[at].1 = widen_float(&members[at].1),
        (None, Edit::Add(field)) if deeper.is_empty() => members.push((name.clone(), member_text(field))),
        _ => {}
    }
    let members: Vec<_> = members.iter().map(|(key, value)| format!("{}: {value}", quote(key))).collect();
    Some(format!("{{{}}}", members.join(", ")))
}

fn member_text(field: &Field) -> String {
    match &field.initial_default {
        None => "NULL".into(),
        Some(text) if field.ty.is_container() || field.ty.is_float() => text.clone(),
        Some(text) => quote(text),
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

/// The names of a struct's members, and their values as written.
fn split(text: &str) -> Option<Vec<(String, String)>> {
    let mut rest = text.strip_prefix('{')?.strip_suffix('}')?;
    let mut members = Vec::new();
    while !rest.is_empty() {
        let (key, after) = take_quoted(rest.trim_start())?;
        let after = after.strip_prefix(':')?;
        let (value, after) = after.split_at(value_length(after, ',')?);
        members.push((key, value.trim_ascii().to_owned()));
        rest = after.strip_prefix(',').unwrap_or(after);
    }
    Some(members)
}

/// The quoted string that `text` starts with, and what follows it.
fn take_quoted(text: &str) -> Option<(String, &str)> {
    let mut chars = text.strip_prefix('\'')?.chars();
    let mut content = String::new();
    loop {
        match chars.next()? {
            '\'' => return Some((content, chars.as_str())),
            '\\' => content.push(chars.next()?),
            other => content.push(other),
        }
    }
}

/// The bytes before the first `separator` that is outside all quotes and brackets.
fn value_length(text: &str, separator: char) -> Option<usize> {
    let (mut rest, mut depth) = (text, 0_usize);
    while let Some(next) = rest.chars().next() {
        match next {
            _ if next == separator && depth == 0 => break,
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        rest = if next == '\'' { take_quoted(rest)?.1 } else { &rest[next.len_utf8()..] };
    }
    Some(text.len() - rest.len())
}
