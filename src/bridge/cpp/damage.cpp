#include "damage.hpp"

#include "duckdb/parser/expression/constant_expression.hpp"
#include "duckdb/parser/expression/function_expression.hpp"
#include "duckdb/parser/parser.hpp"

namespace hoglake {

//! A lookup does not say what it is for, and a statement that a client is preparing has no text to go by.
static bool MayDrop(ClientContext &context) {
	if (context.transaction.GetActiveQuery() == MAXIMUM_QUERY_ID) {
		return true;
	}
	auto parser = compat::ParserOf(context);
	try {
		parser.ParseQuery(context.GetCurrentQuery());
	} catch (std::exception &) {
		return false;
	}
	return std::any_of(parser.statements.begin(), parser.statements.end(), [](auto &statement) {
		return statement->type == StatementType::DROP_STATEMENT || statement->type == StatementType::CREATE_STATEMENT;
	});
}

rust::Vec<rs::Table> FindTable(ClientContext &context, const rs::Txn &txn, const string &schema,
                               const EntryLookupInfo &lookup, const rs::Datum &at) {
	try {
		return txn.find_table(schema, lookup.GetEntryName(), at);
	} catch (std::exception &) {
		if (!lookup.GetAtClause() && MayDrop(context)) {
			if (auto damaged = txn.find_damaged_table(schema, lookup.GetEntryName()); !damaged.empty()) {
				return damaged;
			}
		}
		throw;
	}
}

unique_ptr<ParsedExpression> ParseStored(const string &sql, const string &complaint) {
	vector<unique_ptr<ParsedExpression>> parsed;
	try {
		parsed = compat::DefaultParser().ParseExpressionList(sql);
	} catch (std::exception &) {
	}
	if (parsed.size() == 1 && parsed[0]->GetExpressionClass() != ExpressionClass::STAR) {
		return std::move(parsed[0]);
	}
	vector<unique_ptr<ParsedExpression>> arguments;
	arguments.push_back(compat::TextConstant(complaint));
	return make_uniq<FunctionExpression>("error", std::move(arguments));
}

} // namespace hoglake
