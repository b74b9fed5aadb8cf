// Table, aggregate and copy functions, in DuckDB 2.0.
#pragma once

#include "duckdb/function/aggregate_function.hpp"
#include "duckdb/function/copy_function.hpp"
#include "duckdb/parser/parsed_data/create_function_info.hpp"

namespace hoglake::compat {

inline const string &NameOf(const BoundTableFunction &function) {
	return ToText(function.GetName());
}

inline void NameParameters(SimpleFunction &function, const vector<string> &names) {
	for (idx_t i = 0; i < names.size(); i++) {
		function.GetSignature().GetParameter(i).SetName(Identifier(names[i]));
	}
}

inline void SetOptions(TableFunction &function, FunctionDescription &description,
                       const child_list_t<LogicalType> &options) {
	TypedKwargs declared;
	for (auto &[name, type] : options) {
		declared.Add(name, type);
		description.parameter_names.push_back(ToText(name));
	}
	if (!options.empty()) {
		function.GetSignature().AddTypedKwargs("options", std::move(declared));
	}
}

template <class EDIT> void EditOverloads(ScalarFunctionSet &set, EDIT edit) {
	set.ApplyToFunctions(edit);
}

inline void ClearPointer(AggregateStateInput &, data_ptr_t *states, idx_t count) {
	for (idx_t i = 0; i < count; i++) {
		memset(states[i], 0, sizeof(void *));
	}
}

inline void Abandon(const CopyFunction &format, ClientContext &context, FunctionData &bind_data,
                    GlobalFunctionData &writer) noexcept {
	// In 2.0.0 the writer's destructor deadlocks with a write that is under way.
	if (string(HOGLAKE_DUCKDB_VERSION) == "v2.0.0") {
		try {
			format.copy_to_finalize(context, bind_data, writer);
		} catch (std::exception &) {
			// The statement has failed already.
		}
	}
}

inline idx_t BytesWritten(const CopyFunction &format, FunctionData &, GlobalFunctionData &writer) {
	return format.file_size_bytes(writer);
}

} // namespace hoglake::compat
