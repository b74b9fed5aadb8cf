// Checksums of the files that DuckDB's Parquet writer writes, taken as the bytes pass.
#pragma once

#include "bridge.hpp"

namespace hoglake {

using SharedChecksum = shared_ptr<rust::Box<rs::RunningChecksum>>;

//! While it lives, a file that this thread opens at `path` passes all that is written to it through `checksum`.
class ChecksumScope {
public:
	ChecksumScope(ClientContext &context, string path, SharedChecksum checksum);
	ChecksumScope(const ChecksumScope &) = delete;
	~ChecksumScope();

	ClientContext &context;
	const string path;
	const SharedChecksum checksum;
};

void RegisterChecksums(DatabaseInstance &database);

} // namespace hoglake
