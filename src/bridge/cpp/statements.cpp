// Hands the statements that DuckDB cannot parse to Rust, and plans each as a call of a table function.
#include "client.hpp"
#include "functions.hpp"
#include "hoglake/src/bridge/statements/ffi.rs.h"

#include "duckdb/parser/parser.hpp"
#include "duckdb/parser/parser_extension.hpp"

namespace hoglake {
namespace {

struct RecognizedStatement : ParserExtensionParseData {
	RecognizedStatement(string sql, rs::Recognition recognition)
	    : sql(std::move(sql)), recognition(std::move(recognition)) {}
	unique_ptr<ParserExtensionParseData> Copy() const override {
		return make_uniq<RecognizedStatement>(sql, recognition);
	}
	string ToString() const override {
		return sql;
	}
	string sql;
	rs::Recognition recognition;
};

ParserExtensionParseResult ParseStatement(const string &sql) {
	auto recognition = rs::recognize(rust::String::lossy(sql));
	if (recognition.verdict == rs::Verdict::Other) {
		return ParserExtensionParseResult();
	}
	if (recognition.verdict == rs::Verdict::Malformed) {
		return ParserExtensionParseResult(ToText(recognition.text));
	}
	return ParserExtensionParseResult(make_uniq<RecognizedStatement>(sql, std::move(recognition)));
}

//! Binding the function tells DuckDB which database the statement modifies.
ParserExtensionPlanResult PlanStatement(ParserExtensionInfo *, ClientContext &context,
                                        unique_ptr<ParserExtensionParseData> parsed) {
	auto &statement = static_cast<RecognizedStatement &>(*parsed);
	ParserExtensionPlanResult plan;
	plan.function = AdaptFunction(ToText(statement.recognition.text), {LogicalType::VARCHAR});
	auto script = rust::String::lossy(CurrentQuery(context));
	plan.parameters = {Value(ToText(rs::as_typed(statement.sql, script)))};
	if (statement.recognition.verdict == rs::Verdict::ReturnsRows) {
		plan.return_type = StatementReturnType::QUERY_RESULT;
	}
	return plan;
}

//! DuckDB asks only where allow_parser_override_extension says so.
ParserOverrideResult OverrideParser(ParserExtensionInfo *, const string &script, ParserOptions &options) {
	auto rewritten = rs::rewrite_script(rust::String::lossy(script));
	if (rewritten.empty()) {
		return ParserOverrideResult();
	}
	Parser parser(options);
	parser.ParseQuery(ToText(rewritten));
	return ParserOverrideResult(std::move(parser.statements));
}

} // namespace

rust::Vec<rs::TokenStart> rs::token_starts(rust::Str sql) {
	using Type = SimplifiedTokenType;
	rust::Vec<TokenStart> starts;
	for (auto &[type, start] : Parser::Tokenize(ToText(sql))) {
		if (type != Type::SIMPLIFIED_TOKEN_COMMENT) {
			auto is_word = type == Type::SIMPLIFIED_TOKEN_IDENTIFIER || type == Type::SIMPLIFIED_TOKEN_KEYWORD;
			starts.push_back({start, is_word, type == Type::SIMPLIFIED_TOKEN_STRING_CONSTANT});
		}
	}
	return starts;
}

void RegisterStatements(ExtensionLoader &loader) {
	ParserExtension extension;
	compat::SetFallbackParser<ParseStatement>(extension);
	extension.plan_function = PlanStatement;
	extension.parser_override = OverrideParser;
	ParserExtension::Register(DBConfig::GetConfig(loader.GetDatabaseInstance()), std::move(extension));
	WatchSecretStatements(loader);
}

} // namespace hoglake
