// Row groups, encoded in parallel and written in order to Parquet files of the target size.
#pragma once

#include "bridge.hpp"

#include "duckdb/function/copy_function.hpp"
#include "duckdb/parallel/task_executor.hpp"

namespace hoglake {

class ParquetOutput {
public:
	ParquetOutput(ClientContext &context, const rs::Modification &modification, rs::Lane lane,
	              const rs::Layout &layout);
	~ParquetOutput();

	//! Whether `rows` are enough for a row group.
	bool IsFull(const ColumnDataCollection &rows) const;
	//! Queues the next row group. Calls must not overlap, and those for one partition must be consecutive.
	void Add(unique_ptr<ColumnDataCollection> rows, uint32_t partition, bool is_last = false);
	//! Helps to encode until few enough row groups are waiting to bound the memory that they hold.
	void Throttle();
	//! Waits for all queued row groups.
	void Drain();
	//! Gives up the queued row groups. No task is running when it returns.
	void Abort() noexcept;
	//! Closes the last file, and reports them all to Rust.
	void Finish();

	vector<LogicalType> types;

private:
	struct File;
	class EncodeTask;

	shared_ptr<FunctionData> Bind(const File &file, idx_t rows) const;
	File &FileFor(const ColumnDataCollection &rows, uint32_t partition);
	void Seal();
	void Encode(File &file, idx_t sequence, unique_ptr<ColumnDataCollection> rows);
	void CloseIfDone(File &file);

	ClientContext &context;
	const rs::Modification &modification;
	const rs::Lane lane;
	const rs::Layout &layout;
	CopyFunction parquet;
	idx_t max_group_bytes;
	atomic<idx_t> group_rows;

	vector<unique_ptr<File>> files;
	TaskExecutor tasks;
	//! In DuckDB 2.0 the last task wakes only one of the threads that wait for it.
	mutex draining;
	atomic<idx_t> queued {0};
};

//! Counts the NaNs of each floating-point field outside lists, by field id.
using NanCounts = unordered_map<int64_t, int64_t>;
void CountNans(const ColumnDataCollection &rows, const rust::Vec<rs::Column> &columns, NanCounts &counts);
rust::Vec<rs::WrittenColumn> ToWrittenColumns(const CopyFunctionFileStatistics &statistics,
                                              const rust::Vec<rs::Column> &columns, const NanCounts &nans);

} // namespace hoglake
