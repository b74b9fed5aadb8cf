//! The `MATERIALIZED VIEW` statements, which DuckDB's own parser lacks.

use super::ddl::NewView;
use crate::derived::names::closed;
use crate::engine::sql::{literal, quote, quote_path};
use crate::engine::tokens::{Kind, Token};
use crate::error::{Error, Result};
use crate::lake::OnConflict;
use crate::{bail, error};

/// The table function that runs a statement, given its text.
pub const FUNCTION: &str = "hog_view_statement";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    /// The view's name as written, with each part quoted.
    pub name: String,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Create(NewView),
    Refresh,
    /// `every` is the text of an interval, or `None` for manual refreshes.
    Schedule {
        every: Option<String>,
        if_exists: bool,
    },
    RealTime {
        is_real_time: bool,
        if_exists: bool,
    },
    Rename {
        to: String,
        if_exists: bool,
    },
    Drop {
        if_exists: bool,
    },
}

/// `None` if `sql` is some other statement.
pub fn parse(sql: &str, tokens: &[Token]) -> Result<Option<Statement>> {
    let mut statements = split(sql, tokens);
    let Some(mut parser) = statements.next() else { return Ok(None) };
    let statement = if parser.accept("CREATE MATERIALIZED VIEW") {
        parser.create(false)?
    } else if parser.accept("CREATE OR REPLACE MATERIALIZED VIEW") {
        parser.create(true)?
    } else if parser.accept("REFRESH MATERIALIZED VIEW") {
        Statement { name: parser.name()?, action: Action::Refresh }
    } else if parser.accept("ALTER MATERIALIZED VIEW") {
        parser.alter()?
    } else if parser.accept("DROP MATERIALIZED VIEW") {
        let if_exists = parser.accept("IF EXISTS");
        Statement { name: parser.name()?, action: Action::Drop { if_exists } }
    } else {
        return Ok(None);
    };
    if !parser.rest.is_empty() {
        return Err(parser.expected("the end of the statement"));
    }
    if statements.next().is_some() {
        bail!(Binder, "{FUNCTION} takes one statement at a time");
    }
    Ok(Some(statement))
}

/// `script` with each DROP MATERIALIZED VIEW turned into a call, or `None` if it has none. DuckDB's grammar has that
/// statement and then refuses it, so it never reaches [`parse`] by itself.
pub fn rewrite_drops(script: &str, tokens: &[Token]) -> Option<String> {
    let (mut rewritten, mut copied) = (String::new(), 0);
    for statement in split(script, tokens).filter(|statement| statement.clone().accept("DROP MATERIALIZED VIEW")) {
        let before = &script[copied..statement.rest.first()?.span.start];
        rewritten += &format!("{before}CALL system.main.{FUNCTION}({})", literal(statement.remaining_text()?));
        copied = statement.sql.len();
    }
    (copied > 0).then(|| rewritten + &script[copied..])
}

/// The statement of `script` that has the tokens `wanted`, whatever its comments and spacing.
pub fn find_in<'a>(script: &'a str, tokens: &'a [Token], wanted: &[Token]) -> Option<&'a str> {
    let wanted = || wanted.iter().take_while(|token| !token.is_symbol(";")).map(|token| &token.kind);
    split(script, tokens)
        .find(|statement| statement.rest.iter().map(|token| &token.kind).eq(wanted()))?
        .remaining_text()
}

/// A parser for each statement of `script`.
fn split<'a>(script: &'a str, tokens: &'a [Token]) -> impl Iterator<Item = Parser<'a>> {
    let statements = tokens.split_inclusive(|token| token.is_symbol(";")).map(move |tokens| match tokens {
        [rest @ .., last] if last.is_symbol(";") => Parser { sql: &script[..last.span.start], rest },
        rest => Parser { sql: script, rest },
    });
    statements.filter(|statement| !statement.rest.is_empty())
}

#[derive(Clone)]
struct Parser<'a> {
    /// The script up to the end of the statement.
    sql: &'a str,
    rest: &'a [Token],
}

impl<'a> Parser<'a> {
    fn remaining_text(&self) -> Option<&'a str> {
        Some(self.sql[self.rest.first()?.span.start..].trim_end())
    }

    fn create(&mut self, replace: bool) -> Result<Statement> {
        let on_conflict = match (replace, self.accept("IF NOT EXISTS")) {
            (true, true) => bail!(Binder, "CREATE MATERIALIZED VIEW takes OR REPLACE or IF NOT EXISTS, not both"),
            (true, false) => OnConflict::Replace,
            (false, true) => OnConflict::Ignore,
            (false, false) => OnConflict::Error,
        };
        let name = self.name()?;
        let columns = if self.accept_symbol("(") { self.identifiers(",")? } else { Vec::new() };
        if !columns.is_empty() && !self.accept_symbol(")") {
            return Err(self.expected("a closing parenthesis"));
        }
        let (mut every, mut is_real_time, mut layout) = (None, false, Vec::new());
        while !self.accept("AS") {
            if self.accept("REFRESH") {
                every = self.schedule()?;
            } else if self.accept("REALTIME") {
                is_real_time = true;
            } else if let Some(keywords) = ["PARTITIONED BY", "SORTED BY"].into_iter().find(|it| self.accept(it)) {
                layout.push(format!("{keywords} {}", self.parenthesized()?));
            } else {
                return Err(
                    self.expected("REALTIME, REFRESH EVERY '5 minutes', PARTITIONED BY, SORTED BY, or AS and a query")
                );
            }
        }
        let mut query = closed(self.remaining_text().ok_or_else(|| self.expected("a query"))?.to_owned());
        if !columns.is_empty() {
            let columns: Vec<_> = columns.iter().map(|column| quote(column)).collect();
            query = format!("SELECT * FROM ({query}) AS named({})", columns.join(", "));
        }
        self.rest = &[];
        Ok(Statement { name, action: Action::Create(NewView { query, every, is_real_time, layout, on_conflict }) })
    }

    fn alter(&mut self) -> Result<Statement> {
        let if_exists = self.accept("IF EXISTS");
        let name = self.name()?;
        let action = if self.accept("SET REFRESH") {
            Action::Schedule { every: self.schedule()?, if_exists }
        } else if self.accept("SET REALTIME") {
            Action::RealTime { is_real_time: true, if_exists }
        } else if self.accept("SET NOT REALTIME") {
            Action::RealTime { is_real_time: false, if_exists }
        } else if self.accept("RENAME TO") {
            Action::Rename { to: self.identifier()?, if_exists }
        } else {
            return Err(
                self.expected("SET REFRESH EVERY '1 hour', SET REFRESH MANUAL, SET [NOT] REALTIME or RENAME TO")
            );
        };
        Ok(Statement { name, action })
    }

    fn schedule(&mut self) -> Result<Option<String>> {
        if self.accept("MANUAL") {
            return Ok(None);
        }
        if !self.accept("EVERY INTERVAL") && !self.accept("EVERY") {
            return Err(self.expected("EVERY or MANUAL"));
        }
        let text = |kind: &Kind| if let Kind::Text(text) = kind { Some(Some(text.clone())) } else { None };
        self.take("an interval in quotes, such as '5 minutes'", text)
    }

    /// With its parentheses.
    fn parenthesized(&mut self) -> Result<&'a str> {
        let mut depth = 0;
        let end = self.rest.iter().position(|token| {
            depth += i32::from(token.is_symbol("(")) - i32::from(token.is_symbol(")"));
            depth <= 0
        });
        let end = end.filter(|end| *end > 0).ok_or_else(|| self.expected("a list in parentheses"))?;
        let text = &self.sql[self.rest[0].span.start..self.rest[end].span.end];
        self.rest = &self.rest[end + 1..];
        Ok(text)
    }

    fn name(&mut self) -> Result<String> {
        Ok(quote_path(&self.identifiers(".")?))
    }

    fn identifiers(&mut self, separator: &str) -> Result<Vec<String>> {
        let mut names = vec![self.identifier()?];
        while self.accept_symbol(separator) {
            names.push(self.identifier()?);
        }
        Ok(names)
    }

    fn identifier(&mut self) -> Result<String> {
        self.take("a name", |kind| match kind {
            Kind::Word(name) | Kind::QuotedName(name) if !name.is_empty() => Some(name.clone()),
            _ => None,
        })
    }

    fn take<T>(&mut self, what: &str, read: impl FnOnce(&Kind) -> Option<T>) -> Result<T> {
        let next = self.rest.split_first().and_then(|(token, rest)| Some((read(&token.kind)?, rest)));
        let (value, rest) = next.ok_or_else(|| self.expected(what))?;
        self.rest = rest;
        Ok(value)
    }

    fn accept_symbol(&mut self, symbol: &str) -> bool {
        self.take("a symbol", |kind| matches!(kind, Kind::Other(text) if text == symbol).then_some(())).is_ok()
    }

    /// Takes all of `keywords`, or none.
    fn accept(&mut self, keywords: &str) -> bool {
        let mut tokens = self.rest.iter();
        let found = keywords.split(' ').all(|keyword| tokens.next().is_some_and(|token| token.is(keyword)));
        if found {
            self.rest = tokens.as_slice();
        }
        found
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest.first() {
            Some(token) => error!(Binder, "syntax error at or near {}: expected {what}", &self.sql[token.span.clone()]),
            None => error!(Binder, "syntax error at end of input: expected {what}"),
        }
    }
}
