#include "client.hpp"
#include "constraints.hpp"
#include "damage.hpp"
#include "formulas.hpp"

#include "duckdb/execution/expression_executor.hpp"
#include "duckdb/parser/constraints/check_constraint.hpp"
#include "duckdb/parser/constraints/unique_constraint.hpp"
#include "duckdb/parser/parsed_expression_iterator.hpp"
#include "duckdb/parser/statement/create_statement.hpp"
#include "duckdb/parser/statement/explain_statement.hpp"
#include "duckdb/planner/constraints/bound_check_constraint.hpp"
#include "duckdb/planner/operator/logical_extension_operator.hpp"
#include "duckdb/planner/operator_extension.hpp"

namespace hoglake {

rs::Rule ToRule(ClientContext &context, const Constraint &constraint, const string &table, const ColumnList &columns) {
	rs::Rule rule {rs::RuleKind::ForeignKey, "", {}};
	auto add_column = [&](const Identifier &name) { rule.columns.push_back({ToText(name), ToText(name)}); };
	if (constraint.type == ConstraintType::UNIQUE) {
		auto &key = constraint.Cast<UniqueConstraint>();
		rule.kind = key.IsPrimaryKey() ? rs::RuleKind::PrimaryKey : rs::RuleKind::Unique;
		auto names =
		    key.HasIndex() ? vector<Identifier> {columns.GetColumn(key.GetIndex()).Name()} : key.GetColumnNames();
		std::for_each(names.begin(), names.end(), add_column);
	} else if (constraint.type == ConstraintType::CHECK) {
		PortableBinder(context, constraint.ToString())->BindConstraint(constraint, Identifier(table), columns);
		auto expression = constraint.Cast<CheckConstraint>().expression->Copy();
		EditColumns(expression, [&](vector<Identifier> &parts) {
			// The table may be renamed.
			if (parts.size() > 1 && StringUtil::CIEquals(ToText(parts[0]), table)) {
				parts.erase(parts.begin());
			}
			add_column(parts[0]);
		});
		rule.kind = rs::RuleKind::Check;
		rule.text = ToExactSql(*expression);
	} else {
		rule.text = constraint.ToString();
	}
	return rule;
}

void AddConstraints(CreateTableInfo &info, const rust::Vec<rs::Rule> &rules) {
	for (auto &rule : rules) {
		if (rule.kind == rs::RuleKind::Check) {
			auto expression = ParseStored(ToText(rule.text),
			                              "a CHECK constraint in the catalog is damaged; copy the rows to a new table");
			EditColumns(expression, [&](vector<Identifier> &parts) {
				auto is_it = [&](auto &column) { return StringUtil::CIEquals(ToText(column.name), ToText(parts[0])); };
				auto column = std::find_if(rule.columns.begin(), rule.columns.end(), is_it);
				if (column != rule.columns.end()) {
					parts[0] = ToName(column->value);
				}
			});
			info.constraints.push_back(make_uniq<CheckConstraint>(std::move(expression)));
		} else if (rule.kind == rs::RuleKind::PrimaryKey || rule.kind == rs::RuleKind::Unique) {
			vector<Identifier> names;
			for (auto &column : rule.columns) {
				names.push_back(ToName(column.value));
			}
			auto is_primary = rule.kind == rs::RuleKind::PrimaryKey;
			info.constraints.push_back(
			    names.size() == 1
			        ? make_uniq<UniqueConstraint>(info.columns.GetColumn(names[0]).Logical(), names[0], is_primary)
					: make_uniq<UniqueConstraint>(names, is_primary));
		}
	}
}

rust::Vec<rs::Rule> Client::parse_constraints(rust::Str sql, rust::Str query) const {
	auto parser = compat::ParserOf(Caller());
	parser.ParseQuery("CREATE TABLE \"_hog$\" (\"_hog$\" INTEGER, " + ToText(sql) + "\n)");
	auto &table = parser.statements[0]->Cast<CreateStatement>().info->Cast<CreateTableInfo>();
	if (parser.statements.size() != 1 || table.columns.LogicalColumnCount() != 1 || !table.options.empty() ||
	    !table.partition_keys.empty() || !table.sort_keys.empty()) {
		throw BinderException("constraints must be a list such as 'PRIMARY KEY (id), CHECK (age >= 0)'");
	}
	auto bound = BindSelect(query);
	ColumnList columns;
	for (idx_t i = 0; i < bound.names.size(); i++) {
		columns.AddColumn(ColumnDefinition(bound.names[i], WithoutNullType(bound.types[i])));
	}
	rust::Vec<rs::Rule> rules;
	for (auto &constraint : table.constraints) {
		rules.push_back(ToRule(Caller(), *constraint, "the new table", columns));
	}
	return rules;
}

void RowCheck::Verify(ClientContext &context, DataChunk &rows) const {
	Vector passes(LogicalType::INTEGER);
	try {
		ExpressionExecutor(context, *expression).ExecuteExpression(rows, passes);
	} catch (std::exception &cause) {
		throw ConstraintException("%s (Error: %s)", failure, ErrorData(cause).RawMessage());
	}
	passes.Flatten(rows.size());
	for (idx_t row = 0; row < rows.size(); row++) {
		if (!FlatVector::IsNull(passes, row) && FlatVector::GetData<int32_t>(passes)[row] == 0) {
			throw ConstraintException("%s", failure);
		}
	}
}

vector<RowCheck> ChecksOf(const TableCatalogEntry &table, const vector<unique_ptr<BoundConstraint>> &constraints) {
	vector<RowCheck> checks;
	for (idx_t i = 0; i < constraints.size(); i++) {
		if (constraints[i]->type == ConstraintType::CHECK) {
			checks.push_back({constraints[i]->Cast<BoundCheckConstraint>().expression->Copy(),
			                  "CHECK constraint failed on table " + ToText(table.name) + " with expression " +
			                      table.GetConstraints()[i]->ToString()});
		}
	}
	return checks;
}

namespace {

//! DuckDB binds OR REPLACE as a merge on a unique key. It finds none, and then asks its extensions.
BoundStatement BindBlindReplace(ClientContext &context, Binder &binder, OperatorExtensionInfo *,
                                SQLStatement &statement) {
	auto &inner =
	    statement.type == StatementType::EXPLAIN_STATEMENT ? *statement.Cast<ExplainStatement>().stmt : statement;
	if (inner.type != StatementType::INSERT_STATEMENT) {
		return {};
	}
	auto &insert = compat::InsertOf(inner.Cast<InsertStatement>());
	// By then it has taken the statement's reference to the table, and nothing else.
	if (!insert.on_conflict_info || insert.table_ref || (!insert.select_statement && !insert.default_values)) {
		return {};
	}
	auto &table = compat::TargetOf(context, insert);
	if (table.catalog.GetCatalogType() != "hoglake" || !table.Cast<LakeTable>().table->has_dedup_key()) {
		return {};
	}
	if (insert.on_conflict_info->action_type != OnConflictAction::REPLACE) {
		throw BinderException(
		    "An insert into %s looks no key up, as the table has a dedup_key, so it takes no ON CONFLICT or OR "
		    "IGNORE. Use a plain INSERT, MERGE, or a table with a PRIMARY KEY",
		    ToText(table.name));
	}
	insert.on_conflict_info.reset();
	return binder.Bind(statement);
}

struct BlindReplace : OperatorExtension {
	BlindReplace() {
		Bind = BindBlindReplace;
	}
	std::string GetName() override {
		return "hoglake";
	}
	unique_ptr<LogicalExtensionOperator> Deserialize(Deserializer &) override {
		throw NotImplementedException("A plan that changes a hoglake table cannot be serialized");
	}
};

} // namespace

void RegisterBlindReplace(DBConfig &config) {
	OperatorExtension::Register(config, make_shared_ptr<BlindReplace>());
}

} // namespace hoglake
