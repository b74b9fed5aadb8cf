//! DuckDB's syntax trees, which it reads and writes as JSON. The compiler reads the shape of 1.5, which 2.0 also
//! accepts.

use std::collections::HashSet;

use serde_json::json;

use super::plan::{Column, MARK};
use crate::engine::{Row, Session, Value};
use crate::error::Result;
use crate::{bail, error};

pub type Json = serde_json::Value;

/// What the compiler needs of a tree. A missing member reads as empty.
pub trait Tree {
    fn text(&self, member: &str) -> &str;
    fn items(&self, member: &str) -> &[Json];
    fn texts(&self, member: &str) -> Vec<String>;
    fn flag(&self, member: &str) -> bool;
    fn has(&self, member: &str) -> bool;
    fn is(&self, class: &str) -> bool {
        self.text("class") == class
    }
}

impl Tree for Json {
    fn text(&self, member: &str) -> &str {
        self[member].as_str().unwrap_or_default()
    }

    fn items(&self, member: &str) -> &[Json] {
        self[member].as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, member: &str) -> Vec<String> {
        self.items(member).iter().filter_map(Json::as_str).map(str::to_owned).collect()
    }

    fn flag(&self, member: &str) -> bool {
        self[member].as_bool().unwrap_or_default()
    }

    fn has(&self, member: &str) -> bool {
        !self[member].is_null()
    }
}

/// The text in a column of a row, or an empty string.
pub fn text_at(row: &Row, column: usize) -> &str {
    row.get(column).and_then(Value::as_text).unwrap_or_default()
}

fn one_text(session: &mut dyn Session, sql: &str, input: String) -> Result<String> {
    let rows = session.query(sql, &[("input", input.into())])?;
    Ok(rows.first().map(|row| text_at(row, 0)).unwrap_or_default().to_owned())
}

/// Why `sql` is not exactly one query.
pub fn fault(session: &mut dyn Session, sql: &str) -> Result<Option<String>> {
    const CHECK: &str = "SELECT CASE WHEN (tree ->> 'error') = 'true' THEN tree ->> 'error_message' \
        WHEN json_array_length(tree, 'statements') <> 1 THEN 'it is not one statement' \
        WHEN json_array_length(tree, '$.statements[0].named_param_map') > 0 THEN 'it has parameters' END \
        FROM (SELECT json_serialize_sql(CAST($input AS VARCHAR)) AS tree)";
    Ok(Some(one_text(session, CHECK, sql.to_owned())?).filter(|fault| !fault.is_empty()))
}

/// The tree of a query, or why the compiler cannot work with it.
pub fn parse(session: &mut dyn Session, sql: &str) -> Result<Result<Json, &'static str>> {
    let text = one_text(session, "SELECT json_serialize_sql(CAST($input AS VARCHAR))", sql.to_owned())?;
    let Ok(mut tree) = serde_json::from_str::<Json>(&quote_doubles(&text)) else {
        return Ok(Err("it is nested too deeply"));
    };
    if tree.flag("error") {
        bail!(Binder, "{}", tree.text("error_message"));
    }
    if has_reserved_name(&tree) {
        return Ok(Err("it has a name that contains hog$, which is reserved for refresh programs"));
    }
    tidy(&mut tree);
    Ok(Ok(tree.pointer_mut("/statements/0/node").map(Json::take).unwrap_or_default()))
}

fn has_reserved_name(tree: &Json) -> bool {
    match tree {
        Json::String(text) => text.to_ascii_lowercase().contains(MARK),
        Json::Array(items) => items.iter().any(has_reserved_name),
        Json::Object(_) if tree.is("CONSTANT") => has_reserved_name(&tree["alias"]),
        Json::Object(members) => members.values().any(has_reserved_name),
        _ => false,
    }
}

/// Turns the value of each DOUBLE constant into a string, so that no digit is lost in reading it.
fn quote_doubles(tree: &str) -> String {
    const BEFORE: &str = r#"{"id":"DOUBLE","type_info":null},"is_null":false,"value":"#;
    let mut pieces = tree.split(BEFORE);
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (number, rest) = piece.split_once('}').unwrap_or((piece, ""));
        result.extend([BEFORE, "\"", number, "\"}", rest]);
    }
    result
}

/// Whether a constant is a DECIMAL that DuckDB 1.5 prints with another type: `4.` as `4`, or `04.5` as `4.5`.
fn is_misprinted_decimal(constant: &Json) -> bool {
    let (details, value) = (&constant["type"]["type_info"], &constant["value"]);
    let Some((width, scale)) = details["width"].as_u64().zip(details["scale"].as_u64()) else { return false };
    let wide = || Some(i128::from(value["upper"].as_i64()?) << 64 | i128::from(value["lower"].as_u64()?));
    let unscaled = value.as_i64().map(i128::from).or_else(wide).unwrap_or_default();
    let digits = u64::from(unscaled.unsigned_abs().checked_ilog10().unwrap_or_default()) + 1;
    scale == 0 || digits.max(scale + 1) < width
}

/// Rewrites an expression that DuckDB would print as one with another type or meaning.
fn keep_meaning(tree: &mut Json) {
    let cast = |value: &Json, sql_type: &Json| {
        let child = json!({"class": "CONSTANT", "type": "VALUE_CONSTANT", "value": value});
        let cast = json!({"class": "CAST", "type": "OPERATOR_CAST", "cast_type": sql_type, "child": child});
        with_alias(cast, tree.text("alias"))
    };
    let constant = &tree["value"];
    if tree.is("CONSTANT") && constant["type"].text("id") == "DOUBLE" {
        *tree =
            cast(&json!({"type": {"id": "VARCHAR"}, "is_null": false, "value": constant["value"]}), &constant["type"]);
    } else if tree.is("CONSTANT") && is_misprinted_decimal(constant) {
        *tree = cast(constant, &constant["type"]);
    } else if tree.flag("is_operator") && tree.items("children").len() == 1 {
        // `(~a) + 1` is printed as `~(a) + 1`, in which the sum comes first. A call is unambiguous.
        let name = tree.text("function_name");
        tree["is_operator"] = (matches!(name, "-" | "+") || name.ends_with("__postfix")).into();
    }
}

/// Normalizes a tree, so that equal expressions have equal trees and keep their meaning when printed.
fn tidy(tree: &mut Json) {
    match tree {
        Json::Array(items) => items.iter_mut().for_each(tidy),
        Json::Object(members) => {
            members.retain(|name, value| !(name.starts_with("query_location") || name == "alias" && value == ""));
            to_older_shape(members);
            members.values_mut().for_each(tidy);
            keep_meaning(tree);
        }
        _ => {}
    }
}

/// Rewrites one object of a DuckDB 2.0 tree in the shape of 1.5. Constants, types and the branches of a union stay as
/// they are.
fn to_older_shape(members: &mut serde_json::Map<String, Json>) {
    if members.contains_key("function_name") {
        members.remove("qualified_name");
    }
    if let Some(Json::Array(arguments)) = members.remove("arguments") {
        let named = |mut argument: Json| with_alias(argument["expression"].take(), argument.text("name"));
        members.insert("children".into(), arguments.into_iter().map(named).collect());
    }
    if let Some(node) = members.remove("query_node") {
        members.insert("query".into(), json!({"node": node}));
    }
    if members.remove("limit_type").is_some_and(|unit| unit == "PERCENTAGE") {
        members.insert("type".into(), "LIMIT_PERCENT_MODIFIER".into());
    }
}

/// An expression as SQL.
pub fn print(session: &mut dyn Session, expression: &Json) -> Result<String> {
    if let Some(column) = column_of(expression) {
        return Ok(column.to_string());
    }
    let node = json!({
        "type": "SELECT_NODE", "cte_map": {}, "select_list": [with_alias(expression.clone(), "")],
        "from_table": {"type": "EMPTY"}, "aggregate_handling": "STANDARD_HANDLING",
    });
    let statement = json!({"statements": [{"node": node}]}).to_string();
    let sql = one_text(session, "SELECT json_deserialize_sql(CAST($input AS JSON))", statement)?;
    sql.strip_prefix("SELECT ").map(str::to_owned).ok_or_else(|| error!(Binder, "cannot parse the expression {sql}"))
}

pub fn name_reference(names: &[String]) -> Json {
    json!({"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": names})
}

pub fn reference(column: Column) -> Json {
    name_reference(&[column.name()])
}

/// The column, if the expression is only a column reference.
pub fn column_of(expression: &Json) -> Option<Column> {
    let [name] = expression.items("column_names") else { return None };
    name.as_str()?.strip_prefix(MARK)?.parse().ok().map(Column)
}

pub fn operator(kind: &str, operands: Vec<Json>) -> Json {
    json!({"class": "OPERATOR", "type": kind, "children": operands})
}

pub fn field_of(value: Json, field: &str) -> Json {
    let name = json!({"type": {"id": "VARCHAR"}, "is_null": false, "value": field});
    operator("ARRAY_EXTRACT", vec![value, json!({"class": "CONSTANT", "type": "VALUE_CONSTANT", "value": name})])
}

pub fn with_alias(mut expression: Json, alias: &str) -> Json {
    if let Some(members) = expression.as_object_mut() {
        if alias.is_empty() {
            members.remove("alias");
        } else {
            members.insert("alias".into(), alias.into());
        }
    }
    expression
}

/// The number of a select list's item that an integer or `#n` stands for, from 0.
pub fn position(expression: &Json) -> Option<usize> {
    let number = match expression.text("class") {
        "POSITIONAL_REFERENCE" => expression["index"].as_u64(),
        "CONSTANT" if expression["value"]["type"].text("id") == "INTEGER" => expression["value"]["value"].as_u64(),
        "CONSTANT" if expression["literal"].text("kind") == "INTEGER" => {
            expression["literal"].text("text").parse().ok()
        }
        _ => None,
    };
    usize::try_from(number?.checked_sub(1)?).ok()
}

/// The expressions directly inside an expression. A subquery's own are not among them.
pub fn operands(expression: &mut Json) -> Vec<&mut Json> {
    fn collect<'a>(tree: &'a mut Json, is_root: bool, found: &mut Vec<&'a mut Json>) {
        if !is_root && tree.has("class") {
            return found.push(tree);
        }
        match tree {
            Json::Array(items) => items.iter_mut().for_each(|item| collect(item, false, found)),
            Json::Object(members) => members
                .iter_mut()
                .filter(|(name, _)| !matches!(name.as_str(), "subquery" | "cast_type" | "type_expr" | "value"))
                .for_each(|(_, member)| collect(member, false, found)),
            _ => {}
        }
    }
    let mut found = Vec::new();
    collect(expression, true, &mut found);
    found
}

/// Whether the expression or any part of it passes `test`.
pub fn contains(tree: &Json, test: &dyn Fn(&Json) -> bool) -> bool {
    match tree {
        Json::Array(items) => items.iter().any(|item| contains(item, test)),
        Json::Object(members) => test(tree) || members.values().any(|member| contains(member, test)),
        _ => false,
    }
}

/// Adds every text in the tree that the user may have written, names among them.
pub fn collect_texts(tree: &Json, found: &mut HashSet<String>) {
    match tree {
        Json::String(text) => drop(found.insert(text.clone())),
        Json::Array(items) => items.iter().for_each(|item| collect_texts(item, found)),
        Json::Object(members) => members
            .iter()
            .filter(|(name, _)| !matches!(name.as_str(), "class" | "type" | "cast_type"))
            .for_each(|(_, member)| collect_texts(member, found)),
        _ => {}
    }
}

/// The parts of a condition that must all hold.
pub fn conjuncts(condition: Json) -> Vec<Json> {
    if condition.text("type") == "CONJUNCTION_AND" {
        condition.items("children").iter().cloned().flat_map(conjuncts).collect()
    } else {
        vec![condition]
    }
}
