// How the columns of one Parquet file become those of its table.
//
// DuckDB's own mapping would round a filter's constant to the file's type, and cast times in the connection's zone.
#include "added_files.hpp"
#include "conversion.hpp"
#include "scan.hpp"

#include "duckdb/common/type_visitor.hpp"
#include "duckdb/execution/expression_executor.hpp"
#include "duckdb/planner/expression/bound_constant_expression.hpp"
#include "duckdb/planner/expression/bound_reference_expression.hpp"
#include "duckdb/planner/expression_iterator.hpp"

namespace hoglake {
namespace {

using FileColumns = vector<MultiFileColumnDefinition>;

Value InitialDefault(const rs::Column &column, const LogicalType &type) {
	auto text = ToValue(column.initial_default);
	auto value = compat::TryCast(text, type);
	if (!value) {
		throw IOException("The catalog's value of column \"%s\" in older rows is damaged: '%s' is no %s",
		                  ToText(column.name), text.ToString(), type.ToString());
	}
	return *value;
}

//! Whether the reader could skip a row group that has rows passing `filter`. It allows for NaN only in top-level
//! columns, its Bloom filters tell apart zeros and NaNs that SQL holds equal, and it forgets that NULL is distinct.
bool MisleadsStatistics(const TableFilter &filter, const LogicalType &type) {
	auto is_floating = [](const LogicalType &member) { return member.IsFloating(); };
	auto misleads = type.IsNested() && TypeVisitor::Contains(type, is_floating);
	auto test = compat::ToTest(filter, BoundReferenceExpression(type, 0));
	ExpressionIterator::EnumerateExpression(test, [&](Expression &part) {
		misleads |= part.GetExpressionType() == ExpressionType::COMPARE_DISTINCT_FROM;
		if (part.GetExpressionClass() == ExpressionClass::BOUND_CONSTANT && compat::TypeOf(part).IsFloating()) {
			auto &value = compat::ValueOf(part.Cast<BoundConstantExpression>());
			misleads |= !value.IsNull() && (value.GetValue<double>() == 0 || Value::IsNan(value.GetValue<double>()));
		}
	});
	return misleads;
}

class ColumnMapping {
public:
	ColumnMapping(ClientContext &context, MultiFileReaderData &target, const rs::FileList &files, idx_t file_index,
	              bool filtered)
	    : context(context), target(target), reader(*target.reader), files(files), file_index(file_index),
	      file(files.entry(file_index)) {
		if (!file.immutable) {
			misleading = InspectAddedFile(reader, files, file_index, filtered);
		}
	}

	bool AddColumn(const rs::Column &column, const LogicalType &type, const ColumnIndex &wanted,
	               optional_ptr<const TableFilter> filter) {
		auto position = Find(reader.columns, column.id, Value());
		if (!position.IsValid()) {
			return AddConstant(InitialDefault(column, type), filter);
		}
		ReadAsStored(reader, position.GetIndex(), type);
		auto conversion = Convert(reader.columns[position.GetIndex()], column, type);
		// Unread struct fields can be skipped only where they are at the table's positions.
		auto whole = !conversion.IsIdentity() || type.id() != LogicalTypeId::STRUCT;
		Read(whole ? ColumnIndex(position.GetIndex()) : ColumnIndex(position.GetIndex(), wanted.GetChildIndexes()),
		     conversion, filter);
		return true;
	}

	bool AddVirtualColumn(column_t id, optional_ptr<const TableFilter> filter) {
		if (id == COLUMN_IDENTIFIER_ROW_ID || id == OWN_ROW_ID) {
			file.row_id_field ? ReadRowIds(filter) : ReadPositions(file.row_id_start, filter);
			return true;
		}
		switch (id) {
		case FILE_ROW_NUMBER:
		case OWN_POSITION:
			ReadPositions(0, filter);
			return true;
		case FILENAME:
			return AddConstant(Value(ToText(files.shown_path(file_index))), filter);
		case OWN_FILE:
			return AddConstant(Value::BIGINT(file.id), filter);
		case SNAPSHOT_ID:
		case OWN_SNAPSHOT_ID:
			return AddConstant(ToValue(file.snapshot).DefaultCastAs(LogicalType::BIGINT), filter);
		case OWN_CHANGE:
			return AddConstant(ToValue(file.change).DefaultCastAs(LogicalType::VARCHAR), filter);
		default:
			return AddConstant(Value(LogicalType::BOOLEAN), filter);
		}
	}

private:
	//! A column binds by its id, and only by name if it has none. The reader gives such a column its parent's id.
	optional_idx Find(const FileColumns &columns, int64_t field, const Value &parent_id) const {
		auto has_id = [&](const MultiFileColumnDefinition &column) {
			return !column.identifier.IsNull() && !Value::NotDistinctFrom(column.identifier, parent_id);
		};
		for (idx_t i = 0; i < columns.size(); i++) {
			if (!columns[i].identifier.IsNull() && columns[i].GetIdentifierFieldId() == field) {
				return i;
			}
		}
		if (std::all_of(columns.begin(), columns.end(), has_id)) {
			return optional_idx();
		}
		auto name = files.name_in_file(file_index, field);
		optional_idx found;
		for (idx_t i = 0; i < columns.size() && name.present; i++) {
			if (!has_id(columns[i]) && StringUtil::CIEquals(ToText(columns[i].name), ToText(name.text)) &&
			    (!found.IsValid() || ToText(columns[i].name) == ToText(name.text))) {
				found = i;
			}
		}
		return found;
	}

	Conversion Convert(const MultiFileColumnDefinition &local, const rs::Column &column,
	                   const LogicalType &type) const {
		Conversion result(local.type, type);
		auto container = type.id() == LogicalTypeId::ARRAY ? LogicalTypeId::LIST : type.id();
		if (column.children.empty() || local.type.id() != container || local.children.empty()) {
			return result;
		}
		auto &stored = container == LogicalTypeId::MAP ? local.children[0].children : local.children;
		auto members = Members(type);
		for (idx_t i = 0; i < members.size(); i++) {
			auto &member = column.children[i];
			auto &member_type = members[i].second;
			auto position = container == LogicalTypeId::STRUCT ? Find(stored, member.id, local.identifier) : i;
			if (position.IsValid() && position.GetIndex() < stored.size()) {
				result.members.push_back(Convert(stored[position.GetIndex()], member, member_type));
				result.members.back().position = position;
			} else {
				result.members.emplace_back(member_type, member_type);
				result.members.back().fallback = InitialDefault(member, member_type);
			}
		}
		return result;
	}

	bool AddConstant(Value value, optional_ptr<const TableFilter> filter) {
		target.expressions.push_back(make_uniq<BoundConstantExpression>(std::move(value)));
		if (!filter) {
			return true;
		}
		auto passes =
		    ExpressionExecutor::EvaluateScalar(context, *compat::ToTest(*filter, *target.expressions.back()), true);
		return !passes.IsNull() && passes.GetValue<bool>();
	}

	void ReadPositions(int64_t first, optional_ptr<const TableFilter> filter) {
		ColumnIndex position(reader.columns.size());
		// No column of a table has an empty name, so none can bind to this one.
		reader.columns.emplace_back("", LogicalType::BIGINT);
		reader.AddVirtualColumn(FILE_ROW_NUMBER);
		Conversion conversion(LogicalType::BIGINT, LogicalType::BIGINT);
		conversion.offset = first;
		Read(position, conversion, filter);
	}

	void ReadRowIds(optional_ptr<const TableFilter> filter) {
		auto position = Find(reader.columns, file.row_id_field, Value());
		if (!position.IsValid()) {
			throw IOException("The catalog says that \"%s\" holds row ids, but it has no such column. Restore the file",
			                  reader.GetFileName());
		}
		Read(ColumnIndex(position.GetIndex()), {reader.columns[position.GetIndex()].type, LogicalType::BIGINT}, filter);
	}

	//! The reader can read a column once only, so a repeated one shares the first one's slot.
	void Read(ColumnIndex column, const Conversion &conversion, optional_ptr<const TableFilter> filter) {
		auto position = column.GetPrimaryIndex();
		auto [entry, is_new] = slots.emplace(position, reader.column_ids.size());
		auto slot = entry->second;
		if (is_new) {
			reader.column_ids.emplace_back(position);
			reader.column_indexes.push_back(std::move(column));
		} else {
			reader.column_indexes[slot] = ColumnIndex(position);
		}
		// Converting inside the reader puts the conversion before the filter, and turns off row-group pruning.
		auto has_bad_bounds = std::find(misleading.begin(), misleading.end(), position) != misleading.end();
		if (!conversion.IsIdentity() || (filter && (has_bad_bounds || MisleadsStatistics(*filter, conversion.to)))) {
			auto subject =
			    StringUtil::Format("Cannot read column \"%s\" of \"%s\" as %s", ToText(reader.columns[position].name),
				                   reader.GetFileName(), conversion.to.ToString());
			compat::ConvertInReader(reader, slot, conversion.ToExpression(0, std::move(subject)));
		}
		if (filter) {
			if (!reader.filters) {
				reader.filters = make_uniq<TableFilterSet>();
			}
			compat::AddFilter(*reader.filters, slot, *filter);
		}
		target.expressions.push_back(make_uniq<BoundReferenceExpression>(conversion.to, slot));
	}

	ClientContext &context;
	MultiFileReaderData &target;
	BaseFileReader &reader;
	const rs::FileList &files;
	idx_t file_index;
	rs::FileEntry file;
	//! The positions of the columns whose bounds in the file may be wrong.
	rust::Vec<size_t> misleading;
	//! From a column's position in the file to its place among those being read.
	unordered_map<idx_t, idx_t> slots;
};

} // namespace

bool MapColumns(ClientContext &context, MultiFileReaderData &target, const TableShape &shape, const rs::FileList &files,
                idx_t file_index, const vector<ColumnIndex> &wanted, optional_ptr<TableFilterSet> filters) {
	ColumnMapping mapping(context, target, files, file_index, filters && compat::HasFilters(*filters));
	for (idx_t i = 0; i < wanted.size(); i++) {
		auto filter = filters ? compat::FilterOn(*filters, i) : nullptr;
		auto id = wanted[i].GetPrimaryIndex();
		auto may_match = IsVirtualColumn(id) ? mapping.AddVirtualColumn(id, filter)
		                                     : mapping.AddColumn(shape.columns[id], shape.types[id], wanted[i], filter);
		if (!may_match) {
			return false;
		}
	}
	return true;
}

} // namespace hoglake
