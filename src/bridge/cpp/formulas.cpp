#include "catalog.hpp"
#include "damage.hpp"
#include "formulas.hpp"
#include "user_functions.hpp"

#include "duckdb/parser/parsed_expression_iterator.hpp"
#include "duckdb/planner/expression_binder/check_binder.hpp"

namespace hoglake {

void EditColumns(unique_ptr<ParsedExpression> &expression, const std::function<void(vector<Identifier> &)> &edit) {
	if (expression->GetExpressionClass() != ExpressionClass::COLUMN_REF) {
		return ParsedExpressionIterator::EnumerateChildren(
		    *expression, [&](unique_ptr<ParsedExpression> &child) { EditColumns(child, edit); });
	}
	auto parts = compat::PartsOf(expression->Cast<ColumnRefExpression>());
	auto alias = expression->GetAlias();
	edit(parts);
	expression = make_uniq<ColumnRefExpression>(std::move(parts));
	expression->SetAlias(alias);
}

shared_ptr<Binder> PortableBinder(ClientContext &context, string subject) {
	auto binder = Binder::CreateBinder(context);
	binder->SetCatalogLookupCallback([subject = std::move(subject)](CatalogEntry &entry) {
		if (entry.type != CatalogType::SCHEMA_ENTRY && IsUserDefined(entry)) {
			throw BinderException("%s uses \"%s\", which is not part of DuckDB, so other processes could not write to "
			                      "the table. Write its definition into the expression",
			                      subject, ToText(entry.name));
		}
	});
	return binder;
}

rs::Formula ToFormula(const ParsedExpression &expression) {
	rs::Formula formula {ToExactSql(expression), {}, {}};
	auto copy = expression.Copy();
	EditColumns(copy, [&](vector<Identifier> &parts) { formula.names.push_back(ToText(parts[0])); });
	return formula;
}

unique_ptr<ParsedExpression> ToExpression(const rs::Formula &formula, const rust::Vec<rs::Column> &columns) {
	auto expression = ParseStored(ToText(formula.sql),
	                              "an expression of the table in the catalog is damaged; copy the rows to a new table");
	EditColumns(expression, [&](vector<Identifier> &parts) {
		auto is_it = [&](auto &name) { return StringUtil::CIEquals(ToText(name), ToText(parts[0])); };
		auto place =
		    NumericCast<idx_t>(std::find_if(formula.names.begin(), formula.names.end(), is_it) - formula.names.begin());
		for (auto &column : columns) {
			if (place < formula.fields.size() && column.id == formula.fields[place]) {
				parts[0] = ToName(column.name);
			}
		}
	});
	return expression;
}

//! Writes out generated columns and the fields of structs. DuckDB's binder of checks gets the latter wrong.
static void SpellOut(unique_ptr<ParsedExpression> &expression, const ColumnList &columns) {
	if (expression->GetExpressionClass() != ExpressionClass::COLUMN_REF) {
		return ParsedExpressionIterator::EnumerateChildren(
		    *expression, [&](unique_ptr<ParsedExpression> &child) { SpellOut(child, columns); });
	}
	auto parts = compat::PartsOf(expression->Cast<ColumnRefExpression>());
	auto alias = expression->GetAlias();
	if (columns.ColumnExists(parts[0]) && columns.GetColumn(parts[0]).Generated()) {
		expression = columns.GetColumn(parts[0]).GeneratedExpression().Copy();
		SpellOut(expression, columns);
	} else {
		expression = make_uniq<ColumnRefExpression>(parts[0]);
	}
	for (idx_t i = 1; i < parts.size(); i++) {
		vector<unique_ptr<ParsedExpression>> arguments;
		arguments.push_back(std::move(expression));
		arguments.push_back(compat::TextConstant(ToText(parts[i])));
		expression = make_uniq<FunctionExpression>("struct_extract", std::move(arguments));
	}
	expression->SetAlias(alias);
}

unique_ptr<Expression> BindFormula(ClientContext &context, const ParsedExpression &expression,
                                   const ColumnList &columns, const LogicalType &type) {
	auto binder = PortableBinder(context, expression.ToString());
	physical_index_set_t read;
	CheckBinder rows(*binder, context, Identifier("_hog$"), columns, read);
	rows.target_type = type;
	auto copy = expression.Copy();
	SpellOut(copy, columns);
	unique_ptr<Expression> bound;
	try {
		bound = rows.Bind(copy);
	} catch (BinderException &cause) {
		auto message = StringUtil::Replace(ErrorData(cause).RawMessage(), "check constraint", "this expression");
		throw BinderException("Cannot use %s in a table: %s", expression.ToString(),
		                      StringUtil::Replace(message, "expressions", "expression"));
	}
	// DuckDB 2.0 calls the functions that read the time zone inconsistent too, but those take arguments.
	auto varies = bound->IsVolatile();
	ExpressionIterator::EnumerateExpression(
	    bound, [&](Expression &part) { varies |= part.IsScalar() && !part.IsConsistent(); });
	if (varies) {
		throw BinderException(
		    "%s does not depend on the row alone, and a lake stores its value. Use a column with a DEFAULT, or a view",
		    expression.ToString());
	}
	return bound;
}

ColumnList ToColumnList(const rust::Vec<rs::Column> &columns, bool generates) {
	// Another writer may have made columns whose names differ only in case.
	ColumnList list(true);
	for (auto &column : columns) {
		ColumnDefinition definition(ToName(column.name), ShownType(column));
		definition.SetComment(ToValue(column.comment));
		if (generates && !column.generated.sql.empty()) {
			definition.SetGeneratedExpression(ToExpression(column.generated, columns));
		} else if (column.default_sql.present) {
			definition.SetDefaultValue(ParseStored(ToText(column.default_sql.text),
			                                       "the catalog's default of column \"" + ToText(column.name) +
			                                           "\" is damaged; replace it with ALTER ... SET DEFAULT"));
		}
		list.AddColumn(std::move(definition));
	}
	return list;
}

} // namespace hoglake
