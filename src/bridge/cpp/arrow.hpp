// Rows, to and from Rust as Arrow record batches.
#pragma once

#include "bridge.hpp"

#include "duckdb/common/arrow/arrow_wrapper.hpp"

namespace hoglake {

//! Fills `output` with the rows from `start` on, cast to its types. Its strings may point into the returned array.
shared_ptr<ArrowArrayWrapper> ReadRows(ClientContext &context, const rs::ResultRows &rows, idx_t start,
                                       DataChunk &output);
//! Appends all of `result`. A type that Rust has no value for comes as its text.
void AppendRows(ClientContext &context, QueryResult &result, rs::ResultRows &rows);

} // namespace hoglake
