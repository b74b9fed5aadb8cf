//! One canonical path for each location, and paths that move with an embedded lake's folder.

use std::cmp::Reverse;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::urls::Url;
use crate::clock::SECOND;
use crate::error::Result;
use crate::{bail, error};

/// How the names of deletion vectors and of packs begin.
pub const VECTOR_PREFIX: &str = "hoglake-dv-";
pub const PACK_PREFIX: &str = "hoglake-history-";

/// Whether `path` is on this machine's file system, rather than a URL.
pub fn is_local(path: &str) -> bool {
    !path.contains("://")
}

/// The canonical form: absolute, with no empty or dot segment, trailing slash or symbolic link. The location need not
/// exist yet.
pub fn normalize(path: &str) -> Result<String> {
    let path = without_file_scheme(path);
    if path.is_empty() {
        bail!(InvalidInput, "a path cannot be empty");
    }
    let Some((scheme, rest)) = path.split_once("://") else { return normalize_local(path) };
    let mut segments = Vec::new();
    for segment in rest.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        match segment {
            ".." if segments.len() > 1 => drop(segments.pop()),
            ".." => bail!(InvalidInput, "the path {path} points outside its bucket"),
            _ => segments.push(segment),
        }
    }
    if segments.is_empty() {
        bail!(InvalidInput, "the path {path} has no bucket name");
    }
    Ok(format!("{}://{}", scheme.to_ascii_lowercase(), segments.join("/")))
}

/// DuckDB treats `file:/a`, `file:///a` and `file://localhost/a` as `/a`.
fn without_file_scheme(path: &str) -> &str {
    let rooted = |prefix| path.strip_prefix(prefix).filter(|rest: &&str| rest.starts_with('/'));
    rooted("file://localhost").or(path.strip_prefix("file://")).or(rooted("file:")).unwrap_or(path)
}

/// A key that is equal for all ways of writing one location. It is only for comparing, and may not be openable: a URL
/// loses its query, and gets the usual name of its scheme. An object store may distinguish `a//b` from `a/b`, but not
/// every server in between does.
pub fn identity(path: &str) -> String {
    let plain = match Url::parse(path) {
        Some(url) if url.is_web() => format!("https://{}", percent_decode_str(url.location).decode_utf8_lossy()),
        Some(url) => format!("{}://{}", url.canonical_scheme(), url.location),
        None => path.to_owned(),
    };
    normalize(&plain).unwrap_or(plain)
}

/// The last segment of `path`.
pub fn file_name(path: &str) -> &str {
    let path = Url::parse(path).map_or(path, |url| url.location);
    path.rsplit('/').next().unwrap_or(path)
}

/// All but the last segment of one of the lake's own paths.
pub fn folder(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(folder, _)| folder)
}

/// A new path in `folder`. Its UUID holds the time.
pub fn unique(folder: &str, prefix: &str, extension: &str) -> String {
    format!("{folder}/{prefix}{}.{extension}", Uuid::now_v7())
}

/// When [`unique`] made `path`, in microseconds since the epoch and rounded down.
pub fn named_at(path: &str) -> Option<i64> {
    let (stem, _) = path.rsplit_once('.')?;
    let id = Uuid::try_parse(stem.get(stem.len().checked_sub(Hyphenated::LENGTH)?..)?).ok()?;
    let (seconds, nanos) = id.get_timestamp().filter(|_| id.get_version_num() == 7)?.to_unix();
    Some(i64::try_from(seconds).ok()? * SECOND + i64::from(nanos / 1000))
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

/// Whether either location equals or contains the other.
pub fn overlap(a: &str, b: &str) -> bool {
    let (a, b) = (identity(a), identity(b));
    a == b || below(&a, &b).is_some() || below(&b, &a).is_some()
}

/// The folders that contain `path`, nearest first, up to the root or the bucket.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let start = path.find("://").map_or(0, |at| at + 3);
    path.rmatch_indices('/').filter(move |(at, _)| *at > start).filter_map(|(at, _)| path.get(..at))
}

/// `path` as a glob pattern that matches only itself.
pub fn escape_glob(path: &str) -> String {
    path.chars().map(|c| if matches!(c, '*' | '?' | '[') { format!("[{c}]") } else { c.to_string() }).collect()
}

/// How to store a data path: relative if it is inside the `folder` of an embedded lake, so that it moves with it.
pub fn portable(folder: Option<&Path>, data_path: &str) -> String {
    folder.and_then(|folder| below(folder.to_str()?, data_path)).unwrap_or(data_path).to_owned()
}

/// Translates between the paths in catalog rows and the ones that can be opened.
#[derive(Debug, Clone)]
pub struct Paths {
    /// The folder of an embedded lake, which relative paths start from.
    folder: Option<String>,
    /// Whether new paths inside the folder are stored relative to it.
    movable: bool,
    /// Other folders that it has been in.
    former_folders: Vec<String>,
    pub data: String,
}

impl Paths {
    pub fn new(folder: Option<&Path>, stored_data_path: &str) -> Self {
        let folder = folder.map(|folder| folder.to_string_lossy().into_owned());
        let mut paths =
            Self { movable: is_relative(stored_data_path), folder, former_folders: Vec::new(), data: String::new() };
        paths.data = paths.absolute(stored_data_path.trim_end_matches('/'));
        paths
    }

    pub fn absolute(&self, stored: &str) -> String {
        match &self.folder {
            Some(folder) if is_relative(stored) => format!("{folder}/{stored}"),
            _ => self.moved_along(stored).unwrap_or_else(|| stored.to_owned()),
        }
    }

    pub fn set_former_folders(&mut self, mut folders: Vec<String>) {
        folders.retain(|folder| self.movable && Some(folder) != self.folder.as_ref());
        self.former_folders = folders;
    }

    /// Where a file outside the lake's folder is now, if a project that holds both has been moved or copied. It goes
    /// with the folder that it was nearest to.
    fn moved_along(&self, stored: &str) -> Option<String> {
        let current = self.folder.as_ref().filter(|_| !self.former_folders.is_empty() && is_local(stored))?;
        let mut candidates = Vec::new();
        for folder in [current].into_iter().chain(&self.former_folders) {
            let Some((steps, shared)) = (1..).zip(ancestors(folder)).find(|(_, it)| below(it, stored).is_some()) else {
                continue;
            };
            let place = Path::new(current).ancestors().nth(steps).zip(below(shared, stored));
            candidates.extend(place.map(|(project, rest)| (Reverse(shared.len()), project.join(rest))));
        }
        candidates.sort_by_key(|(nearness, _)| *nearness);
        candidates.into_iter().find(|(_, path)| path.is_file())?.1.into_os_string().into_string().ok()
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
    fn aliases_have_one_identity() {
        for alias in ["s3a://b/k/x", "S3N://b//k/./x", "s3://b/j/../k/x?s3_region=eu", "s3://id:key@b/k/x"] {
            assert_eq!((identity(alias).as_str(), file_name(alias)), ("s3://b/k/x", "x"));
        }
        for alias in ["file:/none/x", "file:///none/x", "file://localhost/none/x", "/none//y/../x"] {
            assert_eq!(identity(alias), "/none/x");
        }
        assert_eq!(identity("http://host/a%20b?download=true"), identity("https://host/a b"));
        assert_ne!(identity("s3://b/what?1.parquet"), identity("s3://b/what?2.parquet"));
        assert_ne!(identity("gs://b/x"), identity("s3://b/x"));
    }

    #[test]
    fn a_shared_prefix_is_no_overlap() {
        assert!(overlap("/a/b", "/a/b/c") && overlap("/a/b/c", "/a/b"));
        assert!(!overlap("/a/b", "/a/bc"));
        assert_eq!(ancestors("s3://bucket/a/b").collect::<Vec<_>>(), ["s3://bucket/a", "s3://bucket"]);
        assert_eq!(ancestors("/a/b").collect::<Vec<_>>(), ["/a"]);
    }
}
