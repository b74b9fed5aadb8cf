//! Whether a column of a plain view is just a column of a table.

use super::bind::{Stop, bind};
use super::functions::Functions;
use super::plan::{Op, as_column};
use super::{Dependencies, Source};
use crate::engine::sql::{qualified, quote};
use crate::engine::{Attached, Session};
use crate::error::Result;

impl Dependencies {
    /// The table and the name of its column that `column` of the view `schema.view` passes through unchanged. `None` if
    /// the view computes the column, or does more to the table's rows than filter them.
    pub fn origin(
        &self,
        lake: &Attached,
        session: &mut dyn Session,
        (schema, view): (&str, &str),
        column: &str,
    ) -> Result<Option<(&Source, &str)>> {
        let query = format!("SELECT {} FROM {}", quote(column), qualified(&lake.name, schema, view));
        let functions = Functions::load(session)?;
        let (plan, result) = match bind(session, &lake.name, &functions, self, &query) {
            Ok(bound) => bound,
            Err(Stop::Unsupported(_)) => return Ok(None),
            Err(Stop::Failed(error)) => return Err(error),
        };
        let mut expressions: Vec<_> = result.columns.iter().map(ToString::to_string).collect();
        let below = plan.inline(result.node, &mut expressions, Some(&mut Vec::new()));
        let (Op::Scan { source, columns }, [expression]) = (&plan[below].op, expressions.as_slice()) else {
            return Ok(None);
        };
        let source = &self.sources[*source];
        let scanned = columns.iter().find(|(own, _)| Some(*own) == as_column(expression));
        let field = scanned.and_then(|(_, sql)| source.table.columns.iter().find(|field| quote(&field.name) == *sql));
        Ok(field.map(|field| (source, field.name.as_str())))
    }
}
