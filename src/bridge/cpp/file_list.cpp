#include "file_list.hpp"

#include "duckdb/planner/expression/bound_columnref_expression.hpp"
#include "duckdb/planner/expression/bound_reference_expression.hpp"
#include "duckdb/planner/expression_iterator.hpp"
#include "duckdb/planner/filter/conjunction_filter.hpp"
#include "duckdb/planner/filter/optional_filter.hpp"

namespace hoglake {

static constexpr const char *PLANNED_INDEX = "hoglake_planned_index";

static bool Tightens(const TableFilter &filter) {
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

LakeFileList::LakeFileList(shared_ptr<ScanSource> source, Filters filters)
    : source(std::move(source)), filters(std::move(filters)) {}

unique_ptr<MultiFileList> LakeFileList::ComplexFilterPushdown(ClientContext &, const MultiFileOptions &,
                                                              MultiFilePushdownInfo &info,
                                                              vector<unique_ptr<Expression>> &pushed) const {
	auto all = filters;
	for (auto &filter : pushed) {
		auto copy = filter->Copy();
		ExpressionIterator::VisitExpressionMutable<BoundColumnRefExpression>(
		    copy, [&](BoundColumnRefExpression &column, unique_ptr<Expression> &slot) {
			    auto ours = column.binding.table_index == info.table_index && column.depth == 0;
			    auto id = ours ? info.column_ids[column.binding.column_index] : COLUMN_IDENTIFIER_EMPTY;
			    slot = make_uniq<BoundReferenceExpression>(column.return_type, id);
		    });
		all.push_back(std::move(copy));
	}
	return pushed.empty() ? nullptr : make_uniq<LakeFileList>(source, std::move(all));
}

unique_ptr<MultiFileList> LakeFileList::DynamicFilterPushdown(ClientContext &, const MultiFileOptions &,
                                                              const vector<string> &, const vector<LogicalType> &types,
                                                              const vector<column_t> &column_ids,
                                                              TableFilterSet &pushed) const {
	auto result = make_uniq<LakeFileList>(source, filters);
	for (auto &[index, filter] : pushed.filters) {
		auto id = column_ids[index];
		if (IsVirtualColumn(id)) {
			continue;
		}
		auto column = make_uniq<BoundReferenceExpression>(types[id], id);
		result->filters.push_back(filter->ToExpression(*column));
		if (Tightens(*filter)) {
			result->tightening.emplace_back(std::move(column), filter->Copy());
		}
	}
	return std::move(result);
}

rs::Condition LakeFileList::Condition() const {
	rs::Condition all {};
	all.test = rs::Test::And;
	for (auto &filter : filters) {
		all.parts.push_back(ToCondition(*filter, *source->shape));
	}
	return all;
}

const rs::FileList &LakeFileList::Planned() const {
	lock_guard<mutex> guard(planning);
	if (!planned) {
		planned = source->rows->plan(Condition());
	}
	return **planned;
}

OpenFileInfo LakeFileList::GetFile(idx_t index) const {
	auto &files = Planned();
	lock_guard<mutex> guard(lock);
	for (; chosen.size() <= index && tried < files.count(); tried++) {
		if (std::all_of(tightening.begin(), tightening.end(), [&](auto &filter) {
			    return files.may_match(tried, ToCondition(*filter.second->ToExpression(*filter.first), *source->shape));
		    })) {
			chosen.push_back(tried);
		}
	}
	return index < chosen.size() ? Describe(chosen[index]) : OpenFileInfo();
}

OpenFileInfo LakeFileList::Describe(idx_t planned_index) const {
	auto file = Planned().entry(planned_index);
	OpenFileInfo result(ToText(file.path));
	result.extended_info = make_shared_ptr<ExtendedOpenFileInfo>();
	auto &options = result.extended_info->options;
	options[PLANNED_INDEX] = Value::UBIGINT(planned_index);
	if (file.footer_size) {
		options["footer_size"] = Value::UBIGINT(file.footer_size);
	}
	if (file.immutable) {
		// With all four, httpfs asks the server nothing before it reads.
		options["file_size"] = Value::UBIGINT(file.size);
		options["etag"] = Value("");
		options["last_modified"] = Value::TIMESTAMP(timestamp_t(0));
		options["validate_external_file_cache"] = Value::BOOLEAN(false);
	}
	return result;
}

idx_t LakeFileList::PlannedIndex(const OpenFileInfo &file) {
	return UBigIntValue::Get(file.extended_info->options.at(PLANNED_INDEX));
}

vector<OpenFileInfo> LakeFileList::GetAllFiles() const {
	vector<OpenFileInfo> files;
	for (idx_t i = 0; i < GetTotalFileCount(); i++) {
		files.push_back(Describe(i));
	}
	return files;
}

FileExpandResult LakeFileList::GetExpandResult() const {
	// For a single file the reader would use one thread, as it has not opened the file to count its row groups.
	return FileExpandResult::MULTIPLE_FILES;
}

idx_t LakeFileList::GetTotalFileCount() const {
	return Planned().count();
}

unique_ptr<NodeStatistics> LakeFileList::GetCardinality(ClientContext &) const {
	auto rows = filters.empty() ? source->rows->row_count() : Planned().row_count();
	return make_uniq<NodeStatistics>(rows, rows);
}

unique_ptr<MultiFileList> LakeFileList::Copy() const {
	return make_uniq<LakeFileList>(source, filters);
}

} // namespace hoglake
