// Tells what users have defined from what DuckDB and its extensions bring.
#pragma once

#include "bridge.hpp"

namespace hoglake {

//! Whether SQL or a client's API made the entry, or replaced it or added an overload to it.
bool IsUserDefined(const CatalogEntry &entry);
//! The names of such functions and macros in all databases but `temp`: in lower case, sorted, each once.
rust::Vec<rust::String> UserFunctions(DatabaseInstance &database);

} // namespace hoglake
