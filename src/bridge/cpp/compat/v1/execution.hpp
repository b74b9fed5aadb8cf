// Running statements, in DuckDB 1.5.
#pragma once

#include "duckdb/main/client_context_state.hpp"
#include "duckdb/main/database_manager.hpp"
#include "duckdb/main/pending_query_result.hpp"
#include "duckdb/main/prepared_statement_data.hpp"
#include "duckdb/main/query_profiler.hpp"
#include "duckdb/parser/statement/merge_into_statement.hpp"
#include "duckdb/planner/expression/bound_parameter_data.hpp"
#include "duckdb/storage/buffer_manager.hpp"

namespace hoglake::compat {

inline const vector<Identifier> &NamesOf(const QueryResult &result) {
	return result.names;
}

inline const vector<LogicalType> &TypesOf(const QueryResult &result) {
	return result.types;
}

//! Runs a statement to its end, and calls `between_tasks` now and then. The result may hold an error.
inline unique_ptr<QueryResult> Run(Connection &connection, unique_ptr<SQLStatement> statement,
                                   identifier_map_t<BoundParameterData> values,
                                   const std::function<void()> &between_tasks) {
	auto pending = connection.PendingQuery(std::move(statement), values);
	while (!pending->HasError()) {
		between_tasks();
		auto state = pending->ExecuteTask();
		if (PendingQueryResult::IsResultReady(state)) {
			break;
		}
		if (state == PendingExecutionResult::BLOCKED || state == PendingExecutionResult::NO_TASKS_AVAILABLE) {
			pending->WaitForTask();
		}
	}
	if (pending->HasError()) {
		return make_uniq<MaterializedQueryResult>(pending->GetErrorObject());
	}
	return pending->Execute();
}

//! Is asked before each run of a prepared statement.
struct RebindJudge : ClientContextState {
	virtual RebindQueryInfo Judge(const StatementProperties &properties) const = 0;

	RebindQueryInfo OnExecutePrepared(ClientContext &, PreparedStatementCallbackInfo &info, RebindQueryInfo) final {
		return Judge(info.prepared_statement.properties);
	}
	RebindQueryInfo OnRebindPreparedStatement(ClientContext &, BindPreparedStatementCallbackInfo &info,
	                                          RebindQueryInfo) final {
		return Judge(info.prepared_statement.properties);
	}
};

//! Has the profile show `text` for the running statement. 1.5 allows that only as it begins, and 2.0 only once it
//! binds.
inline void RenameProfileAtBegin(QueryProfiler &profiler, const string &text) {
	if (profiler.IsEnabled()) {
		profiler.Start(text);
	}
}

inline void RenameProfileInBinder(QueryProfiler &, const string &) {}

//! Sets the database that new connections start in.
inline void SetDefaultDatabase(ClientContext &context, const Identifier &name) {
	DatabaseManager::Get(context).SetDefaultDatabase(context, name);
}

inline idx_t QueryMemoryLimit(ClientContext &context) {
	return BufferManager::GetBufferManager(context).GetQueryMaxMemory();
}

inline string ClauseOf(MergeActionCondition when) {
	return MergeIntoStatement::ActionConditionToString(when);
}

} // namespace hoglake::compat
