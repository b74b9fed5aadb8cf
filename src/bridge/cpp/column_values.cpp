// Scalar columns, laid out for Rust to partition rows by or to hash.
#include "client.hpp"
#include "row_writer.hpp"
#include "scan.hpp"

#include "duckdb/parallel/thread_context.hpp"

namespace hoglake {

Vector &VectorAt(DataChunk &chunk, const rust::Vec<size_t> &path) {
	reference<Vector> current = chunk.data[path[0]];
	for (idx_t depth = 1; depth < path.size(); depth++) {
		current = compat::Field(current, path[depth]);
	}
	return current;
}

template <class TARGET, class SOURCE> static vector<TARGET> Widen(Vector &values, idx_t count) {
	auto data = FlatVector::GetData<SOURCE>(values);
	return vector<TARGET>(data, data + count);
}

static vector<int64_t> Integers(Vector &values, idx_t count) {
	switch (values.GetType().InternalType()) {
	case PhysicalType::BOOL:
	case PhysicalType::UINT8:
		return Widen<int64_t, uint8_t>(values, count);
	case PhysicalType::INT8:
		return Widen<int64_t, int8_t>(values, count);
	case PhysicalType::INT16:
		return Widen<int64_t, int16_t>(values, count);
	case PhysicalType::UINT16:
		return Widen<int64_t, uint16_t>(values, count);
	case PhysicalType::INT32:
		return Widen<int64_t, int32_t>(values, count);
	case PhysicalType::UINT32:
		return Widen<int64_t, uint32_t>(values, count);
	case PhysicalType::UINT64:
		return Widen<int64_t, uint64_t>(values, count);
	default:
		return Widen<int64_t, int64_t>(values, count);
	}
}

static void AddSource(rs::ColumnValues &input, Vector &values, idx_t count) {
	auto &type = values.GetType();
	if (type.id() == LogicalTypeId::TIMESTAMP_MS) {
		Vector micros(LogicalType::TIMESTAMP, count);
		VectorOperations::DefaultCast(values, micros, count);
		return AddSource(input, micros, count);
	}
	values.Flatten(count);
	auto flags = make_unsafe_uniq_array<bool>(count);
	for (idx_t row = 0; row < count; row++) {
		flags[row] = FlatVector::Validity(values).RowIsValid(row);
	}
	rust::Slice<const bool> valid(flags.get(), count);

	if (type.IsFloating()) {
		auto is_float = type.id() == LogicalTypeId::FLOAT;
		input.add_floats(
		    valid, ToSlice(is_float ? Widen<double, float>(values, count) : Widen<double, double>(values, count)));
	} else if (type.id() == LogicalTypeId::DECIMAL || type.id() == LogicalTypeId::UUID) {
		auto narrow = type.InternalType() == PhysicalType::INT128 ? vector<int64_t>() : Integers(values, count);
		vector<uint8_t> bytes(count * sizeof(hugeint_t));
		for (idx_t row = 0; row < count; row++) {
			auto value = narrow.empty() ? FlatVector::GetData<hugeint_t>(values)[row] : hugeint_t(narrow[row]);
			StoreWide(value, type, &bytes[row * sizeof(hugeint_t)]);
		}
		input.add_wide(valid, ToSlice(bytes));
	} else if (type.InternalType() == PhysicalType::VARCHAR) {
		vector<uint64_t> ends;
		vector<uint8_t> bytes;
		for (idx_t row = 0; row < count; row++) {
			auto text = valid[row] ? FlatVector::GetData<string_t>(values)[row] : string_t("");
			bytes.insert(bytes.end(), text.GetData(), text.GetData() + text.GetSize());
			ends.push_back(bytes.size());
		}
		input.add_bytes(valid, ToSlice(ends), ToSlice(bytes));
	} else {
		input.add_integers(valid, ToSlice(Integers(values, count)));
	}
}

void AssignPartitions(const rs::Modification &modification, const rs::Layout &layout, DataChunk &chunk,
                      Vector &numbers) {
	if (layout.partition_sources.empty()) {
		return compat::SetConstant(numbers, Value::UINTEGER(0), chunk.size());
	}
	auto input = rs::column_values();
	for (auto &source : layout.partition_sources) {
		AddSource(*input, VectorAt(chunk, source.path), chunk.size());
	}
	modification.assign_partitions(*input, {compat::MutableData<uint32_t>(numbers), chunk.size()});
	compat::SetSize(numbers, chunk.size());
}

namespace {

class ColumnCursor : public rs::ValueCursor {
public:
	ColumnCursor(DatabaseInstance &database, shared_ptr<ScanSource> source, vector<column_t> columns)
	    : connection(database), thread(*connection.context), context(*connection.context, thread, nullptr) {
		for (auto column : columns) {
			auto &described = source->shape->columns[column];
			conversions.push_back(Conversion::ByPosition(ShownType(described), StoredType(described)));
		}
		columns.insert(columns.end(), {OWN_FILE, OWN_POSITION});
		connection.BeginTransaction();
		reader = make_uniq<RowReader>(context, std::move(source), columns);
	}

	void next(rs::ColumnValues &values) override {
		auto &chunk = reader->Next();
		for (idx_t i = 0; i < chunk.ColumnCount() && chunk.size() > 0; i++) {
			if (i >= conversions.size() || conversions[i].IsIdentity()) {
				AddSource(values, chunk.data[i], chunk.size());
				continue;
			}
			Vector stored(conversions[i].to);
			conversions[i].Apply(chunk.data[i], stored, chunk.size());
			compat::SetSize(stored, chunk.size());
			AddSource(values, stored, chunk.size());
		}
	}

private:
	Connection connection;
	ThreadContext thread;
	ExecutionContext context;
	vector<Conversion> conversions;
	unique_ptr<RowReader> reader;
};

} // namespace

std::unique_ptr<rs::ValueCursor> Client::read_values(const rs::Source &rows, rust::Slice<const size_t> columns) const {
	return std::make_unique<ColumnCursor>(*OpenDatabase(database), make_shared_ptr<ScanSource>(rows.boxed()),
	                                      vector<column_t>(columns.begin(), columns.end()));
}

} // namespace hoglake
