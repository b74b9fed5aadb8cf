// DuckDB 1.5 prints the labels of `CREATE TYPE ... AS ENUM` without escaping their quotes.
#pragma once

#include "bridge.hpp"

#include "duckdb/parser/parsed_data/create_type_info.hpp"

namespace hoglake {

struct QuotedTypeInfo : CreateTypeInfo {
	explicit QuotedTypeInfo(const CreateTypeInfo &info) : CreateTypeInfo(compat::NameOf(info), info.type) {
		info.CopyProperties(*this);
	}
	string ToString() const override {
		auto other = Copy();
		other->Cast<CreateTypeInfo>().type = LogicalType::BOOLEAN;
		auto sql = other->ToString();
		return sql.substr(0, sql.rfind("BOOLEAN")) + type.ToString() + ";";
	}
};

} // namespace hoglake
