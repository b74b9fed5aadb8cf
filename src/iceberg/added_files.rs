//! Files that another program wrote. A lake converts their types and binds their names file by file, whereas Iceberg
//! only widens numbers and has one name mapping for the whole table.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::bail;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::footer::{LeafType, Node, NodeKind, TimeUnit};
use crate::format::{ColType, Field, FieldId, TableDef};
use crate::lake::{Lake, ScanFile, footers};

/// What each name in a file without ids stands for, by its parent. `None` is a field that has been dropped.
/// Some readers ignore case, so the key is in lower case, and the spellings that occur are beside the field.
type NameMapping = BTreeMap<(Option<FieldId>, String), (Option<FieldId>, BTreeSet<String>)>;

/// Checks that Iceberg reads each file as the lake does. `None` if they all have field ids.
pub fn name_mapping(engine: &dyn Engine, lake: &Lake, table: &TableDef, files: &[ScanFile]) -> Result<Option<Value>> {
    let mut meanings = NameMapping::new();
    for file in files.iter().filter(|file| file.foreign || file.schema.is_some()) {
        engine.check_interrupt()?;
        let mut reader = Reader { table, file, meanings: &mut meanings };
        footers::read(&**lake.storage(), &file.path).and_then(|(footer, ..)| reader.check(&footer.columns)).map_err(
            |cause| {
                let way_out = "UPDATE its rows to rewrite them as ordinary lake files";
                crate::error::Error::new(cause.kind, format!("the added file {}: {cause}; {way_out}", file.path))
            },
        )?;
    }
    Ok((!meanings.is_empty()).then(|| mapping(&meanings, None, &table.columns)))
}

fn mapping(meanings: &NameMapping, parent: Option<&Field>, fields: &[Field]) -> Value {
    let entry = |field: &Field| {
        let own = meanings.values().filter(|(meant, _)| *meant == Some(field.id));
        let mut names: Vec<_> = own.flat_map(|(_, spellings)| spellings).collect();
        if !meanings.contains_key(&(parent.map(|it| it.id), field.name.to_lowercase())) {
            names.push(&field.name);
        }
        let mut entry = json!({"field-id": field.id, "names": names});
        if field.ty.is_container() {
            entry["fields"] = mapping(meanings, Some(field), &field.children);
        }
        entry
    };
    fields.iter().filter(|field| !field.hidden).map(entry).collect()
}

struct Reader<'a> {
    table: &'a TableDef,
    file: &'a ScanFile,
    meanings: &'a mut NameMapping,
}

impl Reader<'_> {
    fn check(&mut self, columns: &[Node]) -> Result<()> {
        fn has_any_id(node: &Node) -> bool {
            node.id.is_some() || node.children.iter().any(has_any_id)
        }
        if self.file.schema.as_ref().is_some_and(|schema| !schema.has_only_names()) {
            bail!(Unsupported, "it has the field ids of another table, or values that only its folders' names hold");
        }
        if columns.iter().any(has_any_id) && !columns.iter().all(Node::has_all_ids) {
            bail!(Unsupported, "only some of its columns have field ids, so Iceberg would read the others as NULL");
        }
        self.members(columns, None, &self.table.columns)
    }

    fn members(&mut self, nodes: &[Node], parent: Option<FieldId>, fields: &[Field]) -> Result<()> {
        for node in nodes {
            let named = |same: fn(&str, &str) -> bool| {
                let name_then = |field: &Field| self.file.schema.as_ref()?.name_of(field);
                fields.iter().find(|field| name_then(field).is_some_and(|name| same(name, &node.name)))
            };
            let field = match node.id {
                Some(id) => fields.iter().find(|field| field.id == id),
                None => named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case)),
            };
            let meant = field.map(|field| field.id);
            if node.id.is_none() {
                let known = self.meanings.entry((parent, node.name.to_lowercase())).or_insert((meant, BTreeSet::new()));
                if known.0 != meant {
                    bail!(
                        Unsupported,
                        "it has no field ids, and the name \"{}\" means a different column in another file without \
                         field ids",
                        node.name
                    );
                }
                known.1.insert(node.name.clone());
            }
            field.map_or(Ok(()), |field| self.member(node, field))?;
        }
        Ok(())
    }

    fn member(&mut self, node: &Node, field: &Field) -> Result<()> {
        match &node.kind {
            NodeKind::Group(ColType::Struct) => self.members(&node.children, Some(field.id), &field.children),
            NodeKind::Group(_) => node.children.iter().zip(&field.children).try_for_each(|(n, f)| self.member(n, f)),
            NodeKind::Leaf { ty, .. } if reads_as(ty, field.ty) => Ok(()),
            NodeKind::Leaf { .. } => bail!(
                Unsupported,
                "it stores column {} as a kind of {} that Iceberg does not read as {}",
                self.table.label_of(field.id),
                node.kind,
                field.ty
            ),
        }
    }
}

/// Given that the lake reads `stored` as `ty`, whether Iceberg gets the same values.
fn reads_as(stored: &LeafType, ty: ColType) -> bool {
    match (stored, ty) {
        (LeafType::Timestamp { unit, utc }, _) => {
            let units_agree = match unit {
                TimeUnit::Millis => ty != ColType::TimestampNs,
                TimeUnit::Micros => matches!(ty, ColType::Timestamp | ColType::TimestampTz),
                TimeUnit::Nanos => ty == ColType::TimestampNs,
            };
            units_agree && *utc == (ty == ColType::TimestampTz)
        }
        (LeafType::Time(unit), _) => *unit == TimeUnit::Micros,
        (LeafType::Fixed(_), _) => ty == ColType::Uuid,
        (LeafType::Plain(ColType::Decimal { scale: from, .. }), ColType::Decimal { scale, .. }) => *from == scale,
        (LeafType::Plain(ColType::UInt32 | ColType::UInt64), _) | (_, ColType::Decimal { .. }) => false,
        (LeafType::Plain(from), _) => !ty.is_timestamp() && from.is_float() == ty.is_float(),
        _ => false,
    }
}
