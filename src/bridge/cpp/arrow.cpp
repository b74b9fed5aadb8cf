#include "arrow.hpp"

#include "duckdb/common/arrow/arrow_converter.hpp"
#include "duckdb/function/table/arrow.hpp"
#include "duckdb/function/table/arrow/arrow_duck_schema.hpp"

namespace hoglake {
namespace {

template <class T> uint8_t *BytesOf(T &value) {
	return reinterpret_cast<uint8_t *>(&value);
}

void CastColumns(DataChunk &source, DataChunk &target, idx_t count) {
	for (idx_t i = 0; i < target.ColumnCount(); i++) {
		if (source.data[i].GetType() == target.data[i].GetType()) {
			target.data[i].Reference(source.data[i]);
		} else {
			VectorOperations::DefaultCast(source.data[i], target.data[i], count);
		}
	}
	compat::SetSize(target, count);
}

//! The type in which Rust takes values of `type`.
LogicalType CarriedType(const LogicalType &type) {
	switch (type.id()) {
	case LogicalTypeId::BOOLEAN:
	case LogicalTypeId::TIMESTAMP:
	case LogicalTypeId::TIMESTAMP_TZ:
	case LogicalTypeId::INTERVAL:
	case LogicalTypeId::BLOB:
		return type.id();
	case LogicalTypeId::UBIGINT:
	case LogicalTypeId::HUGEINT:
		return LogicalType::HUGEINT;
	case LogicalTypeId::UHUGEINT:
		return LogicalType::VARCHAR;
	case LogicalTypeId::LIST:
		return LogicalType::LIST(CarriedType(ListType::GetChildType(type)));
	default:
		return type.IsIntegral() ? LogicalType::BIGINT : type.IsFloating() ? LogicalType::DOUBLE : LogicalType::VARCHAR;
	}
}

//! Arrow counts nanoseconds, which would overflow after 292 years.
void CarryIntoDays(Vector &column, idx_t count) {
	for (idx_t row = 0; column.GetType().id() == LogicalTypeId::INTERVAL && row < count; row++) {
		if (auto value = column.GetValue(row); !value.IsNull()) {
			auto time = IntervalValue::Get(value);
			auto days = MinValue<int64_t>(time.days + time.micros / Interval::MICROS_PER_DAY, INT32_MAX);
			column.SetValue(row, Value::INTERVAL(time.months, static_cast<int32_t>(MaxValue<int64_t>(days, INT32_MIN)),
			                                     time.micros % Interval::MICROS_PER_DAY));
		}
	}
}

} // namespace

shared_ptr<ArrowArrayWrapper> ReadRows(ClientContext &context, const rs::ResultRows &rows, idx_t start,
                                       DataChunk &output) {
	auto count = MinValue<idx_t>(rows.count() - start, STANDARD_VECTOR_SIZE);
	if (count == 0) {
		return nullptr;
	}
	ArrowSchemaWrapper schema;
	ArrowScanLocalState scan(make_uniq<ArrowArrayWrapper>(), context);
	rows.export_batch(start, count, BytesOf(schema.arrow_schema), BytesOf(scan.chunk->arrow_array));
	ArrowTableSchema columns;
	ArrowTableFunction::PopulateArrowTableSchema(context, columns, schema.arrow_schema);
	if (columns.GetTypes().size() < output.ColumnCount()) {
		throw IOException("A hoglake function returned fewer columns than it declares; please report it");
	}
	DataChunk chunk;
	chunk.Initialize(context, columns.GetTypes());
	compat::SetSize(chunk, count);
	ArrowTableFunction::ArrowToDuckDB(scan, columns.GetColumns(), chunk);
	CastColumns(chunk, output, count);
	return scan.chunk;
}

void AppendRows(ClientContext &context, QueryResult &result, rs::ResultRows &rows) {
	vector<LogicalType> types;
	for (auto &type : compat::TypesOf(result)) {
		types.push_back(CarriedType(type));
	}
	// Not the session's own properties, as users can change how Arrow holds each type.
	ClientProperties properties;
	properties.arrow_offset_size = ArrowOffsetSize::LARGE;
	properties.client_context = &context;
	ArrowSchemaWrapper schema;
	ArrowConverter::ToArrowSchema(&schema.arrow_schema, types, vector<string>(types.size()), properties);
	while (auto chunk = result.Fetch()) {
		DataChunk carried;
		carried.Initialize(Allocator::DefaultAllocator(), types);
		CastColumns(*chunk, carried, chunk->size());
		for (auto &column : carried.data) {
			CarryIntoDays(column, chunk->size());
		}
		ArrowArrayWrapper array;
		ArrowConverter::ToArrowArray(carried, &array.arrow_array, properties, {});
		rows.import_batch(BytesOf(schema.arrow_schema), BytesOf(array.arrow_array));
	}
}

} // namespace hoglake
