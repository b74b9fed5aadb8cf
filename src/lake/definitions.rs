//! Loading table definitions from their versioned rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Lake;
use super::head::Floor;
use super::query::{Fetch, sql};
use crate::catalog::Runner;
use crate::error::Result;
use crate::format::{
    ColumnRow, FieldId, NamespaceId, PartitionField, PartitionSpec, SnapshotId, SortField, SortId, SortSpec, SpecId,
    TableDef, TableId, Transform, columns_from_rows,
};
use crate::store::{Row, Rows};
use crate::{bail, error};

/// The rows of one query, by the table id in their first column.
struct ByTable(HashMap<i64, Vec<Row>>);

impl ByTable {
    fn new(rows: Rows) -> Result<Self> {
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        for row in rows {
            groups.entry(row.get(0)?).or_default().push(row);
        }
        Ok(Self(groups))
    }

    fn of(&self, table: TableId) -> &[Row] {
        self.0.get(&table.0).map_or(&[], Vec::as_slice)
    }
}

struct Parts {
    columns: ByTable,
    partitioning: ByTable,
    sorting: ByTable,
    extensions: ByTable,
    extras: ByTable,
}

impl Lake {
    /// The tables among `ids` that exist at `snapshot`, in at most one round trip. A damaged one has an error.
    pub(super) fn definitions(
        &self,
        reader: &mut dyn Runner,
        ids: &[TableId],
        snapshot: SnapshotId,
    ) -> Result<HashMap<TableId, Result<Arc<TableDef>>>> {
        let (mut found, mut missing) = (HashMap::new(), Vec::new());
        let mut cache = self.cache.lock();
        for id in ids {
            match cache.definition(*id, snapshot) {
                Some(def) => drop(found.insert(*id, Ok(def))),
                None => missing.push(id.0),
            }
        }
        let epoch = cache.lineage.epoch;
        drop(cache);
        if !missing.is_empty() {
            let loaded = self.load_definitions(reader, &missing, snapshot)?;
            let mut cache = self.cache_of(epoch)?;
            found.extend(loaded.into_iter().map(|(id, def)| (id, def.map(|def| cache.add_definition(def, snapshot)))));
            cache.evict();
        }
        Ok(found)
    }

    fn load_definitions(
        &self,
        reader: &mut dyn Runner,
        ids: &[i64],
        snapshot: SnapshotId,
    ) -> Result<Vec<(TableId, Result<TableDef>)>> {
        let visible = |select: &str, order: &str| {
            let text = format!(
                "{select} WHERE v.catalog_id = $1 AND v.table_id {{in $2}}
                 AND v.begin_snapshot <= $3 AND (v.end_snapshot IS NULL OR v.end_snapshot > $3) {order}"
            );
            sql!(text, self.catalog_id(), ids.to_vec(), snapshot.0)
        };
        let mut statements = vec![
            Floor::statement(self),
            visible(
                "SELECT v.table_id, t.table_uuid, v.namespace_id, v.name, v.comment, v.properties, t.next_field_id
                 FROM hog_table_version v JOIN hog_table t ON t.catalog_id = v.catalog_id AND t.table_id = v.table_id",
                "",
            ),
            visible(
                "SELECT v.table_id, v.field_id, v.parent_field_id, v.ordinal, v.name, v.col_type, v.type_params,
                        v.nullable, v.comment FROM hog_column v",
                "",
            ),
            visible(PARTITION_FIELDS, "ORDER BY v.spec_id, f.key_index"),
            visible(
                "SELECT v.table_id, v.sort_id, f.source_field_id, f.direction, f.null_order FROM hog_sort_spec v
                 JOIN hog_sort_field f ON f.catalog_id = v.catalog_id AND f.table_id = v.table_id AND f.sort_id = v.sort_id",
                "ORDER BY f.key_index",
            ),
        ];
        let extended = self.has_extensions();
        if extended {
            statements.push(visible("SELECT v.table_id, v.field_id, v.extension FROM hoglake_column v", ""));
            statements.push(visible("SELECT v.table_id, v.name, v.value FROM hoglake_table_extra v", ""));
        }
        let mut results = reader.fetch(&statements)?;
        Floor::read(results.take()?.one()?, 0)?.admit(snapshot)?;
        let versions = results.take()?;
        let parts = Parts {
            columns: ByTable::new(results.take()?)?,
            partitioning: ByTable::new(results.take()?)?,
            sorting: ByTable::new(results.take()?)?,
            extensions: ByTable::new(results.take_if(extended)?)?,
            extras: ByTable::new(results.take_if(extended)?)?,
        };
        let assemble = |row: &Row| {
            let (id, name) = (TableId(row.get(0)?), row.get::<String>(3)?);
            let damaged = |cause| {
                error!(
                    Io,
                    "the catalog's definition of table \"{name}\" is damaged: {cause}. Mend its rows in the catalog, or DROP it"
                )
            };
            Ok((id, parts.assemble(id, row).map_err(damaged)))
        };
        versions.iter().map(assemble).collect()
    }
}

/// What [`partition_specs`] reads, when ordered by spec and key.
pub(super) const PARTITION_FIELDS: &str =
    "SELECT v.table_id, v.spec_id, f.source_field_id, f.transform, f.transform_param FROM hog_partition_spec v
     JOIN hog_partition_field f ON f.catalog_id = v.catalog_id AND f.table_id = v.table_id AND f.spec_id = v.spec_id";

pub(super) fn partition_specs(rows: &[Row]) -> Result<Vec<PartitionSpec>> {
    let mut specs: Vec<PartitionSpec> = Vec::new();
    for row in rows {
        let id = SpecId(row.get(1)?);
        let transform = Transform::parse(&row.get::<String>(3)?, row.get(4)?)?;
        let field = PartitionField { source: FieldId(row.get(2)?), transform };
        match specs.last_mut().filter(|spec| spec.id == id) {
            Some(spec) => spec.fields.push(field),
            None => specs.push(PartitionSpec { id, fields: vec![field] }),
        }
    }
    Ok(specs)
}

impl Parts {
    fn assemble(&self, id: TableId, version: &Row) -> Result<TableDef> {
        let extensions = self.extensions.of(id).iter().map(|row| Ok((row.get(1)?, row.get(2)?)));
        let mut extensions: HashMap<i64, String> = extensions.collect::<Result<_>>()?;
        let column = |row: &Row| {
            Ok(ColumnRow {
                field_id: FieldId(row.get(1)?),
                parent_field_id: row.get::<Option<i64>>(2)?.map(FieldId),
                ordinal: row.get(3)?,
                name: row.get(4)?,
                col_type: row.get(5)?,
                type_params: row.get(6)?,
                nullable: row.get(7)?,
                comment: row.get(8)?,
                extension: extensions.remove(&row.get(1)?),
            })
        };
        let def = TableDef {
            id,
            uuid: version.get(1)?,
            namespace: NamespaceId(version.get(2)?),
            name: version.get(3)?,
            comment: version.get(4)?,
            properties: properties(version.get(5)?)?,
            extras: self.extras.of(id).iter().map(|row| Ok((row.get(1)?, row.get(2)?))).collect::<Result<_>>()?,
            columns: columns_from_rows(self.columns.of(id).iter().map(column).collect::<Result<Vec<_>>>()?)?,
            next_field_id: FieldId(version.get(6)?),
            partition: partition_specs(self.partitioning.of(id))?.pop(),
            sort: sort_spec(self.sorting.of(id))?,
        };
        if def.columns.is_empty() {
            bail!(Io, "it has no columns");
        }
        let partitioned_by = def.partition.iter().flat_map(|spec| &spec.fields).map(|field| field.source);
        let sorted_by = def.sort.iter().flat_map(|spec| &spec.fields).map(|field| field.source);
        if let Some(source) = partitioned_by.chain(sorted_by).find(|source| def.field(*source).is_none()) {
            bail!(Io, "it is partitioned or sorted by field {source}, which it does not have");
        }
        Ok(def)
    }
}

fn properties(json: serde_json::Value) -> Result<BTreeMap<String, String>> {
    let serde_json::Value::Object(pairs) = json else { bail!(Io, "its properties are not a JSON object") };
    let text = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Ok(pairs.into_iter().map(|(key, value)| (key, text(value))).collect())
}

fn sort_spec(rows: &[Row]) -> Result<Option<SortSpec>> {
    let Some(first) = rows.first() else { return Ok(None) };
    let field = |row: &Row| {
        Ok(SortField {
            source: FieldId(row.get(2)?),
            descending: row.get::<String>(3)? == "desc",
            nulls_first: row.get::<String>(4)? == "nulls_first",
        })
    };
    Ok(Some(SortSpec { id: SortId(first.get(1)?), fields: rows.iter().map(field).collect::<Result<_>>()? }))
}
