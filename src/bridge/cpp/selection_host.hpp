// What Rust may ask of DuckDB's binder to compare queries with views.
#pragma once

#include "host.hpp"

namespace hoglake::rs {

struct Selection;

Selection bind_selection(const Pinned &connection, rust::Str sql);

} // namespace hoglake::rs
