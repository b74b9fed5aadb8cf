#include "batch.hpp"

#include "duckdb/catalog/catalog_entry/duck_schema_entry.hpp"
#include "duckdb/catalog/catalog_entry/table_function_catalog_entry.hpp"
#include "duckdb/parser/parsed_data/create_table_function_info.hpp"

namespace hoglake {
namespace {

//! Puts the long strings in one buffer, and returns its size. A string heap would grow by doubling.
idx_t CopyStrings(Vector &source, Vector &target, idx_t begin, idx_t end) {
	auto strings = FlatVector::GetData<string_t>(source);
	idx_t size = 0;
	for (auto row = begin; row < end; row++) {
		size += FlatVector::IsNull(source, row) || strings[row].IsInlined() ? 0 : strings[row].GetSize();
	}
	auto next = compat::AllocateStrings(target, size);
	auto copies = compat::MutableData<string_t>(target);
	for (auto row = begin; row < end; row++) {
		if (FlatVector::IsNull(source, row)) {
			FlatVector::SetNull(target, row - begin, true);
		} else if (strings[row].IsInlined()) {
			copies[row - begin] = strings[row];
		} else {
			auto length = UnsafeNumericCast<uint32_t>(strings[row].GetSize());
			memcpy(next, strings[row].GetData(), length);
			copies[row - begin] = string_t(next, length);
			next += length;
		}
	}
	return size;
}

struct BatchList : TableFunctionInfo {
	vector<std::shared_ptr<rs::Batch>> batches;
	//! Each chunk of each batch.
	vector<pair<const ChunkBatch *, idx_t>> chunks;
	idx_t rows = 0;
};

struct BatchScanData : TableFunctionData {
	explicit BatchScanData(const BatchList &list) : list(list) {}
	const BatchList &list;
};

struct BatchScanState : GlobalTableFunctionState {
	explicit BatchScanState(const BatchList &list) : list(list) {}
	idx_t MaxThreads() const override {
		return list.chunks.size();
	}
	const BatchList &list;
	atomic<idx_t> next {0};
};

unique_ptr<FunctionData> BindBatchScan(ClientContext &, TableFunctionBindInput &input, vector<LogicalType> &types,
                                       vector<Identifier> &names) {
	auto &list = input.info->Cast<BatchList>();
	names = ChunkBatch::Of(*list.batches[0]).names;
	types = ChunkBatch::Of(*list.batches[0]).types;
	return make_uniq<BatchScanData>(list);
}

void ScanBatches(ClientContext &, TableFunctionInput &input, DataChunk &output) {
	auto &state = input.global_state->Cast<BatchScanState>();
	if (auto index = state.next++; index < state.list.chunks.size()) {
		state.list.chunks[index].first->Read(state.list.chunks[index].second, output);
	}
}

} // namespace

void ChunkBatch::Append(DataChunk &source, idx_t begin, idx_t end) {
	auto chunk = make_uniq<DataChunk>();
	for (auto &column : source.data) {
		auto &copy = chunk->data.emplace_back(column.GetType(), end - begin);
		if (column.GetType().InternalType() == PhysicalType::VARCHAR) {
			size += CopyStrings(column, copy, begin, end);
		} else {
			VectorOperations::Copy(column, copy, end, begin, 0);
		}
		compat::SetSize(copy, end - begin);
		size += copy.GetAllocationSize(end - begin);
	}
	compat::SetSize(*chunk, end - begin);
	chunks.push_back(std::move(chunk));
}

void ChunkBatch::Read(idx_t chunk, DataChunk &output) const {
	if (chunk >= chunks.size()) {
		return;
	}
	if (output.GetTypes() != types) {
		throw InvalidInputException("The types of the result changed after the statement was bound. Run it again");
	}
	for (idx_t column = 0; column < types.size(); column++) {
		output.data[column].Reference(chunks[chunk]->data[column]);
	}
	compat::SetSize(output, chunks[chunk]->size());
}

rust::Vec<rs::KeyedBatch> CollectBatches(QueryResult &result, bool split) {
	rust::Vec<rs::KeyedBatch> batches;
	if (!split) {
		batches.push_back({0, std::make_shared<ChunkBatch>(result)});
	} else if (compat::TypesOf(result)[0] != LogicalType::BIGINT) {
		throw InvalidInputException("Only a BIGINT can split a result");
	}
	while (auto chunk = result.Fetch()) {
		auto key = [&](idx_t row) { return split ? FlatVector::GetData<int64_t>(chunk->data[0])[row] : 0; };
		for (idx_t begin = 0, end = 0; begin < chunk->size(); begin = end) {
			while (end < chunk->size() && key(end) == key(begin)) {
				end++;
			}
			if (batches.empty() || batches.back().key != key(begin)) {
				batches.push_back({key(begin), std::make_shared<ChunkBatch>(result)});
			}
			static_cast<ChunkBatch &>(*batches.back().batch).Append(*chunk, begin, end);
		}
	}
	return batches;
}

void CreateBatchScan(ClientContext &context, const string &name, rust::Slice<const rs::KeyedBatch> batches) {
	auto list = make_shared_ptr<BatchList>();
	for (auto &keyed : batches) {
		list->batches.push_back(keyed.batch);
		auto &batch = ChunkBatch::Of(*keyed.batch);
		for (idx_t chunk = 0; chunk < batch.chunks.size(); chunk++) {
			list->chunks.emplace_back(&batch, chunk);
			list->rows += batch.chunks[chunk]->size();
		}
	}
	if (list->batches.empty()) {
		throw InvalidInputException("A table needs at least one batch");
	}
	TableFunction scan(Identifier(name), {}, ScanBatches, BindBatchScan,
	                   [](ClientContext &, TableFunctionInitInput &input) -> unique_ptr<GlobalTableFunctionState> {
		                   return make_uniq<BatchScanState>(input.bind_data->Cast<BatchScanData>().list);
	                   });
	scan.cardinality = [](ClientContext &, const FunctionData *data) {
		return make_uniq<NodeStatistics>(data->Cast<BatchScanData>().list.rows);
	};
	scan.function_info = std::move(list);
	CreateTempFunction(context, std::move(scan));
}

void CreateTempFunction(ClientContext &context, TableFunction function) {
	function.verify_serialization = false;
	CreateTableFunctionInfo info(std::move(function));
	info.internal = false;
	context.RunFunctionInTransaction([&] {
		// CreateFunction would not mark the entry as temporary.
		auto &schema = Catalog::GetSchema(context, TEMP_CATALOG, DEFAULT_SCHEMA).Cast<DuckSchemaEntry>();
		auto entry = make_uniq<TableFunctionCatalogEntry>(schema.catalog, schema, info);
		entry->temporary = true;
		schema.AddEntry(schema.GetCatalogTransaction(context), std::move(entry), OnCreateConflict::ERROR_ON_CONFLICT);
	});
}

} // namespace hoglake
