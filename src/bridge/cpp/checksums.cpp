// The Parquet writer opens its file by name, so only a file system can see its bytes. This one answers for a path just
// during that one call, and then wraps the file system that really has it. The path stays as it is, and so DuckDB's
// limits on file access and its choice of a secret work as usual.
#include "checksums.hpp"

namespace hoglake {
namespace {

thread_local const ChecksumScope *open_scope = nullptr;

struct ChecksumHandle : FileHandle {
	ChecksumHandle(FileSystem &files, unique_ptr<FileHandle> inner_p, SharedChecksum checksum)
	    : FileHandle(files, inner_p->path, inner_p->GetFlags()), inner(std::move(inner_p)),
	      checksum(std::move(checksum)) {}
	void Close() override {
		inner->Close();
	}
	void Note(const void *buffer, int64_t size, idx_t offset) {
		(*checksum)->add(offset, {static_cast<const uint8_t *>(buffer), static_cast<size_t>(size)});
	}

	unique_ptr<FileHandle> inner;
	SharedChecksum checksum;
	//! Where the next write without an offset goes.
	idx_t position = 0;
};

class ChecksumFileSystem : public compat::WrappingFileSystem {
public:
	string GetName() const override {
		return "HoglakeChecksums";
	}
	bool CanHandleFile(const string &path) override {
		return open_scope && open_scope->path == path;
	}
	//! That puts it before the other file systems that can handle the path.
	bool IsManuallySet() override {
		return true;
	}
	//! The path is a new one.
	bool FileExists(const string &, optional_ptr<FileOpener>) override {
		return false;
	}

	unique_ptr<FileHandle> OpenFile(const string &path, FileOpenFlags flags, optional_ptr<FileOpener>) override {
		auto &scope = *std::exchange(open_scope, nullptr);
		auto inner = FileSystem::GetFileSystem(scope.context).OpenFile(path, flags);
		return make_uniq<ChecksumHandle>(*this, std::move(inner), scope.checksum);
	}

	int64_t Write(FileHandle &handle, void *buffer, int64_t size) override {
		auto &file = handle.Cast<ChecksumHandle>();
		auto written = file.inner->file_system.Write(*file.inner, buffer, size);
		file.Note(buffer, written, file.position);
		file.position += NumericCast<idx_t>(written);
		return written;
	}

	void Write(FileHandle &handle, void *buffer, int64_t size, idx_t offset) override {
		auto &file = handle.Cast<ChecksumHandle>();
		file.inner->file_system.Write(*file.inner, buffer, size, offset);
		file.Note(buffer, size, offset);
	}

	int64_t GetFileSize(FileHandle &handle) override {
		return NumericCast<int64_t>(Inner(handle).GetFileSize());
	}
	void FileSync(FileHandle &handle) override {
		Inner(handle).Sync();
	}
	bool OnDiskFile(FileHandle &handle) override {
		return Inner(handle).OnDiskFile();
	}

protected:
	FileHandle &Inner(FileHandle &handle) override {
		return *handle.Cast<ChecksumHandle>().inner;
	}
};

} // namespace

ChecksumScope::ChecksumScope(ClientContext &context, string path, SharedChecksum checksum)
    : context(context), path(std::move(path)), checksum(std::move(checksum)) {
	open_scope = this;
}

ChecksumScope::~ChecksumScope() {
	open_scope = nullptr;
}

void RegisterChecksums(DatabaseInstance &database) {
	database.GetFileSystem().RegisterSubSystem(make_uniq<ChecksumFileSystem>());
}

} // namespace hoglake
