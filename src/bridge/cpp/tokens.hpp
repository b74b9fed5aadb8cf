// DuckDB's tokenizer, for Rust.
#pragma once

#include "rust/cxx.h"

namespace hoglake::rs {

struct TokenStart;

rust::Vec<TokenStart> token_starts(rust::Str sql);

} // namespace hoglake::rs
