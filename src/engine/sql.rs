//! Pieces of the SQL that we write.

pub use crate::format::names::{quote, quote_path};

/// Virtual columns of every lake scan. Unlike `rowid` and the others that users know, no ordinary column hides them.
pub const ROW_ID: &str = r#""_hog$rowid""#;
pub const SNAPSHOT: &str = r#""_hog$snapshot""#;
/// The id of the row's file.
pub const FILE: &str = r#""_hog$file""#;
/// The row's position in its file.
pub const POSITION: &str = r#""_hog$position""#;
/// In a change feed: `insert`, `delete` or `update_postimage`.
pub const CHANGE: &str = r#""_hog$change""#;

/// `text` as a string constant.
pub fn literal(text: &str) -> String {
    let quoted = format!("'{}'", text.replace('\'', "''"));
    if text.contains('\0') { format!("({})", quoted.replace('\0', "' || chr(0) || '")) } else { quoted }
}

/// A name with its database and schema.
pub fn qualified(database: &str, schema: &str, name: &str) -> String {
    format!("{}.{}.{}", quote(database), quote(schema), quote(name))
}
