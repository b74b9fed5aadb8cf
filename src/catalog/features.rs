//! `hoglake_feature`: features that an earlier release would misread, so that it must refuse the lake.

use super::record::{sql, text_enum};
use super::{Catalog, Query};

text_enum! {
    /// The features that this release implements.
    pub enum Feature {
        ColumnExtensions = "column_extensions",
        AddedFiles = "added_files",
        TableExtras = "table_extras",
        /// A writer without it would mistake a view for a table, and would drop it without dropping its offsets.
        MaterializedViews = "materialized_views",
        /// A writer without it would add rows that break a key or a check.
        Constraints = "constraints",
        /// A reader without it would look for the files at their paths.
        InlineFiles = "inline_files",
        /// A writer without it would expire what a tag, a branch or an export keeps.
        Pins = "pins",
        /// A writer without it would refresh views wrongly across a restore.
        Restores = "restores",
        /// A reader without it would show only some of a purged table's past rows.
        Purges = "purges",
        /// This catalog is a branch. A reader without it would miss the inherited files.
        Branch = "branch",
        /// Encoded types, formulas, changed types and the layouts of added files, which a reader without it would miss.
        AnySchema = "any_schema",
        /// A reader without it would show the stored rows of such a view.
        RealTimeViews = "real_time_views",
        /// A reader without it would cut the days of such a window in UTC.
        WindowZones = "window_zones",
    }
}

text_enum! {
    /// Who must understand a feature.
    pub enum Role {
        /// Everyone.
        Reader = "reader",
        Writer = "writer",
    }
}

/// Makes releases without `feature` refuse this catalog.
pub fn require(catalog: Catalog, feature: Feature) -> Query<()> {
    let role = match feature {
        Feature::ColumnExtensions
        | Feature::AddedFiles
        | Feature::InlineFiles
        | Feature::Purges
        | Feature::Branch
        | Feature::AnySchema
        | Feature::RealTimeViews
        | Feature::WindowZones => Role::Reader,
        Feature::TableExtras
        | Feature::MaterializedViews
        | Feature::Constraints
        | Feature::Pins
        | Feature::Restores => Role::Writer,
    };
    Query::execute(sql!(
        "INSERT INTO hoglake_feature (catalog_id, name, required_of) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        catalog,
        feature,
        role
    ))
}

/// Lets releases without `feature` open this catalog again, if nothing needs it any more. The caller must hold the
/// commit lock.
pub fn lift(catalog: Catalog, feature: Feature) -> Query<()> {
    let uses = match feature {
        Feature::InlineFiles => "hoglake_inline_file u WHERE u.catalog_id = hoglake_feature.catalog_id",
        Feature::Purges => "hoglake_purge u WHERE u.catalog_id = hoglake_feature.catalog_id",
        Feature::Restores => {
            "hoglake_table_operation u
             WHERE u.catalog_id = hoglake_feature.catalog_id AND u.operation IN ('restore', 'redefine')"
        }
        Feature::Pins => {
            "hoglake_pin u WHERE u.catalog_id = $1 UNION ALL SELECT 1 FROM hoglake_branch u WHERE u.parent_id = $1"
        }
        _ => return Query::ready(()),
    };
    let text = format!(
        "DELETE FROM hoglake_feature WHERE catalog_id = $1 AND name = $2 AND NOT EXISTS (SELECT 1 FROM {uses})"
    );
    Query::execute(sql!(text, catalog, feature))
}

/// An expression for all of a catalog's features, which [`parse`] reads.
pub(super) const LIST: &str =
    "(SELECT string_agg(required_of || ':' || name, ',') FROM hoglake_feature WHERE catalog_id = $1)";

/// The names in `list`, which may be of features that this release lacks.
pub(super) fn parse(list: &str) -> Vec<(Role, String)> {
    let features = list.split(',').filter_map(|pair| pair.split_once(':'));
    features.map(|(role, name)| (Role::parse(role).unwrap_or(Role::Writer), name.to_owned())).collect()
}
