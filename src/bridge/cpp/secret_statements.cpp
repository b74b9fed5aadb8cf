// DuckDB repeats a statement in its errors and in its profile. This stops that where it gives hoglake a password.
#include "functions.hpp"
#include "hoglake/src/bridge/statements/ffi.rs.h"

#include "duckdb/main/connection_manager.hpp"
#include "duckdb/main/query_profiler.hpp"
#include "duckdb/parser/tableref/table_function_ref.hpp"
#include "duckdb/planner/extension_callback.hpp"

namespace hoglake {
namespace {

constexpr const char *HIDDEN_STATEMENT = "(a statement that holds a password or key)";

bool HoldsSecret(const string &sql) {
	return rs::statement_holds_secret({const_data_ptr_cast(sql.data()), sql.size()});
}

struct SecretStatement : ClientContextState {
	static SecretStatement &Of(ClientContext &context) {
		return *context.registered_state->GetOrCreate<SecretStatement>("hoglake_secret_statement");
	}

	void QueryBegin(ClientContext &context) override {
		is_running = HoldsSecret(context.GetCurrentQuery());
		if (is_running) {
			compat::RenameProfileAtBegin(QueryProfiler::Get(context), HIDDEN_STATEMENT);
		}
	}

	void QueryEnd(ClientContext &, optional_ptr<ErrorData> error) override {
		if (std::exchange(is_running, false) && error && error->HasError()) {
			if (auto excerpt = error->RawMessage().find("\n\nLINE "); excerpt != string::npos) {
				*error = ErrorData(error->Type(), error->RawMessage().substr(0, excerpt));
			}
		}
	}

	bool is_running = false;
};

struct WatchNewConnections : ExtensionCallback {
	void OnConnectionOpened(ClientContext &context) override {
		SecretStatement::Of(context);
	}
};

} // namespace

void WatchSecretStatements(ExtensionLoader &loader) {
	auto &database = loader.GetDatabaseInstance();
	ExtensionCallback::Register(DBConfig::GetConfig(database), make_shared_ptr<WatchNewConnections>());
	for (auto &context : ConnectionManager::Get(database).GetConnectionList()) {
		SecretStatement::Of(*context);
	}
}

void HideSecretCall(ClientContext &context, const TableFunctionBindInput &input) {
	if (SecretStatement::Of(context).is_running) {
		compat::RenameProfileInBinder(QueryProfiler::Get(context), HIDDEN_STATEMENT);
	}
	// A client that only prepares the statement runs no query, so its error has to lose the place that it would quote.
	for (auto &argument : input.inputs) {
		if (HoldsSecret(compat::NameOf(input.table_function) + " " + argument.ToString())) {
			// The binder owns the reference, and reads this position only to add it to an error.
			const_cast<TableFunctionRef &>(input.ref).query_location = optional_idx();
		}
	}
}

} // namespace hoglake
