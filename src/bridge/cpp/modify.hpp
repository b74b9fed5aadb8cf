// One operator for INSERT, CREATE TABLE AS, UPDATE, DELETE and MERGE. The first four are merges with one action.
#pragma once

#include "catalog.hpp"
#include "constraints.hpp"

#include "duckdb/common/enums/merge_action_type.hpp"
#include "duckdb/execution/physical_operator.hpp"
#include "duckdb/planner/parsed_data/bound_create_table_info.hpp"

namespace hoglake {

struct RowAction {
	MergeActionCondition when;
	MergeActionType type;
	unique_ptr<Expression> condition;
	//! An insert's columns, an update's columns and row id, or an error's message. An insert without any takes the
	//! input as it is.
	vector<unique_ptr<Expression>> values;
};

class ModifyOperator : public PhysicalOperator {
public:
	ModifyOperator(PhysicalPlan &plan, vector<LogicalType> types, idx_t cardinality)
	    : PhysicalOperator(plan, PhysicalOperatorType::EXTENSION, std::move(types), cardinality) {}

	bool Has(MergeActionType type) const;

	string GetName() const override {
		return "HOGLAKE_" + name;
	}
	bool IsSource() const override {
		return true;
	}
	bool IsSink() const override {
		return true;
	}
	bool ParallelSink() const override {
		return parallel;
	}
	bool SinkOrderDependent() const override {
		return by_batch || !parallel;
	}
	OperatorPartitionInfo RequiredPartitionInfo() const override {
		return by_batch ? OperatorPartitionInfo::BatchIndex() : OperatorPartitionInfo::NoPartitionInfo();
	}
	unique_ptr<GlobalSinkState> GetGlobalSinkState(ClientContext &context) const override;
	unique_ptr<LocalSinkState> GetLocalSinkState(ExecutionContext &context) const override;
	SinkResultType Sink(ExecutionContext &context, DataChunk &chunk, OperatorSinkInput &input) const override;
	SinkNextBatchType NextBatch(ExecutionContext &context, OperatorSinkNextBatchInput &input) const override;
	SinkCombineResultType Combine(ExecutionContext &context, OperatorSinkCombineInput &input) const override;
	SinkFinalizeType Finalize(Pipeline &pipeline, Event &event, ClientContext &context,
	                          OperatorSinkFinalizeInput &input) const override;
	SourceResultType GetDataInternal(ExecutionContext &context, DataChunk &chunk,
	                                 OperatorSourceInput &input) const override;

	string name;
	//! Whether rows must be matched to actions. Otherwise the one action takes them all.
	bool is_merge = false;
	//! The table, or else what creates it.
	optional_ptr<LakeTable> table;
	unique_ptr<BoundCreateTableInfo> create;
	//! What the statement read of the table, unless it only inserts.
	shared_ptr<ScanSource> read;
	vector<RowAction> actions;
	vector<RowCheck> checks;
	//! The positions of the columns that an update sets.
	vector<size_t> updated_columns;
	//! The input columns that hold a target row's file and position, and the one that is NULL without a source row.
	optional_idx file_column, position_column, source_column;
	bool returning = false;
	bool parallel = true;
	bool by_batch = false;
};

//! Makes ANALYZE and VACUUM of a lake's table do nothing, as each commit keeps its statistics current.
void RegisterVacuum(DBConfig &config);

} // namespace hoglake
