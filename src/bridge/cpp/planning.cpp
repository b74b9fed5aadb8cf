// Physical plans for the statements that change rows.
#include "modify.hpp"

#include "duckdb/execution/physical_plan_generator.hpp"
#include "duckdb/planner/expression/bound_cast_expression.hpp"
#include "duckdb/planner/expression/bound_reference_expression.hpp"
#include "duckdb/planner/operator/logical_create_table.hpp"
#include "duckdb/planner/operator/logical_delete.hpp"
#include "duckdb/planner/operator/logical_get.hpp"
#include "duckdb/planner/operator/logical_insert.hpp"
#include "duckdb/planner/operator/logical_merge_into.hpp"
#include "duckdb/planner/operator/logical_update.hpp"

namespace hoglake {
namespace {

using Expressions = vector<unique_ptr<Expression>>;

class TruncateOperator : public PhysicalOperator {
public:
	TruncateOperator(PhysicalPlan &plan, LakeTable &table)
	    : PhysicalOperator(plan, PhysicalOperatorType::EXTENSION, {LogicalType::BIGINT}, 1), table(table) {}
	string GetName() const override {
		return "HOGLAKE_TRUNCATE";
	}
	bool IsSource() const override {
		return true;
	}
	SourceResultType GetDataInternal(ExecutionContext &, DataChunk &chunk, OperatorSourceInput &) const override {
		compat::SetSize(chunk, 1);
		chunk.data[0].SetValue(0, Value::BIGINT(NumericCast<int64_t>(table.table->truncate())));
		return SourceResultType::FINISHED;
	}

private:
	LakeTable &table;
};

ModifyOperator &PlanModify(ClientContext &context, PhysicalPlanGenerator &planner, LogicalOperator &op,
                           PhysicalOperator &input, const string &name, bool returning) {
	auto &result = static_cast<ModifyOperator &>(planner.Make<ModifyOperator>(op.types, op.estimated_cardinality));
	result.children.push_back(input);
	result.name = name;
	result.is_merge = op.type == LogicalOperatorType::LOGICAL_MERGE_INTO;
	result.returning = returning;
	// Row ids follow the input whatever preserve_insertion_order says, as they decide which duplicate wins.
	auto ordered = op.type != LogicalOperatorType::LOGICAL_DELETE &&
	               PhysicalPlanGenerator::OrderPreservationRecursive(input) != OrderPreservationType::NO_ORDER;
	result.by_batch = ordered && !returning && PhysicalPlanGenerator::UseBatchIndex(context, input);
	result.parallel = result.by_batch || (!ordered && !returning);
	return result;
}

void Target(ClientContext &context, ModifyOperator &op, TableCatalogEntry &table, idx_t file_column,
            idx_t position_column) {
	op.table = &table.Cast<LakeTable>();
	op.read = op.table->Source(context);
	op.file_column = file_column;
	op.position_column = position_column;
}

//! The new row and its id, in table order.
Expressions UpdatedRow(ModifyOperator &op, const vector<PhysicalIndex> &columns, Expressions values,
                       const Expressions &defaults) {
	// The row id follows the columns that the statement sets.
	for (idx_t i = 0; columns[i].index != columns.size() - 1; i++) {
		op.updated_columns.push_back(columns[i].index);
	}
	Expressions row(columns.size());
	for (idx_t i = 0; i < columns.size(); i++) {
		auto is_default = values[i]->GetExpressionType() == ExpressionType::VALUE_DEFAULT;
		row[columns[i].index] = is_default ? defaults[columns[i].index]->Copy() : std::move(values[i]);
	}
	return row;
}

Expressions InsertedRow(BoundMergeIntoAction &action, const Expressions &defaults) {
	if (action.column_index_map.empty()) {
		return std::move(action.expressions);
	}
	Expressions row;
	for (idx_t i = 0; i < defaults.size(); i++) {
		auto given = action.column_index_map[PhysicalIndex(i)];
		row.push_back(given == DConstants::INVALID_INDEX ? defaults[i]->Copy() : std::move(action.expressions[given]));
	}
	return row;
}

RowAction OnlyAction(MergeActionType type, Expressions values = {}) {
	return {MergeActionCondition::WHEN_MATCHED, type, nullptr, std::move(values)};
}

} // namespace

PhysicalOperator &LakeCatalog::PlanCreateTableAs(ClientContext &context, PhysicalPlanGenerator &planner,
                                                 LogicalCreateTable &op, PhysicalOperator &plan) {
	auto &result = PlanModify(context, planner, op, plan, "CREATE_TABLE_AS", false);
	Expressions row;
	for (idx_t i = 0; i < plan.types.size(); i++) {
		auto &column = op.info->Base().columns.GetColumnMutable(LogicalIndex(i));
		column.SetType(WithoutNullType(column.Type()));
		row.push_back(BoundCastExpression::AddCastToType(context, make_uniq<BoundReferenceExpression>(plan.types[i], i),
		                                                 column.Type()));
	}
	result.create = std::move(op.info);
	result.actions.push_back(OnlyAction(MergeActionType::MERGE_INSERT, std::move(row)));
	return result;
}

PhysicalOperator &LakeCatalog::PlanInsert(ClientContext &context, PhysicalPlanGenerator &planner, LogicalInsert &op,
                                          optional_ptr<PhysicalOperator> plan) {
	auto &input = op.column_index_map.empty() ? *plan : planner.ResolveDefaultsProjection(op, *plan);
	auto &result = PlanModify(context, planner, op, input, "INSERT", op.return_chunk);
	result.table = &op.table.Cast<LakeTable>();
	result.checks = ChecksOf(op.table, op.bound_constraints);
	result.actions.push_back(OnlyAction(MergeActionType::MERGE_INSERT));
	return result;
}

PhysicalOperator &LakeCatalog::PlanDelete(ClientContext &context, PhysicalPlanGenerator &planner, LogicalDelete &op) {
	// The parser turns TRUNCATE into a DELETE of a bare scan.
	if (op.children[0]->type == LogicalOperatorType::LOGICAL_GET && !op.return_chunk) {
		auto &get = op.children[0]->Cast<LogicalGet>();
		if (!compat::HasFilters(get.table_filters) && !get.extra_info.sample_options) {
			return planner.Make<TruncateOperator>(op.table.Cast<LakeTable>());
		}
	}
	return Catalog::PlanDelete(context, planner, op);
}

PhysicalOperator &LakeCatalog::PlanDelete(ClientContext &context, PhysicalPlanGenerator &planner, LogicalDelete &op,
                                          PhysicalOperator &plan) {
	auto &result = PlanModify(context, planner, op, plan, "DELETE", op.return_chunk);
	Target(context, result, op.table, compat::IndexOf(op.expressions[0]->Cast<BoundReferenceExpression>()),
	       compat::IndexOf(op.expressions[1]->Cast<BoundReferenceExpression>()));
	result.actions.push_back(OnlyAction(MergeActionType::MERGE_DELETE));
	return result;
}

PhysicalOperator &LakeCatalog::PlanUpdate(ClientContext &context, PhysicalPlanGenerator &planner, LogicalUpdate &op,
                                          PhysicalOperator &plan) {
	auto &result = PlanModify(context, planner, op, plan, "UPDATE", op.return_chunk);
	Target(context, result, op.table, plan.types.size() - 2, plan.types.size() - 1);
	result.checks = ChecksOf(op.table, op.bound_constraints);
	auto row = UpdatedRow(result, op.columns, std::move(op.expressions), op.bound_defaults);
	result.actions.push_back(OnlyAction(MergeActionType::MERGE_UPDATE, std::move(row)));
	return result;
}

PhysicalOperator &LakeCatalog::PlanMergeInto(ClientContext &context, PhysicalPlanGenerator &planner,
                                             LogicalMergeInto &op, PhysicalOperator &plan) {
	auto &result = PlanModify(context, planner, op, plan, "MERGE", op.return_chunk);
	Target(context, result, op.table, op.row_id_start, op.row_id_start + 1);
	result.checks = ChecksOf(op.table, op.bound_constraints);
	result.source_column = op.source_marker;
	for (auto &[when, actions] : op.actions) {
		for (auto &action : actions) {
			Expressions values;
			if (action->action_type == MergeActionType::MERGE_UPDATE) {
				values = UpdatedRow(result, action->columns, std::move(action->expressions), op.bound_defaults);
			} else if (action->action_type == MergeActionType::MERGE_INSERT) {
				values = InsertedRow(*action, op.bound_defaults);
			} else {
				values = std::move(action->expressions);
			}
			result.actions.push_back({when, action->action_type, std::move(action->condition), std::move(values)});
		}
	}
	return result;
}

} // namespace hoglake
