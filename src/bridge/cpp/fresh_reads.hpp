// Edits of a bound plan: real-time views get their pending changes, and aggregations are answered from views.
#pragma once

#include "bridge.hpp"

namespace hoglake {

void RegisterFreshReads(DBConfig &config);

} // namespace hoglake
