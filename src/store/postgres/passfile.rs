//! `.pgpass`: lines of `host:port:database:user:password`, where `*` matches anything.

use std::path::Path;

/// The password of the first line that matches. The error says why a file that is there was not used.
pub fn look_up(path: &Path, wanted: [&str; 4]) -> Result<Option<String>, String> {
    let Ok(metadata) = path.metadata() else { return Ok(None) };
    let ignored = |reason: &str| format!("'{}' was ignored, because {reason}", path.display());
    if !metadata.is_file() {
        return Err(ignored("it is not a plain file"));
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(ignored("others have access to it: chmod it to 600"));
    }
    let bytes = std::fs::read(path).map_err(|cause| ignored(&format!("of {cause}")))?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.lines().filter(|line| !line.starts_with('#')).find_map(|line| password_if_matching(line, wanted)))
}

fn password_if_matching(mut line: &str, wanted: [&str; 4]) -> Option<String> {
    for value in wanted {
        line = match line.strip_prefix("*:") {
            Some(rest) => rest,
            None => match take_field(line) {
                (field, Some(rest)) if field == value => rest,
                _ => return None,
            },
        };
    }
    Some(take_field(line).0)
}

/// Reads up to a colon that no backslash escapes, and gives what follows it if there is one.
fn take_field(text: &str) -> (String, Option<&str>) {
    let mut field = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => return (field, Some(chars.as_str())),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    (field, None)
}
