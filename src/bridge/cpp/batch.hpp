// Query results that stay in memory, in DuckDB's own form.
#pragma once

#include "bridge.hpp"

namespace hoglake {

//! Unlike a ColumnDataCollection it takes no more memory than its rows need, however few they are.
struct ChunkBatch : rs::Batch {
	explicit ChunkBatch(const QueryResult &result) : names(compat::NamesOf(result)), types(compat::TypesOf(result)) {}
	static const ChunkBatch &Of(const rs::Batch &batch) {
		return static_cast<const ChunkBatch &>(batch);
	}
	uint64_t bytes() const noexcept override {
		return size;
	}
	void Append(DataChunk &source, idx_t begin, idx_t end);
	//! Points `output` at a chunk. Past the last one it leaves `output` empty.
	void Read(idx_t chunk, DataChunk &output) const;

	vector<Identifier> names;
	vector<LogicalType> types;
	vector<unique_ptr<DataChunk>> chunks;
	idx_t size = 0;
};

rust::Vec<rs::KeyedBatch> CollectBatches(QueryResult &result, bool split);
//! Makes `name` a temporary table function that returns the rows of `batches`.
void CreateBatchScan(ClientContext &context, const string &name, rust::Slice<const rs::KeyedBatch> batches);
//! Only this connection sees it.
void CreateTempFunction(ClientContext &context, TableFunction function);

} // namespace hoglake
