// Column types, to and from Rust.
#include "bridge.hpp"

#include "duckdb/common/enum_util.hpp"
#include "duckdb/common/types/geometry_crs.hpp"
#include "duckdb/planner/expression_binder.hpp"

namespace hoglake {

child_list_t<LogicalType> Members(const LogicalType &type) {
	switch (type.id()) {
	case LogicalTypeId::STRUCT:
	case LogicalTypeId::UNION:
		return StructType::GetChildTypes(type);
	case LogicalTypeId::LIST:
		return {{"element", ListType::GetChildType(type)}};
	case LogicalTypeId::ARRAY:
		return {{"element", ArrayType::GetChildType(type)}};
	case LogicalTypeId::MAP:
		return {{"key", MapType::KeyType(type)}, {"value", MapType::ValueType(type)}};
	default:
		return {};
	}
}

rs::Column ToColumn(const Identifier &name, const LogicalType &type) {
	rs::Column column {};
	column.name = ToText(name);
	column.nullable = true;
	auto &shown = column.shown;
	shown.id = type.IsJSONType() ? "JSON" : EnumUtil::ToString(type.id());
	shown.text = type.ToString();
	switch (type.id()) {
	case LogicalTypeId::DECIMAL:
		shown.width = DecimalType::GetWidth(type);
		shown.scale = DecimalType::GetScale(type);
		break;
	case LogicalTypeId::ARRAY:
		shown.width = NumericCast<uint32_t>(ArrayType::GetSize(type));
		break;
	case LogicalTypeId::ENUM:
		for (idx_t i = 0; i < EnumType::GetSize(type); i++) {
			shown.labels.push_back(EnumType::GetString(type, i).GetString());
		}
		break;
	case LogicalTypeId::VARCHAR:
		shown.collation = StringType::GetCollation(type);
		break;
	case LogicalTypeId::GEOMETRY:
		shown.coordinate_system = GeoType::HasCRS(type) ? GeoType::GetCRS(type).GetDefinition() : "";
		break;
	default:
		break;
	}
	for (auto &member : Members(type)) {
		column.children.push_back(ToColumn(member.first, member.second));
	}
	return column;
}

static LogicalType ToType(const rs::Column &column, bool stored) {
	auto &type = stored ? column.stored : column.shown;
	auto name = ToText(type.id);
	if (name == "JSON") {
		return LogicalType::JSON();
	}
	child_list_t<LogicalType> members;
	for (auto &child : column.children) {
		members.emplace_back(ToName(stored ? child.name_in_files : child.name), ToType(child, stored));
	}
	auto id = EnumUtil::FromString<LogicalTypeId>(name);
	switch (id) {
	case LogicalTypeId::DECIMAL:
		return LogicalType::DECIMAL(NumericCast<uint8_t>(type.width), type.scale);
	case LogicalTypeId::ENUM: {
		Vector labels(LogicalType::VARCHAR, type.labels.size());
		for (idx_t i = 0; i < type.labels.size(); i++) {
			labels.SetValue(i, Value(ToText(type.labels[i])));
		}
		compat::SetSize(labels, type.labels.size());
		return LogicalType::ENUM(labels, type.labels.size());
	}
	case LogicalTypeId::VARCHAR:
		return type.collation.empty() ? LogicalType::VARCHAR : LogicalType::VARCHAR_COLLATION(ToText(type.collation));
	case LogicalTypeId::GEOMETRY:
		return type.coordinate_system.empty() ? LogicalType::GEOMETRY()
		                                      : LogicalType::GEOMETRY(ToText(type.coordinate_system));
	case LogicalTypeId::UNION:
		members.erase(members.begin());
		return LogicalType::UNION(std::move(members));
	case LogicalTypeId::VARIANT:
		return LogicalType::VARIANT();
	case LogicalTypeId::STRUCT:
		return LogicalType::STRUCT(std::move(members));
	case LogicalTypeId::LIST:
		return LogicalType::LIST(members[0].second);
	case LogicalTypeId::ARRAY:
		return LogicalType::ARRAY(members[0].second, type.width);
	case LogicalTypeId::MAP:
		return LogicalType::MAP(members[0].second, members[1].second);
	default:
		return LogicalType(id);
	}
}

LogicalType WithoutNullType(const LogicalType &type) {
	return ExpressionBinder::ExchangeNullType(type);
}

LogicalType ShownType(const rs::Column &column) {
	return ToType(column, false);
}

LogicalType StoredType(const rs::Column &column) {
	return ToType(column, true);
}

} // namespace hoglake
