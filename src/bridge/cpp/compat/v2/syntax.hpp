// The parser and its trees, in DuckDB 2.0.
#pragma once

#include "duckdb/optimizer/remote_pushdown_optimizer.hpp"
#include "duckdb/parser/expression/list.hpp"
#include "duckdb/parser/parser.hpp"
#include "duckdb/parser/parser_extension.hpp"
#include "duckdb/parser/statement/select_statement.hpp"
#include "duckdb/parser/tableref/basetableref.hpp"
#include "duckdb/planner/binder.hpp"

namespace hoglake::compat {

inline Parser ParserOf(ClientContext &context) {
	return Parser(context);
}

inline Parser DefaultParser() {
	return Parser::GetBuiltinParser();
}

inline string LocatedText(const SelectStatement &, const string &sql) {
	return Parser::NormalizeSQLString(sql);
}

template <auto PARSE> void SetFallbackParser(ParserExtension &extension) {
	extension.parse_function = [](ParserExtensionInfo *, const vector<SimpleToken> &tokens) {
		auto end = std::find_if(tokens.begin(), tokens.end(), [](auto &token) {
			return token.type == TokenType::TERMINATOR || token.type == TokenType::END_OF_INPUT;
		});
		string sql;
		for (auto token = tokens.begin(); token != end; token++) {
			// Two strings in a row are one constant, but only across lines.
			auto continues = token->type == TokenType::STRING_LITERAL && !sql.empty() && token[-1].type == token->type;
			sql += (sql.empty() ? "" : continues ? "\n" : " ") + token->text;
		}
		auto result = PARSE(sql);
		if (result.type == ParserExtensionResultType::PARSE_SUCCESSFUL) {
			result.consumed_tokens = end - tokens.begin();
		} else if (result.type == ParserExtensionResultType::DISPLAY_EXTENSION_ERROR) {
			result.consumed_tokens = -1;
		}
		return result;
	};
}

inline void EditAsBinder(SelectStatement &query, const CreateViewInfo &view) {
	RemotePushdownOptimizer::StripCatalogName(query, view.GetQualifiedName().Catalog());
}

inline Value ValueOf(const ConstantExpression &constant) {
	return constant.GetLiteral().ToValue();
}

inline unique_ptr<ParsedExpression> TextConstant(const string &text) {
	return ConstantExpression::String(text);
}

inline void PrintExactly(unique_ptr<ParsedExpression> &) {}

inline const string &NameOf(const WindowExpression &call) {
	return ToText(call.FunctionName());
}

inline idx_t ArgumentCount(const WindowExpression &call) {
	return call.GetArguments().size();
}

inline const string &NameOf(const FunctionExpression &call) {
	return ToText(call.FunctionName());
}

struct Argument {
	string name;
	const ParsedExpression &value;
};

inline vector<Argument> ArgumentsOf(const FunctionExpression &call) {
	vector<Argument> arguments;
	for (auto &argument : call.GetArguments()) {
		arguments.push_back({ToText(argument.GetName()), argument.GetExpression()});
	}
	return arguments;
}

inline const vector<Identifier> &PartsOf(const ColumnRefExpression &column) {
	return column.ColumnNames();
}

inline vector<Identifier> PartsOf(const BaseTableRef &table) {
	return table.GetQualifiedName().Path();
}

inline const ParsedExpression &LeftOf(const ComparisonExpression &comparison) {
	return comparison.Left();
}

inline const ParsedExpression &InputOf(const CastExpression &cast) {
	return cast.Child();
}

inline LogicalType BindTarget(Binder &binder, const CastExpression &cast) {
	return binder.BindLogicalType(cast.TargetType());
}

inline QueryNode &QueryOf(SubqueryExpression &subquery) {
	return *subquery.SubqueryMutable()->node;
}

inline QueryNode &QueryOf(CommonTableExpressionInfo &cte) {
	return *cte.query_node;
}

} // namespace hoglake::compat
