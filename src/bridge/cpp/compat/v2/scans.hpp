// Table filters and the multi-file reader, in DuckDB 2.0.
#pragma once

#include "duckdb/common/multi_file/multi_file_function.hpp"
#include "duckdb/main/profiler/profiling_node.hpp"
#include "duckdb/planner/filter/expression_filter.hpp"
#include "duckdb/planner/filter/table_filter_functions.hpp"

namespace hoglake::compat {

inline bool HasFilters(const TableFilterSet &filters) {
	return filters.HasFilters() || filters.HasMultiColumnFilters();
}

inline optional_ptr<const TableFilter> FilterOn(const TableFilterSet &filters, idx_t slot) {
	return filters.TryGetFilterByColumnIndex(ProjectionIndex(slot));
}

inline unique_ptr<TableFilter> CopyFilter(const TableFilter &filter) {
	return filter.Cast<ExpressionFilter>().Copy();
}

inline void AddFilter(TableFilterSet &filters, idx_t slot, const TableFilter &filter) {
	filters.PushFilter(ProjectionIndex(slot), CopyFilter(filter));
}

//! The filters of joins and of a top-N are calls that keep their test in their bind data.
inline void UnwrapFilter(unique_ptr<Expression> &test) {
	if (test->GetExpressionClass() == ExpressionClass::BOUND_CONJUNCTION) {
		for (auto &child : test->Cast<BoundConjunctionExpression>().GetChildrenMutable()) {
			UnwrapFilter(child);
		}
	}
	if (test->GetExpressionClass() != ExpressionClass::BOUND_FUNCTION) {
		return;
	}
	auto &call = test->Cast<BoundFunctionExpression>();
	if (auto wrapped = ExpressionFilter::GetOptionalFilterChild(call)) {
		test = wrapped->Copy();
		return UnwrapFilter(test);
	}
	if (NameOf(call) == DynamicFilterScalarFun::NAME && call.BindInfo()) {
		auto &bound = call.BindInfo()->Cast<DynamicFilterFunctionData>().filter_data;
		if (bound && bound->initialized) {
			test = bound->ToExpression(*call.GetChildren()[0]);
			return;
		}
	}
	if (TableFilterFunctions::IsTableFilterFunction(call.Function())) {
		test = make_uniq<BoundConstantExpression>(Value::BOOLEAN(true));
	}
}

inline unique_ptr<Expression> ToTest(const TableFilter &filter, const Expression &column) {
	auto test = filter.Cast<ExpressionFilter>().expr->Copy();
	UnwrapFilter(test);
	ExpressionFilter::ReplaceExpressionRecursive(test, column);
	return test;
}

inline bool Tightens(const TableFilter &filter) {
	return ExpressionFilter::ContainsInternalFunction(*filter.Cast<ExpressionFilter>().expr,
	                                                  DynamicFilterScalarFun::NAME);
}

inline void ConvertInReader(BaseFileReader &reader, idx_t slot, unique_ptr<Expression> conversion) {
	ColumnIndex whole(reader.column_indexes[slot].GetPrimaryIndex());
	reader.expression_map.insert_or_assign(ProjectionIndex(slot),
	                                       BaseFileReaderExpression(std::move(conversion), {whole}));
}

class FileList : public MultiFileList {
protected:
	virtual unique_ptr<MultiFileList> WithFilters(const vector<column_t> &column_ids,
	                                              const TableFilterSet &pushed) const = 0;

private:
	unique_ptr<MultiFileList> DynamicFilterPushdown(MultiFileDynamicPushdownInfo &info) const final {
		return WithFilters(info.column_ids, info.filters);
	}
};

inline TableFunction PlainScan(TableFunctionSet &parquet) {
	auto scan = *parquet.GetFunctionByOffset(0);
	scan.statistics = nullptr;
	scan.statistics_extended = nullptr;
	scan.supports_pushdown_extract = nullptr;
	scan.projection_expression_pushdown = nullptr;
	scan.get_bind_info = nullptr;
	return scan;
}

inline void StopReadAhead(MultiFileGlobalState &state) {
	state.read_ahead.reset();
}

template <auto TABLE> void SetScannedTable(TableFunction &scan) {
	scan.get_table_entry = [](optional_ptr<const FunctionData> data) { return TABLE(*data); };
}

template <auto DESCRIBE> void SetProfile(TableFunction &scan) {
	scan.get_metrics = [](TableFunctionGetMetricsInput &input) {
		auto [title, text] = DESCRIBE(*input.bind_data, *input.global_state);
		input.operator_metrics.AddExtraInfo(title, text);
		if (input.local_state) {
			input.operator_metrics.rows_scanned = input.local_state->Cast<MultiFileLocalState>().rows_scanned;
		}
	};
}

} // namespace hoglake::compat
