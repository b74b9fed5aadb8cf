// Table, aggregate and copy functions, in DuckDB 1.5.
#pragma once

#include "duckdb/function/copy_function.hpp"
#include "duckdb/parser/parsed_data/create_function_info.hpp"

namespace hoglake::compat {

inline const string &NameOf(const BoundTableFunction &function) {
	return function.name;
}

//! 2.0 lists the names in a function's signature, and not those in its description.
inline void NameParameters(SimpleFunction &, const vector<string> &) {}

//! Declares named parameters, and adds their names to the function's description.
inline void SetOptions(TableFunction &function, FunctionDescription &description,
                       const child_list_t<LogicalType> &options) {
	function.named_parameters.insert(options.begin(), options.end());
	for (auto &option : function.named_parameters) {
		description.parameter_names.push_back(option.first);
	}
}

template <class EDIT> void EditOverloads(ScalarFunctionSet &set, EDIT edit) {
	std::for_each(set.functions.begin(), set.functions.end(), edit);
}

//! Starts an aggregate whose state is one pointer.
inline void ClearPointer(const AggregateFunction &, data_ptr_t state) {
	memset(state, 0, sizeof(void *));
}

//! Makes it safe to destroy a writer whose file is unfinished.
inline void Abandon(const CopyFunction &, ClientContext &, FunctionData &, GlobalFunctionData &) noexcept {}

//! The writer tells its size only by saying whether it is above a limit.
inline idx_t BytesWritten(const CopyFunction &format, FunctionData &bind_data, GlobalFunctionData &writer) {
	idx_t size = 0;
	for (idx_t bit = idx_t(1) << 48; bit; bit >>= 1) {
		if (format.rotate_next_file(writer, bind_data, size + bit - 1)) {
			size += bit;
		}
	}
	return size;
}

} // namespace hoglake::compat
