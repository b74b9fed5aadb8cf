#include "file_cache.hpp"
#include "routed_files.hpp"

#include "duckdb/storage/object_cache.hpp"

namespace hoglake {
namespace {

//! One for each DuckDB, as the caches are. It outlives the lakes that are detached.
struct OpenedFilesEntry : ObjectCacheEntry {
	static string ObjectType() {
		return "hoglake_opened_files";
	}
	string GetObjectType() override {
		return ObjectType();
	}
	//! Without an estimate it is never evicted.
	optional_idx GetEstimatedCacheMemory() const override {
		return optional_idx();
	}

	rust::Box<rs::OpenedFiles> files = rs::opened_files();
};

} // namespace

void Uncache(DatabaseInstance &database, const string &path) {
	// These caches have no call for it, and the classes of their entries are private. A key is a type and a path.
	for (auto prefix : {"external_file_cache-", "parquet_metadata-"}) {
		database.GetObjectCache().Delete(prefix + path);
		for (auto &routed : Routes(path)) {
			database.GetObjectCache().Delete(prefix + routed);
		}
	}
}

void NoteOpened(DatabaseInstance &database, const rs::FileList &files, idx_t index) {
	auto opened = database.GetObjectCache().GetOrCreate<OpenedFilesEntry>(OpenedFilesEntry::ObjectType());
	for (auto &unused : files.note_opened(index, *opened->files)) {
		Uncache(database, ToText(unused));
	}
}

} // namespace hoglake
