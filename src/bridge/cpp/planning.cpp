// Physical plans for the statements that change rows.
#include "modify.hpp"

#include "duckdb/execution/expression_executor.hpp"
#include "duckdb/execution/physical_plan_generator.hpp"
#include "duckdb/optimizer/optimizer_extension.hpp"
#include "duckdb/planner/expression/bound_cast_expression.hpp"
#include "duckdb/planner/expression/bound_reference_expression.hpp"
#include "duckdb/planner/operator/logical_create_table.hpp"
#include "duckdb/planner/operator/logical_delete.hpp"
#include "duckdb/planner/operator/logical_empty_result.hpp"
#include "duckdb/planner/operator/logical_get.hpp"
#include "duckdb/planner/operator/logical_insert.hpp"
#include "duckdb/planner/operator/logical_merge_into.hpp"
#include "duckdb/planner/operator/logical_update.hpp"
#include "duckdb/planner/operator/logical_vacuum.hpp"

namespace hoglake {
namespace {

using Expressions = vector<unique_ptr<Expression>>;

//! Changes all rows of a table without reading one. `action` returns how many there were.
class WholeTableOperator : public PhysicalOperator {
public:
	WholeTableOperator(PhysicalPlan &plan, string name, std::function<uint64_t()> action)
	    : PhysicalOperator(plan, PhysicalOperatorType::EXTENSION, {LogicalType::BIGINT}, 1), name(std::move(name)),
	      action(std::move(action)) {}
	string GetName() const override {
		return name;
	}
	bool IsSource() const override {
		return true;
	}
	SourceResultType GetDataInternal(ExecutionContext &, DataChunk &chunk, OperatorSourceInput &) const override {
		compat::SetSize(chunk, 1);
		chunk.data[0].SetValue(0, Value::BIGINT(NumericCast<int64_t>(action())));
		return SourceResultType::FINISHED;
	}

private:
	string name;
	std::function<uint64_t()> action;
};

bool IsBareScan(LogicalOperator &op) {
	if (op.type != LogicalOperatorType::LOGICAL_GET) {
		return false;
	}
	auto &get = op.Cast<LogicalGet>();
	return !compat::HasFilters(get.table_filters) && !get.extra_info.sample_options;
}

//! The one value that an update gives one column in all rows, if its text means exactly that value.
std::optional<Value> ValueOfAllRows(ClientContext &context, LogicalUpdate &op) {
	auto &input = *op.children[0];
	auto sets_one = op.columns[1].index == op.table.GetColumns().PhysicalColumnCount();
	if (op.return_chunk || !sets_one || op.expressions[0]->GetExpressionClass() != ExpressionClass::BOUND_REF ||
	    input.type != LogicalOperatorType::LOGICAL_PROJECTION || !IsBareScan(*input.children[0])) {
		return {};
	}
	auto &expression = *input.expressions[compat::IndexOf(op.expressions[0]->Cast<BoundReferenceExpression>())];
	Value value;
	if (!expression.IsFoldable() || !ExpressionExecutor::TryEvaluateScalar(context, expression, value)) {
		return {};
	}
	if (!value.IsNull() && ToValue(ToMaybe(value)).ToString().find('\0') != string::npos) {
		return {};
	}
	auto read_back = compat::TryCast(ToValue(ToMaybe(value)), value.type());
	return read_back && Value::NotDistinctFrom(*read_back, value) ? std::optional(value) : std::nullopt;
}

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
	if (IsBareScan(*op.children[0]) && !op.return_chunk) {
		auto &table = *op.table.Cast<LakeTable>().table;
		return planner.Make<WholeTableOperator>("HOGLAKE_TRUNCATE", [&table] { return table.truncate(); });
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

PhysicalOperator &LakeCatalog::PlanUpdate(ClientContext &context, PhysicalPlanGenerator &planner, LogicalUpdate &op) {
	auto &table = *op.table.Cast<LakeTable>().table;
	auto &column = op.table.GetColumns().GetColumn(op.columns[0]);
	auto position = column.Logical().index;
	if (LakeTransaction::Of(context, *this).unfilled_column == ToText(column.Name()) && table.can_fill(position)) {
		if (auto value = ValueOfAllRows(context, op)) {
			return planner.Make<WholeTableOperator>(
			    "HOGLAKE_FILL", [&table, position, text = ToMaybe(*value)] { return table.fill(position, text); });
		}
	}
	return Catalog::PlanUpdate(context, planner, op);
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

void RegisterVacuum(DBConfig &config) {
	OptimizerExtension vacuum;
	vacuum.pre_optimize_function = [](OptimizerExtensionInput &, unique_ptr<LogicalOperator> &plan) {
		if (plan->type == LogicalOperatorType::LOGICAL_VACUUM && plan->Cast<LogicalVacuum>().HasTable() &&
		    plan->Cast<LogicalVacuum>().GetTable().catalog.GetCatalogType() == "hoglake") {
			plan = make_uniq<LogicalEmptyResult>(std::move(plan));
		}
	};
	OptimizerExtension::Register(config, std::move(vacuum));
}

} // namespace hoglake
