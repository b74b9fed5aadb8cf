// A file system through which DuckDB's Parquet reader and writer exchange bytes with Rust.
//
// Both open their file by name. So they get a routed path, which only this file system answers for.
#pragma once

#include "bridge.hpp"

namespace hoglake {

string Route(ClientContext &context, const string &path);
//! Every path that `Route` may return for `path`.
vector<string> Routes(const string &path);
//! A message with the real paths in the place of routed ones.
string Unroute(const string &message);

//! A file for the reader. `input` gives what it has of the bytes of `file`, and the rest comes from there.
OpenFileInfo RouteInput(ClientContext &context, const OpenFileInfo &file, rust::Box<rs::InputFile> input);

//! While it lives, a routed file that this thread opens for writing goes to `output`, which must outlive the handle.
class OutputScope {
public:
	OutputScope(ClientContext &context, rs::OutputFile &output);
	OutputScope(const OutputScope &) = delete;
	~OutputScope();

	ClientContext &context;
	rs::OutputFile &output;
};

void RegisterRoutedFiles(DatabaseInstance &database);

} // namespace hoglake
