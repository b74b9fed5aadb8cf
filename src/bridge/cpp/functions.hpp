// The hog_* table functions. Rust declares them, and this one adapter registers them all.
#pragma once

#include "bridge.hpp"

#include "duckdb/main/extension/extension_loader.hpp"

namespace hoglake {

void RegisterFunctions(ExtensionLoader &loader);
void RegisterSketches(ExtensionLoader &loader);
void RegisterStatements(ExtensionLoader &loader);
void WatchSecretStatements(ExtensionLoader &loader);
//! Called before one of our functions is bound, in case an argument holds a password.
void HideSecretCall(ClientContext &context, const TableFunctionBindInput &input);
//! The adapter for one of Rust's functions, taking arguments of these types.
TableFunction AdaptFunction(const string &name, vector<LogicalType> arguments);

} // namespace hoglake
