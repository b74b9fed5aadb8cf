#include "selection.hpp"

#include "client.hpp"

#include "duckdb/common/type_visitor.hpp"
#include "duckdb/execution/expression_executor.hpp"
#include "duckdb/planner/expression_iterator.hpp"
#include "duckdb/planner/logical_operator_visitor.hpp"
#include "duckdb/planner/tableref/bound_at_clause.hpp"

namespace hoglake {
namespace {

//! Writing out nested projections can double an expression at each level.
constexpr idx_t MAX_TERMS = 2000;

bool IsCollated(const LogicalType &type) {
	return TypeVisitor::Contains(type, [](const LogicalType &part) {
		return part.id() == LogicalTypeId::VARCHAR && !StringType::GetCollation(part).empty();
	});
}

//! What an expression with children does with them.
pair<rs::TermKind, string> OperationOf(const Expression &expression) {
	if (auto is_try = compat::IsTryCast(expression)) {
		return *is_try ? pair(rs::TermKind::Call, "TRY_CAST") : pair(rs::TermKind::Cast, "CAST");
	}
	string tests;
	for (auto &comparison : compat::ComparisonsOf(expression)) {
		tests += EnumUtil::ToString(comparison.type);
	}
	if (!tests.empty()) {
		return {rs::TermKind::Call, tests};
	}
	switch (expression.GetExpressionClass()) {
	case ExpressionClass::BOUND_FUNCTION: {
		auto &call = expression.Cast<BoundFunctionExpression>();
		return {compat::BindDataOf(call) ? rs::TermKind::CallWithData : rs::TermKind::Call, compat::NameOf(call)};
	}
	case ExpressionClass::BOUND_CASE:
	case ExpressionClass::BOUND_CONJUNCTION:
	case ExpressionClass::BOUND_OPERATOR:
		return {rs::TermKind::Call, EnumUtil::ToString(expression.GetExpressionType())};
	default:
		return {rs::TermKind::Opaque, ""};
	}
}

} // namespace

optional_ptr<LakeTable> ScannedTable(LogicalOperator &op) {
	if (op.type != LogicalOperatorType::LOGICAL_GET || compat::NameOf(op.Cast<LogicalGet>().function) != "hog_scan") {
		return nullptr;
	}
	auto table = op.Cast<LogicalGet>().GetTable();
	return table ? &table->Cast<LakeTable>() : nullptr;
}

BoundStatement BindInside(Binder &parent, const string &sql, optional_ptr<BoundAtClause> at) {
	auto parser = compat::ParserOf(parent.context);
	parser.ParseQuery(sql);
	if (parser.statements.size() != 1 || parser.statements[0]->type != StatementType::SELECT_STATEMENT) {
		throw BinderException("The query of a view must be one SELECT");
	}
	auto binder = Binder::CreateBinder(parent.context, parent, BinderType::VIEW_BINDER);
	binder->SetCanContainNulls(true);
	binder->EntryRetriever().SetAtClause(at);
	auto is_foreign = make_shared_ptr<bool>(false);
	if (!ConnectionState::Of(parent.context).employer) {
		binder->EntryRetriever().SetCallback([is_foreign](CatalogEntry &entry) {
			auto is_macro = entry.type == CatalogType::MACRO_ENTRY || entry.type == CatalogType::TABLE_MACRO_ENTRY;
			auto &catalog = entry.ParentCatalog();
			*is_foreign |= is_macro && !catalog.IsSystemCatalog() && catalog.GetCatalogType() != "hoglake";
		});
	}
	try {
		auto bound = binder->Bind(*parser.statements[0]->Cast<SelectStatement>().node);
		return *is_foreign ? BoundStatement() : std::move(bound);
	} catch (std::exception &) {
		if (*is_foreign) {
			return BoundStatement();
		}
		throw;
	}
}

Selector::Selector(ClientContext &context, LogicalOperator &input) : selection {}, context(context) {
	if (!Collect(input)) {
		return;
	}
	std::set<string> names;
	for (LakeTable &table : tables) {
		auto name = ToText(rs::rewritable_name(*table.table));
		if (name.empty() || &table.catalog != &tables[0].get().catalog || !names.insert(name).second) {
			return;
		}
	}
	std::copy(names.begin(), names.end(), std::back_inserter(selection.tables));
}

bool Selector::Collect(LogicalOperator &op) {
	idx_t expressions = 0;
	LogicalOperatorVisitor::EnumerateExpressions(op, [&](unique_ptr<Expression> *) { expressions++; });
	switch (op.type) {
	case LogicalOperatorType::LOGICAL_GET: {
		auto table = ScannedTable(op);
		if (table) {
			scans.push_back(op.Cast<LogicalGet>());
			tables.push_back(*table);
		}
		return table && !compat::HasFilters(scans.back().get().table_filters);
	}
	case LogicalOperatorType::LOGICAL_PROJECTION:
		projections.push_back(op.Cast<LogicalProjection>());
		break;
	case LogicalOperatorType::LOGICAL_ANY_JOIN:
		if (op.Cast<LogicalJoin>().join_type != JoinType::INNER) {
			return false;
		}
		[[fallthrough]];
	case LogicalOperatorType::LOGICAL_FILTER:
		LogicalOperatorVisitor::EnumerateExpressions(op, [&](auto *condition) { conditions.push_back(**condition); });
		break;
	case LogicalOperatorType::LOGICAL_COMPARISON_JOIN: {
		auto &join = op.Cast<LogicalComparisonJoin>();
		for (auto &condition : join.conditions) {
			if (auto sides = compat::EqualityOf(condition)) {
				equalities.emplace_back(**sides->first, **sides->second);
				expressions -= 2;
			}
		}
		if (join.join_type != JoinType::INNER || expressions != 0) {
			return false;
		}
		break;
	}
	case LogicalOperatorType::LOGICAL_CROSS_PRODUCT:
		break;
	default:
		return false;
	}
	return std::all_of(op.children.begin(), op.children.end(), [&](auto &child) { return Collect(*child); });
}

void Selector::DescribeConditions() {
	for (Expression &condition : conditions) {
		selection.conditions.push_back(Describe(condition));
	}
	for (auto &[left, right] : equalities) {
		selection.conditions.push_back(
		    {rs::TermKind::Call, "COMPARE_EQUAL", "BOOLEAN", {}, {Describe(left), Describe(right)}, {}});
	}
}

rs::QueryTerm Selector::Describe(const Expression &expression) {
	if (expression.HasSubquery()) {
		return {rs::TermKind::Opaque, "", "", {}, {}, {}};
	}
	return ToTerm(copies.emplace_back(expression.Copy()));
}

bool Selector::DescribeCall(const BoundAggregateExpression &call) {
	auto parts = compat::PartsOf(call);
	rs::AggregateCall described {parts.name, {}, {}, call.IsDistinct(), compat::TypeOf(call).ToString()};
	for (auto &argument : compat::ChildrenOf(call)) {
		described.arguments.push_back(Describe(*argument));
	}
	if (parts.filter) {
		described.filter.push_back(Describe(*parts.filter));
	}
	selection.calls.push_back(std::move(described));
	return parts.is_plain;
}

void Selector::Inline(unique_ptr<Expression> &expression) {
	// Outer projections come first.
	for (LogicalProjection &projection : projections) {
		if (expression->GetExpressionClass() != ExpressionClass::BOUND_COLUMN_REF) {
			return;
		}
		auto binding = compat::BindingOf(expression->Cast<BoundColumnRefExpression>());
		if (binding && binding->table_index == projection.table_index &&
		    !projection.expressions[binding->column_index]->HasSubquery()) {
			expression = projection.expressions[binding->column_index]->Copy();
		}
	}
}

//! Empty for a virtual column, or one of an outer query.
string Selector::ColumnName(const Expression &column) {
	auto binding = compat::BindingOf(column.Cast<BoundColumnRefExpression>());
	for (idx_t i = 0; binding && i < scans.size(); i++) {
		if (LogicalGet &scan = scans[i]; scan.table_index == binding->table_index) {
			LakeTable &table = tables[i];
			auto &id = scan.GetColumnIds()[binding->column_index];
			if (!id.IsVirtualColumn()) {
				auto name = Value(ToText(table.shape->names[id.GetPrimaryIndex()]));
				return ToText(rs::rewritable_name(*table.table)) + name.ToSQLString();
			}
		}
	}
	return "";
}

rs::QueryTerm Selector::ToTerm(unique_ptr<Expression> &expression) {
	Inline(expression);
	auto &type = compat::TypeOf(*expression);
	rs::QueryTerm term {rs::TermKind::Opaque, "", type.ToString(), {}, {}, {places.size()}};
	places.push_back(&expression);
	if (places.size() > MAX_TERMS || IsCollated(type) || expression->IsVolatile()) {
		return term;
	}
	if (Value value; expression->IsFoldable()) {
		if (ExpressionExecutor::TryEvaluateScalar(context, *expression, value)) {
			std::tie(term.kind, term.name, term.value) =
			    std::tuple(rs::TermKind::Constant, value.ToSQLString(), ToDatum(value));
		}
	} else if (expression->GetExpressionClass() == ExpressionClass::BOUND_COLUMN_REF) {
		term.name = ColumnName(*expression);
		term.kind = term.name.empty() ? rs::TermKind::Opaque : rs::TermKind::Column;
	} else {
		std::tie(term.kind, term.name) = OperationOf(*expression);
		ExpressionIterator::EnumerateChildren(
		    *expression, [&](unique_ptr<Expression> &child) { term.arguments.push_back(ToTerm(child)); });
	}
	return term;
}

rs::Selection rs::bind_selection(const Pinned &connection, rust::Str sql) {
	auto &context = connection.Context();
	rs::Selection selection {};
	context.RunFunctionInTransaction([&] {
		auto binder = Binder::CreateBinder(context);
		auto plan = BindInside(*binder, ToText(sql)).plan;
		if (plan->type != LogicalOperatorType::LOGICAL_PROJECTION) {
			return;
		}
		Selector selector(context, *plan->children[0]);
		if (!selector.selection.tables.empty()) {
			selector.DescribeConditions();
			for (auto &expression : plan->expressions) {
				selector.selection.terms.push_back(selector.Describe(*expression));
			}
			selection = std::move(selector.selection);
		}
	});
	return selection;
}

} // namespace hoglake
