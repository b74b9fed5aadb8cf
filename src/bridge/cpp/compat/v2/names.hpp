// Names of objects and of types, in DuckDB 2.0.
#pragma once

#include "duckdb/common/identifier.hpp"

namespace hoglake {

inline const string &ToText(const Identifier &name) {
	return name.GetIdentifierName();
}

} // namespace hoglake
