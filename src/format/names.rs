//! Which names the format accepts, stand-ins for the others, and how a name is looked up.

use sha2::{Digest, Sha256};

use crate::bail;
use crate::error::Result;

const MAX_LENGTH: usize = 128;
/// DuckDB names an unnamed column after its whole expression.
const MAX_NAME_BYTES: usize = 16_384;
const MAX_SQL_BYTES: usize = 4 << 20;
const RESERVED_PREFIX: &str = "_hog";
/// DuckDB's Parquet writer cannot give a column of this name a field id.
const WRITERS_OWN: &str = "__duckdb_field_id";

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn starts_well(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

/// Whether the format's tables can hold `name`.
pub fn conforms(name: &str) -> bool {
    starts_well(name) && name.len() <= MAX_LENGTH && name.chars().all(is_name_char)
}

/// Whether the format or the writer reserves this column name. Case is ignored, as Parquet readers ignore it.
pub fn is_reserved(name: &str) -> bool {
    name.get(..RESERVED_PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(RESERVED_PREFIX))
        || name.eq_ignore_ascii_case(WRITERS_OWN)
}

/// Refuses the few texts that cannot be a name. `kind` is "schema", "table", "column" or the like.
pub fn check(kind: &str, name: &str) -> Result<()> {
    if name.is_empty() {
        bail!(Binder, "every {kind} needs a name");
    }
    if name.len() > MAX_NAME_BYTES {
        bail!(Binder, "a {kind} name can have at most {MAX_NAME_BYTES} bytes, not {}; shorten it with AS", name.len());
    }
    if name.contains('\0') {
        bail!(Binder, "a {kind} name cannot contain a NUL character");
    }
    // It would hide a virtual column or a staged table, and compaction would mistake its values for row ids.
    if name.to_ascii_lowercase().starts_with("_hog$") {
        bail!(
            Binder,
            "invalid {kind} name {}: names that start with _hog$ are reserved for hoglake; rename the {kind}",
            quote(name)
        );
    }
    Ok(())
}

/// What the format's tables and the data path call a schema, table or view: its name, or else a stand-in that every
/// writer derives alike. Names that differ only in case have stand-ins that differ only in case.
pub fn stored(name: &str) -> String {
    if conforms(name) {
        return name.to_owned();
    }
    let stem: String = name.chars().map(|c| if is_name_char(c) { c } else { '_' }).take(100).collect();
    let lead = if starts_well(&stem) { "" } else { "_" };
    format!("{lead}{stem}-{}", hex::encode(&Sha256::digest(name.to_ascii_lowercase())[..12]))
}

/// Refuses SQL text that the catalog is to keep, if it is too long or holds a NUL. `what` names its owner in the error.
pub fn check_sql(what: &str, sql: &str) -> Result<()> {
    if sql.len() > MAX_SQL_BYTES {
        bail!(
            Binder,
            "the SQL of {what} can have at most {MAX_SQL_BYTES} bytes, not {}; put long lists in a table",
            sql.len()
        );
    }
    if sql.contains('\0') {
        bail!(Binder, "the SQL of {what} cannot contain a NUL character; write chr(0)");
    }
    Ok(())
}

/// Whether a column of this name is stored under it.
pub(super) fn is_storable(name: &str) -> bool {
    conforms(name) && !is_reserved(name)
}

/// A storable column name that resembles `name` and is not `taken`.
pub fn stand_in(name: &str, taken: impl Fn(&str) -> bool) -> String {
    const ROOM_FOR_AFFIXES: usize = 16;
    let mut stem: String =
        name.chars().map(|c| if is_name_char(c) { c } else { '_' }).take(MAX_LENGTH - ROOM_FOR_AFFIXES).collect();
    if !starts_well(&stem) || is_reserved(&stem) || is_reserved(&format!("{stem}_")) {
        stem.insert(0, 'c');
    }
    let mut candidate = stem.clone();
    let mut number = 1;
    while taken(&candidate) {
        number += 1;
        candidate = format!("{stem}_{number}");
    }
    candidate
}

/// Finds `wanted` among `items`: the exact name if it is there, else the only one that differs in ASCII case alone.
///
/// `kind` is what the items are, for the error about an ambiguous name.
pub fn resolve<'a, T: ?Sized>(
    kind: &str,
    wanted: &str,
    items: impl IntoIterator<Item = &'a T>,
    name_of: impl Fn(&'a T) -> &'a str,
) -> Result<Option<&'a T>> {
    let mut alike = Vec::new();
    for item in items {
        let name = name_of(item);
        if name == wanted {
            return Ok(Some(item));
        }
        if name.eq_ignore_ascii_case(wanted) {
            alike.push(item);
        }
    }
    if alike.len() > 1 {
        let choices: Vec<_> = alike.into_iter().map(|item| quote(name_of(item))).collect();
        bail!(Binder, "the {kind} name {} is ambiguous; write it exactly as {}", quote(wanted), choices.join(" or "));
    }
    Ok(alike.pop())
}

/// `name` as a quoted SQL identifier.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A path as SQL, with every name quoted.
pub fn quote_path(path: &[String]) -> String {
    path.iter().map(|name| quote(name)).collect::<Vec<_>>().join(".")
}

/// A path for people to read, and for [`parse_paths`]. Keywords stay bare, so it is not safe as SQL.
pub fn show_path(path: &[String]) -> String {
    let is_plain = |name: &str| starts_well(name) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    path.iter().map(|name| if is_plain(name) { name.clone() } else { quote(name) }).collect::<Vec<_>>().join(".")
}

/// Splits text such as `host, "Order Date", place.city` into paths.
pub fn parse_paths(text: &str) -> Result<Vec<Vec<String>>> {
    let malformed = || crate::error!(InvalidInput, "'{text}' is not a list of names such as 'host, \"Order Date\"'");
    let (mut paths, mut path) = (Vec::new(), Vec::new());
    let mut rest = text;
    loop {
        let (name, after) = take_name(rest.trim_start()).ok_or_else(malformed)?;
        path.push(name);
        let mut after = after.trim_start().chars();
        match after.next() {
            Some('.') => {}
            Some(',') => paths.push(std::mem::take(&mut path)),
            Some(_) => return Err(malformed()),
            None => break,
        }
        rest = after.as_str();
    }
    paths.push(path);
    Ok(paths)
}

/// The name that `text` starts with, and what follows it.
fn take_name(text: &str) -> Option<(String, &str)> {
    let Some(mut rest) = text.strip_prefix('"') else {
        let (name, rest) = text.split_at(text.find(['.', ',', '"']).unwrap_or(text.len()));
        return (!name.is_empty()).then(|| (name.trim_end().to_owned(), rest));
    };
    let mut name = String::new();
    loop {
        let (part, after) = rest.split_once('"')?;
        name.push_str(part);
        let Some(more) = after.strip_prefix('"') else { return Some((name, after)) };
        name.push('"');
        rest = more;
    }
}
