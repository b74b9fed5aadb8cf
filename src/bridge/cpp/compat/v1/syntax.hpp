// The parser and its trees, in DuckDB 1.5.
#pragma once

#include "duckdb/parser/expression/list.hpp"
#include "duckdb/parser/parser.hpp"
#include "duckdb/parser/parser_extension.hpp"
#include "duckdb/parser/statement/select_statement.hpp"
#include "duckdb/parser/tableref/basetableref.hpp"
#include "duckdb/planner/binder.hpp"

namespace hoglake::compat {

inline Parser ParserOf(ClientContext &context) {
	return Parser(context.GetParserOptions());
}

//! It has the default options and no extensions.
inline Parser DefaultParser() {
	return Parser();
}

//! The text that the positions in `select` refer to, when it was parsed from `sql`.
inline string LocatedText(const SelectStatement &select, const string &sql) {
	return select.query;
}

//! `PARSE` gets the text of each statement that DuckDB cannot parse. In 2.0 that has lost its comments and spacing.
template <auto PARSE> void SetFallbackParser(ParserExtension &extension) {
	extension.parse_function = [](ParserExtensionInfo *, const string &sql) { return PARSE(sql); };
}

//! Changes a view's query as DuckDB has by the time that the view is created. 2.0 drops the view's database from names.
inline void EditAsBinder(SelectStatement &, const CreateViewInfo &) {}

inline Value ValueOf(const ConstantExpression &constant) {
	return constant.value;
}

inline unique_ptr<ParsedExpression> TextConstant(const string &text) {
	return make_uniq<ConstantExpression>(Value(text));
}

//! Makes an expression print as text that parses back to it. 1.5 prints `1e0` as a DECIMAL, `4.` as an integer, `04.5`
//! with fewer digits, and `(~a) + 1` as `~(a) + 1`. It must be applied to a copy that is only printed.
inline void PrintExactly(unique_ptr<ParsedExpression> &expression) {
	struct Text : ConstantExpression {
		explicit Text(string text) : ConstantExpression(Value()), text(std::move(text)) {}
		string ToString() const override {
			return text;
		}
		string text;
	};
	struct Enclosed : FunctionExpression {
		using FunctionExpression::FunctionExpression;
		string ToString() const override {
			return "(" + FunctionExpression::ToString() + ")";
		}
	};
	auto alias = expression->GetAlias();
	if (expression->GetExpressionClass() == ExpressionClass::FUNCTION) {
		auto &call = expression->Cast<FunctionExpression>();
		if (call.is_operator && call.children.size() == 1) {
			expression =
			    make_uniq<Enclosed>(call.function_name, std::move(call.children), nullptr, nullptr, false, true);
		}
	} else if (expression->GetExpressionClass() == ExpressionClass::CONSTANT) {
		auto value = expression->Cast<ConstantExpression>().value;
		auto text = value.ToString();
		if (!value.IsNull() && value.type().id() == LogicalTypeId::DOUBLE && Value::IsFinite(DoubleValue::Get(value))) {
			expression = make_uniq<Text>(text.find('e') == string::npos ? text + "e0" : text);
		} else if (!value.IsNull() && value.type().id() == LogicalTypeId::DECIMAL) {
			text += DecimalType::GetScale(value.type()) == 0 ? "." : "";
			idx_t sign = text[0] == '-', digits = text.size() - sign - 1, width = DecimalType::GetWidth(value.type());
			expression = make_uniq<Text>(text.insert(sign, width - MinValue(width, digits), '0'));
		}
	}
	expression->SetAlias(alias);
}

inline const string &NameOf(const WindowExpression &call) {
	return call.function_name;
}

inline idx_t ArgumentCount(const WindowExpression &call) {
	return call.children.size();
}

inline const string &NameOf(const FunctionExpression &call) {
	return call.function_name;
}

struct Argument {
	//! Empty unless it was given with `:=` or `=>`.
	string name;
	const ParsedExpression &value;
};

inline vector<Argument> ArgumentsOf(const FunctionExpression &call) {
	vector<Argument> arguments;
	for (auto &child : call.children) {
		arguments.push_back({child->GetAlias(), *child});
	}
	return arguments;
}

inline const vector<Identifier> &PartsOf(const ColumnRefExpression &column) {
	return column.column_names;
}

//! Only those that were written.
inline vector<Identifier> PartsOf(const BaseTableRef &table) {
	vector<Identifier> parts {table.catalog_name, table.schema_name, table.table_name};
	parts.erase(std::remove(parts.begin(), parts.end(), ""), parts.end());
	return parts;
}

inline const ParsedExpression &LeftOf(const ComparisonExpression &comparison) {
	return *comparison.left;
}

inline const ParsedExpression &InputOf(const CastExpression &cast) {
	return *cast.child;
}

inline LogicalType BindTarget(Binder &binder, const CastExpression &cast) {
	auto type = cast.cast_type;
	binder.BindLogicalType(type);
	return type;
}

inline QueryNode &QueryOf(SubqueryExpression &subquery) {
	return *subquery.subquery->node;
}

inline QueryNode &QueryOf(CommonTableExpressionInfo &cte) {
	return *cte.query->node;
}

} // namespace hoglake::compat
