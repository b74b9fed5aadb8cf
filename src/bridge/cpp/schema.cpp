#include "catalog.hpp"
#include "client.hpp"
#include "damage.hpp"

#include "duckdb/parser/parsed_data/alter_info.hpp"
#include "duckdb/parser/parsed_data/drop_info.hpp"
#include "duckdb/planner/parsed_data/bound_create_table_info.hpp"

namespace hoglake {

optional_ptr<CatalogEntry> LakeSchema::LookupEntry(CatalogTransaction transaction, const EntryLookupInfo &lookup) {
	if (lookup.GetCatalogType() == CatalogType::INDEX_ENTRY) {
		optional_ptr<CatalogEntry> found;
		Scan(transaction.GetContext(), CatalogType::INDEX_ENTRY, [&](CatalogEntry &index) {
			found = StringUtil::CIEquals(ToText(index.name), lookup.GetEntryName()) ? &index : found;
		});
		return found;
	}
	if (lookup.GetCatalogType() != CatalogType::TABLE_ENTRY && lookup.GetCatalogType() != CatalogType::VIEW_ENTRY) {
		return nullptr;
	}
	auto &context = transaction.GetContext();
	auto &current = LakeTransaction::Of(context, catalog);
	auto at = ToAt(context, lookup.GetAtClause());
	auto tables = FindTable(context, *current.txn, ToText(name), lookup, at);
	if (!tables.empty()) {
		return &current.Table(*this, tables[0]);
	}
	auto views = rs::find_view(*current.txn, ToText(name), lookup.GetEntryName(), at);
	return views.empty() ? nullptr : &current.views.Entry(context, *this, views[0]);
}

void LakeSchema::Scan(ClientContext &context, CatalogType type, const std::function<void(CatalogEntry &)> &callback) {
	if (type == CatalogType::INDEX_ENTRY) {
		auto &current = LakeTransaction::Of(context, catalog);
		for (auto &table : current.txn->tables(ToText(name))) {
			for (auto &index : current.Table(*this, table).indexes) {
				callback(*index);
			}
		}
	}
	if (type != CatalogType::TABLE_ENTRY && type != CatalogType::VIEW_ENTRY) {
		return;
	}
	auto &current = LakeTransaction::Of(context, catalog);
	if (type == CatalogType::TABLE_ENTRY) {
		for (auto &table : current.txn->tables(ToText(name))) {
			callback(current.Table(*this, table));
		}
	}
	// DuckDB expects views among the tables too.
	for (auto &view : rs::list_views(*current.txn, ToText(name))) {
		callback(current.views.Entry(context, *this, view));
	}
}

optional_ptr<CatalogEntry> LakeSchema::CreateTable(CatalogTransaction transaction, BoundCreateTableInfo &info) {
	auto &context = transaction.GetContext();
	auto &current = LakeTransaction::Of(context, catalog);
	auto created = current.txn->create_table(ToText(name), ToDraft(context, info.Base()));
	return created.empty() ? nullptr : &current.Table(*this, created[0]);
}

optional_ptr<CatalogEntry> LakeSchema::CreateView(CatalogTransaction transaction, CreateViewInfo &info) {
	auto &context = transaction.GetContext();
	auto &current = LakeTransaction::Of(context, catalog);
	if (compat::IsSecure(info)) {
		Refuse("secure views");
	}
	rs::create_view(Client(context), *current.txn, ToText(name), ToViewDraft(context, info),
	                ToExisting(info.on_conflict));
	return GetEntry(transaction, CatalogType::VIEW_ENTRY, Identifier(compat::NameOf(info)));
}

void LakeSchema::DropEntry(ClientContext &context, DropInfo &info) {
	auto entry = GetEntry(GetCatalogTransaction(context), info.type, Identifier(compat::NameOf(info)));
	if (!entry) {
		return;
	}
	if (entry->type == CatalogType::INDEX_ENTRY) {
		entry->Cast<LakeIndex>().Drop(context);
	} else if (entry->type == CatalogType::TABLE_ENTRY) {
		entry->Cast<LakeTable>().table->remove(info.type == CatalogType::VIEW_ENTRY);
	} else if (info.type == CatalogType::VIEW_ENTRY) {
		entry->Cast<LakeView>().view->remove();
	} else {
		throw CatalogException("%s is a view, not a table; use DROP VIEW", compat::NameOf(info));
	}
}

void LakeSchema::Alter(CatalogTransaction transaction, AlterInfo &info) {
	auto &context = transaction.GetContext();
	auto entry = GetEntry(transaction, info.GetCatalogType(), Identifier(compat::NameOf(info)));
	if (entry && entry->type == CatalogType::INDEX_ENTRY) {
		throw NotImplementedException("An index in a lake cannot be altered or commented on. Comment on its column");
	}
	if (entry && entry->type == CatalogType::VIEW_ENTRY) {
		entry->Cast<LakeView>().Alter(info);
		return;
	}
	if (!entry || (entry->type != info.GetCatalogType() && !entry->Cast<LakeTable>().table->is_view())) {
		throw CatalogException("There is no %s named %s", CatalogTypeToString(info.GetCatalogType()),
		                       compat::NameOf(info));
	}
	entry->Cast<LakeTable>().table->alter(Client(context), ToAlteration(context, info));
}

void LakeSchema::Refuse(const string &objects) const {
	throw NotImplementedException("A lake cannot hold %s. Create them in another database, such as memory or temp",
	                              objects);
}

} // namespace hoglake
