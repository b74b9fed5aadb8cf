// What EXPORT DATABASE and COPY FROM DATABASE are given of a lake.
#pragma once

#include "catalog.hpp"

#include "duckdb/parser/parsed_data/create_table_info.hpp"

namespace hoglake {

//! A table's definition. Its clauses are kept apart, as a native database would refuse them: a copy into one takes just
//! the visible rows.
struct LakeTableInfo : CreateTableInfo {
	LakeTableInfo(unique_ptr<CreateInfo> plain, rs::Clauses clauses, string view_sql)
	    : CreateTableInfo(std::move(plain->Cast<CreateTableInfo>())), clauses(std::move(clauses)),
	      view_sql(std::move(view_sql)) {}
	unique_ptr<CreateInfo> Copy() const override {
		return make_uniq<LakeTableInfo>(CreateTableInfo::Copy(), clauses, view_sql);
	}
	string ToString() const override;

	rs::Clauses clauses;
	//! Set for a materialized view.
	string view_sql;
};

//! A materialized view, a window or an index, which DuckDB takes for a view and so creates after the tables.
struct RecipeInfo : CreateViewInfo {
	RecipeInfo(unique_ptr<CreateInfo> plain, rs::Recipe recipe)
	    : CreateViewInfo(std::move(plain->Cast<CreateViewInfo>())), recipe(std::move(recipe)) {}
	unique_ptr<CreateInfo> Copy() const override {
		return make_uniq<RecipeInfo>(CreateViewInfo::Copy(), recipe);
	}
	string ToString() const override;

	rs::Recipe recipe;
};

//! Where the running statement takes a whole database.
enum class CopyTarget { NONE, DUCKDB, LAKE };
//! An export counts as a copy into a lake.
CopyTarget CopyTargetOf(ClientContext &context);
//! All that comes before the tables or after them, of every schema, each after what it needs.
void ScanCopied(ClientContext &context, Catalog &lake, CopyTarget target, bool before_tables,
                const std::function<void(CatalogEntry &)> &callback);

} // namespace hoglake
