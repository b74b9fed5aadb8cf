#include "added_files.hpp"

#include "duckdb/common/type_visitor.hpp"
#include "parquet_reader.hpp"

namespace hoglake {

// The reader's headers make Parquet's own names global, which is why build.rs puts this file last.
using duckdb::LogicalType;

namespace {

//! DuckDB 1.5 reads nanoseconds as microseconds, in times of day and in zoned timestamps. As plain timestamps, the
//! latter are times in UTC.
void KeepNanoseconds(ParquetColumnSchema &schema, MultiFileColumnDefinition &column) {
	if (schema.schema_type != ParquetColumnSchemaType::COLUMN || schema.children.size() != column.children.size()) {
		return;
	}
	for (idx_t i = 0; i < schema.children.size(); i++) {
		KeepNanoseconds(schema.children[i], column.children[i]);
	}
	auto id = schema.type.id();
	if (id == LogicalTypeId::TIMESTAMP_TZ && schema.type_info == ParquetExtraTypeInfo::UNIT_NS) {
		schema.type = LogicalType::TIMESTAMP_NS;
	} else if ((id == LogicalTypeId::TIME || id == LogicalTypeId::TIME_TZ) &&
	           schema.type_info == ParquetExtraTypeInfo::UNIT_NS) {
		schema.type = LogicalType::TIME_NS;
	} else if (id == LogicalTypeId::LIST) {
		schema.type = LogicalType::LIST(schema.children[0].type);
	} else if (id == LogicalTypeId::MAP) {
		schema.type = LogicalType::MAP(schema.children[0].type);
	} else if (id == LogicalTypeId::STRUCT) {
		auto members = StructType::GetChildTypes(schema.type);
		for (idx_t i = 0; i < members.size(); i++) {
			members[i].second = schema.children[i].type;
		}
		schema.type = LogicalType::STRUCT(std::move(members));
	}
	column.type = schema.type;
}

void KeepGeometryBytes(ParquetReader &reader) {
	auto &schemas = reader.root_schema->children;
	for (idx_t i = 0; i < schemas.size(); i++) {
		if (schemas[i].schema_type == ParquetColumnSchemaType::GEOMETRY) {
			schemas[i] = ParquetColumnSchema(schemas[i].children[0]);
			reader.columns[i].type = schemas[i].type;
		}
	}
}

} // namespace

rust::Vec<size_t> InspectAddedFile(ClientContext &context, BaseFileReader &reader, const rs::FileList &files,
                                   idx_t file_index, bool filtered) {
	auto file = compat::HandleOf<ParquetReader>(context, reader);
	auto size = file->GetFileSize();
	vector<uint8_t> tail(files.tail_length(file_index, size));
	// The cache knows an object by its ETag, but a local file only by its size and the second in which it was written.
	auto read = file->OnDiskFile() ? compat::ReadUncached : compat::ReadCached;
	read(*file, tail.data(), tail.size(), size - tail.size());
	return files.inspect_added(file_index, size, {tail.data(), tail.size()}, filtered);
}

void ReadAsStored(BaseFileReader &reader, idx_t position, const LogicalType &wanted) {
	auto &column = reader.columns[position];
	if (column.type.id() == LogicalTypeId::GEOMETRY) {
		column.type = LogicalType::BLOB;
		compat::AdjustReader<ParquetReader, KeepGeometryBytes>(reader);
	} else if (auto parquet = compat::ReaderThatCutsNanos<ParquetReader>(reader);
	           parquet && (TypeVisitor::Contains(wanted, LogicalTypeId::TIMESTAMP_NS) ||
	                       TypeVisitor::Contains(wanted, LogicalTypeId::TIME_NS))) {
		KeepNanoseconds(parquet->root_schema->children[position], column);
	}
}

} // namespace hoglake
