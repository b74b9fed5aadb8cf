// File systems and the file cache, in DuckDB 1.5.
#pragma once

#include "duckdb/common/types/uuid.hpp"
#include "duckdb/storage/buffer_manager.hpp"
#include "duckdb/storage/caching_file_system.hpp"

namespace hoglake::compat {

//! Processes in one working directory share the default folder for spilling, and overwrite each other's files there.
//! A compaction could commit what it reads back. So this gives the database a folder of its own.
inline void SeparateSpillFiles(DatabaseInstance &database) {
	auto &options = DBConfig::GetConfig(database).options;
	auto is_read_only = options.access_mode == AccessMode::READ_ONLY;
	auto &folder = options.temporary_directory;
	if (folder != ".tmp" && !(is_read_only && folder == options.database_path + ".tmp")) {
		return;
	}
	auto own = folder + "-" + UUID::ToString(UUID::GenerateRandomUUID());
	try {
		database.GetBufferManager().SetTemporaryDirectory(own);
		folder = own;
	} catch (NotImplementedException &) {
		// It has spilled already, and can no longer move.
	}
}

//! Whether the lake must read a scan's files ahead, because DuckDB does not.
constexpr bool NEEDS_READ_AHEAD = true;

//! A file system that may pass what is written on to another. It forwards the calls that only some versions have.
class WrappingFileSystem : public FileSystem {
protected:
	virtual optional_ptr<FileHandle> Written(FileHandle &handle) = 0;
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
