// Rows from any number of threads, put in the order that their files must have.
#pragma once

#include "conversion.hpp"
#include "parquet_output.hpp"

#include "duckdb/common/sorting/sort.hpp"
#include "duckdb/execution/expression_executor.hpp"
#include "duckdb/storage/temporary_memory_manager.hpp"

namespace hoglake {

//! Where a chunk stands in the statement's input. Without an order, both are zero.
struct InputPosition {
	idx_t batch = 0;
	//! No thread will deliver rows of an earlier batch than this.
	idx_t earliest_open_batch = 0;
};

//! One thread's values of some expressions.
struct Evaluator {
	Evaluator(ClientContext &context, const vector<unique_ptr<Expression>> &expressions);
	DataChunk &Evaluate(DataChunk &input);

	ExpressionExecutor executor;
	DataChunk values;
};

//! Partitioned or sorted rows go through DuckDB's sort, which spills, so that one partition is written at a time.
//! Other rows stream to their files in input order.
class RowWriter {
public:
	//! One thread's state.
	struct Local {
		unique_ptr<ColumnDataCollection> rows;
		ColumnDataAppendState append;
		idx_t batch = 0;
		unique_ptr<LocalSinkState> sort;
		DataChunk stored;
		//! The values of the generated columns, and those of the sort keys that have formulas.
		unique_ptr<Evaluator> generated, sort_keys;
	};

	RowWriter(ClientContext &context, const rs::Modification &modification, rs::Lane lane, string table_name);

	//! `chunk` begins with the layout's columns that are not generated. A `rank` puts the rows before all others, in
	//! its order.
	void Append(ExecutionContext &context, Local &local, DataChunk &chunk, InputPosition position,
	            optional_ptr<Vector> rank = nullptr);
	//! Hands over the thread's rows, as its batch has ended.
	void EndBatch(Local &local, InputPosition position);
	void Combine(ExecutionContext &context, Local &local);
	void Finish(ExecutionContext &context);
	void Abort() noexcept {
		output.Abort();
	}

private:
	void CheckNotNull(DataChunk &chunk) const;
	void Generate(ClientContext &context, Local &local, DataChunk &given, DataChunk &rows) const;
	void AppendToSort(ExecutionContext &context, Local &local, DataChunk &shown, InputPosition position,
	                  optional_ptr<Vector> rank);
	void ReserveHeadroom(ClientContext &context);
	void Release(idx_t last_batch);
	void WriteSorted(ExecutionContext &context);

	const rs::Modification &modification;
	const rs::Layout layout;
	const string table_name;
	ParquetOutput output;
	vector<Conversion> conversions;
	vector<unique_ptr<Expression>> generated, sort_formulas;

	vector<LogicalType> sort_types;
	unique_ptr<Sort> sort;
	unique_ptr<GlobalSinkState> sort_state;
	//! Shared by all threads, as the branches of a UNION ALL that has no batches come in turn, each with its own state.
	atomic<int64_t> rows_sorted {0};
	std::once_flag reserves_headroom;
	unique_ptr<TemporaryMemoryState> headroom;

	mutex order_lock;
	//! Rows that wait for earlier batches to end.
	std::multimap<idx_t, unique_ptr<ColumnDataCollection>> waiting;
	//! The start of the next row group.
	unique_ptr<ColumnDataCollection> gathered;
};

//! The vector at `path`, which leads from a column of `chunk` through its structs.
Vector &VectorAt(DataChunk &chunk, const rust::Vec<size_t> &path);
//! Fills `numbers` with each row's partition.
void AssignPartitions(const rs::Modification &modification, const rs::Layout &layout, DataChunk &chunk,
                      Vector &numbers);

} // namespace hoglake
