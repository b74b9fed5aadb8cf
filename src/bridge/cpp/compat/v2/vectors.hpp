// Vectors and values, in DuckDB 2.0.
#pragma once

#include "duckdb/common/vector/flat_vector.hpp"
#include "duckdb/common/vector/list_vector.hpp"
#include "duckdb/common/vector/string_vector.hpp"
#include "duckdb/common/vector/struct_vector.hpp"

namespace hoglake::compat {

inline void SetSize(Vector &target, idx_t count) {
	FlatVector::SetSize(target, count);
}

inline void SetSize(DataChunk &chunk, idx_t count) {
	chunk.SetChildCardinality(count);
}

inline void SetConstant(Vector &target, const Value &value, idx_t count) {
	target.Reference(value, count_t(count));
}

inline Vector Share(Vector &source) {
	return Vector::Ref(source);
}

template <class T> T *MutableData(Vector &flat) {
	return FlatVector::GetDataMutable<T>(flat);
}

inline Vector &Field(Vector &record, idx_t index) {
	return StructVector::GetEntries(record)[index];
}

inline char *AllocateStrings(Vector &strings, idx_t size) {
	struct Buffer : AuxiliaryDataHolder {
		unsafe_unique_array<char> bytes;
	};
	auto buffer = make_uniq<Buffer>();
	buffer->bytes = make_unsafe_uniq_array_uninitialized<char>(size);
	auto bytes = buffer->bytes.get();
	StringVector::AddAuxiliaryData(strings, std::move(buffer));
	return bytes;
}

inline bool IsZonedNanos(const LogicalType &type) {
	return type.id() == LogicalTypeId::TIMESTAMP_TZ_NS;
}

inline std::optional<Value> TryCast(const Value &value, const LogicalType &type) {
	string cause;
	return value.DefaultTryCastAs(type, &cause);
}

} // namespace hoglake::compat
