// Catalog entries, and the statements that define them, in DuckDB 2.0.
#pragma once

#include "duckdb/catalog/catalog.hpp"
#include "duckdb/catalog/catalog_entry/schema_catalog_entry.hpp"
#include "duckdb/catalog/catalog_entry/table_catalog_entry.hpp"
#include "duckdb/catalog/catalog_search_path.hpp"
#include "duckdb/parser/parsed_data/alter_table_info.hpp"
#include "duckdb/parser/parsed_data/create_index_info.hpp"
#include "duckdb/parser/parsed_data/create_schema_info.hpp"
#include "duckdb/parser/parsed_data/create_table_info.hpp"
#include "duckdb/parser/parsed_data/create_view_info.hpp"
#include "duckdb/parser/parsed_data/drop_info.hpp"
#include "duckdb/parser/statement/insert_statement.hpp"

namespace hoglake::compat {

class TableEntry : public TableCatalogEntry {
public:
	TableEntry(Catalog &catalog, SchemaCatalogEntry &schema, CreateTableInfo &info)
	    : TableCatalogEntry(catalog, schema, info), columns(std::move(info.columns)) {}
	const ColumnList &GetColumns() const final {
		return columns;
	}

private:
	ColumnList columns;
};

inline const string &NameOf(const CreateSchemaInfo &info) {
	return ToText(info.SchemaName());
}

inline const string &NameOf(const CreateInfo &info) {
	return ToText(info.GetQualifiedName().Name());
}

inline const string &NameOf(const DropInfo &info) {
	return ToText(info.GetQualifiedName().Name());
}

inline const string &NameOf(const AlterInfo &info) {
	return ToText(info.GetQualifiedName().Name());
}

template <class INFO> void SetName(INFO &info, const SchemaCatalogEntry &schema, const string &name) {
	info.GetQualifiedNameMutable() = QualifiedName(schema.catalog.GetName(), schema.name, Identifier(name));
}

template <class INFO> vector<Identifier> PathOf(const INFO &info) {
	return info.column_path;
}

inline bool IsNested(const CreateSchemaInfo &info) {
	return info.IsNested();
}

inline bool IsNested(const DropInfo &info) {
	return info.GetQualifiedName().Path().size() > 2;
}

inline bool IsSecure(const CreateViewInfo &info) {
	return info.security_type != ViewSecurityType::REGULAR_VIEW;
}

inline void SetName(CreateSchemaInfo &info, const string &name) {
	info.SetSchema(Identifier(name));
}

//! A catalog that can turn a lookup away before its schema is looked for.
class ShieldedCatalog : public Catalog {
public:
	using Catalog::Catalog;
	virtual bool MayHold(ClientContext &context, const EntryLookupInfo &lookup) = 0;

private:
	CatalogEntryLookup TryLookupEntryInternal(CatalogTransaction transaction, const EntryLookupInfo &lookup) override {
		if (!MayHold(transaction.GetContext(), lookup)) {
			return {};
		}
		auto &path = lookup.GetQualifiedName().Path();
		auto schema = LookupSchema(
		    transaction, EntryLookupInfo::SchemaLookup(lookup, vector<Identifier>(path.begin(), path.end() - 1)),
		    OnEntryNotFound::RETURN_NULL);
		return {schema, schema ? schema->LookupEntry(transaction, lookup) : nullptr, ErrorData()};
	}
};

inline void SetDatabase(CreateInfo &info, const Identifier &name) {
	info.SetCatalog(name);
}

inline unique_ptr<CreateViewInfo> NewViewInfo(const Identifier &schema, const Identifier &name) {
	return make_uniq<CreateViewInfo>(QualifiedName(Identifier(), schema, name));
}

inline pair<Identifier, Identifier> DatabaseAndSchema(const CatalogSearchEntry &entry) {
	return {entry.GetCatalog(), entry.GetSchema()};
}

inline void SetName(CreateIndexInfo &info, const string &name) {
	info.SetIndexName(Identifier(name));
}

inline InsertQueryNode &InsertOf(InsertStatement &statement) {
	return *statement.node;
}

inline TableCatalogEntry &TargetOf(ClientContext &context, InsertQueryNode &insert) {
	return Catalog::GetEntry<TableCatalogEntry>(context, insert.qualified_name);
}

inline EntryLookupInfo TableLookup(const Identifier &name) {
	return EntryLookupInfo(CatalogType::TABLE_ENTRY, QualifiedName(name));
}

} // namespace hoglake::compat
