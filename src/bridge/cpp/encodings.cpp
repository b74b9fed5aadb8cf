#include "encodings.hpp"

#include "duckdb/common/types/geometry.hpp"

namespace hoglake {

static constexpr idx_t ENCODED_SIZE = 16;

static bool IsWideDecimal(const LogicalType &type) {
	return type.id() == LogicalTypeId::DECIMAL && DecimalType::GetWidth(type) == 38 && DecimalType::GetScale(type) == 0;
}

static bool IsHuge(const LogicalType &type) {
	return type.InternalType() == PhysicalType::UINT128 || type.id() == LogicalTypeId::HUGEINT || IsWideDecimal(type);
}

static bool SharesBits(const LogicalType &from, const LogicalType &to) {
	auto are = [&](LogicalTypeId one, LogicalTypeId other) { return from.id() == one && to.id() == other; };
	return are(LogicalTypeId::TIME_NS, LogicalTypeId::BIGINT) || are(LogicalTypeId::BIGINT, LogicalTypeId::TIME_NS) ||
	       are(LogicalTypeId::GEOMETRY, LogicalTypeId::BLOB) || are(LogicalTypeId::GEOMETRY, LogicalTypeId::GEOMETRY) ||
	       (from.id() == LogicalTypeId::HUGEINT && IsWideDecimal(to)) ||
	       (to.id() == LogicalTypeId::HUGEINT && IsWideDecimal(from));
}

//! The two halves of a 128-bit integer change places and byte order. An interval stays as it is in memory.
static void Transcribe(const_data_ptr_t source, data_ptr_t target, bool is_integer) {
	if (is_integer) {
		std::reverse_copy(source, source + ENCODED_SIZE, target);
	} else {
		memcpy(target, source, ENCODED_SIZE);
	}
}

template <class T> static void ToBytes(Vector &source, Vector &result, idx_t count) {
	static_assert(sizeof(T) == ENCODED_SIZE);
	UnaryExecutor::Execute<T, string_t>(source, result, count, [&](T value) {
		char bytes[ENCODED_SIZE];
		Transcribe(const_data_ptr_cast(&value), data_ptr_cast(bytes), !std::is_same_v<T, interval_t>);
		return StringVector::AddStringOrBlob(result, bytes, ENCODED_SIZE);
	});
}

template <class T> static void FromBytes(Vector &source, Vector &result, idx_t count) {
	UnaryExecutor::Execute<string_t, T>(source, result, count, [&](string_t bytes) {
		if (bytes.GetSize() != ENCODED_SIZE) {
			throw ConversionException("a value has %llu bytes, not 16", static_cast<idx_t>(bytes.GetSize()));
		}
		T value;
		Transcribe(const_data_ptr_cast(bytes.GetData()), data_ptr_cast(&value), !std::is_same_v<T, interval_t>);
		return value;
	});
}

template <class T> static void CopyBits(Vector &source, Vector &result, idx_t count) {
	UnaryExecutor::Execute<T, T>(source, result, count, [](T value) { return value; });
}

bool Recode(Vector &source, Vector &result, idx_t count) {
	auto &from = source.GetType(), &to = result.GetType();
	auto is_unsigned = from.id() == LogicalTypeId::UHUGEINT || to.id() == LogicalTypeId::UHUGEINT;
	if (SharesBits(from, to)) {
		if (from.id() == LogicalTypeId::GEOMETRY) {
			CopyBits<string_t>(source, result, count);
			StringVector::AddHeapReference(result, source);
		} else {
			IsHuge(from) ? CopyBits<hugeint_t>(source, result, count) : CopyBits<int64_t>(source, result, count);
		}
	} else if (to.id() == LogicalTypeId::BLOB && IsHuge(from)) {
		is_unsigned ? ToBytes<uhugeint_t>(source, result, count) : ToBytes<hugeint_t>(source, result, count);
	} else if (from.id() == LogicalTypeId::BLOB && IsHuge(to)) {
		is_unsigned ? FromBytes<uhugeint_t>(source, result, count) : FromBytes<hugeint_t>(source, result, count);
	} else if (to.id() == LogicalTypeId::BLOB && from.id() == LogicalTypeId::INTERVAL) {
		ToBytes<interval_t>(source, result, count);
	} else if (from.id() == LogicalTypeId::BLOB && to.id() == LogicalTypeId::INTERVAL) {
		FromBytes<interval_t>(source, result, count);
	} else if (from.id() == LogicalTypeId::BLOB && to.id() == LogicalTypeId::GEOMETRY) {
		Geometry::FromBinary(source, result, count, true);
	} else {
		return false;
	}
	return true;
}

static bool HasHugeInt(const rs::Column &column) {
	return column.shown.id == "HUGEINT" || std::any_of(column.children.begin(), column.children.end(), HasHugeInt);
}

static bool HasWideIntegers(Vector &values, idx_t count, const rs::Column &column) {
	if (!HasHugeInt(column)) {
		return false;
	}
	values.Flatten(count);
	if (column.children.empty()) {
		auto &limit = Hugeint::POWERS_OF_TEN[38];
		auto data = FlatVector::GetData<hugeint_t>(values);
		auto &validity = FlatVector::Validity(values);
		for (idx_t row = 0; row < count; row++) {
			// Most values are far too small to need a comparison of all their bits.
			auto is_large = data[row].upper >= limit.upper || data[row].upper <= -limit.upper;
			if (is_large && validity.RowIsValid(row) && (data[row] >= limit || data[row] <= -limit)) {
				return true;
			}
		}
		return false;
	}
	auto is_list = values.GetType().InternalType() == PhysicalType::LIST;
	auto &members = is_list ? ListVector::GetEntry(values) : values;
	auto size = is_list ? ListVector::GetListSize(values) : count;
	if (values.GetType().id() == LogicalTypeId::LIST) {
		return HasWideIntegers(members, size, column.children[0]);
	}
	members.Flatten(size);
	for (idx_t i = 0; i < column.children.size(); i++) {
		if (HasWideIntegers(compat::Field(members, i), size, column.children[i])) {
			return true;
		}
	}
	return false;
}

bool HasWideIntegers(const ColumnDataCollection &rows, const rust::Vec<rs::Column> &columns) {
	for (column_t i = 0; i < columns.size(); i++) {
		if (!HasHugeInt(columns[i])) {
			continue;
		}
		for (auto &chunk : rows.Chunks({i})) {
			if (HasWideIntegers(chunk.data[0], chunk.size(), columns[i])) {
				return true;
			}
		}
	}
	return false;
}

void StoreIntegersAsBytes(rust::Vec<rs::Column> &columns) {
	for (auto &column : columns) {
		column.stored.id = column.shown.id == "HUGEINT" ? "BLOB" : column.stored.id;
		StoreIntegersAsBytes(column.children);
	}
}

} // namespace hoglake
