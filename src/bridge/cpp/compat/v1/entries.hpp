// Catalog entries, and the statements that define them, in DuckDB 1.5.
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

//! A table that holds its own columns.
using TableEntry = TableCatalogEntry;

inline const string &NameOf(const CreateSchemaInfo &info) {
	return info.schema;
}

inline const string &NameOf(const CreateTableInfo &info) {
	return info.table;
}

inline const string &NameOf(const CreateViewInfo &info) {
	return info.view_name;
}

inline const string &NameOf(const DropInfo &info) {
	return info.name;
}

inline const string &NameOf(const AlterInfo &info) {
	return info.name;
}

//! Of a macro, a type or a sequence.
template <class INFO, class = decltype(INFO::name)> const string &NameOf(const INFO &info) {
	return info.name;
}

template <class INFO> void SetName(INFO &info, const SchemaCatalogEntry &schema, const string &name) {
	std::tie(info.catalog, info.schema, info.name) = std::tie(schema.catalog.GetName(), schema.name, name);
}

//! The column whose type, default or NOT NULL an ALTER changes. In 2.0 it can be a field.
template <class INFO> vector<Identifier> PathOf(const INFO &info) {
	return {info.column_name};
}

//! Whether a CREATE or DROP SCHEMA names a schema inside another, as 2.0 allows.
template <class INFO> bool IsNested(const INFO &) {
	return false;
}

//! Whether it is a CREATE SECURE VIEW, which came with 2.0.
inline bool IsSecure(const CreateViewInfo &) {
	return false;
}

inline void SetName(CreateSchemaInfo &info, const string &name) {
	info.schema = name;
}

//! It names no database.
//! A catalog that can turn a lookup away before its schema is looked for.
class ShieldedCatalog : public Catalog {
public:
	using Catalog::Catalog;
	virtual bool MayHold(ClientContext &context, const EntryLookupInfo &lookup) = 0;

private:
	CatalogEntryLookup TryLookupEntryInternal(CatalogTransaction transaction, const string &within,
	                                          const EntryLookupInfo &lookup) override {
		if (!MayHold(transaction.GetContext(), lookup)) {
			return {};
		}
		auto schema =
		    LookupSchema(transaction, EntryLookupInfo::SchemaLookup(lookup, within), OnEntryNotFound::RETURN_NULL);
		return {schema, schema ? schema->LookupEntry(transaction, lookup) : nullptr, ErrorData()};
	}
};

inline void SetDatabase(CreateInfo &info, const Identifier &name) {
	info.catalog = name;
}

inline unique_ptr<CreateViewInfo> NewViewInfo(const Identifier &schema, const Identifier &name) {
	return make_uniq<CreateViewInfo>(INVALID_CATALOG, schema, name);
}

inline pair<Identifier, Identifier> DatabaseAndSchema(const CatalogSearchEntry &entry) {
	return {entry.catalog, entry.schema};
}

inline const string &NameOf(const CreateIndexInfo &info) {
	return info.index_name;
}

inline void SetName(CreateIndexInfo &info, const string &name) {
	info.index_name = name;
}

//! What holds the clauses of an INSERT.
inline InsertStatement &InsertOf(InsertStatement &statement) {
	return statement;
}

inline TableCatalogEntry &TargetOf(ClientContext &context, InsertStatement &insert) {
	return Catalog::GetEntry<TableCatalogEntry>(context, insert.catalog, insert.schema, insert.table);
}

inline EntryLookupInfo TableLookup(const Identifier &name) {
	return EntryLookupInfo(CatalogType::TABLE_ENTRY, name);
}

} // namespace hoglake::compat
