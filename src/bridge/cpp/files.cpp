// DuckDB's file systems, for the files that Rust reads and writes itself.
#include "client.hpp"
#include "file_cache.hpp"

#include "duckdb/common/multi_file/multi_file_list.hpp"
#include "duckdb/main/settings.hpp"

namespace hoglake {
namespace {

//! What a listing said of `file`, or NULL.
Value Listed(const OpenFileInfo &file, const string &property) {
	auto &info = file.extended_info;
	return info && info->options.count(property) ? info->options.at(property) : Value();
}

class DatabaseFiles : public rs::Files {
public:
	explicit DatabaseFiles(weak_ptr<DatabaseInstance> database) : database(std::move(database)) {}

	void read(rust::Str path, uint64_t offset, rust::Slice<uint8_t> into) const override {
		With(path, [&](FileSystem &files, const string &name) {
			files.OpenFile(name, FileFlags::FILE_FLAGS_READ)->Read(into.data(), into.size(), offset);
		});
	}

	std::unique_ptr<string> read_all(rust::Str path) const override {
		auto bytes = std::make_unique<string>();
		With(path, [&](FileSystem &files, const string &name) {
			// One GET, instead of a HEAD for the size and then a GET.
			OpenFileInfo whole(name);
			whole.extended_info = make_shared_ptr<ExtendedOpenFileInfo>();
			whole.extended_info->options["force_full_download"] = Value::BOOLEAN(true);
			auto file = files.OpenFile(whole, FileFlags::FILE_FLAGS_READ);
			bytes->resize(file->GetFileSize());
			file->Read(bytes->data(), bytes->size(), 0);
		});
		return bytes;
	}

	int64_t size(rust::Str path) const override {
		int64_t size = -1;
		With(path, [&](FileSystem &files, const string &name) {
			auto file = files.OpenFile(name, FileFlags::FILE_FLAGS_READ | FileFlags::FILE_FLAGS_NULL_IF_NOT_EXISTS);
			size = file ? NumericCast<int64_t>(file->GetFileSize()) : -1;
		});
		return size;
	}

	void write(rust::Str path, rust::Slice<const uint8_t> bytes) const override {
		With(path, [&](FileSystem &files, const string &name) {
			auto file = files.OpenFile(name, FileFlags::FILE_FLAGS_WRITE | FileFlags::FILE_FLAGS_FILE_CREATE_NEW);
			file->Write(const_cast<uint8_t *>(bytes.data()), bytes.size());
			file->Close();
		});
	}

	bool remove(rust::Str path) const override {
		bool removed = false;
		With(path, [&](FileSystem &files, const string &name) { removed = files.TryRemoveFile(name); });
		uncache(path);
		return removed;
	}

	void uncache(rust::Str path) const override {
		Uncache(*OpenDatabase(database), ToText(path));
	}

	rust::Vec<rs::StoredFile> glob(rust::Str pattern) const override {
		rust::Vec<rs::StoredFile> found;
		With(pattern, [&](FileSystem &files, const string &name) {
			for (auto &file : files.GlobFiles(name, FileGlobOptions::ALLOW_EMPTY)) {
				auto path = rust::String::lossy(file.path);
				// An object store's listing has the size and time, also of an object that cannot be opened.
				if (auto size = Listed(file, "file_size"), time = Listed(file, "last_modified");
				    FileSystem::IsRemoteFile(file.path) && !size.IsNull() && !time.IsNull()) {
					found.push_back({path, size.GetValue<uint64_t>(), time.GetValue<timestamp_t>().value});
					continue;
				}
				// A local file may have gone since it was listed. For a remote one that flag would hide any error.
				auto flags = FileFlags::FILE_FLAGS_READ;
				if (!FileSystem::IsRemoteFile(file.path)) {
					flags |= FileFlags::FILE_FLAGS_NULL_IF_NOT_EXISTS;
				}
				if (auto handle = files.OpenFile(file, flags)) {
					found.push_back({path, handle->GetFileSize(), files.GetLastModifiedTime(*handle).value});
				}
			}
		});
		return found;
	}

	void create_dirs(rust::Str path) const override {
		if (!FileSystem::IsRemoteFile(ToText(path))) {
			With(path, [&](FileSystem &files, const string &name) { files.CreateDirectoriesRecursive(name); });
		}
	}

	bool may_access(rust::Str path) const override {
		auto open = OpenDatabase(database);
		return DBConfig::GetConfig(*open).CanAccessFile(ToText(path), FileType::FILE_TYPE_DIR) &&
		       !open->GetFileSystem().IsDisabledForPath(ToText(path));
	}

	bool may_connect() const override {
		return Settings::Get<EnableExternalAccessSetting>(DBConfig::GetConfig(*OpenDatabase(database)));
	}

	rust::Vec<int64_t> read_integers(rust::Str path, rust::Str column) const override {
		Connection connection(*OpenDatabase(database));
		// A streaming window numbers the rows in file order, whatever preserve_insertion_order says.
		auto sql = "SELECT #1::BIGINT, #2 FROM (SELECT " + KeywordHelper::WriteQuoted(ToText(column), '"') +
		           ", row_number() OVER () FROM read_parquet($1, hive_partitioning = false)) ORDER BY 2";
		auto result = connection.Query(sql, Value(ToText(path)));
		rust::Vec<int64_t> values;
		while (auto chunk = result->HasError() ? nullptr : result->Fetch()) {
			auto data = FlatVector::GetData<int64_t>(chunk->data[0]);
			std::copy(data, data + chunk->size(), std::back_inserter(values));
		}
		if (result->HasError()) {
			result->ThrowError();
		}
		return values;
	}

private:
	//! Finding an object store's secret takes a transaction, and during a commit the caller has none.
	void With(rust::Str path, const std::function<void(FileSystem &, const string &)> &action) const {
		auto open = OpenDatabase(database);
		auto name = ToText(path);
		if (name.find("://") == string::npos) {
			return action(open->GetFileSystem(), name);
		}
		Connection connection(*open);
		connection.BeginTransaction();
		action(FileSystem::GetFileSystem(*connection.context), name);
	}

	weak_ptr<DatabaseInstance> database;
};

} // namespace

std::shared_ptr<rs::Files> CreateFiles(weak_ptr<DatabaseInstance> database) {
	return std::make_shared<DatabaseFiles>(std::move(database));
}

} // namespace hoglake
