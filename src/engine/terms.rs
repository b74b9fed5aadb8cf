//! Queries as the host has bound them: every name is resolved, every cast is written out, and constants are folded.

use serde::{Deserialize, Serialize};

use super::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TermKind {
    Column,
    Constant,
    Cast,
    /// A function or an operator whose result follows from its name, its type and its arguments.
    Call,
    /// Anything else. It equals no term, not even itself.
    Opaque,
}

/// A typed expression.
#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    pub kind: TermKind,
    /// A column's table and field, a constant's SQL, or a call's name.
    pub name: String,
    pub sql_type: String,
    /// Of a constant.
    pub value: Value,
    pub arguments: Vec<Term>,
    /// By which the host finds it again, if it can.
    pub place: Option<usize>,
    /// Equal for terms that compute the same.
    pub text: String,
}

impl Term {
    /// Fills in [`Self::text`], and makes it opaque if an argument is.
    #[must_use]
    pub fn sealed(mut self) -> Self {
        let mut arguments = Vec::from_iter(self.arguments.iter().map(|it| it.text.as_str()));
        if self.name == "COMPARE_EQUAL" {
            arguments.sort_unstable();
        }
        self.text = format!("{}({})::{}", self.name, arguments.join(", "), self.sql_type);
        if self.arguments.iter().any(|it| it.kind == TermKind::Opaque) {
            self.kind = TermKind::Opaque;
        }
        self
    }
}

/// Expressions over an inner join of different tables of one lake.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Their uuids, sorted.
    pub tables: Vec<String>,
    pub conditions: Vec<Term>,
    /// The select list, or the keys of the groups.
    pub terms: Vec<Term>,
    pub calls: Vec<AggregateCall>,
}

#[derive(Debug, Clone)]
pub struct AggregateCall {
    pub function: String,
    pub arguments: Vec<Term>,
    pub filter: Option<Term>,
    pub distinct: bool,
    pub sql_type: String,
}
