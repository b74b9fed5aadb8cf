// What it takes to read a file that another program wrote, and may write again.
#pragma once

#include "bridge.hpp"

#include "duckdb/common/multi_file/base_file_reader.hpp"

namespace hoglake {

//! Fails if the added file that `reader` has opened was overwritten. If the scan is `filtered`, returns the positions
//! of the columns by whose bounds no row group may be skipped.
rust::Vec<size_t> InspectAddedFile(ClientContext &context, BaseFileReader &reader, const rs::FileList &files,
                                   idx_t file_index, bool filtered);

//! Has the reader give the column at `position` as the file stores it, where it would otherwise drop digits that
//! `wanted` can hold, or turn bytes into a geometry.
void ReadAsStored(BaseFileReader &reader, idx_t position, const LogicalType &wanted);

} // namespace hoglake
