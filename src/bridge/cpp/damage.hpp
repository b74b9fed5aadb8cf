// What DuckDB is shown of a table whose rows in the catalog make no sense.
#pragma once

#include "bridge.hpp"

namespace hoglake {

//! The table, or none. One with a damaged definition is an error, unless the statement may be dropping it.
rust::Vec<rs::Table> FindTable(ClientContext &context, const rs::Txn &txn, const string &schema,
                               const EntryLookupInfo &lookup, const rs::Datum &at);

//! A default or a check. Text that is no expression becomes one that fails with `complaint` when a row needs it.
unique_ptr<ParsedExpression> ParseStored(const string &sql, const string &complaint);

} // namespace hoglake
