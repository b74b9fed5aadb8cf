// CREATE TABLE, ALTER TABLE and COMMENT, as Rust takes them.
#include "catalog.hpp"
#include "constraints.hpp"
#include "copying.hpp"
#include "formulas.hpp"

#include "duckdb/execution/expression_executor.hpp"
#include "duckdb/parser/constraints/not_null_constraint.hpp"
#include "duckdb/parser/expression/cast_expression.hpp"
#include "duckdb/parser/expression/columnref_expression.hpp"
#include "duckdb/parser/expression/constant_expression.hpp"
#include "duckdb/parser/expression/function_expression.hpp"
#include "duckdb/parser/parsed_data/alter_table_info.hpp"
#include "duckdb/parser/parsed_data/comment_on_column_info.hpp"
#include "duckdb/parser/parsed_data/create_table_info.hpp"
#include "duckdb/parser/parsed_expression_iterator.hpp"
#include "duckdb/planner/binder.hpp"
#include "duckdb/planner/expression_binder/constant_binder.hpp"

namespace hoglake {

static rust::Vec<rust::String> ToPath(const vector<Identifier> &names) {
	rust::Vec<rust::String> path;
	for (auto &name : names) {
		path.push_back(ToText(name));
	}
	return path;
}

static unique_ptr<Expression> BindConstant(ClientContext &context, const ParsedExpression &expression,
                                           const string &clause, const LogicalType &type = LogicalType::INVALID) {
	auto binder = Binder::CreateBinder(context);
	ConstantBinder constants(*binder, context, clause);
	constants.target_type = type;
	auto copy = expression.Copy();
	return constants.Bind(copy);
}

static void PrintAllExactly(unique_ptr<ParsedExpression> &expression) {
	ParsedExpressionIterator::EnumerateChildren(*expression, PrintAllExactly);
	compat::PrintExactly(expression);
}

string ToExactSql(const ParsedExpression &expression) {
	auto exact = expression.Copy();
	PrintAllExactly(exact);
	return exact->ToString();
}

//! The SQL of a default. DEFAULT NULL is the same as none.
static rs::MaybeText ToDefault(const ParsedExpression &expression) {
	if (expression.GetExpressionClass() == ExpressionClass::CONSTANT &&
	    compat::ValueOf(expression.Cast<ConstantExpression>()).IsNull()) {
		return {};
	}
	return Present(ToExactSql(expression));
}

static rs::Column ToColumn(const ColumnDefinition &definition) {
	auto column = ToColumn(definition.Name(), definition.Type());
	column.comment = ToMaybe(definition.Comment());
	if (definition.HasDefaultValue()) {
		column.default_sql = ToDefault(definition.DefaultValue());
	}
	return column;
}

//! A new column, with the value that the rows already there will show.
static rs::Column ToAddedColumn(ClientContext &context, const ColumnDefinition &definition) {
	auto column = ToColumn(definition);
	if (definition.HasDefaultValue()) {
		auto bound = BindConstant(context, definition.DefaultValue(), "DEFAULT value", definition.Type());
		column.has_volatile_default = bound->IsVolatile();
		if (!column.has_volatile_default) {
			column.initial_default = ToMaybe(ExpressionExecutor::EvaluateScalar(context, *bound, true));
		}
	}
	return column;
}

static rs::Term ToTerm(const ParsedExpression &expression) {
	rs::Term term {};
	term.formula = ToFormula(expression);
	vector<const_reference<ParsedExpression>> arguments {expression};
	if (expression.GetExpressionClass() == ExpressionClass::FUNCTION) {
		auto &call = expression.Cast<FunctionExpression>();
		term.function = compat::NameOf(call);
		arguments.clear();
		for (auto &argument : compat::ArgumentsOf(call)) {
			arguments.push_back(argument.value);
		}
	}
	for (const ParsedExpression &argument : arguments) {
		if (argument.GetExpressionClass() == ExpressionClass::COLUMN_REF && term.column.empty()) {
			term.column = ToPath(compat::PartsOf(argument.Cast<ColumnRefExpression>()));
		} else {
			term.constants.push_back(argument.ToString());
		}
	}
	return term;
}

static rs::Term ToSortTerm(ClientContext &context, const ParsedExpression &expression, const ColumnList &columns) {
	if (expression.GetExpressionClass() == ExpressionClass::COLUMN_REF) {
		return ToTerm(expression);
	}
	BindFormula(context, expression, columns);
	rs::Term term {};
	term.formula = ToFormula(expression);
	return term;
}

//! DuckDB wraps the expression in a cast to the column's type, which may be a named one.
static rs::Formula ToGenerated(ClientContext &context, const ColumnDefinition &column, const ColumnList &columns) {
	const_reference<ParsedExpression> expression = column.GeneratedExpression();
	if (expression.get().GetExpressionClass() == ExpressionClass::CAST) {
		expression = compat::InputOf(expression.get().Cast<CastExpression>());
	}
	BindFormula(context, expression, columns);
	return ToFormula(expression);
}

static rust::Vec<rs::Term> ToTerms(const vector<unique_ptr<ParsedExpression>> &expressions) {
	rust::Vec<rs::Term> terms;
	for (auto &expression : expressions) {
		terms.push_back(ToTerm(*expression));
	}
	return terms;
}

static rust::Vec<rs::Pair> ToOptions(ClientContext &context,
                                     const case_insensitive_map_t<unique_ptr<ParsedExpression>> &options) {
	rust::Vec<rs::Pair> result;
	for (auto &[name, expression] : options) {
		// A bare word, as in compression = zstd, is its own text.
		auto value = expression->GetExpressionClass() == ExpressionClass::COLUMN_REF
		                 ? Value(ToText(expression->Cast<ColumnRefExpression>().GetColumnName()))
		                 : ExpressionExecutor::EvaluateScalar(context, *BindConstant(context, *expression, name), true);
		result.push_back({name, value.IsNull() ? "" : value.ToString()});
	}
	return result;
}

rs::TableDraft ToDraft(ClientContext &context, const CreateTableInfo &info) {
	rs::TableDraft draft {};
	draft.name = compat::NameOf(info);
	draft.comment = ToMaybe(info.comment);
	draft.existing = ToExisting(info.on_conflict);
	for (auto &column : info.columns.Logical()) {
		draft.columns.push_back(ToColumn(column));
		if (column.Generated()) {
			draft.columns.back().generated = ToGenerated(context, column, info.columns);
		}
	}
	for (auto &constraint : info.constraints) {
		if (constraint->type == ConstraintType::NOT_NULL) {
			draft.columns[constraint->Cast<NotNullConstraint>().index.index].nullable = false;
		} else {
			draft.rules.push_back(ToRule(context, *constraint, compat::NameOf(info), info.columns));
		}
	}
	if (auto copied = dynamic_cast<const LakeTableInfo *>(&info)) {
		draft.clauses = copied->clauses;
		return draft;
	}
	draft.clauses = {ToTerms(info.partition_keys), {}, ToOptions(context, info.options)};
	for (auto &key : info.sort_keys) {
		draft.clauses.sort_by.push_back(ToSortTerm(context, *key, info.columns));
	}
	return draft;
}

static rs::Alteration Alteration(rs::AlterKind kind, const vector<Identifier> &path = {}, rs::MaybeText text = {},
                                 bool if_possible = false, rs::Column column = {}) {
	return {kind, ToPath(path), std::move(text), std::move(column), if_possible, {}, {}, {}};
}

//! Whether USING computes nothing. Without that clause, the parser supplies a cast of the column to its new type.
static bool KeepsValues(ClientContext &context, const ChangeColumnTypeInfo &info) {
	const_reference<ParsedExpression> source = *info.expression;
	if (source.get().GetExpressionClass() == ExpressionClass::CAST) {
		auto &cast = source.get().Cast<CastExpression>();
		if (compat::BindTarget(*Binder::CreateBinder(context), cast) != info.target_type) {
			return false;
		}
		source = compat::InputOf(cast);
	}
	if (source.get().GetExpressionClass() != ExpressionClass::COLUMN_REF) {
		return false;
	}
	auto &used = compat::PartsOf(source.get().Cast<ColumnRefExpression>());
	auto changed = compat::PathOf(info);
	return std::equal(used.begin(), used.end(), changed.begin(), changed.end(),
	                  [](auto &left, auto &right) { return StringUtil::CIEquals(ToText(left), ToText(right)); });
}

static rs::Alteration ToTypeChange(ClientContext &context, const ChangeColumnTypeInfo &info) {
	auto computes = info.target_type.id() == LogicalTypeId::UNKNOWN || !KeepsValues(context, info);
	return Alteration(rs::AlterKind::SetType, compat::PathOf(info),
	                  computes ? Present(ToExactSql(*info.expression)) : rs::MaybeText {}, false,
	                  ToColumn(compat::PathOf(info).back(), info.target_type));
}

static rs::Alteration ToTableAlteration(ClientContext &context, AlterTableInfo &info, const ColumnList &columns) {
	using Kind = rs::AlterKind;
	switch (info.alter_table_type) {
	case AlterTableType::RENAME_TABLE:
		return Alteration(Kind::Rename, {}, Present(ToText(info.Cast<RenameTableInfo>().new_table_name)));
	case AlterTableType::RENAME_COLUMN: {
		auto &rename = info.Cast<RenameColumnInfo>();
		return Alteration(Kind::RenameColumn, {rename.old_name}, Present(ToText(rename.new_name)));
	}
	case AlterTableType::RENAME_FIELD: {
		auto &rename = info.Cast<RenameFieldInfo>();
		return Alteration(Kind::RenameColumn, rename.column_path, Present(ToText(rename.new_name)));
	}
	case AlterTableType::ADD_COLUMN: {
		auto &add = info.Cast<AddColumnInfo>();
		return Alteration(Kind::AddColumn, {}, {}, add.if_column_not_exists, ToAddedColumn(context, add.new_column));
	}
	case AlterTableType::ADD_FIELD: {
		auto &add = info.Cast<AddFieldInfo>();
		return Alteration(Kind::AddColumn, add.column_path, {}, add.if_field_not_exists,
		                  ToAddedColumn(context, add.new_field));
	}
	case AlterTableType::REMOVE_COLUMN: {
		auto &drop = info.Cast<RemoveColumnInfo>();
		return Alteration(Kind::DropColumn, {drop.removed_column}, {}, drop.if_column_exists);
	}
	case AlterTableType::REMOVE_FIELD: {
		auto &drop = info.Cast<RemoveFieldInfo>();
		return Alteration(Kind::DropColumn, drop.column_path, {}, drop.if_column_exists);
	}
	case AlterTableType::ALTER_COLUMN_TYPE:
		return ToTypeChange(context, info.Cast<ChangeColumnTypeInfo>());
	case AlterTableType::SET_DEFAULT: {
		auto &set = info.Cast<SetDefaultInfo>();
		if (!set.expression) {
			return Alteration(Kind::SetDefault, compat::PathOf(set));
		}
		BindConstant(context, *set.expression, "DEFAULT value");
		return Alteration(Kind::SetDefault, compat::PathOf(set), ToDefault(*set.expression));
	}
	case AlterTableType::SET_NOT_NULL:
		return Alteration(Kind::SetNotNull, compat::PathOf(info.Cast<SetNotNullInfo>()));
	case AlterTableType::DROP_NOT_NULL:
		return Alteration(Kind::DropNotNull, compat::PathOf(info.Cast<DropNotNullInfo>()));
	case AlterTableType::ADD_CONSTRAINT: {
		auto result = Alteration(Kind::AddRule);
		result.rules.push_back(
		    ToRule(context, *info.Cast<AddConstraintInfo>().constraint, compat::NameOf(info), ColumnList()));
		return result;
	}
	case AlterTableType::SET_PARTITIONED_BY: {
		auto result = Alteration(Kind::SetPartitioning);
		result.terms = ToTerms(info.Cast<SetPartitionedByInfo>().partition_keys);
		return result;
	}
	case AlterTableType::SET_SORTED_BY: {
		auto result = Alteration(Kind::SetSorting);
		for (auto &order : info.Cast<SetSortedByInfo>().orders) {
			result.terms.push_back(ToSortTerm(context, *order.expression, columns));
			result.terms.back().descending = order.type == OrderType::DESCENDING;
			result.terms.back().nulls_first = order.null_order == OrderByNullType::NULLS_FIRST;
		}
		return result;
	}
	case AlterTableType::SET_TABLE_OPTIONS: {
		auto result = Alteration(Kind::SetOptions);
		result.options = ToOptions(context, info.Cast<SetTableOptionsInfo>().table_options);
		return result;
	}
	case AlterTableType::RESET_TABLE_OPTIONS: {
		auto &names = info.Cast<ResetTableOptionsInfo>().table_options;
		return Alteration(Kind::ResetOptions, vector<Identifier>(names.begin(), names.end()));
	}
	default:
		return Alteration(Kind::Other, {}, Present(info.ToString()));
	}
}

rs::Alteration ToAlteration(ClientContext &context, AlterInfo &info, const ColumnList &columns) {
	switch (info.type) {
	case AlterType::ALTER_TABLE:
		return ToTableAlteration(context, info.Cast<AlterTableInfo>(), columns);
	case AlterType::ALTER_VIEW:
		return Alteration(rs::AlterKind::Rename, {}, Present(ToText(info.Cast<RenameViewInfo>().new_view_name)));
	case AlterType::SET_COMMENT:
		return Alteration(rs::AlterKind::CommentTable, {}, ToMaybe(info.Cast<SetCommentInfo>().comment_value));
	case AlterType::SET_COLUMN_COMMENT: {
		auto &comment = info.Cast<SetColumnCommentInfo>();
		return Alteration(rs::AlterKind::CommentColumn, {comment.column_name}, ToMaybe(comment.comment_value));
	}
	default:
		return Alteration(rs::AlterKind::Other, {}, Present(info.ToString()));
	}
}

} // namespace hoglake
