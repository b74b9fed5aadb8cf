// The hog_kll functions. An aggregate's state is one pointer, which only Rust follows.
#include "functions.hpp"
#include "hoglake/src/bridge/sketches/ffi.rs.h"

#include "duckdb/parser/parsed_data/create_aggregate_function_info.hpp"
#include "duckdb/parser/parsed_data/create_scalar_function_info.hpp"

namespace hoglake {
namespace {

//! Reads a vector of any encoding.
template <class T> struct SketchInput {
	SketchInput(Vector &vector, idx_t count) {
		vector.ToUnifiedFormat(count, format);
	}
	//! Null for NULL.
	const T *operator[](idx_t row) const {
		auto index = format.sel->get_index(row);
		return format.validity.RowIsValid(index) ? reinterpret_cast<const T *>(format.data) + index : nullptr;
	}
	UnifiedVectorFormat format;
};

vector<size_t> SketchSlots(Vector &states, idx_t count) {
	SketchInput<size_t> addresses(states, count);
	vector<size_t> slots(count);
	for (idx_t row = 0; row < count; row++) {
		slots[row] = *addresses[row];
	}
	return slots;
}

rust::Slice<const uint8_t> SketchBytes(const string_t &blob) {
	return {const_data_ptr_cast(blob.GetData()), blob.GetSize()};
}

void AddSamples(Vector inputs[], AggregateInputData &, idx_t, Vector &states, idx_t count) {
	SketchInput<size_t> slots(states, count);
	SketchInput<double> values(inputs[0], count);
	SketchInput<int64_t> sizes(inputs[1], count);
	std::vector<rs::Sample> samples;
	samples.reserve(count);
	for (idx_t row = 0; row < count; row++) {
		if (auto value = values[row]; value && sizes[row]) {
			samples.push_back({*slots[row], *value, *sizes[row]});
		}
	}
	rs::kll_add(ToSlice(samples));
}

void AddSketches(Vector inputs[], AggregateInputData &, idx_t, Vector &states, idx_t count) {
	SketchInput<size_t> slots(states, count);
	SketchInput<string_t> sketches(inputs[0], count);
	for (idx_t row = 0; row < count; row++) {
		if (auto sketch = sketches[row]) {
			rs::kll_add_sketch(*slots[row], SketchBytes(*sketch));
		}
	}
}

void FinalizeSketches(Vector &states, AggregateFinalizeInputData &, Vector &result, idx_t count, idx_t offset) {
	auto slots = SketchSlots(states, count);
	for (idx_t row = 0; row < count; row++) {
		auto bytes = rs::kll_serialize(slots[row]);
		if (bytes.empty()) {
			FlatVector::SetNull(result, offset + row, true);
		} else {
			compat::MutableData<string_t>(result)[offset + row] =
			    StringVector::AddStringOrBlob(result, const_char_ptr_cast(bytes.data()), bytes.size());
		}
	}
	if (states.GetVectorType() == VectorType::CONSTANT_VECTOR) {
		result.SetVectorType(VectorType::CONSTANT_VECTOR);
	}
}

AggregateFunction SketchAggregate(const Identifier &name, const vector<LogicalType> &arguments,
                                  aggregate_update_t update) {
	AggregateFunction function(
	    name, arguments, LogicalType::BLOB, [](auto &) -> idx_t { return sizeof(void *); }, compat::ClearPointer,
	    update,
	    [](Vector &sources, Vector &targets, AggregateInputData &, idx_t count) {
		    rs::kll_combine(ToSlice(SketchSlots(sources, count)), ToSlice(SketchSlots(targets, count)));
	    },
	    FinalizeSketches, FunctionNullHandling::DEFAULT_NULL_HANDLING);
	function.SetStateDestructorCallback(
	    [](Vector &states, AggregateInputData &, idx_t count) { rs::kll_free(ToSlice(SketchSlots(states, count))); });
	function.SetFallible();
	return function;
}

void SketchQuantile(DataChunk &arguments, ExpressionState &, Vector &result) {
	SketchInput<string_t> sketches(arguments.data[0], arguments.size());
	SketchInput<double> ranks(arguments.data[1], arguments.size());
	auto values = compat::MutableData<double>(result);
	for (idx_t row = 0; row < arguments.size(); row++) {
		values[row] = sketches[row] && ranks[row] ? rs::kll_quantile(SketchBytes(*sketches[row]), *ranks[row]) : NAN;
		FlatVector::SetNull(result, row, std::isnan(values[row]));
	}
	compat::SetSize(result, arguments.size());
}

template <class INFO, class FUNCTION>
void RegisterDescribed(ExtensionLoader &loader, FUNCTION function, vector<string> parameters, const char *text,
                       const char *example) {
	compat::NameParameters(function, parameters);
	FunctionDescription description;
	description.parameter_names = std::move(parameters);
	description.description = text;
	description.examples = {example};
	INFO info(std::move(function));
	info.descriptions = {std::move(description)};
	loader.RegisterFunction(std::move(info));
}

} // namespace

void RegisterSketches(ExtensionLoader &loader) {
	RegisterDescribed<CreateAggregateFunctionInfo>(
	    loader, SketchAggregate("hog_kll", {LogicalType::DOUBLE, LogicalType::BIGINT}, AddSamples), {"x", "k"},
	    "A KLL quantile sketch of the values, in the DataSketches format. A larger k is more exact.",
	    "hog_kll(ms, 200)");
	RegisterDescribed<CreateAggregateFunctionInfo>(
	    loader, SketchAggregate("hog_kll_merge", {LogicalType::BLOB}, AddSketches), {"sketch"},
	    "One KLL sketch of all the values that the given sketches have seen.", "hog_kll_merge(sketch)");
	ScalarFunction quantile("hog_kll_quantile", {LogicalType::BLOB, LogicalType::DOUBLE}, LogicalType::DOUBLE,
	                        SketchQuantile);
	quantile.SetFallible();
	RegisterDescribed<CreateScalarFunctionInfo>(loader, quantile, {"sketch", "q"},
	                                            "The value at rank q, from 0 to 1, of a KLL sketch.",
	                                            "hog_kll_quantile(sketch, 0.99)");
}

} // namespace hoglake
