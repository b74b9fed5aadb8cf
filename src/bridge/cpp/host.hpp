// What Rust may ask of DuckDB. The method names are those of ffi.rs, and no DuckDB header is needed to call them.
#pragma once

#include "rust/cxx.h"

#include <memory>

namespace duckdb {
class ClientContext;
}

namespace hoglake::rs {

struct Column;
struct ColumnValues;
struct Datum;
struct FileVersion;
struct HeldCommitInfo;
struct KeyedBatch;
struct ListedDatabase;
struct MaybeText;
struct NamedDatum;
struct Pair;
struct ResultRows;
struct Rule;
struct Source;
struct StoredFile;
struct Txn;

//! DuckDB's file systems. It does not keep the database open, and needs no transaction of the caller's.
class Files {
public:
	virtual ~Files() = default;
	virtual void read(rust::Str path, const FileVersion &version, uint64_t offset, rust::Slice<uint8_t> into) const = 0;
	virtual std::unique_ptr<std::string> read_all(rust::Str path) const = 0;
	virtual FileVersion version(rust::Str path) const = 0;
	virtual void write(rust::Str path, rust::Slice<const uint8_t> bytes) const = 0;
	virtual bool remove(rust::Str path) const = 0;
	virtual void uncache(rust::Str path) const = 0;
	virtual rust::Vec<StoredFile> glob(rust::Str pattern) const = 0;
	virtual void create_dirs(rust::Str path) const = 0;
	virtual bool may_access(rust::Str path) const = 0;
	virtual bool may_connect() const = 0;
	virtual uint64_t memory_limit() const noexcept = 0;
};

//! Rows in memory, which never change.
class Batch {
public:
	virtual ~Batch() = default;
	virtual uint64_t bytes() const noexcept = 0;
};

//! A private connection that has joined a lake transaction. It must not outlive the host that made it.
class Pinned {
public:
	virtual ~Pinned() = default;
	virtual void query(rust::Str sql, rust::Slice<const NamedDatum> parameters, ResultRows &rows) const = 0;
	virtual rust::Vec<int64_t> query_integers(rust::Str sql) const = 0;
	virtual rust::String stage_rows(const Source &rows) const = 0;
	virtual rust::Vec<Column> describe(rust::Str sql) const = 0;
	//! One batch, or with `split` one for each run of equal values in the first column.
	virtual rust::Vec<KeyedBatch> collect(rust::Str sql, bool split) const = 0;
	virtual rust::String stage_batches(rust::Slice<const KeyedBatch> batches) const = 0;
	//! As SET SESSION, but also under `lock_configuration`.
	virtual void set(rust::Str name, rust::Str value) const = 0;
	virtual rust::Vec<rust::String> user_functions() const = 0;
	virtual duckdb::ClientContext &Context() const = 0;
};

//! Reads some columns on the calling thread.
class ValueCursor {
public:
	virtual ~ValueCursor() = default;
	virtual void next(ColumnValues &values) = 0;
};

//! Tells any thread whether the user has cancelled a connection's statement. It may outlive the connection.
class Watch {
public:
	virtual ~Watch() = default;
	virtual void interrupt() const noexcept = 0;
	virtual bool interrupted() const noexcept = 0;
};

//! The connection whose statement is running, for the length of one call into Rust.
class Host {
public:
	virtual ~Host() = default;
	virtual bool is_lake(rust::Str name) const = 0;
	virtual rust::Box<Txn> transaction(rust::Str lake) const = 0;
	virtual rust::Vec<Pair> search_path() const = 0;
	virtual void set_default_database(rust::Str lake) const = 0;
	virtual rust::Vec<Column> describe(rust::Str sql) const = 0;
	virtual Datum setting(rust::Str name) const = 0;
	virtual rust::Vec<rust::String> user_functions() const = 0;
	virtual bool has_secret(rust::Str name) const = 0;
	virtual rust::Vec<Pair> secret(rust::Str name) const = 0;
	virtual bool autocommit() const noexcept = 0;
	virtual const HeldCommitInfo &held() const = 0;
	virtual std::unique_ptr<Pinned> pin(rust::Box<Txn> txn) const = 0;
	//! A private connection that joins no transaction.
	virtual std::unique_ptr<Pinned> connect() const = 0;
	virtual std::unique_ptr<ValueCursor> read_values(const Source &rows, rust::Slice<const size_t> columns) const = 0;
	virtual ListedDatabase list_database(rust::Str name, rust::Str target) const = 0;
	virtual MaybeText cast_text(const Column &column, rust::Str text) const = 0;
	virtual rust::Vec<Rule> parse_constraints(rust::Str sql, rust::Str query) const = 0;
	virtual std::shared_ptr<Files> files() const noexcept = 0;
	//! A host with no connection behind it, for background work. It does not keep the database open.
	virtual std::shared_ptr<Host> detach() const noexcept = 0;
	virtual std::shared_ptr<Watch> watch() const noexcept = 0;
	virtual void cancel() const noexcept = 0;
	virtual bool interrupted() const noexcept = 0;
	//! `done` of the work is finished, and the next pinned statement is another `step` of it.
	virtual void report_progress(double done, double step) const noexcept = 0;
};

bool load(uint8_t *info, const uint8_t *access) noexcept;

} // namespace hoglake::rs
