// The Parquet reader of one file of a scan, in DuckDB 2.0.
//
// A scan's reader wraps the table function read_single_parquet_file, which keeps the Parquet reader to itself.
#pragma once

#include "duckdb/common/multi_file/table_function_multi_file.hpp"
#include "duckdb/storage/external_file_cache/caching_file_system.hpp"

namespace hoglake::compat {

template <class PARQUET> optional_ptr<PARQUET> ReaderThatCutsNanos(BaseFileReader &) {
	return nullptr;
}

template <class PARQUET> auto HandleOf(ClientContext &context, BaseFileReader &reader) {
	return CachingFileSystem::Get(context).OpenFile(context, reader.file, FileFlags::FILE_FLAGS_READ);
}

template <class PARQUET, void ADJUST(PARQUET &)> void AdjustReader(BaseFileReader &reader) {
	// No header declares that function's global state. In each supported version, the reader is its first member.
	struct State : GlobalTableFunctionState {
		shared_ptr<PARQUET> reader;
	};
	auto &function = static_cast<TableFunctionFileReader &>(reader).function;
	static const auto start = function.init_global;
	function.init_global = [](ClientContext &context, TableFunctionInitInput &input) {
		auto state = start(context, input);
		ADJUST(*static_cast<State &>(*state).reader);
		return state;
	};
}

} // namespace hoglake::compat
