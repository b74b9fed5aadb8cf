//! Rows, to and from C++ as Arrow record batches. They cross through Arrow's C data interface.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi, to_ffi};
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNanoType, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, IntervalMonthDayNanoArray, ListArray,
    MapArray, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow_buffer::{IntervalMonthDayNano, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field};

use super::boundary::{Throws, guard};
use crate::engine::{Interval, Row, Value};
use crate::error::{Error, Result};
use crate::{bail, error};

/// The rows of a result.
#[derive(Default)]
pub struct ResultRows(pub Vec<Row>);

impl ResultRows {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// # Safety
    /// `schema` and `array` point to an `ArrowSchema` and an `ArrowArray` that hold nothing. The caller releases them.
    pub unsafe fn export_batch(&self, start: usize, count: usize, schema: *mut u8, array: *mut u8) -> Throws<()> {
        guard(|| {
            let batch = to_batch(self.0.get(start..start + count).unwrap_or_default()).map_err(failed)?;
            let (exported, described) = to_ffi(&StructArray::from(batch).into_data()).map_err(failed)?;
            // SAFETY: these types have the layout of the C structs, which the caller has left for us to fill.
            unsafe {
                schema.cast::<FFI_ArrowSchema>().write(described);
                array.cast::<FFI_ArrowArray>().write(exported);
            }
            Ok(())
        })
    }

    /// # Safety
    /// `schema` and `array` point to an `ArrowSchema` and an `ArrowArray` of that schema. The array is moved from.
    pub unsafe fn import_batch(&mut self, schema: *const u8, array: *mut u8) -> Throws<()> {
        // SAFETY: these types have the layout of the C structs, which DuckDB has filled in for one chunk.
        let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.cast()), &*schema.cast::<FFI_ArrowSchema>()) };
        let rows = &mut self.0;
        guard(|| {
            let batch = StructArray::from(data.map_err(failed)?);
            let first = rows.len();
            rows.resize_with(first + batch.len(), || Vec::with_capacity(batch.num_columns()));
            for column in batch.columns() {
                rows[first..].iter_mut().zip(to_values(column)?).for_each(|(row, value)| row.push(value));
            }
            Ok(())
        })
    }
}

fn failed(cause: ArrowError) -> Error {
    error!(Io, "cannot convert a result to or from Arrow: {cause}")
}

fn to_batch(rows: &[Row]) -> Result<RecordBatch, ArrowError> {
    let column = |at: usize| Ok((at.to_string(), to_array(&Vec::from_iter(rows.iter().map(|row| &row[at])))?));
    RecordBatch::try_from_iter(
        (0..rows.first().map_or(0, Vec::len)).map(column).collect::<Result<Vec<_>, ArrowError>>()?,
    )
}

/// The values give the array its type, and DuckDB casts that to the one that the function declares.
fn to_array(values: &[&Value]) -> Result<ArrayRef, ArrowError> {
    let all = || values.iter().copied();
    let nulls = || Some(NullBuffer::from_iter(all().map(|value| *value != Value::Null)));
    let field =
        |name: &str, array: &ArrayRef, nullable| Arc::new(Field::new(name, array.data_type().clone(), nullable));
    Ok(match all().find(|value| **value != Value::Null) {
        None | Some(Value::Null | Value::Text(_)) => Arc::new(StringArray::from_iter(all().map(Value::as_text))),
        Some(Value::Bool(_)) => Arc::new(BooleanArray::from_iter(all().map(Value::as_bool))),
        Some(Value::Int(_)) if !all().any(|value| matches!(value, Value::Float(_))) => {
            Arc::new(Int64Array::from_iter(all().map(Value::as_int)))
        }
        Some(Value::Int(_) | Value::Float(_)) => Arc::new(Float64Array::from_iter(all().map(Value::as_float))),
        Some(Value::Bytes(_)) => Arc::new(BinaryArray::from_iter(
            all().map(|value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None }),
        )),
        Some(Value::Time(_)) => {
            Arc::new(TimestampMicrosecondArray::from_iter(all().map(Value::as_time)).with_timezone("UTC"))
        }
        Some(Value::Interval(_)) => {
            Arc::new(IntervalMonthDayNanoArray::from_iter(all().map(|value| value.as_interval().map(to_nanos))))
        }
        Some(Value::List(_)) => {
            let items = to_array(&Vec::from_iter(all().flat_map(items_of)))?;
            let offsets = OffsetBuffer::from_lengths(all().map(|value| items_of(value).len()));
            Arc::new(ListArray::try_new(field("item", &items, true), offsets, items, nulls())?)
        }
        Some(Value::Map(_)) => {
            let keys: ArrayRef =
                Arc::new(StringArray::from_iter_values(Vec::from_iter(all().flat_map(pairs_of).map(|(key, _)| key))));
            let items = to_array(&Vec::from_iter(all().flat_map(pairs_of).map(|(_, value)| value)))?;
            let entries =
                StructArray::from(vec![(field("key", &keys, false), keys), (field("value", &items, true), items)]);
            let offsets = OffsetBuffer::from_lengths(all().map(|value| pairs_of(value).len()));
            let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::try_new(entry, offsets, entries, nulls(), false)?)
        }
        Some(Value::Struct(members)) => {
            let member = |(at, (name, _)): (usize, &(String, Value))| {
                let array =
                    to_array(&Vec::from_iter(all().map(|it| pairs_of(it).get(at).map_or(&Value::Null, |(_, it)| it))))?;
                Ok((field(name, &array, true), array))
            };
            let (fields, arrays) =
                members.iter().enumerate().map(member).collect::<Result<(Vec<_>, Vec<_>), ArrowError>>()?;
            Arc::new(StructArray::try_new(fields.into(), arrays, nulls())?)
        }
    })
}

fn items_of(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { &[] }
}

fn pairs_of(value: &Value) -> &[(String, Value)] {
    if let Value::Map(pairs) | Value::Struct(pairs) = value { pairs } else { &[] }
}

/// Nanoseconds reach only 292 years, so whole days of a longer time become days.
fn to_nanos(Interval { months, days, micros }: Interval) -> IntervalMonthDayNano {
    let carried = if micros.checked_mul(1000).is_some() {
        Interval { micros, ..Interval::default() }
    } else {
        Interval::from_micros(micros)
    };
    IntervalMonthDayNano::new(months, days.saturating_add(carried.days), carried.micros * 1000)
}

/// C++ has cast each column to one of these types.
fn to_values(array: &dyn Array) -> Result<Vec<Value>> {
    fn each<T>(items: impl IntoIterator<Item = Option<T>>, convert: impl Fn(T) -> Value) -> Vec<Value> {
        items.into_iter().map(|item| item.map_or(Value::Null, &convert)).collect()
    }
    Ok(match array.data_type() {
        DataType::Boolean => each(array.as_boolean(), Value::Bool),
        DataType::Int64 => each(array.as_primitive::<Int64Type>(), Value::Int),
        DataType::Decimal128(..) => each(array.as_primitive::<Decimal128Type>(), Value::from),
        DataType::Float64 => each(array.as_primitive::<Float64Type>(), Value::Float),
        DataType::LargeUtf8 => each(array.as_string::<i64>(), Value::from),
        DataType::LargeBinary => each(array.as_binary::<i64>(), |bytes| Value::Bytes(bytes.to_vec())),
        DataType::Timestamp(..) => each(array.as_primitive::<TimestampMicrosecondType>(), Value::Time),
        DataType::Interval(_) => each(array.as_primitive::<IntervalMonthDayNanoType>(), |it| {
            Value::Interval(Interval { months: it.months, days: it.days, micros: it.nanoseconds / 1000 })
        }),
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>().iter().map(|list| list.map(|list| to_values(&list)).transpose());
            each(lists.collect::<Result<Vec<_>>>()?, Value::List)
        }
        other => bail!(Io, "cannot read a result column of the Arrow type {other}"),
    })
}
