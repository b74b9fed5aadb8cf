//! The files that users mean by paths, globs and folders.

use std::path::Path;

use crate::bail;
use crate::error::Result;
use crate::lake::{MARKER, Storage, paths, urls};

/// What people and programs leave beside Parquet files.
const OTHER_ENDINGS: [&str; 9] = [".crc", ".json", ".txt", ".md", ".log", ".yaml", ".yml", "_$folder$", "/thumbs.db"];

/// In list order, with the files of each glob or folder by name.
pub fn expand(storage: &dyn Storage, patterns: &[String]) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for pattern in patterns {
        urls::refuse_credentials(pattern)?;
        if pattern.contains(['*', '?', '[']) {
            let matches = sorted(storage, pattern)?;
            if matches.is_empty() {
                bail!(Io, "no file matches {pattern}");
            }
            files.extend(matches);
        } else {
            let folder = list_folder(storage, pattern, patterns.len() == 1)?;
            files.extend(folder.unwrap_or_else(|| vec![pattern.clone()]));
        }
    }
    Ok(files)
}

fn sorted(storage: &dyn Storage, glob: &str) -> Result<Vec<String>> {
    let mut matches: Vec<_> = storage.glob(glob)?.into_iter().map(|file| file.path).collect();
    matches.sort_unstable();
    Ok(matches)
}

/// `None` if `path` is no folder. Spark's folders have names such as `out.parquet`, but in an object store it takes a
/// request to tell, which is not made for each of a list of such paths.
fn list_folder(storage: &dyn Storage, path: &str, is_alone: bool) -> Result<Option<Vec<String>>> {
    let (is_local, folder) = (paths::is_local(path), path.trim_end_matches('/'));
    let may_be_folder = if is_local {
        storage.check_access(path).is_ok() && Path::new(&paths::normalize(path)?).is_dir()
    } else {
        let may_be_file = folder == path && path.ends_with(".parquet");
        !path.starts_with("http") && !(may_be_file && (!is_alone || storage.size(path) != Ok(None)))
    };
    let listed = if may_be_folder { sorted(storage, &format!("{folder}/**"))? } else { Vec::new() };
    if listed.is_empty() && !(may_be_folder && is_local) {
        return Ok(None);
    }
    // A listing may spell the folder in another way, such as without `~`.
    let root = paths::identity(folder);
    let inside = |file: &str| match file.strip_prefix(folder) {
        Some(rest) => rest.to_owned(),
        None => paths::below(&root, &paths::identity(file)).map_or_else(String::new, |rest| format!("/{rest}")),
    };
    let mut files = Vec::new();
    for file in listed {
        let name = inside(&file).to_lowercase();
        if let Some(format) = table_format(&name) {
            bail!(
                InvalidInput,
                "{path} holds {format}, whose files may have deleted or outdated rows; attach or scan it with its own \
                 extension, and use hog_import or INSERT"
            );
        }
        let is_hidden = name.split('/').any(|part| part.starts_with(['.', '_']) && !part.contains('='));
        if !is_hidden && !name.ends_with('/') && !OTHER_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            files.push(file);
        }
    }
    if files.is_empty() {
        bail!(Io, "there is no Parquet file in the folder {path}");
    }
    Ok(Some(files))
}

/// The kind of table that a file with this path inside a folder betrays.
fn table_format(name: &str) -> Option<&'static str> {
    match paths::file_name(name) {
        _ if name.contains("/_delta_log/") => Some("a Delta table"),
        _ if name.contains("/.hoodie/") => Some("a Hudi table"),
        file if file.ends_with(".metadata.json") && name.contains("/metadata/") => Some("an Iceberg table"),
        file if file.starts_with("ducklake-") => Some("a DuckLake"),
        MARKER => Some("a lake"),
        _ => None,
    }
}
