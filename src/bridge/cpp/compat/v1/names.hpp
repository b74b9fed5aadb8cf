// Names of objects and of types, in DuckDB 1.5.
#pragma once

#include "duckdb/function/aggregate_function.hpp"
#include "duckdb/function/table_function.hpp"

namespace hoglake {

//! In 2.0 it compares without case, and an error's `%s` puts it in quotes.
using Identifier = string;
template <class T> using identifier_map_t = case_insensitive_map_t<T>;
using named_argument_map_t = named_parameter_map_t;
using ProjectionIndex = idx_t;
using BoundTableFunction = TableFunction;
using AggregateFinalizeInputData = AggregateInputData;

inline const string &ToText(const Identifier &name) {
	return name;
}

} // namespace hoglake
