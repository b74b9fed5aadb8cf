// Filter expressions, as the conditions that Rust prunes files by.
#include "scan.hpp"

#include "duckdb/function/scalar/struct_utils.hpp"

namespace hoglake {

//! The column or struct field that `expression` reads unchanged.
static optional_ptr<const rs::Column> FieldOf(const Expression &expression, const TableShape &shape) {
	if (expression.GetExpressionClass() == ExpressionClass::BOUND_REF) {
		auto index = compat::IndexOf(expression.Cast<BoundReferenceExpression>());
		return index < shape.columns.size() ? &shape.columns[index] : nullptr;
	}
	if (expression.GetExpressionClass() != ExpressionClass::BOUND_FUNCTION) {
		return nullptr;
	}
	auto &call = expression.Cast<BoundFunctionExpression>();
	if (compat::NameOf(call) != "struct_extract" && compat::NameOf(call) != "struct_extract_at") {
		return nullptr;
	}
	auto &record = *compat::ChildrenOf(call)[0];
	auto parent = FieldOf(record, shape);
	auto extract = compat::BindDataOf(call);
	if (!parent || !extract || compat::TypeOf(record).id() != LogicalTypeId::STRUCT) {
		return nullptr;
	}
	return &parent->children[extract->Cast<StructExtractBindData>().index];
}

static rs::Condition MakeTest(rs::Test test, const Expression &subject,
                              const vector<const_reference<Expression>> &constants, const TableShape &shape) {
	auto field = FieldOf(subject, shape);
	if (!field || (field->is_opaque && !constants.empty())) {
		return {};
	}
	rs::Condition result {};
	result.test = test;
	result.field = field->id;
	for (const Expression &constant : constants) {
		if (constant.GetExpressionClass() != ExpressionClass::BOUND_CONSTANT) {
			return {};
		}
		auto &value = compat::ValueOf(constant.Cast<BoundConstantExpression>());
		auto &type = compat::TypeOf(subject);
		auto same_units =
		    value.type() == type || (value.type().id() == LogicalTypeId::VARCHAR && type.id() == value.type().id());
		if (!same_units) {
			return {};
		}
		result.values.push_back(ToScalar(value));
	}
	return result;
}

static rs::Condition MakeComparison(ExpressionType type, const Expression &left, const Expression &right,
                                    const TableShape &shape) {
	if (left.GetExpressionClass() == ExpressionClass::BOUND_CONSTANT && FieldOf(right, shape)) {
		return MakeComparison(FlipComparisonExpression(type), right, left, shape);
	}
	switch (type) {
	case ExpressionType::COMPARE_EQUAL:
	case ExpressionType::COMPARE_NOT_DISTINCT_FROM:
		return MakeTest(rs::Test::Eq, left, {right}, shape);
	case ExpressionType::COMPARE_NOTEQUAL:
		return MakeTest(rs::Test::Ne, left, {right}, shape);
	case ExpressionType::COMPARE_LESSTHAN:
		return MakeTest(rs::Test::Lt, left, {right}, shape);
	case ExpressionType::COMPARE_LESSTHANOREQUALTO:
		return MakeTest(rs::Test::Le, left, {right}, shape);
	case ExpressionType::COMPARE_GREATERTHAN:
		return MakeTest(rs::Test::Gt, left, {right}, shape);
	case ExpressionType::COMPARE_GREATERTHANOREQUALTO:
		return MakeTest(rs::Test::Ge, left, {right}, shape);
	default:
		return {};
	}
}

static rs::Condition MakeOperatorTest(const BoundOperatorExpression &call, const TableShape &shape) {
	auto &children = compat::ChildrenOf(call);
	vector<const_reference<Expression>> constants;
	for (idx_t i = 1; i < children.size(); i++) {
		constants.push_back(*children[i]);
	}
	switch (call.GetExpressionType()) {
	case ExpressionType::OPERATOR_IS_NULL:
		return MakeTest(rs::Test::IsNull, *children[0], {}, shape);
	case ExpressionType::OPERATOR_IS_NOT_NULL:
		return MakeTest(rs::Test::IsNotNull, *children[0], {}, shape);
	case ExpressionType::COMPARE_IN:
		return MakeTest(rs::Test::In, *children[0], constants, shape);
	case ExpressionType::OPERATOR_NOT: {
		BoundConstantExpression no(Value::BOOLEAN(false));
		return MakeTest(rs::Test::Eq, *children[0], {no}, shape);
	}
	default:
		return {};
	}
}

rs::Condition ToCondition(const Expression &filter, const TableShape &shape) {
	rs::Condition result {};
	for (auto &comparison : compat::ComparisonsOf(filter)) {
		result.test = rs::Test::And;
		result.parts.push_back(MakeComparison(comparison.type, comparison.left, comparison.right, shape));
	}
	if (!result.parts.empty()) {
		return result;
	}
	switch (filter.GetExpressionClass()) {
	case ExpressionClass::BOUND_CONJUNCTION:
		result.test = filter.GetExpressionType() == ExpressionType::CONJUNCTION_AND ? rs::Test::And : rs::Test::Or;
		for (auto &child : compat::ChildrenOf(filter.Cast<BoundConjunctionExpression>())) {
			result.parts.push_back(ToCondition(*child, shape));
		}
		return result;
	case ExpressionClass::BOUND_OPERATOR:
		return MakeOperatorTest(filter.Cast<BoundOperatorExpression>(), shape);
	case ExpressionClass::BOUND_FUNCTION: {
		auto &call = filter.Cast<BoundFunctionExpression>();
		auto &name = compat::NameOf(call);
		auto &children = compat::ChildrenOf(call);
		if (children.size() == 2 && (name == "prefix" || name == "starts_with" || name == "^@")) {
			return MakeTest(rs::Test::Prefix, *children[0], {*children[1]}, shape);
		}
		break;
	}
	default:
		break;
	}
	BoundConstantExpression yes(Value::BOOLEAN(true));
	return MakeTest(rs::Test::Eq, filter, {yes}, shape);
}

} // namespace hoglake
