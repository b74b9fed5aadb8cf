//! Whether two files can share a value of a column, judging by their bounds.

/// A value in the order of bounds. One column has only numbers or only bytes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Point {
    Least,
    Number(i128),
    Bytes(Vec<u8>),
    Greatest,
}

/// What one file may hold in one column.
#[derive(Debug, Clone)]
pub struct Extent {
    pub(super) nulls: bool,
    pub(super) nans: bool,
    /// With both ends included.
    pub(super) range: Option<(Point, Point)>,
}

impl Extent {
    pub const UNKNOWN: Self = Self { nulls: true, nans: true, range: Some((Point::Least, Point::Greatest)) };
}

/// What any of several files may hold in one column.
#[derive(Default)]
pub struct Extents {
    nulls: bool,
    nans: bool,
    /// They ascend and do not overlap.
    ranges: Vec<(Point, Point)>,
}

impl Extents {
    /// A NULL equals a NULL here, and a NaN a NaN.
    pub fn meets(&self, extent: &Extent) -> bool {
        let meets_range = |(lower, upper): &(Point, Point)| {
            let first = self.ranges.partition_point(|(_, end)| end < lower);
            self.ranges.get(first).is_some_and(|(start, _)| start <= upper)
        };
        self.nulls && extent.nulls || self.nans && extent.nans || extent.range.as_ref().is_some_and(meets_range)
    }
}

impl FromIterator<Extent> for Extents {
    fn from_iter<I: IntoIterator<Item = Extent>>(extents: I) -> Self {
        let (mut all, mut ranges) = (Self::default(), Vec::new());
        for Extent { nulls, nans, range } in extents {
            (all.nulls, all.nans) = (all.nulls | nulls, all.nans | nans);
            ranges.extend(range);
        }
        ranges.sort_unstable();
        for (lower, upper) in ranges {
            match all.ranges.last_mut().filter(|(_, end)| lower <= *end) {
                Some((_, end)) => *end = upper.max(end.clone()),
                None => all.ranges.push((lower, upper)),
            }
        }
        all
    }
}
