// Running statements, in DuckDB 2.0.
#pragma once

#include "duckdb/main/client_context_state.hpp"
#include "duckdb/main/client_data.hpp"
#include "duckdb/main/database_manager.hpp"
#include "duckdb/main/prepared_statement_data.hpp"
#include "duckdb/main/query_profiler.hpp"
#include "duckdb/parser/query_node/merge_query_node.hpp"
#include "duckdb/planner/expression/bound_parameter_data.hpp"
#include "duckdb/storage/buffer_manager.hpp"

namespace hoglake::compat {

inline const vector<Identifier> &NamesOf(const QueryResult &result) {
	return result.GetNames();
}

inline const vector<LogicalType> &TypesOf(const QueryResult &result) {
	return result.GetTypes();
}

inline unique_ptr<QueryResult> Run(Connection &connection, unique_ptr<SQLStatement> statement,
                                   identifier_map_t<BoundParameterData> values,
                                   const std::function<void()> &between_tasks) {
	auto result = connection.Submit(std::move(statement), values);
	if (!result->HasError()) {
		result->Materialize();
	}
	while (!result->HasError()) {
		between_tasks();
		auto state = result->ExecuteTask();
		if (IsTerminal(state)) {
			break;
		}
		if (state == QueryResultState::BLOCKED || state == QueryResultState::NO_TASKS_AVAILABLE) {
			result->WaitForTask();
		}
	}
	return result;
}

struct RebindJudge : ClientContextState {
	virtual RebindQueryInfo Judge(const StatementProperties &properties) const = 0;

	RebindQueryInfo OnRebindPreparedStatement(ClientContext &, BindPreparedStatementCallbackInfo &info,
	                                          RebindQueryInfo) final {
		return Judge(info.prepared_statement.properties);
	}
};

inline void RenameProfileAtBegin(QueryProfiler &, const string &) {}

inline void RenameProfileInBinder(QueryProfiler &profiler, const string &text) {
	profiler.StartQuery(text);
}

inline void SetDefaultDatabase(ClientContext &context, const Identifier &name) {
	DatabaseManager::Get(context).SetDefaultDatabase(name);
	// A connection keeps the default that it started with.
	ClientData::Get(context).default_database = name;
}

inline idx_t QueryMemoryLimit(ClientContext &context) {
	return BufferManager::GetBufferManager(context).GetOperatorMemoryLimit();
}

inline string ClauseOf(MergeActionCondition when) {
	return MergeQueryNode::ActionConditionToString(when);
}

} // namespace hoglake::compat
