#include "routed_files.hpp"
#include "files.hpp"

#include "duckdb/main/settings.hpp"

namespace hoglake {
namespace {

constexpr const char *ROUTE_PREFIX = "hoglake-file:";
constexpr const char *ROUTE_SUFFIX = " [hoglake]";
constexpr const char *ROUTE_TOKEN = "hoglake_token";

thread_local const OutputScope *output_scope = nullptr;

//! Lives as long as the reader, or any of its handles.
struct InputInfo : ExtendedOpenFileInfo {
	InputInfo(ClientContext &context, OpenFileInfo file, rust::Box<rs::InputFile> input)
	    : context(context), file(std::move(file)), input(std::move(input)) {}
	~InputInfo() {
		lock_guard<mutex> guard(lock);
		by_token.erase(token);
	}

	static void Register(const shared_ptr<InputInfo> &info) {
		info->options[ROUTE_TOKEN] = Value(info->token);
		lock_guard<mutex> guard(lock);
		by_token[info->token] = info;
	}
	//! It goes by a token, because DuckDB 2.0 passes on only a copy of the options.
	static shared_ptr<InputInfo> Of(const OpenFileInfo &file) {
		if (!file.extended_info || !file.extended_info->options.count(ROUTE_TOKEN)) {
			return nullptr;
		}
		lock_guard<mutex> guard(lock);
		auto found = by_token.find(file.extended_info->options.at(ROUTE_TOKEN).ToString());
		return found == by_token.end() ? nullptr : found->second.lock();
	}

	ClientContext &context;
	const OpenFileInfo file;
	const rust::Box<rs::InputFile> input;
	const string token = ToText(rs::new_token());

	static inline mutex lock;
	//! It is never destroyed, as a query may outlive the process's static objects.
	static inline auto &by_token = *new unordered_map<string, weak_ptr<InputInfo>>();
};

struct InputHandle : FileHandle {
	InputHandle(FileSystem &files, const string &path, FileOpenFlags flags, shared_ptr<InputInfo> info_p)
	    : FileHandle(files, path, flags), info(std::move(info_p)), version(info->input->version()) {
		if (!version.is_known) {
			version = VersionOf(Inner());
		}
	}
	void Close() override {}

	void ReadAt(uint8_t *into, idx_t size, idx_t offset) {
		if (auto left = info->input->read(offset, {into, size}); left.length > 0) {
			Inner().Read(into + left.start, left.length, offset + left.start);
		}
	}

	FileHandle &Inner() {
		std::call_once(opens, [&] {
			auto file = version.is_known ? AtVersion(info->file.path, version) : info->file;
			inner = FileSystem::GetFileSystem(info->context).OpenFile(file, RangeFlags(file.path));
		});
		return *inner;
	}

	const shared_ptr<InputInfo> info;
	rs::FileVersion version;
	std::once_flag opens;
	unique_ptr<FileHandle> inner;
};

struct OutputHandle : FileHandle {
	OutputHandle(FileSystem &files, const string &path, FileOpenFlags flags, const OutputScope &scope)
	    : FileHandle(files, path, flags), context(scope.context), output(scope.output) {}
	void Close() override {
		if (inner) {
			inner->Close();
		}
	}

	void Append(uint8_t *bytes, idx_t count) {
		size += count;
		if (output.add({bytes, count})) {
			return;
		}
		if (!inner) {
			auto gathered = output.spill();
			inner = FileSystem::GetFileSystem(context).OpenFile(ToText(output.path()), GetFlags());
			Forward(gathered.data(), gathered.size());
		}
		Forward(bytes, count);
	}

	void Forward(uint8_t *bytes, idx_t count) {
		if (count > 0) {
			inner->file_system.Write(*inner, bytes, NumericCast<int64_t>(count));
		}
	}

	ClientContext &context;
	rs::OutputFile &output;
	idx_t size = 0;
	//! Open once the file is too large to gather.
	unique_ptr<FileHandle> inner;
};

class RoutedFileSystem : public compat::WrappingFileSystem {
public:
	string GetName() const override {
		return "HoglakeFiles";
	}
	bool CanHandleFile(const string &path) override {
		return StringUtil::EndsWith(path, ROUTE_SUFFIX);
	}
	//! That puts it before the other file systems that can handle the path.
	bool IsManuallySet() override {
		return true;
	}
	//! Only the writer asks, and its path is a new one.
	bool FileExists(const string &, optional_ptr<FileOpener>) override {
		return false;
	}
	bool CanSeek() override {
		return true;
	}
	bool OnDiskFile(FileHandle &) override {
		return false;
	}

	void Read(FileHandle &handle, void *buffer, int64_t size, idx_t offset) override {
		handle.Cast<InputHandle>().ReadAt(static_cast<uint8_t *>(buffer), NumericCast<idx_t>(size), offset);
	}
	int64_t Write(FileHandle &handle, void *buffer, int64_t size) override {
		handle.Cast<OutputHandle>().Append(static_cast<uint8_t *>(buffer), NumericCast<idx_t>(size));
		return size;
	}
	//! The commit syncs what has been stored.
	void FileSync(FileHandle &) override {}

	int64_t GetFileSize(FileHandle &handle) override {
		auto is_output = handle.GetFlags().OpenForWriting();
		return NumericCast<int64_t>(is_output ? handle.Cast<OutputHandle>().size
		                                      : handle.Cast<InputHandle>().version.size);
	}
	timestamp_t GetLastModifiedTime(FileHandle &handle) override {
		return timestamp_t(handle.Cast<InputHandle>().version.modified);
	}
	string GetVersionTag(FileHandle &handle) override {
		return ToText(handle.Cast<InputHandle>().version.tag);
	}
	FileMetadata Stats(FileHandle &handle) override {
		FileMetadata stats;
		stats.file_size = GetFileSize(handle);
		stats.file_type = FileType::FILE_TYPE_REGULAR;
		return stats;
	}

protected:
	bool SupportsOpenFileExtended() const override {
		return true;
	}
	unique_ptr<FileHandle> OpenFileExtended(const OpenFileInfo &file, FileOpenFlags flags,
	                                        optional_ptr<FileOpener>) override {
		if (flags.OpenForWriting() && output_scope) {
			return make_uniq<OutputHandle>(*this, file.path, flags, *std::exchange(output_scope, nullptr));
		}
		if (auto info = InputInfo::Of(file); info && !flags.OpenForWriting()) {
			return make_uniq<InputHandle>(*this, file.path, flags, std::move(info));
		}
		throw IOException("Cannot open \"%s\": hoglake keeps names that end in \"%s\" for itself", file.path,
		                  ROUTE_SUFFIX);
	}

	optional_ptr<FileHandle> Written(FileHandle &handle) override {
		return handle.Cast<OutputHandle>().inner.get();
	}
};

} // namespace

string Route(ClientContext &context, const string &path) {
	// The prefix hides the path from file systems that users register. But allowed_directories goes by its beginning.
	auto is_free = Settings::Get<EnableExternalAccessSetting>(DBConfig::GetConfig(context));
	return (is_free ? ROUTE_PREFIX : "") + path + ROUTE_SUFFIX;
}

vector<string> Routes(const string &path) {
	return {path + ROUTE_SUFFIX, ROUTE_PREFIX + path + ROUTE_SUFFIX};
}

string Unroute(const string &message) {
	return StringUtil::Replace(StringUtil::Replace(message, ROUTE_PREFIX, ""), ROUTE_SUFFIX, "");
}

OpenFileInfo RouteInput(ClientContext &context, const OpenFileInfo &file, rust::Box<rs::InputFile> input) {
	auto info = make_shared_ptr<InputInfo>(context, file, std::move(input));
	info->options = file.extended_info->options;
	InputInfo::Register(info);
	if (info->input->is_in_memory()) {
		// DuckDB does not cache a file that it should validate, and cannot.
		info->options["validate_external_file_cache"] = Value::BOOLEAN(true);
	}
	OpenFileInfo routed(Route(context, file.path));
	routed.extended_info = std::move(info);
	return routed;
}

OutputScope::OutputScope(ClientContext &context, rs::OutputFile &output) : context(context), output(output) {
	output_scope = this;
}

OutputScope::~OutputScope() {
	output_scope = nullptr;
}

void RegisterRoutedFiles(DatabaseInstance &database) {
	database.GetFileSystem().RegisterSubSystem(make_uniq<RoutedFileSystem>());
}

} // namespace hoglake
