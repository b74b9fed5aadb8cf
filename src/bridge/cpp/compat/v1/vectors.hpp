// Vectors and values, in DuckDB 1.5.
#pragma once

#include "duckdb/common/types/data_chunk.hpp"

namespace hoglake::compat {

//! In 2.0 a vector knows its size, and whoever fills one must set it.
inline void SetSize(Vector &, idx_t) {}

inline void SetSize(DataChunk &chunk, idx_t count) {
	chunk.SetCardinality(count);
}

inline void SetConstant(Vector &target, const Value &value, idx_t) {
	target.Reference(value);
}

//! Another vector on the same data.
inline Vector Share(Vector &source) {
	return Vector(source);
}

template <class T> T *MutableData(Vector &flat) {
	return FlatVector::GetData<T>(flat);
}

inline Vector &Field(Vector &record, idx_t index) {
	return *StructVector::GetEntries(record)[index];
}

//! Memory for long strings, which lasts as long as the data of `strings`.
inline char *AllocateStrings(Vector &strings, idx_t size) {
	auto buffer = make_buffer<VectorBuffer>(size);
	StringVector::AddBuffer(strings, buffer);
	return char_ptr_cast(buffer->GetData());
}

//! Whether it is TIMESTAMPTZ_NS, as which 2.0 reads some Parquet columns.
inline bool IsZonedNanos(const LogicalType &) {
	return false;
}

inline std::optional<Value> TryCast(const Value &value, const LogicalType &type) {
	Value result;
	string cause;
	return value.DefaultTryCastAs(type, result, &cause) ? std::optional(result) : std::nullopt;
}

} // namespace hoglake::compat
