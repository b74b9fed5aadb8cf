//! The bytes of the inline files that were read or written last.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use parking_lot::Mutex;

const CACHE_BYTES: usize = 32 << 20;

#[derive(Debug, Clone)]
pub struct Content {
    pub bytes: Bytes,
    /// For a delta, the stored path of the deletion vector that has the other positions.
    pub base: Option<String>,
}

/// By stored path. The first to come in is the first to go.
#[derive(Default)]
pub struct InlineCache(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    contents: HashMap<String, Content>,
    order: VecDeque<String>,
    bytes: usize,
}

impl InlineCache {
    pub fn get(&self, path: &str) -> Option<Content> {
        self.0.lock().contents.get(path).cloned()
    }

    pub fn remove(&self, path: &str) {
        let kept = &mut *self.0.lock();
        kept.bytes -= kept.contents.remove(path).map_or(0, |content| cost(path, &content));
    }

    pub fn insert(&self, path: String, content: Content) {
        let Kept { contents, order, bytes } = &mut *self.0.lock();
        contents.entry(path).or_insert_with_key(|path| {
            *bytes += cost(path, &content);
            order.push_back(path.clone());
            content
        });
        while *bytes > CACHE_BYTES
            && let Some(oldest) = order.pop_front()
        {
            *bytes -= contents.remove(&oldest).map_or(0, |content| cost(&oldest, &content));
        }
    }
}

fn cost(path: &str, content: &Content) -> usize {
    content.bytes.len() + 2 * path.len() + 128
}
