// CREATE INDEX and ADD PRIMARY KEY, which DuckDB plans as building an index, and the indexes' catalog entries.
#include "client.hpp"
#include "constraints.hpp"

#include "duckdb/execution/physical_plan_generator.hpp"
#include "duckdb/parser/parsed_data/create_index_info.hpp"
#include "duckdb/parser/statement/create_statement.hpp"
#include "duckdb/planner/operator/logical_extension_operator.hpp"

namespace hoglake {
namespace {

constexpr const char *DEFAULT_INDEX_TYPE = "ART";

class AlterOperator : public PhysicalOperator {
public:
	AlterOperator(PhysicalPlan &plan, vector<LogicalType> types, LakeTable &table, rs::Alteration alteration)
	    : PhysicalOperator(plan, PhysicalOperatorType::EXTENSION, std::move(types), 0), table(table),
	      alteration(std::move(alteration)) {}
	string GetName() const override {
		return "HOGLAKE_ALTER";
	}
	bool IsSource() const override {
		return true;
	}
	SourceResultType GetDataInternal(ExecutionContext &context, DataChunk &, OperatorSourceInput &) const override {
		table.table->alter(Client(context.client), alteration);
		return SourceResultType::FINISHED;
	}

private:
	LakeTable &table;
	rs::Alteration alteration;
};

struct LogicalAlterLake : LogicalExtensionOperator {
	LogicalAlterLake(TableCatalogEntry &table, rs::Alteration alteration, LogicalType result)
	    : table(table.Cast<LakeTable>()), alteration(std::move(alteration)), result(std::move(result)) {}
	PhysicalOperator &CreatePlan(ClientContext &, PhysicalPlanGenerator &planner) override {
		return planner.Make<AlterOperator>(types, table, alteration);
	}
	void ResolveTypes() override {
		types = {result};
	}
	bool SupportSerialization() const override {
		return false;
	}
	string GetExtensionName() const override {
		return "hoglake";
	}

	LakeTable &table;
	rs::Alteration alteration;
	LogicalType result;
};

rs::Rule ToIndexRule(const CreateIndexInfo &info) {
	auto is_unique = info.constraint_type != IndexConstraintType::NONE;
	rs::Rule rule {is_unique ? rs::RuleKind::UniqueIndex : rs::RuleKind::Index, compat::NameOf(info), {}};
	if (!StringUtil::CIEquals(info.index_type, DEFAULT_INDEX_TYPE) || !info.options.empty()) {
		return {rs::RuleKind::OtherIndex, "USING or WITH", {}};
	}
	for (auto &expression : info.parsed_expressions) {
		vector<Identifier> parts;
		if (expression->GetExpressionClass() == ExpressionClass::COLUMN_REF) {
			parts = compat::PartsOf(expression->Cast<ColumnRefExpression>());
		}
		if (parts.size() != 1 && (parts.size() != 2 || !StringUtil::CIEquals(ToText(parts[0]), ToText(info.table)))) {
			return {rs::RuleKind::OtherIndex, expression->ToString(), {}};
		}
		rule.columns.push_back({ToText(parts.back()), ToText(parts.back())});
	}
	return rule;
}

} // namespace

unique_ptr<LogicalOperator> LakeCatalog::BindCreateIndex(Binder &, CreateStatement &statement, TableCatalogEntry &table,
                                                         unique_ptr<LogicalOperator>) {
	rs::Alteration alteration {};
	alteration.kind = rs::AlterKind::AddRule;
	alteration.if_possible = statement.info->on_conflict == OnCreateConflict::IGNORE_ON_CONFLICT;
	alteration.rules.push_back(ToIndexRule(statement.info->Cast<CreateIndexInfo>()));
	return make_uniq<LogicalAlterLake>(table, std::move(alteration), LogicalType::BIGINT);
}

unique_ptr<LogicalOperator> LakeCatalog::BindAlterAddIndex(Binder &binder, TableCatalogEntry &table,
                                                           unique_ptr<LogicalOperator>, unique_ptr<CreateIndexInfo>,
                                                           unique_ptr<AlterTableInfo> alter) {
	return make_uniq<LogicalAlterLake>(table, ToAlteration(binder.context, *alter, table.GetColumns()),
	                                   LogicalType::BOOLEAN);
}

LakeIndex::LakeIndex(LakeTable &table, CreateIndexInfo &info)
    : IndexCatalogEntry(table.catalog, table.ParentSchema(), info), table(table) {}

void LakeIndex::Drop(ClientContext &context) {
	rs::Alteration alteration {};
	alteration.kind = rs::AlterKind::DropIndex;
	alteration.text = Present(ToText(name));
	table.table->alter(Client(context), alteration);
}

void LakeTable::ListIndexes() {
	for (auto &rule : table->rules()) {
		if (rule.kind != rs::RuleKind::Index && rule.kind != rs::RuleKind::UniqueIndex) {
			continue;
		}
		CreateIndexInfo info;
		compat::SetName(info, ToText(rule.text));
		info.index_type = DEFAULT_INDEX_TYPE;
		info.constraint_type =
		    rule.kind == rs::RuleKind::Index ? IndexConstraintType::NONE : IndexConstraintType::UNIQUE;
		for (auto &column : rule.columns) {
			info.column_ids.push_back(GetColumn(ToName(column.value)).Logical().index);
			info.parsed_expressions.push_back(make_uniq<ColumnRefExpression>(ToName(column.value)));
		}
		indexes.push_back(make_uniq<LakeIndex>(*this, info));
	}
}

} // namespace hoglake
