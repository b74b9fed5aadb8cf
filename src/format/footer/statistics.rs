//! One column's statistics, merged over a file's row groups.

use std::cmp::Ordering;

use parquet::basic::ColumnOrder;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::conversion::Conversion;
use super::{Footer, LeafType};
use crate::format::{ColType, ColumnStats, Field, Scalar, bounds};

impl Footer {
    fn chunks(&self, column: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let groups = self.metadata.row_groups().iter().filter(|group| group.num_rows() > 0);
        groups.filter_map(move |group| group.columns().get(column))
    }

    /// NULLs in the leaf or above it, if every row group reports a count.
    pub(super) fn null_count(&self, column: usize, ty: &LeafType) -> Option<i64> {
        total(self.chunks(column).map(|chunk| nulls_in(chunk, ty)))
    }

    /// The statistics of a leaf as those of `field`. `None` if its NULLs cannot be counted.
    pub(super) fn column_stats(
        &self,
        column: usize,
        ty: &LeafType,
        field: &Field,
        conversion: Conversion,
    ) -> Option<ColumnStats> {
        let value_count = total(self.chunks(column).map(|chunk| Some(chunk.num_values())))?;
        let nans = |chunk: &ColumnChunkMetaData| chunk.statistics()?.nan_count_opt()?.try_into().ok();
        let mut stats = ColumnStats {
            field: field.id,
            value_count,
            // DuckDB counts a NULL struct inside a list twice.
            null_count: self.null_count(column, ty)?.min(value_count),
            nan_count: field.ty.is_float().then(|| total(self.chunks(column).map(nans))).flatten(),
            size_bytes: total(self.chunks(column).map(|chunk| Some(chunk.compressed_size()))),
            lower: None,
            upper: None,
        };
        if let Some((lower, upper)) = self.range(column, ty) {
            let (lower, upper) = (conversion.bound(field.ty, lower, false), conversion.bound(field.ty, upper, true));
            stats.set_bounds(field.ty, lower.as_ref(), upper.as_ref());
        }
        Some(stats)
    }

    /// Whether a row group states bounds for a leaf that cannot be trusted.
    pub(super) fn has_untrusted_bounds(&self, column: usize, ty: &LeafType) -> bool {
        let mut stated = self.chunks(column).filter_map(ColumnChunkMetaData::statistics);
        stated.any(|stats| {
            stats.min_bytes_opt().or(stats.max_bytes_opt()).is_some()
                && chunk_range(stats, ty, self.order(column)).is_none()
        })
    }

    fn order(&self, column: usize) -> Option<&ColumnOrder> {
        self.metadata.file_metadata().column_orders()?.get(column)
    }

    /// Encloses all the values of a leaf except NaN, if every row group that has values has trustworthy bounds.
    pub(super) fn range(&self, column: usize, ty: &LeafType) -> Option<(Scalar, Scalar)> {
        let order = self.order(column);
        let mut merged: Option<(Scalar, Scalar)> = None;
        for chunk in self.chunks(column) {
            let range = chunk.statistics().and_then(|stats| chunk_range(stats, ty, order));
            let Some((lower, upper)) = range else {
                let repeated = chunk.column_descr().max_rep_level() > 0;
                // Writers differ in what they count as NULL inside a list, so there the count proves nothing.
                if repeated || nulls_in(chunk, ty)? != chunk.num_values() {
                    return None;
                }
                continue;
            };
            merged = Some(match merged {
                Some((least, most)) => (extreme(least, lower, Ordering::Less), extreme(most, upper, Ordering::Greater)),
                None => (lower, upper),
            });
        }
        merged
    }
}

fn total(mut counts: impl Iterator<Item = Option<i64>>) -> Option<i64> {
    counts.try_fold(0_i64, |sum, count| sum.checked_add(count.filter(|count| *count >= 0)?))
}

fn nulls_in(chunk: &ColumnChunkMetaData, ty: &LeafType) -> Option<i64> {
    if *ty == LeafType::Null {
        return Some(chunk.num_values());
    }
    if chunk.column_descr().max_def_level() == 0 {
        return Some(0);
    }
    chunk.statistics()?.null_count_opt()?.try_into().ok()
}

fn extreme(held: Scalar, other: Scalar, direction: Ordering) -> Scalar {
    if other.compare(&held) == Some(direction) { other } else { held }
}

fn chunk_range(stats: &Statistics, ty: &LeafType, order: Option<&ColumnOrder>) -> Option<(Scalar, Scalar)> {
    fn pair<T>(stats: &ValueStatistics<T>, read: impl Fn(&T) -> Option<Scalar>) -> Option<(Scalar, Scalar)> {
        read(stats.min_opt()?).zip(read(stats.max_opt()?))
    }
    let unsigned = matches!(ty, LeafType::Plain(ty) if ty.integer_range().is_some_and(|range| *range.start() == 0));
    let is_bytes = matches!(stats, Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_));
    // Before files stated an order, writers compared everything as signed, bytes included.
    let trusted = match order {
        Some(ColumnOrder::UNKNOWN) => false,
        Some(ColumnOrder::TYPE_DEFINED_ORDER(_)) if !stats.is_min_max_deprecated() => true,
        _ => !unsigned && !is_bytes,
    };
    let float = |value: f64| (!value.is_nan()).then_some(Scalar::Float(value));
    let bytes = |bytes: &[u8]| match ty {
        LeafType::Plain(ColType::Decimal { .. }) => bounds::from_big_endian(bytes).map(Scalar::Int),
        _ => Some(Scalar::Bytes(bytes.into())),
    };
    let (lower, upper) = match stats {
        _ if !trusted => None,
        Statistics::Boolean(stats) => pair(stats, |value| Some(Scalar::Bool(*value))),
        Statistics::Int32(stats) if unsigned => pair(stats, |value| Some(Scalar::Int(value.cast_unsigned().into()))),
        Statistics::Int64(stats) if unsigned => pair(stats, |value| Some(Scalar::Int(value.cast_unsigned().into()))),
        Statistics::Int32(stats) => pair(stats, |value| Some(Scalar::Int((*value).into()))),
        Statistics::Int64(stats) => pair(stats, |value| Some(Scalar::Int((*value).into()))),
        Statistics::Float(stats) => pair(stats, |value| float((*value).into())),
        Statistics::Double(stats) => pair(stats, |value| float(*value)),
        Statistics::ByteArray(stats) => pair(stats, |value| bytes(value.data())),
        Statistics::FixedLenByteArray(stats) => pair(stats, |value| bytes(value.data())),
        Statistics::Int96(_) => None,
    }?;
    lower.compare(&upper)?.is_le().then_some((lower, upper))
}
