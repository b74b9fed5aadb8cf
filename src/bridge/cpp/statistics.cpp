// The statistics of a written file, from the text that DuckDB's writer reports.
#include "parquet_output.hpp"

#include "duckdb/common/types/blob.hpp"
#include "duckdb/parser/keyword_helper.hpp"

namespace hoglake {

template <class FLOAT> static int64_t CountNansOf(Vector &values, idx_t count) {
	auto data = FlatVector::GetData<FLOAT>(values);
	auto &validity = FlatVector::Validity(values);
	int64_t nans = 0;
	for (idx_t row = 0; row < count; row++) {
		nans += data[row] != data[row] && validity.RowIsValid(row);
	}
	return nans;
}

static void CountNans(Vector &values, idx_t count, const rs::Column &column, NanCounts &counts) {
	values.Flatten(count);
	if (values.GetType().id() == LogicalTypeId::FLOAT) {
		counts[column.id] += CountNansOf<float>(values, count);
	} else if (values.GetType().id() == LogicalTypeId::DOUBLE) {
		counts[column.id] += CountNansOf<double>(values, count);
	} else if (values.GetType().id() == LogicalTypeId::STRUCT) {
		for (idx_t i = 0; i < column.children.size(); i++) {
			CountNans(compat::Field(values, i), count, column.children[i], counts);
		}
	}
}

// The writer's own `has_nan` speaks only of a file's last row group.
void CountNans(const ColumnDataCollection &rows, const rust::Vec<rs::Column> &columns, NanCounts &counts) {
	for (column_t i = 0; i < columns.size(); i++) {
		if (rows.Types()[i].IsFloating() || rows.Types()[i].id() == LogicalTypeId::STRUCT) {
			for (auto &chunk : rows.Chunks({i})) {
				CountNans(chunk.data[0], chunk.size(), columns[i], counts);
			}
		}
	}
}

static rs::Datum ParseBound(const case_insensitive_map_t<Value> &reported, const string &key, const LogicalType &type) {
	auto entry = reported.find(key);
	if (entry == reported.end()) {
		return {};
	}
	auto bound = entry->second;
	if (type.id() == LogicalTypeId::BLOB) {
		auto &hex = StringValue::Get(bound);
		string bytes;
		for (idx_t i = 0; i + 1 < hex.size(); i += 2) {
			bytes += static_cast<char>(StringUtil::GetHexValue(hex[i]) << 4 | StringUtil::GetHexValue(hex[i + 1]));
		}
		return ToScalar(Value::BLOB_RAW(bytes));
	}
	return ToScalar(type.id() == LogicalTypeId::VARCHAR ? bound : compat::TryCast(bound, type).value_or(Value()));
}

static void AddLeaves(const CopyFunctionFileStatistics &statistics, const rs::Column &column, const string &parent,
                      const NanCounts &nans, rust::Vec<rs::WrittenColumn> &result) {
	auto path = parent + KeywordHelper::WriteQuoted(ToText(column.name_in_files), '"');
	for (auto &child : column.children) {
		AddLeaves(statistics, child, path + ".", nans, result);
	}
	// Only a leaf has a size.
	auto entry = statistics.column_statistics.find(path);
	if (entry == statistics.column_statistics.end() || !entry->second.count("null_count") ||
	    !entry->second.count("column_size_bytes")) {
		return;
	}
	auto &reported = entry->second;
	auto type = StoredType(column);
	auto nan_count = nans.find(column.id);
	result.push_back({column.id, reported.at("num_values").GetValue<int64_t>(),
	                  reported.at("null_count").GetValue<int64_t>(), nan_count == nans.end() ? -1 : nan_count->second,
	                  reported.at("column_size_bytes").GetValue<int64_t>(), ParseBound(reported, "min", type),
	                  ParseBound(reported, "max", type)});
}

rust::Vec<rs::WrittenColumn> ToWrittenColumns(const CopyFunctionFileStatistics &statistics,
                                              const rust::Vec<rs::Column> &columns, const NanCounts &nans) {
	rust::Vec<rs::WrittenColumn> result;
	for (auto &column : columns) {
		AddLeaves(statistics, column, "", nans, result);
	}
	return result;
}

} // namespace hoglake
