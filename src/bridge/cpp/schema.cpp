#include "catalog.hpp"
#include "client.hpp"

#include "duckdb/parser/parsed_data/alter_info.hpp"
#include "duckdb/parser/parsed_data/drop_info.hpp"
#include "duckdb/planner/parsed_data/bound_create_table_info.hpp"

namespace hoglake {

optional_ptr<CatalogEntry> LakeSchema::LookupEntry(CatalogTransaction transaction, const EntryLookupInfo &lookup) {
	if (lookup.GetCatalogType() != CatalogType::TABLE_ENTRY && lookup.GetCatalogType() != CatalogType::VIEW_ENTRY) {
		return nullptr;
	}
	auto &context = transaction.GetContext();
	auto &current = LakeTransaction::Of(context, catalog);
	auto found = current.txn->find_table(name, lookup.GetEntryName(), ToAt(context, lookup.GetAtClause()));
	return found.empty() ? nullptr : &current.Table(*this, found[0]);
}

void LakeSchema::Scan(ClientContext &context, CatalogType type, const std::function<void(CatalogEntry &)> &callback) {
	if (type != CatalogType::TABLE_ENTRY) {
		return;
	}
	auto &current = LakeTransaction::Of(context, catalog);
	for (auto &table : current.txn->tables(name)) {
		callback(current.Table(*this, table));
	}
}

optional_ptr<CatalogEntry> LakeSchema::CreateTable(CatalogTransaction transaction, BoundCreateTableInfo &info) {
	auto &context = transaction.GetContext();
	auto &current = LakeTransaction::Of(context, catalog);
	auto created = current.txn->create_table(name, ToDraft(context, info.Base()));
	return created.empty() ? nullptr : &current.Table(*this, created[0]);
}

optional_ptr<CatalogEntry> LakeSchema::CreateView(CatalogTransaction, CreateViewInfo &) {
	Refuse("views");
}

void LakeSchema::DropEntry(ClientContext &context, DropInfo &info) {
	auto entry = GetEntry(GetCatalogTransaction(context), info.type, info.name);
	if (!entry) {
		return;
	}
	entry->Cast<LakeTable>().table->remove(info.type == CatalogType::VIEW_ENTRY);
}

void LakeSchema::Alter(CatalogTransaction transaction, AlterInfo &info) {
	auto &context = transaction.GetContext();
	auto entry = GetEntry(transaction, info.GetCatalogType(), info.name);
	if (!entry || entry->type != info.GetCatalogType()) {
		throw CatalogException("There is no %s named %s", CatalogTypeToString(info.GetCatalogType()), info.name);
	}
	entry->Cast<LakeTable>().table->alter(Client(context), ToAlteration(context, info));
}

void LakeSchema::Refuse(const string &objects) const {
	throw NotImplementedException("A lake cannot hold %s. Create them in another database, such as memory or temp",
	                              objects);
}

} // namespace hoglake
