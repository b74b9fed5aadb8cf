// File systems and the file cache, in DuckDB 1.5.
#pragma once

#include "duckdb/storage/caching_file_system.hpp"

namespace hoglake::compat {

//! A file system whose handles wrap those of another. It forwards the calls that only some versions have.
class WrappingFileSystem : public FileSystem {
protected:
	virtual FileHandle &Inner(FileHandle &handle) = 0;
};

//! Reads through DuckDB's file cache.
inline void ReadCached(CachingFileHandle &file, data_ptr_t into, idx_t size, idx_t offset) {
	data_ptr_t cached;
	auto pin = file.Read(cached, size, offset);
	memcpy(into, cached, size);
}

inline void ReadUncached(CachingFileHandle &file, data_ptr_t into, idx_t size, idx_t offset) {
	file.GetFileHandle().Read(into, size, offset);
}

} // namespace hoglake::compat
