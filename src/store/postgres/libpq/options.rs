//! The connection settings that libpq knows.

use std::sync::LazyLock;

use pq_sys as pq;

use super::text;

pub struct Key {
    pub name: String,
    /// Whether its value is a password or a key.
    pub is_secret: bool,
}

pub fn keys() -> &'static [Key] {
    static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| {
        // SAFETY: the argument is a C string, no message is asked for, and the list is new.
        let options = unsafe { take(pq::PQconninfoParse(c"".as_ptr(), std::ptr::null_mut())) };
        options.into_iter().map(|(key, _)| key).collect()
    });
    &KEYS
}

/// Copies a list and frees it.
///
/// # Safety
/// `list` is null, or one that libpq has just returned.
pub(super) unsafe fn take(list: *mut pq::PQconninfoOption) -> Vec<(Key, Option<String>)> {
    let mut options = Vec::new();
    // SAFETY: the list ends with an item that has no keyword, and all its texts are null or C strings.
    unsafe {
        while let Some(option) = list.as_ref().map(|_| &*list.add(options.len()))
            && let Some(name) = text(option.keyword)
        {
            let is_secret = text(option.dispchar).is_some_and(|how| how == "*") || name.starts_with("scram_");
            options.push((Key { name, is_secret }, text(option.val)));
        }
        pq::PQconninfoFree(list);
    }
    options
}
