//! What the rules need to know about times: which columns are buckets of others, and where the clock is read.

use super::expression::{Names, has_subquery};
use super::{Binder, Bound};
use crate::derived::query::buckets::{self, Bucket};
use crate::derived::query::clock::{self, READINGS};
use crate::derived::query::plan::{Column, columns_in};
use crate::derived::query::syntax::{self, Json, Tree, column_of};
use crate::engine::Value;

impl Binder<'_> {
    /// Notes it if `column`, which has the resolved `expression`, is another column or a bucket of one.
    pub(super) fn note_origin(&mut self, column: Column, expression: &Json) -> Bound<()> {
        let origin = self.origin(expression)?;
        self.plan.origins.extend(origin.map(|origin| (column, origin)));
        Ok(())
    }

    fn origin(&mut self, expression: &Json) -> Bound<Option<(Column, Option<Bucket>)>> {
        if let Some(column) = column_of(expression) {
            return Ok(Some((column, None)));
        }
        let (bucket, time) = match (expression.text("function_name"), expression.items("children")) {
            ("date_trunc" | "datetrunc", [unit, time]) => {
                (self.value_of(unit, "VARCHAR")?.as_text().and_then(Bucket::named), time)
            }
            ("time_bucket", [width, time]) => {
                (self.value_of(width, "INTERVAL")?.as_interval().and_then(Bucket::of_width), time)
            }
            ("date", [time]) => (Some(Bucket::DAY), time),
            _ if expression.is("CAST") && !expression.flag("try_cast") && !has_subquery(expression) => {
                (self.print(expression)?.ends_with(" AS DATE)").then_some(Bucket::DAY), &expression["child"])
            }
            _ => return Ok(None),
        };
        let Some((bucket, (column, inner))) = bucket.zip(self.origin(time)?) else { return Ok(None) };
        Ok(buckets::then(inner, Some(bucket)).map(|bucket| (column, bucket)))
    }

    /// NULL unless it is a constant.
    fn value_of(&mut self, expression: &Json, sql_type: &str) -> Bound<Value> {
        if syntax::contains(expression, &|part| part.is("COLUMN_REF") || part.is("SUBQUERY")) {
            return Ok(Value::Null);
        }
        let sql = format!("SELECT TRY_CAST({} AS {sql_type})", self.print(expression)?);
        Ok(self.session.query(&sql, &[])?.concat().pop().unwrap_or_default())
    }

    /// The value of an expression that reads the clock, in terms of [`clock::NOW`].
    pub(super) fn clock_reading(&mut self, expression: &Json, names: Names) -> Bound<Option<Json>> {
        let written = expression.texts("column_names");
        let name = match written.as_slice() {
            [keyword] => keyword.as_str(),
            _ if expression.is("FUNCTION") && expression.items("children").is_empty() => {
                expression.text("function_name")
            }
            _ => return Ok(None),
        };
        let Some((_, kind, sql)) = READINGS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) else {
            return Ok(None);
        };
        if !written.is_empty() && names.find(&written).is_ok() {
            return Ok(None);
        }
        self.plan.clock = self.plan.clock.max(Some(*kind));
        Ok(self.parse(&format!("SELECT {sql}"))?.items("select_list").first().cloned())
    }

    /// Notes it if the resolved `condition`, which is printed as `sql`, compares a row with a time from the clock.
    pub(super) fn note_clock_bound(&mut self, condition: &Json, sql: &str) -> Bound<()> {
        if !clock::is_read_by(sql) || !condition.is("COMPARISON") || condition.text("type").contains("DISTINCT") {
            return Ok(());
        }
        let sides = [self.print(&condition["left"])?, self.print(&condition["right"])?];
        if let [bound] = Vec::from_iter(sides.into_iter().filter(|side| clock::is_read_by(side))).as_slice()
            && columns_in(bound).is_empty()
        {
            self.plan.clock_bounds.insert(sql.to_owned(), bound.clone());
        }
        Ok(())
    }
}
