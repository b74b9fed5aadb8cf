// Keeps DuckDB from pushing a filter below a LIMIT or a DISTINCT ON.
#pragma once

#include "bridge.hpp"

namespace hoglake {

void RegisterLimitFilterGuard(DBConfig &config);

} // namespace hoglake
