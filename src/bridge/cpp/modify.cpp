#include "modify.hpp"
#include "row_writer.hpp"

#include "duckdb/execution/expression_executor.hpp"
#include "duckdb/parallel/thread_context.hpp"

namespace hoglake {
namespace {

const int64_t *Integers(DataChunk &chunk, idx_t column) {
	chunk.data[column].Flatten(chunk.size());
	return FlatVector::GetData<int64_t>(chunk.data[column]);
}

//! The rows of `chunk` that `selection` picks, sharing its data.
unique_ptr<DataChunk> Pick(DataChunk &chunk, const SelectionVector &selection, idx_t count) {
	auto picked = make_uniq<DataChunk>();
	picked->InitializeEmpty(chunk.GetTypes());
	picked->Reference(chunk);
	if (count < chunk.size()) {
		picked->Slice(selection, count);
	}
	return picked;
}

struct ModifyState : GlobalSinkState {
	ModifyState(ClientContext &context, const ModifyOperator &op, LakeTable &table)
	    : op(op), modification(table.table->modify(ToSlice(op.updated_columns))),
	      first_provisional(modification->first_provisional_row_id()) {
		for (auto &column : table.GetColumns().Physical()) {
			given_columns.push_back(column.Logical().index);
		}
		if (op.Has(MergeActionType::MERGE_INSERT) || op.Has(MergeActionType::MERGE_UPDATE)) {
			new_ids = make_uniq<RowWriter>(context, *modification, rs::Lane::NewIds, ToText(table.name));
		}
		if (op.Has(MergeActionType::MERGE_UPDATE)) {
			kept_ids = make_uniq<RowWriter>(context, *modification, rs::Lane::KeptIds, ToText(table.name));
		}
		if (op.returning) {
			returned = make_uniq<ColumnDataCollection>(context, op.types);
		}
	}

	void Return(DataChunk &rows, const char *merge_action) {
		count += rows.size();
		if (!returned) {
			return;
		}
		DataChunk result;
		result.InitializeEmpty(op.types);
		// In DuckDB 2.0 a DELETE also returns the table's virtual columns, of which `rowid` is the only one for users.
		for (idx_t i = 0; i < op.types.size() - op.is_merge; i++) {
			result.data[i].Reference(rows.data[MinValue<idx_t>(i, given_columns.size())]);
		}
		if (op.is_merge) {
			compat::SetConstant(result.data.back(), Value(merge_action), rows.size());
		}
		compat::SetSize(result, rows.size());
		returned->Append(result);
	}

	const ModifyOperator &op;
	rust::Box<rs::Modification> modification;
	//! The positions of the columns that are not generated. Rows have only those until they are written.
	vector<column_t> given_columns;
	const int64_t first_provisional;
	unique_ptr<RowWriter> new_ids, kept_ids;
	atomic<idx_t> count {0};

	mutex lock;
	//! Updated rows with their file and position, held back while a later match could still delete them.
	unique_ptr<ColumnDataCollection> held_updates;
	unique_ptr<ColumnDataCollection> returned;
	ColumnDataScanState returning;
};

class ModifyWorker : public LocalSinkState {
public:
	ModifyWorker(ExecutionContext &context, ModifyState &state) : context(context), state(state), op(state.op) {}

	//! After a failure no task may go on writing files, as the rollback is about to remove them.
	~ModifyWorker() override {
		for (auto writer : {state.new_ids.get(), state.kept_ids.get()}) {
			if (writer && !finished) {
				writer->Abort();
			}
		}
	}

	void Sink(DataChunk &chunk) {
		if (!op.is_merge) {
			return Apply(op.actions[0], chunk);
		}
		for (auto when : {MergeActionCondition::WHEN_MATCHED, MergeActionCondition::WHEN_NOT_MATCHED_BY_TARGET,
		                  MergeActionCondition::WHEN_NOT_MATCHED_BY_SOURCE}) {
			auto rest = Matching(chunk, when);
			for (auto &action : op.actions) {
				if (action.when != when || rest->size() == 0) {
					continue;
				}
				SelectionVector yes(STANDARD_VECTOR_SIZE), no(STANDARD_VECTOR_SIZE);
				auto taken = rest->size();
				if (action.condition) {
					ExpressionExecutor executor(context.client, *action.condition);
					taken = executor.SelectExpression(*rest, &yes, &no, nullptr, rest->size());
				}
				Apply(action, *Pick(*rest, yes, taken));
				rest = Pick(*rest, no, rest->size() - taken);
			}
		}
	}

	void EndBatch() {
		ForEachLane([&](RowWriter &writer, RowWriter::Local &local) { writer.EndBatch(local, Position()); });
	}

	void Combine() {
		ForEachLane([&](RowWriter &writer, RowWriter::Local &local) { writer.Combine(context, local); });
	}

	//! What is left to do once all input has been seen.
	void Finish() {
		auto &modification = *state.modification;
		auto width = state.given_columns.size();
		if (state.held_updates) {
			for (auto &rows : state.held_updates->Chunks()) {
				SelectionVector alive(STANDARD_VECTOR_SIZE);
				auto count =
				    modification.survivors({Integers(rows, width + 1), rows.size()},
					                       {Integers(rows, width + 2), rows.size()}, {alive.data(), rows.size()});
				WriteUpdated(*Pick(rows, alive, count));
			}
		}
		if (op.read) {
			modification.record_reads(*op.read->rows);
			for (auto &displaced : modification.displace_rows(*op.read->rows)) {
				Read(displaced.boxed(),
				     [&](DataChunk &rows) { state.new_ids->Append(context, new_ids, rows, {}, &rows.data[width]); });
			}
		}
		if (op.returning && op.Has(MergeActionType::MERGE_DELETE)) {
			Read(modification.deleted_rows(*op.read->rows), [&](DataChunk &rows) { state.Return(rows, "DELETE"); });
		}
		Combine();
		ForEachLane([&](RowWriter &writer, RowWriter::Local &) { writer.Finish(context); });
		modification.finish();
	}

	bool finished = false;

private:
	InputPosition Position() const {
		if (!op.by_batch || !partition_info.batch_index.IsValid()) {
			return {};
		}
		return {partition_info.batch_index.GetIndex(), partition_info.min_batch_index.GetIndex()};
	}

	void ForEachLane(const std::function<void(RowWriter &, RowWriter::Local &)> &action) {
		if (state.new_ids) {
			action(*state.new_ids, new_ids);
		}
		if (state.kept_ids) {
			action(*state.kept_ids, kept_ids);
		}
	}

	//! Reads every column and then the row id.
	void Read(rust::Box<rs::Source> rows, const std::function<void(DataChunk &)> &consume) {
		auto columns = state.given_columns;
		columns.push_back(OWN_ROW_ID);
		RowReader reader(context, make_shared_ptr<ScanSource>(std::move(rows), op.read->shape), columns);
		for (auto chunk = &reader.Next(); chunk->size() > 0; chunk = &reader.Next()) {
			consume(*chunk);
		}
	}

	unique_ptr<DataChunk> Matching(DataChunk &chunk, MergeActionCondition when) const {
		UnifiedVectorFormat target, source;
		chunk.data[op.file_column.GetIndex()].ToUnifiedFormat(chunk.size(), target);
		if (op.source_column.IsValid()) {
			chunk.data[op.source_column.GetIndex()].ToUnifiedFormat(chunk.size(), source);
		}
		SelectionVector matching(STANDARD_VECTOR_SIZE);
		idx_t count = 0;
		for (idx_t row = 0; row < chunk.size(); row++) {
			auto found = MergeActionCondition::WHEN_MATCHED;
			if (op.source_column.IsValid() && !source.validity.RowIsValid(source.sel->get_index(row))) {
				found = MergeActionCondition::WHEN_NOT_MATCHED_BY_SOURCE;
			} else if (!target.validity.RowIsValid(target.sel->get_index(row))) {
				found = MergeActionCondition::WHEN_NOT_MATCHED_BY_TARGET;
			}
			if (found == when) {
				matching.set_index(count++, row);
			}
		}
		return Pick(chunk, matching, count);
	}

	DataChunk &Evaluate(const RowAction &action, DataChunk &input) {
		auto &evaluator = evaluators[&action];
		if (!evaluator) {
			evaluator = make_uniq<Evaluator>(context.client, action.values);
		}
		return evaluator->Evaluate(input);
	}

	//! Takes the target rows out of their files, and returns those that the statement had not yet touched.
	unique_ptr<DataChunk> Claim(DataChunk &rows, bool for_update) {
		SelectionVector fresh(STANDARD_VECTOR_SIZE);
		auto count = state.modification->claim({Integers(rows, op.file_column.GetIndex()), rows.size()},
		                                       {Integers(rows, op.position_column.GetIndex()), rows.size()}, for_update,
		                                       {fresh.data(), rows.size()});
		return Pick(rows, fresh, count);
	}

	void Apply(const RowAction &action, DataChunk &rows) {
		if (rows.size() == 0) {
			return;
		}
		switch (action.type) {
		case MergeActionType::MERGE_INSERT: {
			auto &values = action.values.empty() ? rows : Evaluate(action, rows);
			Check(values);
			state.new_ids->Append(context, new_ids, values, Position());
			return state.Return(values, "INSERT");
		}
		case MergeActionType::MERGE_UPDATE:
			return Update(action, *Claim(rows, true));
		case MergeActionType::MERGE_DELETE: {
			auto deleted = Claim(rows, false)->size();
			state.count += op.returning ? 0 : deleted;
			return;
		}
		case MergeActionType::MERGE_ERROR: {
			auto clause = compat::ClauseOf(action.when);
			auto message = action.values.empty() ? "" : ": " + Evaluate(action, rows).GetValue(0, 0).ToString();
			throw ConstraintException("Merge error condition %s%s", clause, message);
		}
		default:
			return;
		}
	}

	void Check(DataChunk &rows) const {
		for (auto &check : op.checks) {
			check.Verify(context.client, rows);
		}
	}

	void Update(const RowAction &action, DataChunk &rows) {
		if (rows.size() == 0) {
			return;
		}
		auto &values = Evaluate(action, rows);
		Check(values);
		state.Return(values, "UPDATE");
		if (!op.Has(MergeActionType::MERGE_DELETE)) {
			return WriteUpdated(values);
		}
		DataChunk located;
		for (auto &column : values.data) {
			located.data.push_back(compat::Share(column));
		}
		located.data.push_back(compat::Share(rows.data[op.file_column.GetIndex()]));
		located.data.push_back(compat::Share(rows.data[op.position_column.GetIndex()]));
		compat::SetSize(located, rows.size());
		lock_guard<mutex> guard(state.lock);
		if (!state.held_updates) {
			state.held_updates = make_uniq<ColumnDataCollection>(context.client, located.GetTypes());
		}
		state.held_updates->Append(located);
	}

	void WriteUpdated(DataChunk &rows) {
		auto width = state.given_columns.size();
		auto ids = Integers(rows, width);
		SelectionVector committed(STANDARD_VECTOR_SIZE), provisional(STANDARD_VECTOR_SIZE);
		idx_t committed_count = 0, provisional_count = 0;
		for (idx_t row = 0; row < rows.size(); row++) {
			if (ids[row] < state.first_provisional) {
				committed.set_index(committed_count++, row);
			} else {
				provisional.set_index(provisional_count++, row);
			}
		}
		state.kept_ids->Append(context, kept_ids, *Pick(rows, committed, committed_count), Position());
		auto own = Pick(rows, provisional, provisional_count);
		state.new_ids->Append(context, new_ids, *own, Position(), &own->data[width]);
	}

	ExecutionContext &context;
	ModifyState &state;
	const ModifyOperator &op;
	RowWriter::Local new_ids, kept_ids;
	unordered_map<const RowAction *, unique_ptr<Evaluator>> evaluators;
};

} // namespace

bool ModifyOperator::Has(MergeActionType type) const {
	return std::any_of(actions.begin(), actions.end(), [&](const RowAction &action) { return action.type == type; });
}

unique_ptr<GlobalSinkState> ModifyOperator::GetGlobalSinkState(ClientContext &context) const {
	auto target = table;
	if (create) {
		auto &schema = create->schema;
		target = &schema.CreateTable(schema.GetCatalogTransaction(context), *create)->Cast<LakeTable>();
	}
	return make_uniq<ModifyState>(context, *this, *target);
}

unique_ptr<LocalSinkState> ModifyOperator::GetLocalSinkState(ExecutionContext &context) const {
	return make_uniq<ModifyWorker>(context, sink_state->Cast<ModifyState>());
}

SinkResultType ModifyOperator::Sink(ExecutionContext &, DataChunk &chunk, OperatorSinkInput &input) const {
	input.local_state.Cast<ModifyWorker>().Sink(chunk);
	return SinkResultType::NEED_MORE_INPUT;
}

SinkNextBatchType ModifyOperator::NextBatch(ExecutionContext &, OperatorSinkNextBatchInput &input) const {
	input.local_state.Cast<ModifyWorker>().EndBatch();
	return SinkNextBatchType::READY;
}

SinkCombineResultType ModifyOperator::Combine(ExecutionContext &, OperatorSinkCombineInput &input) const {
	auto &worker = input.local_state.Cast<ModifyWorker>();
	worker.Combine();
	worker.finished = true;
	return SinkCombineResultType::FINISHED;
}

SinkFinalizeType ModifyOperator::Finalize(Pipeline &pipeline, Event &, ClientContext &client,
                                          OperatorSinkFinalizeInput &input) const {
	ThreadContext thread(client);
	ExecutionContext context(client, thread, &pipeline);
	auto &state = input.global_state.Cast<ModifyState>();
	ModifyWorker worker(context, state);
	worker.Finish();
	worker.finished = true;
	if (state.returned) {
		state.returned->InitializeScan(state.returning);
	}
	return SinkFinalizeType::READY;
}

SourceResultType ModifyOperator::GetDataInternal(ExecutionContext &, DataChunk &chunk, OperatorSourceInput &) const {
	auto &state = sink_state->Cast<ModifyState>();
	if (state.returned) {
		return state.returned->Scan(state.returning, chunk) ? SourceResultType::HAVE_MORE_OUTPUT
		                                                    : SourceResultType::FINISHED;
	}
	compat::SetSize(chunk, 1);
	chunk.data[0].SetValue(0, Value::BIGINT(NumericCast<int64_t>(state.count.load())));
	return SourceResultType::FINISHED;
}

} // namespace hoglake
