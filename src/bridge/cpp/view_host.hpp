// What Rust may ask of DuckDB's parser and binder. views/ffi.rs describes each function.
#pragma once

#include "host.hpp"

namespace hoglake::rs {

struct NamesInText;
struct ViewColumns;
struct ViewQuery;

NamesInText names_in_text(rust::Str sql);
rust::Vec<rust::String> locate_source(const Host &host, rust::Str lake, rust::Str schema,
                                      rust::Slice<const rust::String> parts);
ViewColumns bind_as_caller(const Host &host, rust::Str lake, const ViewQuery &query);
ViewColumns bind_joined(const Host &host, const Txn &txn, rust::Str lake, const ViewQuery &query);

} // namespace hoglake::rs
