//! Panes that stay in memory between evaluations. They belong to the attached lake, so all its connections share them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::coverage::Fragment;
use super::layout::Layout;
use crate::engine::{Attached, Batch};

#[derive(Clone)]
pub struct Pane {
    /// Covers all of the pane, as it then was.
    pub fragment: Fragment,
    /// `None` if it had no rows.
    pub state: Option<Batch>,
}

impl Pane {
    fn bytes(&self) -> u64 {
        let own = size_of::<Self>() + size_of_val(self.fragment.files.as_slice());
        own as u64 + self.state.as_ref().map_or(0, |state| state.bytes)
    }
}

struct PaneSet {
    layout: Layout,
    panes: BTreeMap<i64, Pane>,
    /// The end of the latest window that was evaluated.
    newest: i64,
}

impl PaneSet {
    fn bytes(&self) -> u64 {
        self.panes.values().map(Pane::bytes).sum()
    }
}

/// The most recently used set is last.
#[derive(Default)]
pub struct Kept(Mutex<Vec<PaneSet>>);

impl Kept {
    pub fn of(lake: &Attached) -> Arc<Self> {
        lake.lake().local()
    }

    pub fn get(&self, layout: &Layout, panes: Range<i64>) -> Vec<Pane> {
        let sets = self.0.lock();
        let set = sets.iter().find(|set| set.layout == *layout);
        set.map(|set| set.panes.range(panes).map(|(_, pane)| pane.clone()).collect()).unwrap_or_default()
    }

    /// Takes what an evaluation of `window` learned from committed rows: the panes that changed, and those that were
    /// removed.
    pub fn update(&self, layout: &Layout, window: &Range<i64>, changed: Vec<Pane>, gone: &[i64], budget: u64) {
        let mut sets = self.0.lock();
        let known = sets.extract_if(.., |set| set.layout == *layout).next();
        let mut set =
            known.unwrap_or_else(|| PaneSet { layout: layout.clone(), panes: BTreeMap::new(), newest: window.end });
        for pane in changed {
            let Fragment { pane: number, read, .. } = pane.fragment;
            if set.panes.get(&number).is_none_or(|held| held.fragment.read <= read) {
                set.panes.insert(number, pane);
            }
        }
        gone.iter().for_each(|number| drop(set.panes.remove(number)));
        // One query of a past window must not evict the panes that current windows use.
        set.newest = set.newest.max(window.end);
        let wanted = [set.newest, window.end].map(|end| end - layout.grid.span..end);
        set.panes.retain(|number, _| wanted.iter().any(|panes| panes.contains(number)));
        sets.push(set);
        evict(&mut sets, budget);
    }

    /// Frees the panes of every layout that is not `wanted`, and then whatever is over `budget`.
    pub fn trim(&self, wanted: impl Fn(&Layout) -> bool, budget: u64) {
        let mut sets = self.0.lock();
        sets.retain(|set| wanted(&set.layout));
        evict(&mut sets, budget);
    }

    pub fn bytes(&self, layout: &Layout) -> u64 {
        self.0.lock().iter().filter(|set| set.layout == *layout).map(PaneSet::bytes).sum()
    }
}

/// The oldest panes of the least recently used set go first.
fn evict(sets: &mut Vec<PaneSet>, budget: u64) {
    let mut total: u64 = sets.iter().map(PaneSet::bytes).sum();
    for set in sets.iter_mut() {
        while total > budget
            && let Some((_, pane)) = set.panes.pop_first()
        {
            total -= pane.bytes();
        }
    }
    sets.retain(|set| !set.panes.is_empty());
}
