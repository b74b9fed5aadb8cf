// The types that files hold as others of the same bits, or as bytes. `format::Declared` describes each.
#pragma once

#include "bridge.hpp"

namespace hoglake {

//! Converts `source` to the type of `result` if one is the encoding of the other. Returns whether it is.
bool Recode(Vector &source, Vector &result, idx_t count);

//! Whether `rows`, which have the stored types of `columns`, have a HUGEINT that is too large for its decimal.
bool HasWideIntegers(const ColumnDataCollection &rows, const rust::Vec<rs::Column> &columns);
//! Makes bytes the stored type of each HUGEINT.
void StoreIntegersAsBytes(rust::Vec<rs::Column> &columns);

} // namespace hoglake
