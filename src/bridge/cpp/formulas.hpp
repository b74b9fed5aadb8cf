// The expressions that a table's definition holds: checks, generated columns and sort keys.
#pragma once

#include "bridge.hpp"

#include "duckdb/parser/column_list.hpp"

namespace hoglake {

//! Lets `edit` change the parts of each column reference.
void EditColumns(unique_ptr<ParsedExpression> &expression, const std::function<void(vector<Identifier> &)> &edit);
//! A binder that refuses what another process could not bind. `subject` is what has the expression.
shared_ptr<Binder> PortableBinder(ClientContext &context, string subject);

//! The text of `expression`, with the columns that it names.
rs::Formula ToFormula(const ParsedExpression &expression);
//! With the names that `columns` have now.
unique_ptr<ParsedExpression> ToExpression(const rs::Formula &formula, const rust::Vec<rs::Column> &columns);
//! Fails unless every process would compute the same values from the same row. It reads a row of the physical
//! `columns`.
unique_ptr<Expression> BindFormula(ClientContext &context, const ParsedExpression &expression,
                                   const ColumnList &columns, const LogicalType &type = LogicalType::INVALID);
//! If `generates`, the generated ones among `columns` are not physical.
ColumnList ToColumnList(const rust::Vec<rs::Column> &columns, bool generates);

} // namespace hoglake
