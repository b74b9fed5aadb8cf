//! What the hoglake service would misread, and so is refused where it shares the catalog.

use crate::bail;
use crate::error::Result;
use crate::format::binding::FileSchema;
use crate::format::{Alter, Field, FieldId, TableDef};
use crate::lake::storage::paths;
use crate::store::KNOWN_FLYWAY_VERSION;

/// `version` is that of the service's schema. Without one there is no service.
pub fn check_lake(version: Option<i64>, data_path: &str) -> Result<()> {
    match version {
        Some(version) if version > KNOWN_FLYWAY_VERSION => bail!(
            Unsupported,
            "cannot write: the hoglake service has migrated this database to version {version}, and this extension \
             supports up to {KNOWN_FLYWAY_VERSION}; upgrade the extension, or attach with READ_ONLY"
        ),
        Some(_) if !data_path.starts_with("s3://") => bail!(
            Unsupported,
            "cannot write: the hoglake service shares this database and handles only s3:// data paths, not {data_path}"
        ),
        _ => Ok(()),
    }
}

pub fn check_alter(table: &TableDef, alter: &Alter, has_files_without_ids: impl Fn() -> Result<bool>) -> Result<()> {
    let name = &table.name;
    match alter {
        Alter::AddColumn { field, .. } if field.default.is_some() || field.initial_default.is_some() => bail!(
            Unsupported,
            "cannot add a column with a default to \"{name}\": the hoglake service shares this catalog and would read \
             NULL in existing rows; add the column, then SET DEFAULT and UPDATE"
        ),
        Alter::AddColumn { .. } | Alter::RenameColumn { .. } if has_files_without_ids()? => bail!(
            Unsupported,
            "cannot add or rename a column of \"{name}\" while it has files without field ids: the hoglake service \
             shares this catalog and would misread them; rewrite them with hog_compact first"
        ),
        _ => check_definition(table),
    }
}

pub fn check_definition(table: &TableDef) -> Result<()> {
    const MAX_DEPTH: usize = 8;
    fn depth(field: &Field) -> usize {
        1 + field.children.iter().map(depth).max().unwrap_or(0)
    }
    let shares = "the hoglake service shares this catalog";
    if let Some(field) = table.fields().find(|field| field.is_encoded()) {
        let (label, ty) = (table.label_of(field.id), field.type_name());
        bail!(Unsupported, "{shares} and would misread column {label}, which is {ty}; cast it to another type");
    }
    if let Some(column) = table.columns.iter().find(|column| depth(column) > MAX_DEPTH) {
        let label = table.label_of(column.id);
        bail!(Unsupported, "{shares} and reads {MAX_DEPTH} levels of fields; flatten column {label}, or make it JSON");
    }
    if table.has_formulas() {
        bail!(
            Unsupported,
            "{shares} and computes neither generated columns nor the expressions of a sort order; use plain columns in \
             \"{}\"",
            table.name
        );
    }
    if let Some(constraint) = table.constraints.iter().find(|constraint| constraint.is_enforced()) {
        bail!(
            Unsupported,
            "the hoglake service shares this catalog and would not enforce the {} of \"{}\"; to keep one row per key, \
             use WITH (dedup_key = '...')",
            constraint.noun(),
            table.name
        );
    }
    Ok(())
}

pub fn check_added_path(data_path: &str, path: &str) -> Result<()> {
    if !is_plain(data_path, path) {
        bail!(
            Unsupported,
            "the hoglake service shares this catalog and accepts only plain paths inside the data path, {data_path}; \
             copy the file there"
        );
    }
    Ok(())
}

/// `converted` are the fields that an added file holds in another form than the table does.
pub fn check_added_columns(table: &TableDef, converted: &[FieldId], schema: Option<&FileSchema>) -> Result<()> {
    if schema.is_some_and(|schema| !schema.has_only_names()) {
        bail!(
            Unsupported,
            "it has the field ids of another table or values in its folders' names, so the hoglake service, which \
             shares this catalog, would misread it; load the file with INSERT instead"
        );
    }
    if let Some(field) = converted.first() {
        bail!(
            Unsupported,
            "column {} stores values in a format that the hoglake service, which shares this catalog, would misread; \
             load the file with INSERT instead",
            table.label_of(*field)
        );
    }
    Ok(())
}

fn is_plain(data_path: &str, path: &str) -> bool {
    paths::below(data_path, path).is_some_and(|rest| {
        !rest.contains(|c: char| c.is_whitespace() || c == '\\')
            && !rest.to_ascii_uppercase().contains("%2F")
            && rest.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
    })
}
