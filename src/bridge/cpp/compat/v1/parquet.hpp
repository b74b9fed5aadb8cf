// The Parquet reader of one file of a scan, in DuckDB 1.5.
//
// `PARQUET` is always ParquetReader. It is a parameter because only one file of the bridge can include that header.
#pragma once

#include "duckdb/common/multi_file/base_file_reader.hpp"

namespace hoglake::compat {

//! The Parquet reader behind `reader`, if it would cut zoned nanoseconds down to microseconds.
template <class PARQUET> optional_ptr<PARQUET> ReaderThatCutsNanos(BaseFileReader &reader) {
	return static_cast<PARQUET &>(reader);
}

//! A pointer to an open handle of the file that `reader` reads.
template <class PARQUET> auto HandleOf(ClientContext &, BaseFileReader &reader) {
	return &static_cast<PARQUET &>(reader).GetHandle();
}

//! Calls `ADJUST` on the Parquet reader behind `reader`, at the latest just before it reads rows.
template <class PARQUET, void ADJUST(PARQUET &)> void AdjustReader(BaseFileReader &reader) {
	ADJUST(static_cast<PARQUET &>(reader));
}

} // namespace hoglake::compat
