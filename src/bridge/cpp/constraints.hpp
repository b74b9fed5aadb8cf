// Keys, checks and indexes, between DuckDB's classes and Rust's rules.
#pragma once

#include "catalog.hpp"

#include "duckdb/parser/parsed_data/create_table_info.hpp"
#include "duckdb/planner/bound_constraint.hpp"

namespace hoglake {

//! Anything but NOT NULL. `columns` are those of the table. Fails for a check that another process could not bind.
rs::Rule ToRule(ClientContext &context, const Constraint &constraint, const string &table, const ColumnList &columns);
//! Adds those of `rules` that are no indexes.
void AddConstraints(CreateTableInfo &info, const rust::Vec<rs::Rule> &rules);

//! A CHECK constraint, bound to the table's columns.
struct RowCheck {
	void Verify(ClientContext &context, DataChunk &rows) const;

	unique_ptr<Expression> expression;
	string failure;
};

vector<RowCheck> ChecksOf(const TableCatalogEntry &table, const vector<unique_ptr<BoundConstraint>> &constraints);

//! Makes INSERT OR REPLACE into a dedup table a plain insert.
void RegisterBlindReplace(DBConfig &config);

} // namespace hoglake
