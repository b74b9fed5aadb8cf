#include "files.hpp"
#include "client.hpp"
#include "file_cache.hpp"

#include "duckdb/common/multi_file/multi_file_list.hpp"
#include "duckdb/main/client_config.hpp"
#include "duckdb/main/settings.hpp"
#include "duckdb/storage/buffer_manager.hpp"

namespace hoglake {
namespace {

//! What a listing said of `file`, or NULL.
Value Listed(const OpenFileInfo &file, const string &property) {
	auto &info = file.extended_info;
	return info && info->options.count(property) ? info->options.at(property) : Value();
}

class DatabaseFiles : public rs::Files {
public:
	DatabaseFiles(weak_ptr<DatabaseInstance> database, optional_ptr<ClientContext> caller)
	    : database(std::move(database)) {
		if (caller) {
			settings = ClientConfig::GetConfig(*caller).user_settings;
		}
	}

	void read(rust::Str path, const rs::FileVersion &version, uint64_t offset,
	          rust::Slice<uint8_t> into) const override {
		With(path, [&](FileSystem &files, const string &name) {
			files.OpenFile(AtVersion(name, version), RangeFlags(name))->Read(into.data(), into.size(), offset);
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

	rs::FileVersion version(rust::Str path) const override {
		rs::FileVersion found {};
		With(path, [&](FileSystem &files, const string &name) {
			if (auto file = files.OpenFile(name, RangeFlags(name) | FileFlags::FILE_FLAGS_NULL_IF_NOT_EXISTS)) {
				found = VersionOf(*file);
			}
		});
		return found;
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

	uint64_t memory_limit() const noexcept override {
		auto open = database.lock();
		return open ? BufferManager::GetBufferManager(*open).GetMaxMemory() : 0;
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
		if (settings) {
			ClientConfig::GetConfig(*connection.context).user_settings = *settings;
		}
		connection.BeginTransaction();
		// httpfs reserves a 10,000th of this for each upload: by default 80 MB, however small the file is.
		if (ExtensionOption option;
		    DBConfig::GetConfig(*open).TryGetExtensionOption("s3_uploader_max_filesize", option)) {
			SetForSession(*connection.context, Identifier("s3_uploader_max_filesize"), Value("80GB"));
		}
		action(FileSystem::GetFileSystem(*connection.context), name);
	}

	weak_ptr<DatabaseInstance> database;
	std::optional<decltype(ClientConfig::user_settings)> settings;
};

} // namespace

std::shared_ptr<rs::Files> CreateFiles(weak_ptr<DatabaseInstance> database, optional_ptr<ClientContext> caller) {
	return std::make_shared<DatabaseFiles>(std::move(database), caller);
}

rs::FileVersion VersionOf(FileHandle &file) {
	auto &files = file.file_system;
	return {true, file.GetFileSize(), rust::String::lossy(files.GetVersionTag(file)),
	        files.GetLastModifiedTime(file).value};
}

OpenFileInfo AtVersion(const string &path, const rs::FileVersion &version) {
	OpenFileInfo file(path);
	file.extended_info = make_shared_ptr<ExtendedOpenFileInfo>();
	auto &options = file.extended_info->options;
	options["file_size"] = Value::UBIGINT(version.size);
	options["etag"] = Value(ToText(version.tag));
	options["last_modified"] = Value::TIMESTAMP(timestamp_t(version.modified));
	return file;
}

FileOpenFlags RangeFlags(const string &path) {
	// Without direct I/O, httpfs reads a megabyte at least.
	auto flags = FileFlags::FILE_FLAGS_READ;
	return FileSystem::IsRemoteFile(path) ? flags | FileFlags::FILE_FLAGS_DIRECT_IO : flags;
}

} // namespace hoglake
