#include "user_functions.hpp"

#include "duckdb/catalog/duck_catalog.hpp"
#include "duckdb/main/attached_database.hpp"
#include "duckdb/main/database_manager.hpp"

namespace hoglake {

bool IsUserDefined(const CatalogEntry &entry) {
	// A function from Python or the C API is marked internal too, but a connection's transaction has written it.
	// DuckDB and its C++ extensions write theirs in the system transaction, which comes before all others.
	constexpr transaction_t SYSTEM_TRANSACTION = 1;
	return !entry.internal || entry.timestamp > SYSTEM_TRANSACTION;
}

rust::Vec<rust::String> UserFunctions(DatabaseInstance &database) {
	std::set<string> names;
	auto note = [&](CatalogEntry &entry) {
		if (IsUserDefined(entry)) {
			names.insert(StringUtil::Lower(ToText(entry.name)));
		}
	};
	for (auto &attached : DatabaseManager::Get(database).GetDatabases()) {
		if (auto &catalog = attached->GetCatalog(); catalog.IsDuckCatalog()) {
			catalog.Cast<DuckCatalog>().ScanSchemas([&](SchemaCatalogEntry &schema) {
				// These two sets hold aggregates and macros as well.
				schema.Scan(CatalogType::SCALAR_FUNCTION_ENTRY, note);
				schema.Scan(CatalogType::TABLE_FUNCTION_ENTRY, note);
			});
		}
	}
	rust::Vec<rust::String> result;
	for (auto &name : names) {
		result.push_back(rust::String::lossy(name));
	}
	return result;
}

} // namespace hoglake
