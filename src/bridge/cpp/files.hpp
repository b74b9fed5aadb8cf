// DuckDB's file systems, for the files that Rust reads and writes itself.
#pragma once

#include "bridge.hpp"

namespace hoglake {

//! They have the global settings, or else those that `caller` has now.
std::shared_ptr<rs::Files> CreateFiles(weak_ptr<DatabaseInstance> database,
                                       optional_ptr<ClientContext> caller = nullptr);

rs::FileVersion VersionOf(FileHandle &file);
//! Opening it takes no request, and reading it fails if an object store has another version.
OpenFileInfo AtVersion(const string &path, const rs::FileVersion &version);
//! For reading just the ranges that are asked for.
FileOpenFlags RangeFlags(const string &path);

} // namespace hoglake
