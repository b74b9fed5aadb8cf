//! What recent snapshots touched. It lets something cached at one snapshot be reused for another.

use std::collections::HashMap;

use crate::catalog::changes::ChangeType;
use crate::format::{SnapshotId, TableId};

/// The log is cleared beyond this, which costs each cached table one query.
const MAX_ENTRIES: usize = 100_000;

/// Something that a snapshot can change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The names of all schemas, tables and views.
    Names,
    Definition(TableId),
    Files(TableId),
    /// Changes once, when the table is dropped.
    Existence(TableId),
}

impl Topic {
    /// What a row of `hog_snapshot_change` may have touched.
    pub fn of_change(kind: ChangeType, object: i64) -> impl Iterator<Item = Self> + use<> {
        use ChangeType::*;
        let table = TableId(object);
        let topics = match kind {
            TableInsertedInto | TableDeletedFrom | TableCompacted => [false, false, true],
            TableAltered => [true, true, false],
            NamespaceCreated | NamespaceDropped | ViewCreated | ViewDropped => [true, false, false],
            TableCreated | TableDropped | Unknown => [true; 3],
        };
        [Self::Names, Self::Definition(table), Self::Files(table)]
            .into_iter()
            .zip(topics)
            .filter_map(|(topic, on)| on.then_some(topic))
            .chain((kind == TableDropped).then_some(Self::Existence(table)))
    }
}

#[derive(Debug, Default)]
pub struct ChangeLog {
    /// Every change in (start, head] is listed.
    span: Option<(SnapshotId, SnapshotId)>,
    /// Ascending.
    changes: HashMap<Topic, Vec<SnapshotId>>,
    entries: usize,
}

impl ChangeLog {
    pub fn starting_at(head: SnapshotId) -> Self {
        Self { span: Some((head, head)), ..Self::default() }
    }

    pub fn head(&self) -> Option<SnapshotId> {
        self.span.map(|(_, head)| head)
    }

    /// Advances to `head` without knowing the changes in between.
    pub fn skip_to(&mut self, head: SnapshotId) {
        if self.head().is_none_or(|known| known < head) {
            *self = Self::starting_at(head);
        }
    }

    /// Adds all the changes in (since, head]. Threads may report overlapping spans, in any order.
    pub fn extend(&mut self, since: SnapshotId, head: SnapshotId, mut changes: Vec<(SnapshotId, Topic)>) {
        let (start, known) = match self.span {
            Some((_, known)) if head <= known => return,
            Some((start, known)) if since <= known && self.entries < MAX_ENTRIES => (start, known),
            _ => {
                *self = Self::default();
                (since, since)
            }
        };
        changes.retain(|(snapshot, _)| known < *snapshot && *snapshot <= head);
        changes.sort_by_key(|(snapshot, _)| *snapshot);
        self.entries += changes.len();
        for (snapshot, topic) in changes {
            self.changes.entry(topic).or_default().push(snapshot);
        }
        self.span = Some((start, head));
    }

    /// Whether `topic` is known to be the same at both snapshots.
    pub fn is_same(&self, topic: Topic, a: SnapshotId, b: SnapshotId) -> bool {
        let (from, to) = (a.min(b), a.max(b));
        let first_after = |changes: &Vec<SnapshotId>| changes.get(changes.partition_point(|at| *at <= from)).copied();
        from == to
            || self.span.is_some_and(|(start, head)| start <= from && to <= head)
                && self.changes.get(&topic).and_then(first_after).is_none_or(|change| change > to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_span_that_is_fully_known_counts_as_unchanged() {
        let (topic, at) = (Topic::Files(TableId(1)), SnapshotId);
        let mut log = ChangeLog::starting_at(at(10));
        log.extend(at(10), at(14), vec![(at(12), topic)]);
        log.extend(at(11), at(13), vec![(at(12), topic)]);
        assert!(log.is_same(topic, at(10), at(11)) && log.is_same(topic, at(14), at(12)));
        assert!(!log.is_same(topic, at(11), at(12)));
        assert!(!log.is_same(Topic::Names, at(9), at(11)) && !log.is_same(Topic::Names, at(13), at(15)));
        log.extend(at(20), at(21), Vec::new());
        assert!(!log.is_same(topic, at(14), at(21)) && log.is_same(topic, at(20), at(21)));
    }
}
