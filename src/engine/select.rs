//! What the engine's parser and binder can tell about a SELECT.

use std::ops::Range;

use super::tokens::Token;

/// The names in the text of a SELECT.
#[derive(Debug, Clone, Default)]
pub struct Outline {
    /// The text that positions refer to. The parser may have normalized its spaces.
    pub text: String,
    pub tokens: Vec<Token>,
    /// The tables and views that it reads, CTEs aside, and the first arguments of its table functions.
    pub sources: Vec<Mention>,
    pub columns: Vec<Mention>,
    /// Each table function, with the text constants in its arguments. A named one reads `name=text`, and a NUL stands
    /// for whatever else comes between two of them.
    pub calls: Vec<(String, String)>,
    /// The functions of every kind that it calls, in lower case, each with whether it has several arguments.
    pub functions: Vec<(String, bool)>,
    /// Whether it takes a sample.
    pub samples: bool,
    /// Whether it has `DESCRIBE`, `SHOW` or `SUMMARIZE`.
    pub inspects: bool,
}

/// A name, where the text has it.
#[derive(Debug, Clone, Default)]
pub struct Mention {
    pub parts: Vec<String>,
    /// The bytes of each part.
    pub spans: Vec<Range<usize>>,
    /// Whether it is written as a string constant.
    pub is_string: bool,
    /// The table function whose first argument this is, or empty. An argument that is no string constant has no parts.
    pub function: String,
    /// Names in the clauses of one SELECT have the same scope. Each subquery has another.
    pub scope: u64,
    pub has_alias: bool,
    /// Whether it chooses a snapshot of its own.
    pub travels: bool,
}

/// A view's query.
#[derive(Debug, Clone, Default)]
pub struct Select {
    /// With each source in the lake fully qualified, under the name that the lake is attached as.
    pub sql: String,
    /// As it is stored. A column without an alias is named after its expression in this text.
    pub stored: String,
    /// New names for its first columns.
    pub aliases: Vec<String>,
}

/// What binding a [`Select`] gave.
#[derive(Debug, Clone, Default)]
pub struct Binding {
    /// Names with their SQL types.
    pub columns: Vec<(String, String)>,
    /// Whether it used a macro, a type, or a table or file outside the lake.
    pub outside: bool,
}
