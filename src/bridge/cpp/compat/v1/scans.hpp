// Table filters and the multi-file reader, in DuckDB 1.5.
#pragma once

#include "duckdb/common/multi_file/multi_file_function.hpp"
#include "duckdb/planner/filter/conjunction_filter.hpp"
#include "duckdb/planner/filter/constant_filter.hpp"
#include "duckdb/planner/filter/optional_filter.hpp"

namespace hoglake::compat {

inline bool HasFilters(const TableFilterSet &filters) {
	return !filters.filters.empty();
}

inline optional_ptr<const TableFilter> FilterOn(const TableFilterSet &filters, idx_t slot) {
	auto found = filters.filters.find(slot);
	return found == filters.filters.end() ? nullptr : found->second.get();
}

inline unique_ptr<TableFilter> CopyFilter(const TableFilter &filter) {
	return filter.Copy();
}

//! The Parquet reader looks a BLOB up in a Bloom filter by its escaped text, and so misses it. A range of one value
//! keeps the same rows and still skips row groups by their bounds, but is not looked up.
inline void AvoidBlobBloomFilters(unique_ptr<TableFilter> &filter) {
	if (filter->filter_type == TableFilterType::CONJUNCTION_AND ||
	    filter->filter_type == TableFilterType::CONJUNCTION_OR) {
		for (auto &child : static_cast<ConjunctionFilter &>(*filter).child_filters) {
			AvoidBlobBloomFilters(child);
		}
	}
	if (filter->filter_type != TableFilterType::CONSTANT_COMPARISON) {
		return;
	}
	auto &test = filter->Cast<ConstantFilter>();
	if (test.comparison_type == ExpressionType::COMPARE_EQUAL && test.constant.type().id() == LogicalTypeId::BLOB) {
		auto range = make_uniq<ConjunctionAndFilter>();
		for (auto bound : {ExpressionType::COMPARE_GREATERTHANOREQUALTO, ExpressionType::COMPARE_LESSTHANOREQUALTO}) {
			range->child_filters.push_back(make_uniq<ConstantFilter>(bound, test.constant));
		}
		filter = std::move(range);
	}
}

//! Gives a Parquet reader `filter` for the column that it reads in `slot`.
inline void AddFilter(TableFilterSet &filters, idx_t slot, const TableFilter &filter) {
	auto copy = filter.Copy();
	AvoidBlobBloomFilters(copy);
	filters.PushFilter(ColumnIndex(slot), std::move(copy));
}

//! A plain test of `column` that holds for every row that the query still needs.
inline unique_ptr<Expression> ToTest(const TableFilter &filter, const Expression &column) {
	return filter.ToExpression(column);
}

//! Whether the filter gets stricter while the scan runs.
inline bool Tightens(const TableFilter &filter) {
	switch (filter.filter_type) {
	case TableFilterType::DYNAMIC_FILTER:
		return true;
	case TableFilterType::OPTIONAL_FILTER:
		return Tightens(*filter.Cast<OptionalFilter>().child_filter);
	case TableFilterType::CONJUNCTION_AND:
	case TableFilterType::CONJUNCTION_OR: {
		auto &children = static_cast<const ConjunctionFilter &>(filter).child_filters;
		return std::any_of(children.begin(), children.end(), [](auto &child) { return Tightens(*child); });
	}
	default:
		return false;
	}
}

//! Has the reader apply `conversion` to the column that it reads in `slot`, before any filter.
inline void ConvertInReader(BaseFileReader &reader, idx_t slot, unique_ptr<Expression> conversion) {
	reader.expression_map[reader.column_indexes[slot].GetPrimaryIndex()] = std::move(conversion);
}

class FileList : public MultiFileList {
protected:
	//! The list for a scan that starts. A filter's slot is a position in `column_ids`.
	virtual unique_ptr<MultiFileList> WithFilters(const vector<column_t> &column_ids,
	                                              const TableFilterSet &pushed) const = 0;

private:
	unique_ptr<MultiFileList> DynamicFilterPushdown(ClientContext &, const MultiFileOptions &, const vector<string> &,
	                                                const vector<LogicalType> &, const vector<column_t> &column_ids,
	                                                TableFilterSet &pushed) const final {
		return WithFilters(column_ids, pushed);
	}
};

//! DuckDB's Parquet scan, without the shortcuts that take a file's columns for the table's.
inline TableFunction PlainScan(TableFunctionSet &parquet) {
	auto scan = parquet.GetFunctionByOffset(0);
	scan.statistics = nullptr;
	return scan;
}

//! 2.0 opens files long before it decodes them, and so before a filter can have tightened.
inline void StopReadAhead(MultiFileGlobalState &) {}

//! `TABLE` gives the table that a scan's bind data reads, if any.
template <auto TABLE> void SetScannedTable(TableFunction &scan) {
	scan.get_bind_info = [](const optional_ptr<FunctionData> data) {
		auto table = TABLE(*data);
		return table ? BindInfo(*table) : BindInfo(ScanType::EXTERNAL);
	};
}

//! `DESCRIBE` gives a title and a text for EXPLAIN ANALYZE, from a scan's bind data and global state.
template <auto DESCRIBE> void SetProfile(TableFunction &scan) {
	scan.dynamic_to_string = [](TableFunctionDynamicToStringInput &input) {
		auto [title, text] = DESCRIBE(*input.bind_data, *input.global_state);
		InsertionOrderPreservingMap<string> result;
		result[title] = text;
		return result;
	};
}

} // namespace hoglake::compat
