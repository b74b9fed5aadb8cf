// Lists the objects of any attached database, for `hog_import`.
#include "client.hpp"
#include "quoted_type.hpp"

#include "duckdb/catalog/catalog_entry/table_catalog_entry.hpp"
#include "duckdb/parser/parsed_data/create_view_info.hpp"

namespace hoglake {
namespace {

const std::map<CatalogType, const char *> OBJECT_KINDS {
    {CatalogType::TYPE_ENTRY, "type"},   {CatalogType::SEQUENCE_ENTRY, "sequence"},
    {CatalogType::MACRO_ENTRY, "macro"}, {CatalogType::TABLE_MACRO_ENTRY, "table macro"},
    {CatalogType::TABLE_ENTRY, "table"}, {CatalogType::VIEW_ENTRY, "view"},
    {CatalogType::INDEX_ENTRY, "index"}};

rs::ListedObject ToListed(SchemaCatalogEntry &schema, CatalogEntry &entry, const Identifier &target) {
	auto info = entry.GetInfo();
	if (entry.type == CatalogType::TYPE_ENTRY) {
		info = make_uniq<QuotedTypeInfo>(info->Cast<CreateTypeInfo>());
	}
	compat::SetDatabase(*info, target);
	rs::ListedObject listed {
	    ToText(schema.name), ToText(entry.name), OBJECT_KINDS.at(entry.type), info->ToString(), {}, {}};
	auto add_comment = [&](const string &column, const Value &comment) {
		if (!comment.IsNull()) {
			listed.comments.push_back({column, comment.ToString()});
		}
	};
	add_comment("", entry.comment);
	if (entry.type == CatalogType::TABLE_ENTRY) {
		for (auto &column : entry.Cast<TableCatalogEntry>().GetColumns().Logical()) {
			add_comment(ToText(column.Name()), column.Comment());
			if (!column.Generated()) {
				listed.stored_columns.push_back(ToText(column.Name()));
			}
		}
	} else if (auto view = entry.type == CatalogType::VIEW_ENTRY ? &info->Cast<CreateViewInfo>() : nullptr) {
		for (auto &[column, comment] : view->column_comments_map) {
			add_comment(ToText(column), comment);
		}
	}
	return listed;
}

} // namespace

rs::ListedDatabase Client::list_database(rust::Str name, rust::Str target) const {
	auto &catalog = Catalog::GetCatalog(Caller(), ToName(name));
	rs::ListedDatabase listed {catalog.GetCatalogType(), {}};
	for (SchemaCatalogEntry &schema : catalog.GetSchemas(Caller())) {
		auto schema_name = ToText(schema.name);
		if (schema_name == "information_schema" || schema_name == "pg_catalog") {
			continue;
		}
		listed.objects.push_back({schema_name, schema_name, "schema", "", {}, {}});
		for (auto &kind : OBJECT_KINDS) {
			// A scan holds a lock, and yields the kinds that share their names with this one.
			vector<reference<CatalogEntry>> entries;
			schema.Scan(Caller(), kind.first, [&](CatalogEntry &entry) {
				if (entry.type == kind.first && !entry.internal) {
					entries.push_back(entry);
				}
			});
			for (auto &entry : entries) {
				listed.objects.push_back(ToListed(schema, entry, ToName(target)));
			}
		}
	}
	return listed;
}

} // namespace hoglake
