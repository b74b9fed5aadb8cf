// A private connection that works inside its caller's lake transaction.
#include "arrow.hpp"
#include "batch.hpp"
#include "client.hpp"
#include "hoglake/src/bridge/statements/ffi.rs.h"
#include "scan.hpp"

#include "duckdb/catalog/catalog_entry/aggregate_function_catalog_entry.hpp"
#include "duckdb/catalog/catalog_entry/duck_schema_entry.hpp"
#include "duckdb/catalog/catalog_search_path.hpp"
#include "duckdb/main/client_data.hpp"
#include "duckdb/main/database_manager.hpp"
#include "duckdb/function/aggregate/distributive_functions.hpp"
#include "duckdb/main/client_config.hpp"
#include "duckdb/parser/parsed_data/create_aggregate_function_info.hpp"
#include "duckdb/planner/expression/bound_parameter_data.hpp"

namespace hoglake {
namespace {

//! A pinned statement is planned by the extension's copy of DuckDB, but finds the host's functions in the catalog. The
//! planner knows count() by its address, and would make a correlated count of no rows NULL. These hide the host's.
void ShadowCount(ClientContext &context) {
	context.RunFunctionInTransaction([&] {
		auto &schema = Catalog::GetSchema(context, TEMP_CATALOG, DEFAULT_SCHEMA).Cast<DuckSchemaEntry>();
		for (auto &functions : {CountFun::GetFunctions(), AggregateFunctionSet(CountStarFun::GetFunction())}) {
			CreateAggregateFunctionInfo info(functions);
			info.internal = false;
			auto entry = make_uniq<AggregateFunctionCatalogEntry>(schema.catalog, schema, info);
			entry->temporary = true;
			schema.AddEntry(schema.GetCatalogTransaction(context), std::move(entry),
			                OnCreateConflict::ERROR_ON_CONFLICT);
		}
	});
}

class PinnedConnection : public rs::Pinned {
public:
	PinnedConnection(DatabaseInstance &database, const Client &employer, optional_ptr<ClientContext> caller,
	                 std::optional<rust::Box<rs::Txn>> txn)
	    : connection(database), employer(employer), is_joined(txn) {
		// The database that new connections start in may be a lake that has been detached.
		if (!txn ||
		    !DatabaseManager::Get(database).GetDatabase(DatabaseManager::GetDefaultDatabase(*connection.context))) {
			ClientData::Get(*connection.context)
			    .catalog_search_path->Set(CatalogSearchEntry(TEMP_CATALOG, DEFAULT_SCHEMA),
				                          CatalogSetPathType::SET_DIRECTLY);
		}
		ShadowCount(*connection.context);
		auto &state = ConnectionState::Of(*connection.context);
		state.joined = std::move(txn);
		state.employer = &employer;
		auto &config = ClientConfig::GetConfig(*connection.context);
		if (caller && is_joined && caller->transaction.HasActiveTransaction()) {
			state.clock = MetaTransaction::Get(*caller).start_timestamp;
		}
		if (caller) {
			auto &original = ClientConfig::GetConfig(*caller);
			config.user_settings = original.user_settings;
			config.enable_progress_bar = original.enable_progress_bar;
			config.wait_time = 0;
		}
		config.print_progress_bar = false;
		employer.pins++;
	}

	~PinnedConnection() override {
		employer.pins--;
	}

	void query(rust::Str sql, rust::Slice<const rs::NamedDatum> parameters, rs::ResultRows &rows) const override {
		auto statement = Parse(sql);
		// DuckDB refuses a parameter that the statement does not use.
		identifier_map_t<BoundParameterData> values;
		for (auto &parameter : parameters) {
			if (statement->named_param_map.count(ToName(parameter.name))) {
				values.emplace(ToName(parameter.name), BoundParameterData(ToValue(parameter.value)));
			}
		}
		AppendRows(*connection.context, *Run(std::move(statement), std::move(values)), rows);
	}

	rust::Vec<int64_t> query_integers(rust::Str sql) const override {
		auto result = Run(Parse(sql), {});
		rust::Vec<int64_t> values;
		while (auto chunk = result->Fetch()) {
			for (idx_t row = 0; row < chunk->size(); row++) {
				for (auto &column : chunk->data) {
					values.push_back(FlatVector::GetData<int64_t>(column)[row]);
				}
			}
		}
		return values;
	}

	rust::String stage_rows(const rs::Source &rows) const override {
		auto name = "rows" + to_string(staged_count++);
		CreateTempFunction(*connection.context, ScanOf(name, make_shared_ptr<ScanSource>(rows.boxed())));
		return "temp.main." + name + "()";
	}

	rust::Vec<rs::Column> describe(rust::Str sql) const override {
		auto prepared = connection.Prepare(Parse(sql));
		if (prepared->HasError()) {
			Fail(prepared->GetErrorObject());
		}
		rust::Vec<rs::Column> columns;
		for (idx_t i = 0; i < prepared->ColumnCount(); i++) {
			columns.push_back(ToColumn(prepared->GetNames()[i], WithoutNullType(prepared->GetTypes()[i])));
		}
		return columns;
	}

	rust::Vec<rs::KeyedBatch> collect(rust::Str sql, bool split) const override {
		return CollectBatches(*Run(Parse(sql), {}), split);
	}

	rust::String stage_batches(rust::Slice<const rs::KeyedBatch> batches) const override {
		auto name = "batches" + to_string(staged_count++);
		CreateBatchScan(*connection.context, name, batches);
		return "temp.main." + name + "()";
	}

	void set(rust::Str name, rust::Str value) const override {
		auto &context = *connection.context;
		context.RunFunctionInTransaction([&] { SetForSession(context, ToName(name), Value(ToText(value))); });
	}

	rust::Vec<rust::String> user_functions() const override {
		return employer.user_functions();
	}

	ClientContext &Context() const override {
		return *connection.context;
	}

private:
	unique_ptr<SQLStatement> Parse(rust::Str sql) const {
		auto statements = connection.ExtractStatements(ToText(sql));
		if (statements.size() != 1) {
			throw InvalidInputException("Expected one SQL statement, but found %llu", statements.size());
		}
		return std::move(statements[0]);
	}

	//! Runs the statement's tasks, passing the caller's interrupt down and the progress up.
	unique_ptr<QueryResult> Run(unique_ptr<SQLStatement> statement, identifier_map_t<BoundParameterData> values) const {
		// The employer of a connection without a transaction knows of no statement.
		auto wait = rs::start_wait();
		auto result = compat::Run(connection, std::move(statement), std::move(values), [&] {
			if (employer.interrupted() || (!is_joined && wait->is_cancelled())) {
				connection.Interrupt();
			}
			employer.ReportStatementProgress(connection.GetQueryProgress() / 100);
		});
		if (result->HasError()) {
			Fail(result->GetErrorObject());
		}
		return result;
	}

	//! Leaves out the error's position, which is in SQL that the user never wrote, and any secret, as the lake
	//! stores the errors of refreshes and of maintenance.
	[[noreturn]] static void Fail(const ErrorData &error) {
		auto message = error.RawMessage().substr(0, error.RawMessage().find("\n\nLINE "));
		throw Exception(error.Type(), ToText(rs::mask_secrets({const_data_ptr_cast(message.data()), message.size()})));
	}

	mutable Connection connection;
	mutable idx_t staged_count = 0;
	const Client &employer;
	const bool is_joined;
};

} // namespace

std::unique_ptr<rs::Pinned> CreatePinned(DatabaseInstance &database, const Client &employer,
                                         optional_ptr<ClientContext> caller, std::optional<rust::Box<rs::Txn>> txn) {
	return std::make_unique<PinnedConnection>(database, employer, caller, std::move(txn));
}

} // namespace hoglake
