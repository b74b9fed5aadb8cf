#include "shredding.hpp"

#include "duckdb/function/scalar/variant_utils.hpp"
#include "duckdb/parser/keyword_helper.hpp"

namespace hoglake {
namespace {

//! A VARIANT value, or a value inside one.
struct VariantPart {
	VariantLogicalType Type() const {
		return data.GetTypeId(row, index);
	}

	bool IsFragileString() const {
		return Type() == VariantLogicalType::VARCHAR &&
		       VariantUtils::DecodeStringData(data, row, index).GetSize() == 64;
	}

	//! Whether `test` holds for each member and its key. An array's elements have the empty key.
	template <class TEST> bool AllMembers(TEST test) const {
		auto is_object = Type() == VariantLogicalType::OBJECT;
		if (!is_object && Type() != VariantLogicalType::ARRAY) {
			return true;
		}
		auto members = VariantUtils::DecodeNestedData(data, row, index);
		for (idx_t i = members.children_idx; i < members.children_idx + members.child_count; i++) {
			auto key = is_object ? data.GetKey(row, data.GetKeysIndex(row, i)) : string_t("");
			if (!test(key, VariantPart {data, row, data.GetValuesIndex(row, i)})) {
				return false;
			}
		}
		return true;
	}

	bool SurvivesUnshredded() const {
		return !IsFragileString() &&
		       AllMembers([](string_t, const VariantPart &member) { return member.SurvivesUnshredded(); });
	}

	const UnifiedVariantVectorData &data;
	idx_t row;
	uint32_t index;
};

bool AllVariants(const ColumnDataCollection &rows, column_t column,
                 const std::function<bool(const VariantPart &)> &test) {
	for (auto &chunk : rows.Chunks({column})) {
		RecursiveUnifiedVectorFormat format;
		Vector::RecursiveToUnifiedFormat(chunk.data[0], chunk.size(), format);
		UnifiedVariantVectorData data(format);
		for (idx_t row = 0; row < chunk.size(); row++) {
			if (data.RowIsValid(row) && !test({data, row, 0})) {
				return false;
			}
		}
	}
	return true;
}

} // namespace

//! A place in the values. It is shredded as one type, and values of other types stay unshredded there.
struct Shredding::Node {
	//! Shreds the paths that `part` needs. Returns false if it needs this place for another type.
	bool Learn(const VariantPart &part) {
		if (part.SurvivesUnshredded()) {
			return true;
		}
		if (type && *type != part.Type()) {
			return false;
		}
		type = part.Type();
		return part.AllMembers([&](string_t key, const VariantPart &member) {
			if (member.SurvivesUnshredded()) {
				return true;
			}
			auto &node = members[key.GetString()];
			if (!node) {
				node = make_uniq<Node>();
			}
			// A Parquet column needs a name.
			return (type == VariantLogicalType::ARRAY || key.GetSize() > 0) && node->Learn(member);
		});
	}

	bool Keeps(const VariantPart &part) const {
		if (type != part.Type()) {
			return part.SurvivesUnshredded();
		}
		return part.AllMembers([&](string_t key, const VariantPart &member) {
			auto name = key.GetString();
			auto node = members.find(name);
			return node == members.end() ? member.SurvivesUnshredded()
			                             : node->first == name && node->second->Keeps(member);
		});
	}

	string ToSql() const {
		if (type == VariantLogicalType::ARRAY) {
			return members.begin()->second->ToSql() + "[]";
		}
		if (type == VariantLogicalType::OBJECT) {
			vector<string> fields;
			for (auto &[name, node] : members) {
				fields.push_back(KeywordHelper::WriteQuoted(name, '"') + " " + node->ToSql());
			}
			return "STRUCT(" + StringUtil::Join(fields, ", ") + ")";
		}
		// Given no type, the writer would choose one itself.
		return type ? "VARCHAR" : "BOOLEAN";
	}

	std::optional<VariantLogicalType> type;
	case_insensitive_map_t<unique_ptr<Node>> members;
};

Shredding::Shredding(const ColumnDataCollection &rows, const rust::Vec<rs::Column> &columns) {
	for (column_t i = 0; i < rows.ColumnCount(); i++) {
		if (rows.Types()[i].id() != LogicalTypeId::VARIANT) {
			continue;
		}
		auto &root = *(roots[i] = make_uniq<Node>());
		if (!AllVariants(rows, i, [&](const VariantPart &value) { return root.Learn(value); }) ||
		    (root.type && !AllVariants(rows, i, [&](const VariantPart &value) { return root.Keeps(value); }))) {
			rs::refuse_variants(columns[i].name);
		}
	}
}

Shredding::~Shredding() = default;

bool Shredding::Keeps(const ColumnDataCollection &rows) const {
	return std::all_of(roots.begin(), roots.end(), [&](auto &root) {
		return AllVariants(rows, root.first, [&](const VariantPart &value) { return root.second->Keeps(value); });
	});
}

Value Shredding::ToOption(const rust::Vec<rs::Column> &columns) const {
	child_list_t<Value> types;
	for (auto &[column, root] : roots) {
		types.emplace_back(ToName(columns[column].name_in_files), Value(root->ToSql()));
	}
	return types.empty() ? Value() : Value::STRUCT(std::move(types));
}

} // namespace hoglake
