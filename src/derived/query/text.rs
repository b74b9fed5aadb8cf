//! Edits of SQL that DuckDB or the compiler has printed. They never reach into a string or a quoted name.

/// `sql` cut into strings, quoted names, and the code between them.
pub fn segments(mut sql: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = match sql.chars().next()? {
            quote @ ('\'' | '"') => sql[1..].find(quote).map(|at| at + 2),
            _ => sql.find(['\'', '"']),
        };
        let (segment, rest) = sql.split_at(end.unwrap_or(sql.len()));
        sql = rest;
        Some(segment)
    })
}

fn is_code(segment: &str) -> bool {
    !segment.starts_with(['\'', '"'])
}

pub fn has_code(sql: &str, code: &str) -> bool {
    segments(sql).any(|segment| is_code(segment) && segment.contains(code))
}

pub fn replace_code(sql: &str, code: &str, with: &str) -> String {
    segments(sql)
        .map(|segment| if is_code(segment) { segment.replace(code, with) } else { segment.to_owned() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_hide_code_and_each_other() {
        let sql = r#"f() || 'f()''"' || "f()'" || f()"#;
        assert_eq!(replace_code(sql, "f()", "g"), r#"g || 'f()''"' || "f()'" || g"#);
        assert!(!has_code("'f()'", "f()"));
    }
}
