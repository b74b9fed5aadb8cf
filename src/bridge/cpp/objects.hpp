// A lake's macros, named types and sequences, as DuckDB's catalog sees them.
#pragma once

#include "bridge.hpp"
#include "hoglake/src/bridge/objects/ffi.rs.h"

#include "duckdb/parser/parsed_data/create_function_info.hpp"
#include "duckdb/parser/parsed_data/create_sequence_info.hpp"
#include "duckdb/parser/parsed_data/create_type_info.hpp"

namespace hoglake {

//! What each of their entries is besides.
struct LakeObject {
	explicit LakeObject(rust::Box<rs::Object> object) : object(std::move(object)) {}
	virtual ~LakeObject() = default;

	rust::Box<rs::Object> object;
};

//! The entries that one transaction has made, other than those of tables and views.
class LakeObjects {
public:
	CatalogEntry &Entry(ClientContext &context, SchemaCatalogEntry &schema, const rs::Object &object);
	CatalogEntry &Keep(unique_ptr<CatalogEntry> entry);

private:
	//! Making an entry may look up types.
	std::recursive_mutex lock;
	unordered_map<string, reference<CatalogEntry>> known;
	vector<unique_ptr<CatalogEntry>> entries;
};

//! The kind of object that DuckDB would find among entries of this type.
std::optional<rs::ObjectKind> ToObjectKind(CatalogType type);
//! Whether DuckDB or an extension has a function or a type of this name.
bool IsBuiltIn(ClientContext &context, CatalogType type, const Identifier &name);
rs::ObjectDraft ToObjectDraft(ClientContext &context, CreateInfo &info);
//! DuckDB's nextval() and currval() work only on its own sequences. This makes them hand a lake's to Rust.
void RouteSequenceFunctions(ExtensionLoader &loader);

} // namespace hoglake
