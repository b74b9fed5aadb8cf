// Turns vectors of one type into another, between the type that users see and the type in a file.
#pragma once

#include "bridge.hpp"

namespace hoglake {

//! Unlike a cast it pairs struct fields as it is told, and never depends on the connection's time zone.
struct Conversion {
	Conversion(LogicalType from, LogicalType to) : from(std::move(from)), to(std::move(to)) {}
	//! Pairs the members of containers by position.
	static Conversion ByPosition(const LogicalType &from, const LogicalType &to);

	bool IsIdentity() const;
	void Apply(Vector &source, Vector &result, idx_t count) const;
	//! An expression that converts input column `index`. Its errors start with `subject`.
	unique_ptr<Expression> ToExpression(idx_t index, string subject) const;

	LogicalType from;
	LogicalType to;
	//! One for each member of `to`, if both types are containers of one kind.
	vector<Conversion> members;
	//! As a member: its position in the source, or none if it always has the value `fallback`.
	optional_idx position;
	Value fallback;
	//! Added to every BIGINT.
	int64_t offset = 0;

private:
	void ApplyToList(Vector &source, Vector &result, idx_t count) const;
	void ApplyToStruct(Vector &source, Vector &result, idx_t count) const;
	void ApplyToTime(Vector &source, Vector &result, idx_t count) const;
};

} // namespace hoglake
