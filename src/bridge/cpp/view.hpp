// A lake's views, as DuckDB's catalog sees them.
#pragma once

#include "bridge.hpp"
#include "hoglake/src/bridge/views/ffi.rs.h"

#include "duckdb/catalog/catalog_entry/view_catalog_entry.hpp"
#include "duckdb/parser/parsed_data/create_view_info.hpp"

namespace hoglake {

class LakeViews;

//! Parses and binds nothing until DuckDB asks for its query, or for columns that are not stored.
class LakeView : public ViewCatalogEntry {
public:
	LakeView(ClientContext &context, LakeViews &owner, SchemaCatalogEntry &schema, CreateViewInfo &info,
	         rust::Box<rs::View> view);

	const SelectStatement &GetQuery() override;
	void BindView(ClientContext &context, BindViewAction action) override;
	shared_ptr<ViewColumnInfo> GetColumnInfo() const override;
	//! What one query bound says nothing about the next, and has that query's own aliases.
	void UpdateBinding(const vector<LogicalType> &, const vector<Identifier> &) override {}
	unique_ptr<CreateInfo> GetInfo() const override;
	string ToSQL() const override;
	void Alter(AlterInfo &info);

	rust::Box<rs::View> view;

private:
	//! Learns the columns, or the error, unless the running statement already has.
	void Describe() const;
	shared_ptr<ViewColumnInfo> StoredColumns() const;

	ClientContext &context;
	LakeViews &owner;
	mutable idx_t described_query = MAXIMUM_QUERY_ID;
	mutable shared_ptr<ViewColumnInfo> columns;
	mutable ErrorData failure;
};

//! The view entries of one transaction.
class LakeViews {
public:
	LakeView &Entry(ClientContext &context, SchemaCatalogEntry &schema, const rs::View &view);
	rs::ViewColumns Bind(ClientContext &context, const string &lake, const rs::ViewQuery &query,
	                     optional_ptr<ViewColumnInfo> result = nullptr);

private:
	friend class LakeView;

	//! Guards the entries too. Binding a view comes back here for the views that it reads.
	std::recursive_mutex lock;
	//! Set inside Bind, whose caller explains a failure in any of the views below.
	bool binding = false;
	unordered_map<string, unique_ptr<LakeView>> entries;
	unordered_map<string, LogicalType> parsed_types;
};

rs::ViewDraft ToViewDraft(ClientContext &context, const CreateViewInfo &info);
//! With default options, so that stored text means the same under any settings.
unique_ptr<SelectStatement> ParseStoredSelect(const string &sql);
//! SQL that parses back to `query`.
string PrintedQuery(const SelectStatement &query);
unique_ptr<SelectStatement> ParseViewQuery(const rs::ViewQuery &query);
//! DuckDB binds a prepared statement again only if it read a lake's table. This covers those that merely hold an entry.
void RebindUntrackedStatements(ClientContext &context);
//! The same for all of them, once the connection has bound something that leaves no trace of the lake in a statement.
void RebindAllStatements(ClientContext &context);

} // namespace hoglake
