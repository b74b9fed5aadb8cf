// File systems and the file cache, in DuckDB 2.0.
#pragma once

#include "duckdb/storage/external_file_cache/caching_file_system.hpp"

namespace hoglake::compat {

//! 2.0 names its spill files after their process.
inline void SeparateSpillFiles(DatabaseInstance &) {}

constexpr bool NEEDS_READ_AHEAD = false;

class WrappingFileSystem : public FileSystem {
public:
	FileWriteMode GetWriteMode(FileHandle &) override {
		return FileWriteMode::SEQUENTIAL;
	}
	void AbortFileWrite(FileHandle &handle) override {
		if (auto written = Written(handle)) {
			written->AbortWrite();
		}
	}

protected:
	virtual optional_ptr<FileHandle> Written(FileHandle &handle) = 0;
};

inline void ReadCached(CachingFileHandle &file, data_ptr_t into, idx_t size, idx_t offset) {
	file.Read(size, offset).CopyTo(into, size);
}

inline void ReadUncached(CachingFileHandle &file, data_ptr_t into, idx_t size, idx_t offset) {
	file.GetFileHandle()->Read(into, size, offset);
}

} // namespace hoglake::compat
