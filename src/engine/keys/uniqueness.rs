//! Finding a key that several rows have.

use super::staging::{STAGED, StagedKeys};
use crate::engine::{Session, Value};
use crate::error::Result;
use crate::format::FieldId;
use crate::lake::Scan;

/// See [`crate::lake::KeyEngine::find_duplicate`].
pub fn find_duplicate(
    session: &mut dyn Session,
    key: &[FieldId],
    rows: Scan,
    others: Scan,
) -> Result<Option<Vec<String>>> {
    let mut staged = StagedKeys::create(session, rows, key, &[])?;
    let each = |suffix: &str| Vec::from_iter((0..key.len()).map(|index| format!("k{index}{suffix}")));
    let (texts, is_present) = (each("::VARCHAR").join(", "), each(" IS NOT NULL").join(" AND "));
    let repeated =
        |slice| format!("SELECT {0} FROM {STAGED} WHERE {slice} GROUP BY {0} HAVING count(*) > 1", staged.key);
    let among_rows: Vec<_> = staged.slices(u64::MAX).into_iter().map(repeated).collect();
    for search in [staged.matching(others)?, among_rows].concat() {
        if let Some(row) =
            session.query(&format!("SELECT {texts} FROM ({search}) WHERE {is_present} LIMIT 1"), &[])?.pop()
        {
            return Ok(Some(row.iter().filter_map(Value::as_text).map(str::to_owned).collect()));
        }
    }
    Ok(None)
}
