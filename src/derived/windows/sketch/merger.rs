//! Merges many serialized sketches with one k, which is most of what reading a window of quantiles costs.
//!
//! The crate merges a sketch's unsorted values one at a time, and compacts every few values. This takes each level as a
//! whole run, and compacts by the same rule: a level is halved only when both it and the sketch are full. It reads only
//! the common form of a sketch, and leaves all others, including damaged ones, to the crate.

use std::hash::{BuildHasher, RandomState};

/// The first bytes of a sketch of several values: the header's size, its version and the family.
const MAGIC: [u8; 3] = [5, 1, 15];
const LEVEL_ZERO_SORTED: u8 = 2;
const MIN_CAPACITY: u8 = 8;
/// Up to this many values, a sketch has few enough levels for [`capacity`].
const MAX_WEIGHT: u64 = 1 << 30;
const MAX_LEVELS: usize = 30;

/// A double as an integer with the same order, which compares without a branch.
type Key = i64;

/// From a double's bits to its key, and back.
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

/// How many values a level holds that has `depth` levels above it: k·(2/3)^depth, rounded.
fn capacity(k: u16, depth: usize) -> usize {
    let doubled = (u64::from(k) << (depth + 1)) / 3_u64.pow(depth as u32);
    (doubled.div_ceil(2) as usize).max(MIN_CAPACITY.into())
}

fn total_capacity(k: u16, levels: usize) -> usize {
    (0..levels).map(|depth| capacity(k, depth)).sum()
}

#[derive(Clone)]
pub struct Merger {
    k: u16,
    weight: u64,
    least: Key,
    most: Key,
    /// Each is sorted, and each value at level `h` stands for 2^h.
    levels: Vec<Vec<Key>>,
    coins: u64,
}

impl Merger {
    pub fn new(k: u16) -> Self {
        Self { k, weight: 0, least: Key::MAX, most: Key::MIN, levels: Vec::new(), coins: 1 }
    }

    /// Returns whether it merged the sketch. If not, the merger is unchanged.
    pub fn absorb(&mut self, bytes: &[u8]) -> bool {
        let Some(other) = Self::parse(bytes, self.k).filter(|it| self.weight + it.weight <= MAX_WEIGHT) else {
            return false;
        };
        self.weight += other.weight;
        (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
        self.add(other.levels);
        true
    }

    fn parse(mut bytes: &[u8], k: u16) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let bytes = &mut bytes;
        let (magic, [flags], own_k, [m, _]) = (take(bytes)?, take(bytes)?, take(bytes)?, take(bytes)?);
        let (weight, min_k, [count, _]) = (u64::from_le_bytes(take(bytes)?), take(bytes)?, take(bytes)?);
        let count = usize::from(count);
        if (magic, flags & !LEVEL_ZERO_SORTED, m) != (MAGIC, 0, MIN_CAPACITY)
            || [own_k, min_k] != [k.to_le_bytes(); 2]
            || !(2..=MAX_WEIGHT).contains(&weight)
            || !(1..=MAX_LEVELS).contains(&count)
        {
            return None;
        }
        let mut starts: Vec<_> =
            (0..count).map(|_| Some(u32::from_le_bytes(take(bytes)?) as usize)).collect::<Option<_>>()?;
        starts.push(total_capacity(k, count));
        let key = |bytes: &[u8; 8]| flip(i64::from_le_bytes(*bytes));
        let (least, most) = (key(&take(bytes)?), key(&take(bytes)?));
        let numbers = key(&f64::NEG_INFINITY.to_le_bytes())..=key(&f64::INFINITY.to_le_bytes());

        let (mut levels, mut seen) = (Vec::with_capacity(count), 0);
        for (level, (start, end)) in starts.iter().zip(starts.iter().skip(1)).enumerate() {
            let mut run: Vec<_> =
                bytes.split_off(..end.checked_sub(*start)? * 8)?.as_chunks().0.iter().map(key).collect();
            if level == 0 && flags == 0 {
                run.sort_unstable();
            }
            if !run.is_sorted() || run.first().is_some_and(|it| *it < least) || run.last().is_some_and(|it| *it > most)
            {
                return None;
            }
            seen += (run.len() as u64) << level;
            levels.push(run);
        }
        let is_sound = bytes.is_empty() && seen == weight && numbers.contains(&least) && numbers.contains(&most);
        (is_sound && levels.last().is_some_and(|top| !top.is_empty())).then_some(Self {
            weight,
            least,
            most,
            levels,
            ..Self::new(k)
        })
    }

    /// Adds a sorted run to each level, and halves full levels into those above until there is room.
    fn add(&mut self, runs: Vec<Vec<Key>>) {
        self.levels.resize(self.levels.len().max(runs.len()), Vec::new());
        let mut held: usize = self.levels.iter().chain(&runs).map(Vec::len).sum();
        let mut room = total_capacity(self.k, self.levels.len());
        let (mut runs, mut promoted, mut level) = (runs.into_iter(), Vec::new(), 0);
        while level < self.levels.len() {
            let arriving = merge(runs.next().unwrap_or_default(), std::mem::take(&mut promoted));
            let mut run = merge(std::mem::take(&mut self.levels[level]), arriving);
            if held >= room && run.len() >= capacity(self.k, self.levels.len() - 1 - level) {
                let (kept, coin) = (run.len() % 2, self.toss());
                promoted = run[kept..].as_chunks::<2>().0.iter().map(|pair| pair[coin]).collect();
                run = run[..kept].to_vec();
                held -= promoted.len();
                if level + 1 == self.levels.len() {
                    self.levels.push(Vec::new());
                    room += capacity(self.k, level + 1);
                }
            }
            self.levels[level] = run;
            level += 1;
        }
    }

    /// 0 or 1. The highest set bit of `coins` marks where the unused ones end.
    fn toss(&mut self) -> usize {
        if self.coins == 1 {
            self.coins = RandomState::new().hash_one(self.weight) | 1 << 63;
        }
        let coin = self.coins & 1;
        self.coins >>= 1;
        coin as usize
    }

    /// Everything merged so far, as one serialized sketch. Empty if nothing was merged.
    pub fn finish(&self) -> Vec<u8> {
        if self.weight == 0 {
            return Vec::new();
        }
        let count = self.levels.len();
        let held: usize = self.levels.iter().map(Vec::len).sum();
        let mut start = total_capacity(self.k, count).saturating_sub(held);
        let (k, weight) = (self.k.to_le_bytes(), self.weight.to_le_bytes());
        let header: [&[u8]; 7] = [&MAGIC, &[LEVEL_ZERO_SORTED], &k, &[MIN_CAPACITY, 0], &weight, &k, &[count as u8, 0]];
        let mut bytes = header.concat();
        for level in &self.levels {
            bytes.extend((start as u32).to_le_bytes());
            start += level.len();
        }
        for key in [self.least, self.most].iter().chain(self.levels.iter().flatten()) {
            bytes.extend(flip(*key).to_le_bytes());
        }
        bytes
    }
}

fn merge(a: Vec<Key>, b: Vec<Key>) -> Vec<Key> {
    if a.is_empty() || b.is_empty() {
        return if a.is_empty() { b } else { a };
    }
    let (mut merged, mut i, mut j) = (Vec::with_capacity(a.len() + b.len()), 0, 0);
    while i < a.len() && j < b.len() {
        let from_a = a[i] <= b[j];
        merged.push(a[i].min(b[j]));
        (i, j) = (i + usize::from(from_a), j + usize::from(!from_a));
    }
    merged.extend_from_slice(&a[i..]);
    merged.extend_from_slice(&b[j..]);
    merged
}
