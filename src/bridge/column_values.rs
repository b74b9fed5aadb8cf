//! Some scalar columns of a chunk of rows, gathered from C++.

use crate::format::{ColumnData, ColumnView};

#[derive(Default)]
pub struct ColumnValues(Vec<(Vec<bool>, Values)>);

enum Values {
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Wide(Vec<u8>),
    Bytes(Vec<u64>, Vec<u8>),
}

pub fn column_values() -> Box<ColumnValues> {
    Box::default()
}

impl ColumnValues {
    pub fn add_integers(&mut self, valid: &[bool], values: &[i64]) {
        self.0.push((valid.to_vec(), Values::Integers(values.to_vec())));
    }

    pub fn add_floats(&mut self, valid: &[bool], values: &[f64]) {
        self.0.push((valid.to_vec(), Values::Floats(values.to_vec())));
    }

    pub fn add_wide(&mut self, valid: &[bool], bytes: &[u8]) {
        self.0.push((valid.to_vec(), Values::Wide(bytes.to_vec())));
    }

    pub fn add_bytes(&mut self, valid: &[bool], ends: &[u64], bytes: &[u8]) {
        self.0.push((valid.to_vec(), Values::Bytes(ends.to_vec(), bytes.to_vec())));
    }

    pub fn views(&self) -> Vec<ColumnView<'_>> {
        let views = self.0.iter().map(|(valid, values)| {
            let data = match values {
                Values::Integers(values) => ColumnData::Ints(values),
                Values::Floats(values) => ColumnData::Floats(values),
                Values::Wide(bytes) => ColumnData::Wide(bytes),
                Values::Bytes(ends, bytes) => ColumnData::Bytes { ends, bytes },
            };
            ColumnView { valid, data }
        });
        views.collect()
    }
}
