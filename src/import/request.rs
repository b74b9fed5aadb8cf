//! What to import, and what became of each object.

use crate::bail;
use crate::engine::{Attached, Engine};
use crate::error::Result;
use crate::format::names;

pub struct Import<'a> {
    pub engine: &'a dyn Engine,
    pub lake: &'a Attached,
    /// The name of an attached database.
    pub source: &'a str,
    pub copy: bool,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Imported,
    /// Nothing is lost without it.
    Skipped,
    Obstacle,
}

impl Status {
    pub fn name(self, is_dry_run: bool) -> &'static str {
        match self {
            Self::Imported if is_dry_run => "ready",
            Self::Imported => "imported",
            Self::Skipped => "skipped",
            Self::Obstacle => "obstacle",
        }
    }
}

pub struct Line {
    /// `None` for what belongs to the whole lake.
    pub schema: Option<String>,
    pub name: String,
    pub kind: String,
    pub status: Status,
    pub detail: Option<String>,
}

impl Line {
    pub(super) fn new(schema: Option<&str>, name: &str, kind: &str) -> Self {
        let schema = schema.map(str::to_owned);
        Self { schema, name: name.to_owned(), kind: kind.to_owned(), status: Status::Imported, detail: None }
    }

    pub(super) fn with(self, status: Status, detail: impl Into<String>) -> Self {
        Self { status, detail: Some(detail.into()), ..self }
    }

    pub(super) fn subject(&self) -> String {
        let schema = self.schema.iter().filter(|_| self.kind != "schema");
        format!("{} {}", self.kind, names::show_path(&Vec::from_iter(schema.chain([&self.name]).cloned())))
    }
}

impl Import<'_> {
    pub(super) fn refuse_obstacles(&self, lines: &[Line]) -> Result<()> {
        const SHOWN: usize = 20;
        let obstacles = Vec::from_iter(lines.iter().filter(|line| line.status == Status::Obstacle));
        if self.dry_run || obstacles.is_empty() {
            return Ok(());
        }
        let describe = |line: &&Line| format!("\n- {}: {}", line.subject(), line.detail.as_deref().unwrap_or_default());
        bail!(
            InvalidInput,
            "cannot import '{}', so nothing was imported. With dry_run := true it lists all the obstacles, of which \
             there are {}:{}",
            self.source,
            obstacles.len(),
            obstacles.iter().take(SHOWN).map(describe).collect::<String>()
        )
    }
}
