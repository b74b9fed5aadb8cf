#include "client.hpp"
#include "conversion.hpp"
#include "encodings.hpp"
#include "parquet_output.hpp"
#include "routed_files.hpp"
#include "shredding.hpp"

#include "duckdb/catalog/catalog_entry/copy_function_catalog_entry.hpp"
#include "duckdb/parallel/task_scheduler.hpp"
#include "duckdb/parser/parsed_data/copy_info.hpp"

namespace hoglake {

static constexpr idx_t WRITEBACK_STEP = 8 << 20;

struct ParquetOutput::File {
	explicit File(rust::Box<rs::OutputFile> output) : output(std::move(output)) {}

	rust::Box<rs::OutputFile> output;
	rs::WrittenParquet written {};
	//! Set if they are stored otherwise than the layout says, for the sake of a wide integer.
	std::optional<rust::Vec<rs::Column>> wide_columns;
	unique_ptr<Shredding> shredding;
	shared_ptr<FunctionData> bind_data;
	mutex lock;
	unique_ptr<GlobalFunctionData> writer;
	CopyFunctionFileStatistics statistics;
	NanCounts nans;
	//! Encoded row groups that wait for an earlier one.
	map<idx_t, unique_ptr<PreparedBatchData>> encoded;
	idx_t added = 0;
	idx_t added_rows = 0;
	idx_t flushed = 0;
	idx_t written_back = 0;
	//! No row group will follow.
	bool sealed = false;
	//! The size in memory of the row groups that are not yet encoded, which is more than they will add.
	atomic<idx_t> queued_bytes {0};
	atomic<idx_t> bytes {0};
};

class ParquetOutput::EncodeTask : public BaseExecutorTask {
public:
	EncodeTask(ParquetOutput &output, File &file, idx_t sequence, unique_ptr<ColumnDataCollection> rows)
	    : BaseExecutorTask(output.tasks), output(output), file(file), sequence(sequence), rows(std::move(rows)) {}
	void ExecuteTask() override {
		output.Encode(file, sequence, std::move(rows));
	}

private:
	ParquetOutput &output;
	File &file;
	idx_t sequence;
	unique_ptr<ColumnDataCollection> rows;
};

static Value FieldIds(const rust::Vec<rs::Column> &columns, child_list_t<Value> ids = {}) {
	for (auto &column : columns) {
		auto id = Value::BIGINT(column.id);
		ids.emplace_back(ToName(column.name_in_files),
		                 column.children.empty() ? id : FieldIds(column.children, {{"__duckdb_field_id", id}}));
	}
	return Value::STRUCT(std::move(ids));
}

static vector<LogicalType> StoredTypes(const rust::Vec<rs::Column> &columns) {
	vector<LogicalType> types;
	std::transform(columns.begin(), columns.end(), std::back_inserter(types), StoredType);
	return types;
}

static unique_ptr<ColumnDataCollection> ConvertRows(ClientContext &context, const ColumnDataCollection &rows,
                                                    const vector<LogicalType> &types) {
	auto result = make_uniq<ColumnDataCollection>(context, types);
	for (auto &chunk : rows.Chunks()) {
		DataChunk converted;
		converted.Initialize(context, types);
		for (idx_t i = 0; i < types.size(); i++) {
			Conversion::ByPosition(rows.Types()[i], types[i]).Apply(chunk.data[i], converted.data[i], chunk.size());
		}
		compat::SetSize(converted, chunk.size());
		result->Append(converted);
	}
	return result;
}

ParquetOutput::ParquetOutput(ClientContext &context, const rs::Modification &modification, rs::Lane lane,
                             const rs::Layout &layout)
    : types(StoredTypes(layout.columns)), context(context), modification(modification), lane(lane), layout(layout),
      parquet(Catalog::GetEntry<CopyFunctionCatalogEntry>(context, SYSTEM_CATALOG, DEFAULT_SCHEMA, "parquet").function),
      group_rows(modification.row_group_size(0)), tasks(context) {
	// Each thread may be filling one row group and encoding another, beside whatever feeds it.
	auto threads = NumericCast<idx_t>(TaskScheduler::GetScheduler(context).NumberOfThreads());
	auto share = compat::QueryMemoryLimit(context) / (threads * 12);
	max_group_bytes = MinValue<idx_t>(share, layout.target_file_size);
}

ParquetOutput::~ParquetOutput() {
	Abort();
	for (auto &file : files) {
		if (file->writer) {
			compat::Abandon(parquet, context, *file->bind_data, *file->writer);
		}
	}
}

shared_ptr<FunctionData> ParquetOutput::Bind(const File &file, idx_t rows) const {
	auto shredding = file.shredding->ToOption(layout.columns);
	vector<Identifier> names;
	for (auto &column : layout.columns) {
		names.push_back(ToName(column.name_in_files));
	}
	CopyInfo info;
	info.options["field_ids"] = {FieldIds(layout.columns)};
	if (!shredding.IsNull()) {
		info.options["shredding"] = {shredding};
	}
	for (auto &option : modification.writer_options(rows)) {
		info.options[ToName(option.name)] = {Value(ToText(option.value))};
	}
	CopyFunctionBindInput input(info, parquet.function_info);
	return parquet.copy_to_bind(context, input, names, file.wide_columns ? StoredTypes(*file.wide_columns) : types);
}

bool ParquetOutput::IsFull(const ColumnDataCollection &rows) const {
	return rows.Count() >= group_rows ||
	       (rows.Count() >= STANDARD_VECTOR_SIZE && rows.SizeInBytes() >= max_group_bytes);
}

ParquetOutput::File &ParquetOutput::FileFor(const ColumnDataCollection &rows, uint32_t partition) {
	auto is_wide = HasWideIntegers(rows, layout.columns);
	if (is_wide && !layout.takes_wide_integers) {
		throw ConversionException("A HUGEINT has 39 digits, and the hoglake service, which shares this catalog, reads "
		                          "38. Store it as VARCHAR");
	}
	if (!files.empty() && files.back()->written.partition == partition) {
		auto &file = *files.back();
		if (file.bytes + file.queued_bytes >= layout.target_file_size) {
			Drain();
		}
		if (file.bytes < layout.target_file_size && file.shredding->Keeps(rows) && (file.wide_columns || !is_wide)) {
			return file;
		}
	}
	auto file = make_uniq<File>(modification.new_file());
	file->shredding = make_uniq<Shredding>(rows, layout.columns);
	if (is_wide) {
		StoreIntegersAsBytes(file->wide_columns.emplace(layout.columns));
	}
	file->bind_data = Bind(*file, rows.Count());
	file->written.partition = partition;
	Seal();
	files.push_back(std::move(file));
	return *files.back();
}

void ParquetOutput::Add(unique_ptr<ColumnDataCollection> rows, uint32_t partition, bool is_last) {
	auto &file = FileFor(*rows, partition);
	file.added_rows += rows->Count();
	group_rows = modification.row_group_size(file.added_rows);
	file.queued_bytes += rows->SizeInBytes();
	queued++;
	unique_lock<mutex> guard(file.lock);
	auto sequence = file.added++;
	guard.unlock();
	if (is_last) {
		Encode(file, sequence, std::move(rows));
	} else {
		tasks.ScheduleTask(make_uniq<EncodeTask>(*this, file, sequence, std::move(rows)));
	}
}

void ParquetOutput::Encode(File &file, idx_t sequence, unique_ptr<ColumnDataCollection> rows) {
	CheckInterrupt(context);
	auto size_in_memory = rows->SizeInBytes();
	NanCounts nans;
	CountNans(*rows, layout.columns, nans);
	if (file.wide_columns) {
		rows = ConvertRows(context, *rows, StoredTypes(*file.wide_columns));
	}

	unique_lock<mutex> guard(file.lock);
	if (!file.writer) {
		OutputScope scope(context, *file.output);
		file.writer =
		    parquet.copy_to_initialize_global(context, *file.bind_data, Route(context, ToText(file.output->path())));
		parquet.copy_to_get_written_statistics(context, *file.bind_data, *file.writer, file.statistics);
		file.bytes = strlen("PAR1");
	}
	guard.unlock();
	auto batch = parquet.prepare_batch(context, *file.bind_data, *file.writer, std::move(rows));
	guard.lock();

	for (auto &[field, count] : nans) {
		file.nans[field] += count;
	}
	file.encoded[sequence] = std::move(batch);
	while (auto next = file.encoded.extract(file.flushed)) {
		file.written.row_group_offsets.push_back(NumericCast<int64_t>(file.bytes.load()));
		parquet.flush_batch(context, *file.bind_data, *file.writer, *next.mapped());
		file.bytes = compat::BytesWritten(parquet, *file.bind_data, *file.writer);
		file.flushed++;
	}
	if (file.bytes >= file.written_back + WRITEBACK_STEP) {
		file.written_back = file.bytes;
		rs::start_writeback(file.output->path());
	}
	file.queued_bytes -= size_in_memory;
	queued--;
	CloseIfDone(file);
}

void ParquetOutput::CloseIfDone(File &file) {
	if (!file.sealed || file.flushed < file.added) {
		return;
	}
	parquet.copy_to_finalize(context, *file.bind_data, *std::exchange(file.writer, nullptr));
	file.output->close();
	file.bind_data.reset();
	file.written.record_count = file.statistics.row_count;
	file.written.size = file.statistics.file_size_bytes;
	file.written.footer_size = file.statistics.footer_size_bytes.GetValue<uint64_t>();
	file.written.columns =
	    ToWrittenColumns(file.statistics, file.wide_columns ? *file.wide_columns : layout.columns, file.nans);
	file.statistics = CopyFunctionFileStatistics();
}

void ParquetOutput::Seal() {
	if (!files.empty()) {
		lock_guard<mutex> guard(files.back()->lock);
		files.back()->sealed = true;
		CloseIfDone(*files.back());
	}
}

void ParquetOutput::Throttle() {
	auto threads = NumericCast<idx_t>(TaskScheduler::GetScheduler(context).NumberOfThreads());
	shared_ptr<Task> task;
	while (queued >= threads && !tasks.HasError() && tasks.GetTask(task)) {
		task->Execute(TaskExecutionMode::PROCESS_ALL);
		task.reset();
	}
	if (tasks.HasError()) {
		tasks.ThrowError();
	}
}

void ParquetOutput::Drain() {
	lock_guard<mutex> guard(draining);
	tasks.WorkOnTasks();
}

void ParquetOutput::Abort() noexcept {
	try {
		if (queued > 0) {
			tasks.PushError(ErrorData(InterruptException()));
		}
		Drain();
	} catch (std::exception &) {
		// The statement is already failing for a reason of its own.
	}
}

void ParquetOutput::Finish() {
	Drain();
	Seal();
	for (auto &file : files) {
		modification.add_file(lane, *file->output, file->written);
	}
	files.clear();
}

} // namespace hoglake
