// Filter expressions, as the conditions that Rust prunes files by.
#include "scan.hpp"

#include "duckdb/function/scalar/struct_utils.hpp"
#include "duckdb/planner/expression/list.hpp"

namespace hoglake {

//! The column or struct field that `expression` reads unchanged.
static optional_ptr<const rs::Column> FieldOf(const Expression &expression, const TableShape &shape) {
	if (expression.GetExpressionClass() == ExpressionClass::BOUND_REF) {
		auto index = expression.Cast<BoundReferenceExpression>().index;
		return index < shape.columns.size() ? &shape.columns[index] : nullptr;
	}
	if (expression.GetExpressionClass() != ExpressionClass::BOUND_FUNCTION) {
		return nullptr;
	}
	auto &call = expression.Cast<BoundFunctionExpression>();
	if (call.function.name != "struct_extract" && call.function.name != "struct_extract_at") {
		return nullptr;
	}
	auto parent = FieldOf(*call.children[0], shape);
	if (!parent || !call.bind_info || call.children[0]->return_type.id() != LogicalTypeId::STRUCT) {
		return nullptr;
	}
	return &parent->children[call.bind_info->Cast<StructExtractBindData>().index];
}

static rs::Condition MakeTest(rs::Test test, const Expression &subject,
                              const vector<const_reference<Expression>> &constants, const TableShape &shape) {
	auto field = FieldOf(subject, shape);
	if (!field) {
		return {};
	}
	rs::Condition result {};
	result.test = test;
	result.field = field->id;
	for (const Expression &constant : constants) {
		if (constant.GetExpressionClass() != ExpressionClass::BOUND_CONSTANT) {
			return {};
		}
		auto &value = constant.Cast<BoundConstantExpression>().value;
		auto same_units = value.type() == subject.return_type || (value.type().id() == LogicalTypeId::VARCHAR &&
		                                                          subject.return_type.id() == value.type().id());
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
	vector<const_reference<Expression>> constants;
	for (idx_t i = 1; i < call.children.size(); i++) {
		constants.push_back(*call.children[i]);
	}
	switch (call.GetExpressionType()) {
	case ExpressionType::OPERATOR_IS_NULL:
		return MakeTest(rs::Test::IsNull, *call.children[0], {}, shape);
	case ExpressionType::OPERATOR_IS_NOT_NULL:
		return MakeTest(rs::Test::IsNotNull, *call.children[0], {}, shape);
	case ExpressionType::COMPARE_IN:
		return MakeTest(rs::Test::In, *call.children[0], constants, shape);
	case ExpressionType::OPERATOR_NOT: {
		BoundConstantExpression no(Value::BOOLEAN(false));
		return MakeTest(rs::Test::Eq, *call.children[0], {no}, shape);
	}
	default:
		return {};
	}
}

rs::Condition ToCondition(const Expression &filter, const TableShape &shape) {
	rs::Condition result {};
	switch (filter.GetExpressionClass()) {
	case ExpressionClass::BOUND_CONJUNCTION:
		result.test = filter.GetExpressionType() == ExpressionType::CONJUNCTION_AND ? rs::Test::And : rs::Test::Or;
		for (auto &child : filter.Cast<BoundConjunctionExpression>().children) {
			result.parts.push_back(ToCondition(*child, shape));
		}
		return result;
	case ExpressionClass::BOUND_COMPARISON: {
		auto &comparison = filter.Cast<BoundComparisonExpression>();
		return MakeComparison(filter.GetExpressionType(), *comparison.left, *comparison.right, shape);
	}
	case ExpressionClass::BOUND_BETWEEN: {
		auto &between = filter.Cast<BoundBetweenExpression>();
		result.test = rs::Test::And;
		result.parts.push_back(MakeComparison(between.LowerComparisonType(), *between.input, *between.lower, shape));
		result.parts.push_back(MakeComparison(between.UpperComparisonType(), *between.input, *between.upper, shape));
		return result;
	}
	case ExpressionClass::BOUND_OPERATOR:
		return MakeOperatorTest(filter.Cast<BoundOperatorExpression>(), shape);
	case ExpressionClass::BOUND_FUNCTION: {
		auto &call = filter.Cast<BoundFunctionExpression>();
		auto &name = call.function.name;
		if (call.children.size() == 2 && (name == "prefix" || name == "starts_with" || name == "^@")) {
			return MakeTest(rs::Test::Prefix, *call.children[0], {*call.children[1]}, shape);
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
