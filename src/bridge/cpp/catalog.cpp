#include "catalog.hpp"

#include "duckdb/parser/parsed_data/create_schema_info.hpp"
#include "duckdb/parser/parsed_data/drop_info.hpp"
#include "duckdb/planner/tableref/bound_at_clause.hpp"
#include "duckdb/storage/database_size.hpp"

namespace hoglake {

rs::Datum ToAt(ClientContext &context, optional_ptr<BoundAtClause> at) {
	if (!at) {
		return {};
	}
	if (at->GetValue().IsNull()) {
		throw BinderException("AT (%s => ...) needs a value, not NULL", ToText(at->Unit()));
	}
	auto is_version = StringUtil::CIEquals(ToText(at->Unit()), "version");
	if (is_version && at->GetValue().type().id() == LogicalTypeId::VARCHAR) {
		return ToDatum(at->GetValue());
	}
	return ToDatum(at->GetValue().CastAs(context, is_version ? LogicalType::BIGINT : LogicalType::TIMESTAMP_TZ));
}

rs::Existing ToExisting(OnCreateConflict on_conflict) {
	switch (on_conflict) {
	case OnCreateConflict::IGNORE_ON_CONFLICT:
		return rs::Existing::Keep;
	case OnCreateConflict::REPLACE_ON_CONFLICT:
		return rs::Existing::Replace;
	default:
		return rs::Existing::Fail;
	}
}

DatabaseSize LakeCatalog::GetDatabaseSize(ClientContext &context) {
	DatabaseSize size;
	size.bytes = LakeTransaction::Of(context, *this).txn->stored_bytes();
	return size;
}

template <class INFO> static void RefuseNested(const INFO &info) {
	if (compat::IsNested(info)) {
		throw NotImplementedException("A lake has no schemas inside schemas. Use a name of one part");
	}
}

optional_ptr<CatalogEntry> LakeCatalog::CreateSchema(CatalogTransaction transaction, CreateSchemaInfo &info) {
	RefuseNested(info);
	auto &current = LakeTransaction::Of(transaction.GetContext(), *this);
	current.txn->create_schema(compat::NameOf(info), ToExisting(info.on_conflict));
	return &current.Schema(compat::NameOf(info));
}

void LakeCatalog::DropSchema(ClientContext &context, DropInfo &info) {
	RefuseNested(info);
	LakeTransaction::Of(context, *this)
	    .txn->drop_schema(compat::NameOf(info), info.cascade, info.if_not_found == OnEntryNotFound::RETURN_NULL);
}

optional_ptr<SchemaCatalogEntry>
LakeCatalog::LookupSchema(CatalogTransaction transaction, const EntryLookupInfo &lookup, OnEntryNotFound if_not_found) {
	auto &context = transaction.GetContext();
	auto &current = LakeTransaction::Of(context, *this);
	auto name = current.txn->find_schema(lookup.GetEntryName(), ToAt(context, lookup.GetAtClause()));
	if (name.present) {
		return &current.Schema(ToText(name.text));
	}
	if (if_not_found == OnEntryNotFound::THROW_EXCEPTION) {
		throw CatalogException(lookup.GetErrorContext(), "Schema with name %s does not exist!", lookup.GetEntryName());
	}
	return nullptr;
}

void LakeCatalog::ScanSchemas(ClientContext &context, std::function<void(SchemaCatalogEntry &)> callback) {
	auto &current = LakeTransaction::Of(context, *this);
	for (auto &name : current.txn->schemas()) {
		callback(current.Schema(ToText(name)));
	}
}

} // namespace hoglake
