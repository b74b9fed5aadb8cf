#include "conversion.hpp"
#include "encodings.hpp"

#include "duckdb/execution/expression_executor_state.hpp"
#include "duckdb/planner/expression/bound_function_expression.hpp"
#include "duckdb/planner/expression/bound_reference_expression.hpp"

namespace hoglake {

Conversion Conversion::ByPosition(const LogicalType &from, const LogicalType &to) {
	Conversion result(from, to);
	auto sources = Members(from);
	auto targets = Members(to);
	for (idx_t i = 0; i < targets.size(); i++) {
		result.members.push_back(ByPosition(sources[i].second, targets[i].second));
		result.members.back().position = i;
	}
	return result;
}

bool Conversion::IsIdentity() const {
	for (idx_t i = 0; i < members.size(); i++) {
		if (members[i].position != optional_idx(i) || !members[i].IsIdentity()) {
			return false;
		}
	}
	return offset == 0 && from == to;
}

static bool IsTimeOfDay(const LogicalType &type) {
	auto id = type.id();
	return id == LogicalTypeId::TIME || id == LogicalTypeId::TIME_TZ || id == LogicalTypeId::TIME_NS;
}

//! DuckDB 1.5 casts each of them to TIME, but none to TIME_NS.
static void ApplyToTimeOfDay(Vector &source, Vector &result, idx_t count) {
	Vector times(LogicalType::TIME, count);
	VectorOperations::DefaultCast(source, times, count);
	if (result.GetType().id() != LogicalTypeId::TIME_NS) {
		return VectorOperations::DefaultCast(times, result, count);
	}
	UnaryExecutor::Execute<int64_t, int64_t>(times, result, count,
	                                         [](int64_t micros) { return micros * Interval::NANOS_PER_MICRO; });
}

void Conversion::Apply(Vector &source, Vector &result, idx_t count) const {
	if (IsIdentity()) {
		result.Reference(source);
	} else if (offset != 0) {
		UnaryExecutor::Execute<int64_t, int64_t>(source, result, count, [&](int64_t value) { return value + offset; });
	} else if (!members.empty()) {
		auto flat = compat::Share(source);
		flat.Flatten(count);
		to.InternalType() == PhysicalType::STRUCT ? ApplyToStruct(flat, result, count)
		                                          : ApplyToList(flat, result, count);
	} else if (LogicalType::TypeIsTimestamp(to)) {
		ApplyToTime(source, result, count);
	} else if (IsTimeOfDay(from) && IsTimeOfDay(to)) {
		ApplyToTimeOfDay(source, result, count);
	} else if (!Recode(source, result, count)) {
		VectorOperations::DefaultCast(source, result, count);
	}
	compat::SetSize(result, count);
}

void Conversion::ApplyToStruct(Vector &source, Vector &result, idx_t count) const {
	auto &validity = FlatVector::Validity(source);
	for (idx_t i = 0; i < members.size(); i++) {
		auto &target = compat::Field(result, i);
		if (members[i].position.IsValid()) {
			members[i].Apply(compat::Field(source, members[i].position.GetIndex()), target, count);
			target.Flatten(count);
			continue;
		}
		Vector fallback(members[i].to, nullptr);
		compat::SetConstant(fallback, members[i].fallback, count);
		VectorOperations::Copy(fallback, target, count, 0, 0);
		for (idx_t row = 0; row < count && !validity.AllValid(); row++) {
			if (!validity.RowIsValid(row)) {
				FlatVector::SetNull(target, row, true);
			}
		}
	}
	FlatVector::SetValidity(result, validity);
}

void Conversion::ApplyToList(Vector &source, Vector &result, idx_t count) const {
	// An array is converted as a list.
	if (source.GetType().id() == LogicalTypeId::ARRAY) {
		Vector list(LogicalType::LIST(members[0].from), count);
		VectorOperations::DefaultCast(source, list, count);
		list.Flatten(count);
		return ApplyToList(list, result, count);
	}
	if (result.GetType().id() == LogicalTypeId::ARRAY) {
		Vector list(LogicalType::LIST(members[0].to), count);
		ApplyToList(source, list, count);
		compat::SetSize(list, count);
		return VectorOperations::DefaultCast(list, result, count);
	}
	auto size = ListVector::GetListSize(source);
	ListVector::Reserve(result, size);
	auto elements = compat::Share(ListVector::GetEntry(source));
	elements.Flatten(size);
	if (to.id() == LogicalTypeId::MAP) {
		ApplyToStruct(elements, ListVector::GetEntry(result), size);
	} else {
		members[0].Apply(elements, ListVector::GetEntry(result), size);
		ListVector::GetEntry(result).Flatten(size);
	}
	ListVector::SetListSize(result, size);
	memcpy(ListVector::GetData(result), ListVector::GetData(source), count * sizeof(list_entry_t));
	FlatVector::SetValidity(result, FlatVector::Validity(source));
}

void Conversion::ApplyToTime(Vector &source, Vector &result, idx_t count) const {
	auto in_nanos =
	    compat::IsZonedNanos(from) || (to.id() == LogicalTypeId::TIMESTAMP_NS && from.id() == LogicalTypeId::VARCHAR);
	Vector instants(in_nanos ? LogicalType::TIMESTAMP_NS : LogicalType::TIMESTAMP, count);
	if (from.id() == LogicalTypeId::VARCHAR) {
		UnaryExecutor::Execute<string_t, int64_t>(source, instants, count, [&](string_t text) {
			return rs::parse_instant({const_data_ptr_cast(text.GetData()), text.GetSize()}, in_nanos);
		});
	} else if (from.IsIntegral()) {
		Vector micros(LogicalType::BIGINT, count);
		VectorOperations::DefaultCast(source, micros, count);
		instants.Reinterpret(micros);
	} else if (from.id() == LogicalTypeId::TIMESTAMP_TZ || in_nanos) {
		instants.Reinterpret(source);
	} else {
		VectorOperations::DefaultCast(source, instants, count);
	}
	VectorOperations::DefaultCast(instants, result, count);
}

namespace {

struct ConversionData : FunctionData {
	ConversionData(Conversion conversion, string subject)
	    : conversion(std::move(conversion)), subject(std::move(subject)) {}
	unique_ptr<FunctionData> Copy() const override {
		return make_uniq<ConversionData>(conversion, subject);
	}
	bool Equals(const FunctionData &other) const override {
		return this == &other;
	}

	Conversion conversion;
	string subject;
};

void RunConversion(DataChunk &input, ExpressionState &state, Vector &result) {
	auto &data = compat::BindDataOf(state.expr.Cast<BoundFunctionExpression>())->Cast<ConversionData>();
	try {
		data.conversion.Apply(input.data[0], result, input.size());
	} catch (std::exception &cause) {
		throw ConversionException("%s: %s", data.subject, ErrorData(cause).RawMessage());
	}
}

} // namespace

unique_ptr<Expression> Conversion::ToExpression(idx_t index, string subject) const {
	ScalarFunction function("hog_convert", {from}, to, RunConversion);
	function.SetNullHandling(FunctionNullHandling::SPECIAL_HANDLING);
	function.SetFallible();
	vector<unique_ptr<Expression>> arguments;
	arguments.push_back(make_uniq<BoundReferenceExpression>(from, index));
	return compat::MakeCall(function, std::move(arguments), make_uniq<ConversionData>(*this, std::move(subject)));
}

} // namespace hoglake
