// Describes a bound join of a lake's tables, and expressions over it, as the terms that Rust compares.
#pragma once

#include "catalog.hpp"
#include "hoglake/src/bridge/fresh_reads/ffi.rs.h"

#include "duckdb/planner/operator/list.hpp"

#include <deque>

namespace hoglake {

//! Null unless `op` scans a table of a lake.
optional_ptr<LakeTable> ScannedTable(LogicalOperator &op);
//! Binds a SELECT as a view of `parent`'s statement is bound: it sees none of that statement's names. It has no plan if
//! a user's connection finds one of its functions elsewhere than in DuckDB or in a lake.
BoundStatement BindInside(Binder &parent, const string &sql, optional_ptr<BoundAtClause> at = nullptr);

class Selector {
public:
	Selector(ClientContext &context, LogicalOperator &input);

	//! Gives `selection` its conditions.
	void DescribeConditions();
	//! The term has the projections below written out.
	rs::QueryTerm Describe(const Expression &expression);
	//! False if the call is of a kind that no view can answer.
	bool DescribeCall(const BoundAggregateExpression &call);

	//! It has no tables unless the input is an inner join of different tables of one lake.
	rs::Selection selection;
	vector<reference<LakeTable>> tables;
	//! Where the copy of the expression of each term is, by the term's place.
	vector<unique_ptr<Expression> *> places;

private:
	bool Collect(LogicalOperator &op);
	rs::QueryTerm ToTerm(unique_ptr<Expression> &expression);
	//! Replaces a column of a projection by its expression.
	void Inline(unique_ptr<Expression> &expression);
	string ColumnName(const Expression &column);

	ClientContext &context;
	vector<reference<LogicalGet>> scans;
	vector<reference<LogicalProjection>> projections;
	vector<reference<Expression>> conditions;
	vector<pair<reference<Expression>, reference<Expression>>> equalities;
	std::deque<unique_ptr<Expression>> copies;
};

} // namespace hoglake
