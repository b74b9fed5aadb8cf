//! The bounds of one column in all of a table's files, decoded once and laid out for scanning.

use std::ops::RangeInclusive;

use super::extent::{Extent, Point};
use super::value_set::{Contents, FieldTest, bytes_of, rank};
use crate::format::{ColType, ColumnStats, Field, Scalar};

/// One entry per file, in an order that the caller chooses. It stays valid when the column is promoted.
#[derive(Debug, Clone)]
pub struct ColumnBounds {
    ty: ColType,
    contents: Vec<Contents>,
    ranges: Ranges,
    /// The combined contents of all the files, and their overall range if the ranges are `Narrow`.
    any: Contents,
    hull: [i64; 2],
}

/// Lower and upper bounds. An unknown one is stored as the widest possible value.
#[derive(Debug, Clone)]
enum Ranges {
    Narrow(Vec<[i64; 2]>),
    Wide(Vec<[i128; 2]>),
    Bytes { spans: Vec<Span>, bytes: Vec<u8> },
}

/// The lower bound is `bytes[start..middle]`, and the upper `bytes[middle..end]`.
#[derive(Debug, Clone, Copy, Default)]
struct Span {
    start: usize,
    middle: usize,
    end: Option<usize>,
}

impl ColumnBounds {
    pub fn new(field: &Field) -> Self {
        let ranges = match field.ty {
            ty if ty.is_bytes() => Ranges::Bytes { spans: Vec::new(), bytes: Vec::new() },
            ColType::UInt64 | ColType::Decimal { .. } => Ranges::Wide(Vec::new()),
            _ => Ranges::Narrow(Vec::new()),
        };
        let any = Contents { nulls: false, nans: false, values: false };
        Self { ty: field.ty, contents: Vec::new(), ranges, any, hull: [i64::MAX, i64::MIN] }
    }

    /// Adds a file. One without statistics is always read.
    pub fn push(&mut self, stats: Option<&ColumnStats>) {
        self.set(self.len(), stats);
    }

    /// Replaces what is known of a file. Any files skipped over are added without statistics.
    pub fn set(&mut self, index: usize, stats: Option<&ColumnStats>) {
        let ty = self.ty;
        let (lower, upper) = stats.map(|stats| stats.decoded(ty)).unwrap_or_default();
        let wide = |bound: &Option<Scalar>| rank(ty, bound.as_ref()?);
        let narrow = |bound| i64::try_from(wide(bound)?).ok();
        let contents = stats.map_or(Contents::UNKNOWN, Contents::of);
        if index > self.len() {
            (self.any, self.hull) = (Contents::UNKNOWN, [i64::MIN, i64::MAX]);
        }
        self.any.nulls |= contents.nulls;
        self.any.nans |= contents.nans;
        self.any.values |= contents.values;
        put(&mut self.contents, index, contents, Contents::UNKNOWN);
        match &mut self.ranges {
            Ranges::Narrow(ranges) => {
                let range = [narrow(&lower).unwrap_or(i64::MIN), narrow(&upper).unwrap_or(i64::MAX)];
                self.hull = [self.hull[0].min(range[0]), self.hull[1].max(range[1])];
                put(ranges, index, range, [i64::MIN, i64::MAX]);
            }
            Ranges::Wide(ranges) => {
                let range = [wide(&lower).unwrap_or(i128::MIN), wide(&upper).unwrap_or(i128::MAX)];
                put(ranges, index, range, [i128::MIN, i128::MAX]);
            }
            Ranges::Bytes { spans, bytes } => {
                let start = bytes.len();
                let mut append = |bound: &Option<Scalar>| {
                    bytes.extend_from_slice(bytes_of(bound.as_ref()?)?);
                    Some(bytes.len())
                };
                let span = Span { start, middle: append(&lower).unwrap_or(start), end: append(&upper) };
                put(spans, index, span, Span::default());
            }
        }
    }

    /// One file's least and greatest value, if they are integers of 64 bits. An unknown one is the minimum or maximum
    /// integer.
    pub fn integers(&self, index: usize) -> Option<[i64; 2]> {
        match &self.ranges {
            Ranges::Narrow(ranges) if !self.ty.is_float() => ranges.get(index).copied(),
            _ => None,
        }
    }

    /// Whether a file is known to have no value outside `range`.
    pub fn lies_within(&self, index: usize, range: &RangeInclusive<i64>) -> bool {
        self.contents.get(index).is_some_and(|contents| !contents.values)
            || self.integers(index).is_some_and(|ends| ends.iter().all(|end| range.contains(end)))
    }

    pub fn extent(&self, index: usize) -> Extent {
        let Some(contents) = self.contents.get(index) else { return Extent::UNKNOWN };
        let range = match &self.ranges {
            Ranges::Narrow(ranges) => ranges[index].map(|bound| Point::Number(bound.into())).into(),
            Ranges::Wide(ranges) => ranges[index].map(Point::Number).into(),
            Ranges::Bytes { spans, bytes } => {
                let Span { start, middle, end } = spans[index];
                let upper = end.map_or(Point::Greatest, |end| Point::Bytes(bytes[middle..end].into()));
                (Point::Bytes(bytes[start..middle].into()), upper)
            }
        };
        let nans = contents.nans && self.ty.is_float();
        Extent { nulls: contents.nulls, nans, range: contents.values.then_some(range) }
    }

    pub fn len(&self) -> usize {
        self.contents.len()
    }

    /// The memory it takes.
    pub fn byte_size(&self) -> usize {
        fn heap<T>(items: &Vec<T>) -> usize {
            items.capacity() * size_of::<T>()
        }
        let ranges = match &self.ranges {
            Ranges::Narrow(ranges) => heap(ranges),
            Ranges::Wide(ranges) => heap(ranges),
            Ranges::Bytes { spans, bytes } => heap(spans) + heap(bytes),
        };
        size_of::<Self>() + heap(&self.contents) + ranges
    }

    /// Clears `keep` for the files in which no row passes `test`.
    pub(super) fn narrow(&self, test: &FieldTest, keep: &mut [bool]) {
        if !self.ty.widens_to(test.ty) && !test.ty.widens_to(self.ty) {
            return;
        }
        let values = &test.values;
        match &self.ranges {
            Ranges::Narrow(ranges) => {
                let meets = |[lower, upper]: [i64; 2]| values.meets_numbers(lower.into(), upper.into());
                if test.admits(self.any, || meets(self.hull)) {
                    self.narrow_by(test, keep, ranges, meets);
                } else {
                    let known = keep.len().min(ranges.len());
                    keep[..known].fill(false);
                }
            }
            Ranges::Wide(ranges) => {
                self.narrow_by(test, keep, ranges, |[lower, upper]| values.meets_numbers(lower, upper));
            }
            Ranges::Bytes { spans, bytes } => self.narrow_by(test, keep, spans, |Span { start, middle, end }| {
                values.meets_bytes(&bytes[start..middle], end.map(|end| &bytes[middle..end]))
            }),
        }
    }

    fn narrow_by<R: Copy>(&self, test: &FieldTest, keep: &mut [bool], ranges: &[R], meets: impl Fn(R) -> bool) {
        for ((keep, contents), range) in keep.iter_mut().zip(&self.contents).zip(ranges) {
            *keep = *keep && test.admits(*contents, || meets(*range));
        }
    }
}

fn put<T: Clone>(items: &mut Vec<T>, index: usize, item: T, filler: T) {
    if items.len() <= index {
        items.resize(index + 1, filler);
    }
    items[index] = item;
}
