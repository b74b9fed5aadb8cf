#include "catalog.hpp"
#include "client.hpp"

#include "duckdb/main/attached_database.hpp"
#include "duckdb/parser/parsed_data/create_schema_info.hpp"

namespace hoglake {

LakeTransaction &LakeTransaction::Of(ClientContext &context, Catalog &catalog) {
	return Transaction::Get(context, catalog).Cast<LakeTransaction>();
}

void LakeTransaction::SetReadWrite() {
	Transaction::SetReadWrite();
	if (auto client = context.lock()) {
		ConnectionState::Of(*client).held->hand_to(*txn);
	}
}

LakeSchema &LakeTransaction::Schema(const string &name) {
	lock_guard<mutex> guard(lock);
	auto &entry = schemas[name];
	if (!entry) {
		CreateSchemaInfo info;
		compat::SetName(info, name);
		// Otherwise COPY FROM DATABASE and EXPORT would create it in a database that has it already.
		info.internal = name == DEFAULT_SCHEMA;
		entry = make_uniq<LakeSchema>(manager.GetDB().GetCatalog(), info);
	}
	return *entry;
}

LakeTable &LakeTransaction::Table(LakeSchema &schema, const rs::Table &table) {
	lock_guard<mutex> guard(lock);
	auto &entry = tables[ToText(table.identity())];
	if (!entry) {
		entry = LakeTable::Create(schema, table);
	}
	return *entry;
}

namespace {

class LakeTransactionManager : public TransactionManager {
public:
	LakeTransactionManager(AttachedDatabase &db, LakeCatalog &catalog) : TransactionManager(db), catalog(catalog) {}

	Transaction &StartTransaction(ClientContext &context) override {
		RebindUntrackedStatements(context);
		auto &joined = ConnectionState::Of(context).joined;
		auto joins = joined && catalog.lake->owns(**joined);
		auto txn = joins ? (*joined)->share() : catalog.lake->begin(Client(context), ToText(db.GetName()));
		auto transaction = make_uniq<LakeTransaction>(*this, context, std::move(txn), joins);
		lock_guard<mutex> guard(lock);
		auto key = transaction.get();
		return *open.emplace(key, std::move(transaction)).first->second;
	}

	ErrorData CommitTransaction(ClientContext &context, Transaction &transaction) override {
		auto ended = Take(transaction);
		try {
			if (!ended->joined) {
				ended->txn->commit(Client(context));
			}
			return ErrorData();
		} catch (std::exception &error) {
			return ErrorData(error);
		}
	}

	void RollbackTransaction(Transaction &transaction) override {
		auto ended = Take(transaction);
		if (!ended->joined) {
			ended->txn->rollback();
		}
	}

	void Checkpoint(ClientContext &context, bool) override {
		LakeTransaction::Of(context, catalog).txn->checkpoint(Client(context));
	}

private:
	unique_ptr<LakeTransaction> Take(Transaction &transaction) {
		lock_guard<mutex> guard(lock);
		return std::move(open.extract(&transaction).mapped());
	}

	LakeCatalog &catalog;
	mutex lock;
	unordered_map<Transaction *, unique_ptr<LakeTransaction>> open;
};

} // namespace

unique_ptr<TransactionManager> CreateTransactionManager(AttachedDatabase &db, LakeCatalog &catalog) {
	return make_uniq<LakeTransactionManager>(db, catalog);
}

} // namespace hoglake
