#include "client.hpp"
#include "formulas.hpp"
#include "row_writer.hpp"

#include "duckdb/parallel/interrupt.hpp"
#include "duckdb/parallel/task_scheduler.hpp"
#include "duckdb/planner/expression/bound_reference_expression.hpp"
#include "duckdb/planner/expression_binder.hpp"

namespace hoglake {

Evaluator::Evaluator(ClientContext &context, const vector<unique_ptr<Expression>> &expressions)
    : executor(context, expressions) {
	vector<LogicalType> types;
	for (auto &expression : expressions) {
		types.push_back(compat::TypeOf(*expression));
	}
	values.Initialize(context, types);
}

DataChunk &Evaluator::Evaluate(DataChunk &input) {
	values.Reset();
	executor.Execute(input, values);
	return values;
}

RowWriter::RowWriter(ClientContext &context, const rs::Modification &modification, rs::Lane lane, string table_name)
    : modification(modification), layout(modification.layout(lane)), table_name(std::move(table_name)),
      output(context, modification, lane, layout) {
	for (idx_t i = 0; i < layout.columns.size(); i++) {
		conversions.push_back(Conversion::ByPosition(ShownType(layout.columns[i]), output.types[i]));
		if (!layout.columns[i].generated.sql.empty()) {
			auto columns = ToColumnList(layout.columns, true);
			auto &column = columns.GetColumn(LogicalIndex(i));
			generated.push_back(BindFormula(context, column.GeneratedExpression(), columns, column.Type()));
		}
	}
	if (layout.partition_sources.empty() && layout.sort_keys.empty() && !layout.ranked) {
		return;
	}
	// The sort's input is the row, its partition, copies of its sort keys, its batch and its place in that.
	sort_types = output.types;
	vector<BoundOrderByNode> orders;
	auto order_by = [&](const LogicalType &type, bool descending = false, bool nulls_first = false) {
		orders.emplace_back(descending ? OrderType::DESCENDING : OrderType::ASCENDING,
		                    nulls_first ? OrderByNullType::NULLS_FIRST : OrderByNullType::NULLS_LAST,
		                    make_uniq<BoundReferenceExpression>(type, sort_types.size()));
		sort_types.push_back(type);
	};
	order_by(LogicalType::UINTEGER);
	for (auto &key : layout.sort_keys) {
		if (!key.formula.sql.empty()) {
			auto bound =
			    BindFormula(context, *ToExpression(key.formula, layout.columns), ToColumnList(layout.columns, false));
			ExpressionBinder::PushCollation(context, bound, LogicalType(compat::TypeOf(*bound)));
			order_by(compat::TypeOf(*bound), key.descending, key.nulls_first);
			sort_formulas.push_back(std::move(bound));
			continue;
		}
		auto type = output.types[key.path[0]];
		for (idx_t depth = 1; depth < key.path.size(); depth++) {
			type = LogicalType(StructType::GetChildType(type, key.path[depth]));
		}
		order_by(type, key.descending, key.nulls_first);
	}
	order_by(LogicalType::BIGINT);
	order_by(LogicalType::BIGINT);
	vector<idx_t> kept(output.types.size() + 1);
	std::iota(kept.begin(), kept.end(), 0);
	sort = make_uniq<Sort>(context, orders, sort_types, std::move(kept));
	sort_state = sort->GetGlobalSinkState(context);
}

static bool HasRequiredMember(const rs::Column &column) {
	return std::any_of(column.children.begin(), column.children.end(), [&](const rs::Column &member) {
		auto is_map_key = column.shown.id == "MAP" && &member == &column.children[0];
		return (!member.nullable && !is_map_key) || HasRequiredMember(member);
	});
}

//! Only other writers declare nested fields NOT NULL, so this can be slow.
static bool LacksRequired(const Value &value, const rs::Column &column) {
	if (value.IsNull() || column.children.empty()) {
		return value.IsNull() && !column.nullable;
	}
	auto lacks_member = [&](const Value &record) {
		auto &members = StructValue::GetChildren(record);
		for (idx_t i = 0; i < members.size(); i++) {
			if (LacksRequired(members[i], column.children[i])) {
				return true;
			}
		}
		return false;
	};
	if (value.type().id() == LogicalTypeId::STRUCT) {
		return lacks_member(value);
	}
	auto &items = ListValue::GetChildren(value);
	return std::any_of(items.begin(), items.end(), [&](const Value &item) {
		return value.type().id() == LogicalTypeId::MAP ? lacks_member(item) : LacksRequired(item, column.children[0]);
	});
}

void RowWriter::CheckNotNull(DataChunk &chunk) const {
	for (idx_t i = 0; i < layout.columns.size(); i++) {
		auto &column = layout.columns[i];
		auto fails = !column.nullable && VectorOperations::HasNull(chunk.data[i], chunk.size());
		for (idx_t row = 0, rows = HasRequiredMember(column) ? chunk.size() : 0; row < rows && !fails; row++) {
			fails = LacksRequired(chunk.GetValue(i, row), column);
		}
		if (fails) {
			throw ConstraintException("NOT NULL constraint failed: %s.%s", table_name, ToText(column.name));
		}
	}
}

void RowWriter::Generate(ClientContext &context, Local &local, DataChunk &given, DataChunk &rows) const {
	if (!local.generated) {
		local.generated = make_uniq<Evaluator>(context, generated);
	}
	auto &values = local.generated->Evaluate(given);
	idx_t next_given = 0, next_value = 0;
	for (auto &column : layout.columns) {
		rows.data.push_back(
		    compat::Share(column.generated.sql.empty() ? given.data[next_given++] : values.data[next_value++]));
	}
	compat::SetSize(rows, given.size());
}

void RowWriter::Append(ExecutionContext &context, Local &local, DataChunk &given, InputPosition position,
                       optional_ptr<Vector> rank) {
	if (given.size() == 0) {
		return;
	}
	DataChunk completed;
	if (!generated.empty()) {
		Generate(context.client, local, given, completed);
	}
	auto &chunk = generated.empty() ? given : completed;
	if (local.stored.ColumnCount() == 0) {
		vector<bool> needs_buffer;
		for (auto &conversion : conversions) {
			needs_buffer.push_back(!conversion.IsIdentity());
		}
		local.stored.Initialize(context.client, output.types, needs_buffer);
	}
	local.stored.Reset();
	for (idx_t i = 0; i < conversions.size(); i++) {
		try {
			conversions[i].Apply(chunk.data[i], local.stored.data[i], chunk.size());
		} catch (ConversionException &cause) {
			throw ConversionException("A value of %s.%s is out of range for %s, which stores it: %s", table_name,
			                          ToText(layout.columns[i].name), output.types[i], ErrorData(cause).RawMessage());
		}
	}
	compat::SetSize(local.stored, chunk.size());
	CheckNotNull(local.stored);
	if (sort) {
		return AppendToSort(context, local, chunk, position, rank);
	}
	if (!local.rows) {
		local.rows = make_uniq<ColumnDataCollection>(context.client, output.types);
		local.rows->InitializeAppend(local.append);
		local.batch = position.batch;
	}
	local.rows->Append(local.append, local.stored);
	if (output.IsFull(*local.rows)) {
		EndBatch(local, position);
	}
}

void RowWriter::EndBatch(Local &local, InputPosition position) {
	if (!local.rows) {
		return;
	}
	local.append = {};
	{
		lock_guard<mutex> guard(order_lock);
		waiting.emplace(local.batch, std::move(local.rows));
		Release(position.earliest_open_batch);
	}
	output.Throttle();
}

void RowWriter::Release(idx_t last_batch) {
	while (!waiting.empty() && waiting.begin()->first <= last_batch) {
		auto rows = std::move(waiting.extract(waiting.begin()).mapped());
		if (gathered) {
			gathered->Combine(*rows);
		} else {
			gathered = std::move(rows);
		}
		if (output.IsFull(*gathered)) {
			output.Add(std::move(gathered), 0);
		}
	}
}

//! A sort pins four fifths of the memory that nobody has reserved, and Parquet readers reserve none for their pages.
void RowWriter::ReserveHeadroom(ClientContext &context) {
	constexpr idx_t PER_THREAD = idx_t(128) << 20;
	auto threads = NumericCast<idx_t>(TaskScheduler::GetScheduler(context).NumberOfThreads());
	auto bytes = MinValue(compat::QueryMemoryLimit(context) / 3, threads * PER_THREAD);
	headroom = TemporaryMemoryManager::Get(context).Register(context);
	headroom->SetMinimumReservation(bytes);
	headroom->SetRemainingSizeAndUpdateReservation(context, bytes);
}

void RowWriter::AppendToSort(ExecutionContext &context, Local &local, DataChunk &shown, InputPosition position,
                             optional_ptr<Vector> rank) {
	auto count = local.stored.size();
	local.stored.Flatten();
	DataChunk input;
	input.InitializeEmpty(sort_types);
	idx_t next = 0;
	for (auto &column : local.stored.data) {
		input.data[next++].Reference(column);
	}
	Vector partitions(LogicalType::UINTEGER, count);
	AssignPartitions(modification, layout, local.stored, partitions);
	input.data[next++].Reference(partitions);
	if (!sort_formulas.empty()) {
		if (!local.sort_keys) {
			local.sort_keys = make_uniq<Evaluator>(context.client, sort_formulas);
		}
		local.sort_keys->Evaluate(shown);
	}
	idx_t next_formula = 0;
	for (auto &key : layout.sort_keys) {
		input.data[next++].Reference(key.formula.sql.empty() ? VectorAt(local.stored, key.path)
		                                                     : local.sort_keys->values.data[next_formula++]);
	}
	compat::SetConstant(input.data[next++], Value::BIGINT(rank ? -1 : NumericCast<int64_t>(position.batch)), count);
	Vector sequence(LogicalType::BIGINT, count);
	auto first = rows_sorted.fetch_add(NumericCast<int64_t>(count));
	VectorOperations::GenerateSequence(sequence, count, first, 1);
	input.data[next].Reference(rank ? *rank : sequence);
	compat::SetSize(input, count);

	if (rows_sorted > int64_t(STANDARD_VECTOR_SIZE)) {
		std::call_once(reserves_headroom, [&] { ReserveHeadroom(context.client); });
	}
	if (!local.sort) {
		local.sort = sort->GetLocalSinkState(context);
	}
	InterruptState never_blocks;
	OperatorSinkInput states {*sort_state, *local.sort, never_blocks};
	sort->Sink(context, input, states);
}

void RowWriter::Combine(ExecutionContext &context, Local &local) {
	if (local.sort) {
		InterruptState never_blocks;
		OperatorSinkCombineInput states {*sort_state, *local.sort, never_blocks};
		sort->Combine(context, states);
		local.sort.reset();
	}
	EndBatch(local, {});
	output.Drain();
}

void RowWriter::WriteSorted(ExecutionContext &context) {
	InterruptState never_blocks;
	OperatorSinkFinalizeInput finalize {*sort_state, never_blocks};
	if (sort->Finalize(context.client, finalize) == SinkFinalizeType::NO_OUTPUT_POSSIBLE) {
		return;
	}
	auto global = sort->GetGlobalSourceState(context.client, *sort_state);
	auto local = sort->GetLocalSourceState(context, *global);
	OperatorSourceInput states {*global, *local, never_blocks};

	auto width = output.types.size();
	DataChunk sorted, run;
	sorted.Initialize(context.client, vector<LogicalType>(sort_types.begin(), sort_types.begin() + width + 1));
	run.InitializeEmpty(output.types);
	uint32_t partition = 0;
	for (auto state = SourceResultType::HAVE_MORE_OUTPUT; state != SourceResultType::FINISHED;) {
		CheckInterrupt(context.client);
		sorted.Reset();
		state = sort->GetData(context, sorted, states);
		sorted.data[width].Flatten(sorted.size());
		auto partitions = FlatVector::GetData<uint32_t>(sorted.data[width]);
		for (idx_t start = 0, end; start < sorted.size(); start = end) {
			end = std::upper_bound(partitions + start, partitions + sorted.size(), partitions[start]) - partitions;
			if (gathered && (partitions[start] != partition || output.IsFull(*gathered))) {
				output.Add(std::move(gathered), partition);
				output.Throttle();
			}
			partition = partitions[start];
			for (idx_t i = 0; i < width; i++) {
				run.data[i].Slice(sorted.data[i], start, end);
			}
			compat::SetSize(run, end - start);
			if (!gathered) {
				gathered = make_uniq<ColumnDataCollection>(context.client, output.types);
			}
			gathered->Append(run);
		}
	}
	if (gathered) {
		output.Add(std::move(gathered), partition, true);
	}
}

void RowWriter::Finish(ExecutionContext &context) {
	if (sort) {
		WriteSorted(context);
		sort_state.reset();
	}
	while (!waiting.empty()) {
		Release(waiting.begin()->first);
		output.Throttle();
	}
	if (gathered) {
		output.Add(std::move(gathered), 0, true);
	}
	output.Finish();
}

} // namespace hoglake
