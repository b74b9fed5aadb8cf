#include "catalog.hpp"
#include "client.hpp"
#include "files.hpp"
#include "user_functions.hpp"

#include "duckdb/catalog/catalog_search_path.hpp"
#include "duckdb/execution/operator/helper/physical_set.hpp"
#include "duckdb/main/attached_database.hpp"
#include "duckdb/main/client_data.hpp"
#include "duckdb/main/database_manager.hpp"
#include "duckdb/main/secret/secret_manager.hpp"
#include "duckdb/parser/parser.hpp"
#include "duckdb/planner/binder.hpp"

namespace hoglake {

ConnectionState &ConnectionState::Of(ClientContext &context) {
	return *context.registered_state->GetOrCreate<ConnectionState>("hoglake");
}

bool ConnectionState::CanRequestRebind() {
	// It asks for no rebind, but only so does DuckDB report planning errors.
	return !held->is_empty();
}

RebindQueryInfo ConnectionState::OnPlanningError(ClientContext &, SQLStatement &statement, ErrorData &) {
	held->planning_failed(StatementTypeToString(statement.type));
	return RebindQueryInfo::DO_NOT_REBIND;
}

string CurrentQuery(ClientContext &context) {
	return context.transaction.GetActiveQuery() == MAXIMUM_QUERY_ID ? string() : context.GetCurrentQuery();
}

void CheckInterrupt(ClientContext &context) {
	auto employer = ConnectionState::Of(context).employer;
	if (context.IsInterrupted() || (employer && employer->interrupted())) {
		throw InterruptException();
	}
}

void SetForSession(ClientContext &context, const Identifier &name, const Value &given) {
	ExtensionOption added;
	if (DBConfig::GetConfig(context).TryGetExtensionOption(name, added)) {
		auto value = given.CastAs(context, added.type);
		if (added.set_function) {
			added.set_function(context, SetScope::SESSION, value);
		}
		return PhysicalSet::SetGenericVariable(context, added.setting_index.GetIndex(), SetScope::SESSION, value);
	}
	auto option = DBConfig::GetOptionByName(name);
	if (!option || !option->setting_idx.IsValid()) {
		throw InvalidInputException("This DuckDB cannot set %s for one connection", ToText(name));
	}
	auto value = given.CastAs(context, DBConfig::ParseLogicalType(option->parameter_type));
	if (option->set_callback) {
		SettingCallbackInfo info(context, SetScope::SESSION);
		option->set_callback(info, value);
	}
	PhysicalSet::SetGenericVariable(context, option->setting_idx.GetIndex(), SetScope::SESSION, value);
}

shared_ptr<DatabaseInstance> OpenDatabase(const weak_ptr<DatabaseInstance> &database) {
	auto open = database.lock();
	if (!open) {
		throw InterruptException();
	}
	return open;
}

ClientContext &Client::Caller() const {
	if (!caller) {
		throw InvalidInputException("Background work has no connection to resolve names with");
	}
	return *caller;
}

bool Client::is_lake(rust::Str name) const {
	auto attached = DatabaseManager::Get(Caller()).GetDatabase(Caller(), ToName(name));
	return attached && attached->GetCatalog().GetCatalogType() == "hoglake";
}

rust::Box<rs::Txn> Client::transaction(rust::Str lake) const {
	if (!is_lake(lake)) {
		throw CatalogException("\"%s\" is not an attached lake", ToText(lake));
	}
	return LakeTransaction::Of(Caller(), Catalog::GetCatalog(Caller(), ToName(lake))).txn->share();
}

rust::Vec<rs::Pair> Client::search_path() const {
	rust::Vec<rs::Pair> path;
	for (auto &entry : ClientData::Get(Caller()).catalog_search_path->Get()) {
		auto [database, schema] = compat::DatabaseAndSchema(entry);
		path.push_back(
		    {ToText(database.empty() ? DatabaseManager::GetDefaultDatabase(Caller()) : database), ToText(schema)});
	}
	return path;
}

void Client::set_default_database(rust::Str lake) const {
	// The lookup raises an ordinary error for a lake that has been detached, and DuckDB's own an internal one.
	compat::SetDefaultDatabase(Caller(), Catalog::GetCatalog(Caller(), ToName(lake)).GetName());
}

BoundStatement Client::BindSelect(rust::Str sql) const {
	auto parser = compat::ParserOf(Caller());
	parser.ParseQuery(ToText(sql));
	if (parser.statements.size() != 1 || parser.statements[0]->type != StatementType::SELECT_STATEMENT) {
		throw BinderException("The query must be one SELECT");
	}
	return Binder::CreateBinder(Caller())->Bind(*parser.statements[0]);
}

rust::Vec<rs::Column> Client::describe(rust::Str sql) const {
	auto bound = BindSelect(sql);
	rust::Vec<rs::Column> columns;
	for (idx_t i = 0; i < bound.names.size(); i++) {
		columns.push_back(ToColumn(bound.names[i], WithoutNullType(bound.types[i])));
	}
	return columns;
}

rs::MaybeText Client::cast_text(const rs::Column &column, rust::Str text) const {
	auto value = compat::TryCast(Value(ToText(text)), ShownType(column));
	return {value.has_value(), value ? value->ToString() : ""};
}

rs::Datum Client::setting(rust::Str name) const {
	Value value;
	if (caller) {
		caller->TryGetCurrentSetting(ToName(name), value);
	} else {
		OpenDatabase(database)->TryGetCurrentSetting(ToName(name), value);
	}
	return ToDatum(value);
}

rust::Vec<rust::String> Client::user_functions() const {
	return UserFunctions(*OpenDatabase(database));
}

static unique_ptr<SecretEntry> FindSecret(ClientContext &context, rust::Str name) {
	auto transaction = CatalogTransaction::GetSystemCatalogTransaction(context);
	auto entry = SecretManager::Get(context).GetSecretByName(transaction, ToText(name));
	return entry && entry->secret->GetType() == "hoglake" ? std::move(entry) : nullptr;
}

bool Client::has_secret(rust::Str name) const {
	return FindSecret(Caller(), name) != nullptr;
}

rust::Vec<rs::Pair> Client::secret(rust::Str name) const {
	auto entry = FindSecret(Caller(), name);
	if (!entry) {
		return {};
	}
	rust::Vec<rs::Pair> parameters;
	for (auto &[key, value] : static_cast<const KeyValueSecret &>(*entry->secret).secret_map) {
		parameters.push_back({ToText(key), value.ToString()});
	}
	return parameters;
}

bool Client::autocommit() const noexcept {
	return !caller || caller->transaction.IsAutoCommit();
}

const rs::HeldCommitInfo &Client::held() const {
	return *ConnectionState::Of(Caller()).held;
}

std::unique_ptr<rs::Pinned> Client::pin(rust::Box<rs::Txn> txn) const {
	return CreatePinned(*OpenDatabase(database), *this, caller, std::move(txn));
}

std::unique_ptr<rs::Pinned> Client::connect() const {
	return CreatePinned(*OpenDatabase(database), *this, nullptr, std::nullopt);
}

std::shared_ptr<rs::Files> Client::files() const noexcept {
	return CreateFiles(database);
}

std::shared_ptr<rs::Host> Client::detach() const noexcept {
	return std::make_shared<Client>(database);
}

std::shared_ptr<rs::Watch> Client::watch() const noexcept {
	struct ConnectionWatch : rs::Watch {
		bool interrupted() const noexcept override {
			auto open = context.lock();
			return open && open->IsInterrupted();
		}
		void interrupt() const noexcept override {
			if (auto open = context.lock()) {
				open->Interrupt();
			}
		}
		weak_ptr<ClientContext> context;
	};
	auto watch = std::make_shared<ConnectionWatch>();
	if (caller) {
		watch->context = caller->shared_from_this();
	}
	return watch;
}

void Client::cancel() const noexcept {
	cancelled = true;
}

bool Client::interrupted() const noexcept {
	// Background work takes the database for closed once nothing but its own connections holds it.
	return cancelled || (caller ? caller->IsInterrupted() : database.use_count() <= pins);
}

void Client::report_progress(double done_p, double step_p) const noexcept {
	progress = done = done_p;
	step = step_p;
}

void Client::ReportStatementProgress(double share) const {
	progress = MaxValue<double>(progress, done + step * share);
}

} // namespace hoglake
