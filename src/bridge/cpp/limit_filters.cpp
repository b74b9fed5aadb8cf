// Joins and top-Ns hand filters to the scans below them while a query runs. DuckDB 1.5 passes those through a LIMIT,
// and 2.0 still through a DISTINCT ON, which then picks other rows. Below an outer join or a ROLLUP they change the
// rows with NULL, which a top-N may want first. This takes such filters out of the finished plan: for every scan of a
// lake, and for all scans of a pinned connection, whose results are stored. The setting `disabled_optimizers` would
// not do, as it is global and would cost all other joins their file pruning.
#include "limit_filters.hpp"

#include "client.hpp"

#include "duckdb/optimizer/optimizer_extension.hpp"
#include "duckdb/planner/operator/logical_aggregate.hpp"
#include "duckdb/planner/operator/logical_comparison_join.hpp"
#include "duckdb/planner/operator/logical_distinct.hpp"
#include "duckdb/planner/operator/logical_get.hpp"
#include "duckdb/planner/operator/logical_top_n.hpp"

namespace hoglake {
namespace {

//! Whether it lets a row pass or not depending on the other rows.
bool LimitsRows(LogicalOperator &op) {
	return op.type == LogicalOperatorType::LOGICAL_LIMIT || op.type == LogicalOperatorType::LOGICAL_TOP_N ||
	       (op.type == LogicalOperatorType::LOGICAL_DISTINCT &&
	        op.Cast<LogicalDistinct>().distinct_type == DistinctType::DISTINCT_ON);
}

//! Whether it makes rows with NULL in its first child's columns, which depend on the other rows of that child.
bool PadsWithNull(LogicalOperator &op) {
	if (op.type == LogicalOperatorType::LOGICAL_COMPARISON_JOIN) {
		return IsRightOuterJoin(op.Cast<LogicalComparisonJoin>().join_type);
	}
	return op.type == LogicalOperatorType::LOGICAL_AGGREGATE_AND_GROUP_BY &&
	       op.Cast<LogicalAggregate>().grouping_sets.size() > 1;
}

//! Adds the scans that a filter from above `op` could reach, but only by passing an operator that it must not.
void FindLimitedScans(ClientContext &context, LogicalOperator &op, bool keeps_null, bool limited,
                      vector<const LogicalGet *> &scans) {
	if (limited && op.type == LogicalOperatorType::LOGICAL_GET) {
		auto &scan = op.Cast<LogicalGet>();
		if (compat::NameOf(scan.function) == "hog_scan" || ConnectionState::Of(context).employer) {
			scans.push_back(&scan);
		}
	}
	limited = limited || LimitsRows(op) || (keeps_null && PadsWithNull(op));
	for (auto &child : op.children) {
		FindLimitedScans(context, *child, keeps_null, limited, scans);
		// Filters go only to the probe side.
		if (op.type == LogicalOperatorType::LOGICAL_COMPARISON_JOIN ||
		    op.type == LogicalOperatorType::LOGICAL_CROSS_PRODUCT) {
			break;
		}
	}
}

void RemoveFiltersBelowLimits(ClientContext &context, LogicalOperator &op) {
	vector<const LogicalGet *> scans;
	if (op.type == LogicalOperatorType::LOGICAL_TOP_N) {
		auto &top = op.Cast<LogicalTopN>();
		auto keeps_null = top.orders[0].null_order == OrderByNullType::NULLS_FIRST;
		FindLimitedScans(context, *op.children[0], keeps_null, false, scans);
		if (!scans.empty()) {
			// The scans keep their filter, which passes every row as long as it is given no bound.
			top.dynamic_filter = nullptr;
		}
	} else if (op.type == LogicalOperatorType::LOGICAL_COMPARISON_JOIN) {
		if (auto &pushdown = op.Cast<LogicalComparisonJoin>().filter_pushdown) {
			FindLimitedScans(context, *op.children[0], false, false, scans);
			auto &targets = pushdown->probe_info;
			for (auto scan : scans) {
				auto is_scan = [&](auto &target) { return target.dynamic_filters == scan->dynamic_filters; };
				targets.erase(std::remove_if(targets.begin(), targets.end(), is_scan), targets.end());
			}
		}
	}
	for (auto &child : op.children) {
		RemoveFiltersBelowLimits(context, *child);
	}
}

} // namespace

void RegisterLimitFilterGuard(DBConfig &config) {
	OptimizerExtension guard;
	guard.optimize_function = [](OptimizerExtensionInput &input, unique_ptr<LogicalOperator> &plan) {
		RemoveFiltersBelowLimits(input.context, *plan);
	};
	OptimizerExtension::Register(config, std::move(guard));
}

} // namespace hoglake
