// Which parts of a file's VARIANT values get Parquet columns of their own.
//
// DuckDB's writer loses data in two ways: a string of exactly 64 bytes becomes empty unless it is shredded, and an
// object key vanishes if it differs only in case from a shredded one. So a file shreds the paths to such strings and no
// others, and takes only the row groups that come through unharmed.
#pragma once

#include "bridge.hpp"

namespace hoglake {

class Shredding {
public:
	//! The shredding that `rows` need. Throws if none can keep them.
	Shredding(const ColumnDataCollection &rows, const rust::Vec<rs::Column> &columns);
	~Shredding();

	bool Keeps(const ColumnDataCollection &rows) const;
	//! The writer's SHREDDING option, or NULL if there is no VARIANT column.
	Value ToOption(const rust::Vec<rs::Column> &columns) const;

private:
	struct Node;
	map<column_t, unique_ptr<Node>> roots;
};

} // namespace hoglake
