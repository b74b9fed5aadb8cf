// The values that a join looks up in an indexed column.
//
// DuckDB tells a scan the values of a join's build side only if they are very few. So the join's condition is given a
// function that notes them on their way into the hash table, and the scan reads them when it starts.
#pragma once

#include "bridge.hpp"

namespace hoglake {

class JoinKeys {
public:
	JoinKeys(int64_t field, idx_t limit) : limit(limit) {
		condition.test = rs::Test::In;
		condition.field = field;
	}

	void Add(Vector &values, idx_t count);
	//! A condition that every row with a match passes. No value may follow.
	rs::Condition Take();

private:
	const idx_t limit;
	mutex lock;
	rs::Condition condition {};
	bool taken = false;
};

void RegisterJoinKeys(DBConfig &config);

} // namespace hoglake
