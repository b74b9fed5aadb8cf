// The host that Rust sees: the calling connection, its database, and private connections made from it.
#pragma once

#include "bridge.hpp"

#include "duckdb/main/client_context_state.hpp"
#include "duckdb/transaction/meta_transaction.hpp"

namespace hoglake {

class Client : public rs::Host {
public:
	explicit Client(ClientContext &caller) : database(caller.db), caller(&caller) {}
	explicit Client(weak_ptr<DatabaseInstance> database) : database(std::move(database)) {}

	bool is_lake(rust::Str name) const override;
	rust::Box<rs::Txn> transaction(rust::Str lake) const override;
	rust::Vec<rs::Pair> search_path() const override;
	void set_default_database(rust::Str lake) const override;
	rust::Vec<rs::Column> describe(rust::Str sql) const override;
	rs::Datum setting(rust::Str name) const override;
	rust::Vec<rust::String> user_functions() const override;
	bool has_secret(rust::Str name) const override;
	rust::Vec<rs::Pair> secret(rust::Str name) const override;
	bool autocommit() const noexcept override;
	const rs::HeldCommitInfo &held() const override;
	std::unique_ptr<rs::Pinned> pin(rust::Box<rs::Txn> txn) const override;
	std::unique_ptr<rs::Pinned> connect() const override;
	std::unique_ptr<rs::ValueCursor> read_values(const rs::Source &rows,
	                                             rust::Slice<const size_t> columns) const override;
	rs::ListedDatabase list_database(rust::Str name, rust::Str target) const override;
	rs::MaybeText cast_text(const rs::Column &column, rust::Str text) const override;
	rust::Vec<rs::Rule> parse_constraints(rust::Str sql, rust::Str query) const override;
	std::shared_ptr<rs::Files> files() const noexcept override;
	std::shared_ptr<rs::Host> detach() const noexcept override;
	std::shared_ptr<rs::Watch> watch() const noexcept override;
	void cancel() const noexcept override;
	bool interrupted() const noexcept override;
	void report_progress(double done, double step) const noexcept override;

	//! Counts the share of the running pinned statement that is finished.
	void ReportStatementProgress(double share) const;
	double Progress() const {
		return progress;
	}
	ClientContext &Caller() const;
	const weak_ptr<DatabaseInstance> &Database() const {
		return database;
	}

	//! How many pinned connections it has open. Each holds one reference to the database.
	mutable atomic<long> pins {0};

private:
	BoundStatement BindSelect(rust::Str sql) const;
	weak_ptr<DatabaseInstance> database;
	ClientContext *const caller = nullptr;
	mutable atomic<bool> cancelled {false};
	mutable atomic<double> done {0}, step {0}, progress {0};
};

//! What hoglake keeps on a connection.
struct ConnectionState : ClientContextState {
	static ConnectionState &Of(ClientContext &context);

	bool CanRequestRebind() override;
	RebindQueryInfo OnPlanningError(ClientContext &context, SQLStatement &statement, ErrorData &error) override;
	void TransactionBegin(MetaTransaction &transaction, ClientContext &) override {
		transaction.start_timestamp = clock.value_or(transaction.start_timestamp);
	}

	rust::Box<rs::HeldCommitInfo> held = rs::held_commit_info();
	//! On a pinned connection: the transaction that it joins, and who it works for.
	std::optional<rust::Box<rs::Txn>> joined;
	optional_ptr<const Client> employer;
	//! What now() is for the statement that it works for.
	std::optional<timestamp_t> clock;
};

//! The text of the running statement. Empty while a client prepares one.
string CurrentQuery(ClientContext &context);
//! Throws if the user has cancelled this connection's statement, or the one that it works for.
void CheckInterrupt(ClientContext &context);
shared_ptr<DatabaseInstance> OpenDatabase(const weak_ptr<DatabaseInstance> &database);
//! What SET SESSION does once it has checked the lock. The setting's callback checks and normalizes the value.
void SetForSession(ClientContext &context, const Identifier &name, const Value &given);
std::unique_ptr<rs::Pinned> CreatePinned(DatabaseInstance &database, const Client &employer,
                                         optional_ptr<ClientContext> caller, std::optional<rust::Box<rs::Txn>> txn);

} // namespace hoglake
