//! One spelling for each place, and paths that move with an embedded lake's folder.

use std::path::{Component, Path, PathBuf};

use crate::error::Result;
use crate::{bail, error};

/// Whether `path` is on this machine's file system, rather than a URL.
pub fn is_local(path: &str) -> bool {
    !path.contains("://")
}

/// The canonical spelling: absolute, with no empty or dot segment, trailing slash or symbolic link.
/// The place need not exist yet.
pub fn normalize(path: &str) -> Result<String> {
    let path = path.strip_prefix("file://").unwrap_or(path);
    if path.is_empty() {
        bail!(InvalidInput, "a path cannot be empty");
    }
    let Some((scheme, rest)) = path.split_once("://") else { return normalize_local(path) };
    let mut segments = Vec::new();
    for segment in rest.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        match segment {
            ".." if segments.len() > 1 => drop(segments.pop()),
            ".." => bail!(InvalidInput, "the path {path} leads out of its bucket"),
            _ => segments.push(segment),
        }
    }
    if segments.is_empty() {
        bail!(InvalidInput, "the path {path} names no bucket");
    }
    Ok(format!("{}://{}", scheme.to_ascii_lowercase(), segments.join("/")))
}

fn normalize_local(path: &str) -> Result<String> {
    let expanded = match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(path),
    };
    let absolute = std::path::absolute(expanded).map_err(|cause| error!(Io, "cannot resolve {path}: {cause}"))?;
    let mut resolved = PathBuf::new();
    for component in absolute.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
        if resolved.is_symlink()
            && let Ok(target) = resolved.canonicalize()
        {
            resolved = target;
        }
    }
    resolved
        .into_os_string()
        .into_string()
        .map_err(|_| error!(InvalidInput, "{path} resolves to a path that is not UTF-8"))
}

/// What follows `folder/` in `path`. Both must be normalized.
pub fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder.trim_end_matches('/'))?.strip_prefix('/')
}

/// Whether either place is, or holds, the other.
pub(super) fn overlap(a: &str, b: &str) -> bool {
    a == b || below(a, b).is_some() || below(b, a).is_some()
}

/// The folders that hold `path`, nearest first, up to the root or the bucket.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let start = path.find("://").map_or(0, |at| at + 3);
    path.rmatch_indices('/').filter(move |(at, _)| *at > start).filter_map(|(at, _)| path.get(..at))
}

/// `path` as a glob pattern that matches only itself.
pub fn escape_glob(path: &str) -> String {
    path.chars().map(|c| if matches!(c, '*' | '?' | '[') { format!("[{c}]") } else { c.to_string() }).collect()
}

/// Translates between the paths in catalog rows and the ones that can be opened.
#[derive(Debug, Clone)]
pub(super) struct Paths {
    /// The folder of an embedded lake, which relative paths start from.
    folder: Option<String>,
    /// Whether new paths inside the folder are stored relative to it.
    movable: bool,
    pub data: String,
}

impl Paths {
    pub fn new(folder: Option<String>, stored_data_path: &str) -> Self {
        let mut paths = Self { movable: is_relative(stored_data_path), folder, data: String::new() };
        paths.data = paths.absolute(stored_data_path.trim_end_matches('/'));
        paths
    }

    pub fn absolute(&self, stored: &str) -> String {
        match &self.folder {
            Some(folder) if is_relative(stored) => format!("{folder}/{stored}"),
            _ => stored.to_owned(),
        }
    }

    pub fn stored(&self, absolute: &str) -> String {
        let relative = self.folder.as_deref().filter(|_| self.movable).and_then(|folder| below(folder, absolute));
        relative.unwrap_or(absolute).to_owned()
    }
}

fn is_relative(path: &str) -> bool {
    is_local(path) && Path::new(path).is_relative()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_place_agree() {
        assert_eq!(normalize("S3://bucket//a/./b/../c/").unwrap(), "s3://bucket/a/c");
        assert!(normalize("s3://bucket/..").is_err());
        let dir = tempfile::tempdir().unwrap();
        let real = normalize(dir.path().to_str().unwrap()).unwrap();
        std::os::unix::fs::symlink(&real, dir.path().join("link")).unwrap();
        assert_eq!(normalize(&format!("file://{real}/link/new/../x/")).unwrap(), format!("{real}/x"));
    }

    #[test]
    fn a_shared_prefix_is_no_overlap() {
        assert!(overlap("/a/b", "/a/b/c") && overlap("/a/b/c", "/a/b"));
        assert!(!overlap("/a/b", "/a/bc"));
        assert_eq!(ancestors("s3://bucket/a/b").collect::<Vec<_>>(), ["s3://bucket/a", "s3://bucket"]);
        assert_eq!(ancestors("/a/b").collect::<Vec<_>>(), ["/a"]);
    }
}
