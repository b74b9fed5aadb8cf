//! Filters in a form that can be used to prune files.

use std::cmp::Ordering;

use super::{FieldId, Scalar};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Op {
    /// Whether the comparison holds for a value that compares to the constant as `ordering`.
    pub fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Eq => ordering.is_eq(),
            Self::Ne => ordering.is_ne(),
            Self::Lt => ordering.is_lt(),
            Self::Le => ordering.is_le(),
            Self::Gt => ordering.is_gt(),
            Self::Ge => ordering.is_ge(),
        }
    }
}

/// A condition on a row, in DuckDB's ordering (see [`Scalar::compare`]; an ENUM orders by the position of its label).
///
/// A NULL satisfies only `IsNull`, and a field inside a NULL struct is NULL. There is no negation, so putting `True`
/// for a part that cannot be expressed only ever keeps more rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Predicate {
    #[default]
    True,
    False,
    Compare(FieldId, Op, Scalar),
    In(FieldId, Vec<Scalar>),
    IsNull(FieldId),
    IsNotNull(FieldId),
    /// The text or binary value starts with these bytes.
    Prefix(FieldId, Vec<u8>),
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
}

impl Predicate {
    /// The conjunction of `parts`, flattened and without constants.
    pub fn and(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::True => {}
                Self::False => return Self::False,
                Self::And(inner) => kept.extend(inner),
                other => kept.push(other),
            }
        }
        if kept.len() > 1 { Self::And(kept) } else { kept.pop().unwrap_or(Self::True) }
    }

    /// The disjunction of `parts`, flattened and without constants.
    pub fn or(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::False => {}
                Self::True => return Self::True,
                Self::Or(inner) => kept.extend(inner),
                other => kept.push(other),
            }
        }
        if kept.len() > 1 { Self::Or(kept) } else { kept.pop().unwrap_or(Self::False) }
    }

    /// The fields that it mentions, ascending and once each.
    pub fn fields(&self) -> Vec<FieldId> {
        let mut fields = match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::fields).collect(),
            test => Vec::from_iter(test.tested_field()),
        };
        fields.sort_unstable();
        fields.dedup();
        fields
    }

    /// The field that a single test looks at. Constants and combinations have none.
    pub(super) fn tested_field(&self) -> Option<FieldId> {
        match self {
            Self::Compare(id, ..) | Self::In(id, _) | Self::IsNull(id) | Self::IsNotNull(id) | Self::Prefix(id, _) => {
                Some(*id)
            }
            Self::True | Self::False | Self::And(_) | Self::Or(_) => None,
        }
    }
}
