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
        Feature::ColumnExtensions | Feature::AddedFiles | Feature::InlineFiles => Role::Reader,
        Feature::TableExtras | Feature::MaterializedViews | Feature::Constraints => Role::Writer,
    };
    Query::execute(sql!(
        "INSERT INTO hoglake_feature (catalog_id, name, required_of) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        catalog,
        feature,
        role
    ))
}

/// Lets releases without inline files open this catalog again, if none is left. The caller must hold the commit lock.
pub fn lift_inline_files(catalog: Catalog) -> Query<()> {
    let text = "DELETE FROM hoglake_feature WHERE catalog_id = $1 AND name = $2
                AND NOT EXISTS (SELECT 1 FROM hoglake_inline_file WHERE catalog_id = $1)";
    Query::execute(sql!(text, catalog, Feature::InlineFiles))
}

/// An expression for all of a catalog's features, which [`parse`] reads.
pub(super) const LIST: &str =
    "(SELECT string_agg(required_of || ':' || name, ',') FROM hoglake_feature WHERE catalog_id = $1)";

/// The names in `list`, which may be of features that this release lacks.
pub(super) fn parse(list: &str) -> Vec<(Role, String)> {
    let features = list.split(',').filter_map(|pair| pair.split_once(':'));
    features.map(|(role, name)| (Role::parse(role).unwrap_or(Role::Writer), name.to_owned())).collect()
}
