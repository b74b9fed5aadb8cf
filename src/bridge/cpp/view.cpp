#include "catalog.hpp"
#include "client.hpp"
#include "user_functions.hpp"

#include "duckdb/main/prepared_statement_data.hpp"
#include "duckdb/parser/parsed_data/alter_table_info.hpp"
#include "duckdb/parser/parsed_data/comment_on_column_info.hpp"
#include "duckdb/planner/binder.hpp"

namespace hoglake {
namespace {

struct UntrackedStatements : compat::RebindJudge {
	static UntrackedStatements &Of(ClientContext &context) {
		return *context.registered_state->GetOrCreate<UntrackedStatements>("hoglake_untracked");
	}
	RebindQueryInfo Judge(const StatementProperties &properties) const override {
		auto untracked = may_be_any || (properties.read_databases.empty() && properties.modified_databases.empty());
		return untracked ? RebindQueryInfo::ATTEMPT_TO_REBIND : RebindQueryInfo::DO_NOT_REBIND;
	}

	atomic<bool> may_be_any {false};
};

//! Whether it is part of DuckDB, and gives the same type wherever and whenever it is bound.
bool IsFixed(CatalogEntry &entry) {
	if (IsUserDefined(entry) || entry.type == CatalogType::TABLE_ENTRY || entry.type == CatalogType::VIEW_ENTRY) {
		return false;
	}
	return rs::is_fixed_function(ToText(entry.name), entry.type == CatalogType::TABLE_FUNCTION_ENTRY);
}

//! Its `sql` is the stored SELECT, and it has no parsed query.
unique_ptr<CreateViewInfo> DefineView(SchemaCatalogEntry &schema, const rs::View &view) {
	auto definition = view.definition();
	auto info = compat::NewViewInfo(schema.name, ToName(definition.name));
	info->sql = ToText(definition.sql);
	info->comment = ToValue(definition.comment);
	for (auto &alias : definition.aliases) {
		info->aliases.push_back(ToName(alias));
	}
	for (auto &comment : definition.column_comments) {
		info->column_comments_map[ToName(comment.name)] = ToText(comment.value);
	}
	return info;
}

} // namespace

void RebindUntrackedStatements(ClientContext &context) {
	UntrackedStatements::Of(context);
}

void RebindAllStatements(ClientContext &context) {
	UntrackedStatements::Of(context).may_be_any = true;
}

LakeView::LakeView(ClientContext &context, LakeViews &owner, SchemaCatalogEntry &schema, CreateViewInfo &info,
                   rust::Box<rs::View> view)
    : ViewCatalogEntry(schema.catalog, schema, info), view(std::move(view)), context(context), owner(owner) {}

const SelectStatement &LakeView::GetQuery() {
	lock_guard<std::recursive_mutex> guard(owner.lock);
	if (!owner.binding) {
		// DuckDB's own error would name neither the view nor its source.
		if (view->is_suspect()) {
			BindView(context, BindViewAction::FORCE_REBIND);
		}
		if (view->may_lack_sources()) {
			RebindAllStatements(context);
		}
	}
	if (!query) {
		query = ParseViewQuery(view->query(Client(context)));
	}
	return *query;
}

void LakeView::BindView(ClientContext &, BindViewAction action) {
	lock_guard<std::recursive_mutex> guard(owner.lock);
	Describe();
	if (failure.HasError()) {
		// duckdb_columns() goes on after an error, and would list a column of NULLs if there were no list at all.
		columns = make_shared_ptr<ViewColumnInfo>();
		// Finding the broken source takes more binding, which a listing would only throw away.
		if (action == BindViewAction::FORCE_REBIND) {
			view->check(Client(context));
		}
		failure.Throw();
	}
}

shared_ptr<ViewColumnInfo> LakeView::GetColumnInfo() const {
	lock_guard<std::recursive_mutex> guard(owner.lock);
	Describe();
	return columns;
}

void LakeView::Describe() const {
	auto running = context.transaction.GetActiveQuery();
	if (running == described_query && running != MAXIMUM_QUERY_ID) {
		return;
	}
	described_query = running;
	failure = ErrorData();
	columns = StoredColumns();
	if (columns) {
		return;
	}
	try {
		auto bound = make_shared_ptr<ViewColumnInfo>();
		owner.Bind(context, ToText(catalog.GetName()), view->query(Client(context)), bound.get());
		columns = std::move(bound);
	} catch (std::exception &error) {
		failure = ErrorData(error);
	}
}

shared_ptr<ViewColumnInfo> LakeView::StoredColumns() const {
	auto stored = make_shared_ptr<ViewColumnInfo>();
	for (auto &column : view->current_columns()) {
		auto text = ToText(column.value);
		auto &type = owner.parsed_types[text];
		try {
			if (type.id() == LogicalTypeId::INVALID) {
				type = TransformStringToLogicalType(text, context);
			}
		} catch (std::exception &) {
			// A few types, such as a struct without field names, have no SQL that means them.
			return nullptr;
		}
		stored->names.push_back(ToName(column.name));
		stored->types.push_back(type);
	}
	return stored->names.empty() ? nullptr : stored;
}

unique_ptr<CreateInfo> LakeView::GetInfo() const {
	auto info = DefineView(schema, *view);
	info->query = ParseStoredSelect(info->sql);
	info->sql = ToSQL();
	return std::move(info);
}

string LakeView::ToSQL() const {
	auto quote = [](const Identifier &part) { return KeywordHelper::WriteOptionallyQuoted(ToText(part)); };
	auto names = aliases.empty() ? "" : " (" + StringUtil::Join(aliases, aliases.size(), ", ", quote) + ")";
	auto home = schema.name == DEFAULT_SCHEMA ? "" : quote(schema.name) + ".";
	return "CREATE VIEW " + home + quote(name) + names + " AS " + sql + ";";
}

void LakeView::Alter(AlterInfo &info) {
	switch (info.type) {
	case AlterType::ALTER_VIEW:
		return view->rename(Client(context), ToText(info.Cast<RenameViewInfo>().new_view_name));
	case AlterType::SET_COMMENT:
		return view->set_comment(Client(context), {}, ToMaybe(info.Cast<SetCommentInfo>().comment_value));
	case AlterType::SET_COLUMN_COMMENT: {
		auto &comment = info.Cast<SetColumnCommentInfo>();
		return view->set_comment(Client(context), Present(ToText(comment.column_name)), ToMaybe(comment.comment_value));
	}
	default:
		throw CatalogException("%s is a view, not a table; use ALTER VIEW or CREATE OR REPLACE VIEW", ToText(name));
	}
}

LakeView &LakeViews::Entry(ClientContext &context, SchemaCatalogEntry &schema, const rs::View &view) {
	lock_guard<std::recursive_mutex> guard(lock);
	auto &entry = entries[ToText(view.identity())];
	if (!entry) {
		entry = make_uniq<LakeView>(context, *this, schema, *DefineView(schema, view), view.boxed());
	}
	return *entry;
}

rs::ViewColumns LakeViews::Bind(ClientContext &context, const string &lake, const rs::ViewQuery &query,
                                optional_ptr<ViewColumnInfo> result) {
	lock_guard<std::recursive_mutex> guard(lock);
	struct Restore {
		bool &flag;
		bool value;
		~Restore() {
			flag = value;
		}
	} restore {binding, std::exchange(binding, true)};

	rs::ViewColumns found {};
	auto binder = Binder::CreateBinder(context);
	binder->SetCanContainNulls(true);
	binder->SetCatalogLookupCallback([&](CatalogEntry &entry) {
		// Stored metadata follows only the lake's tables and views.
		if (entry.type != CatalogType::SCHEMA_ENTRY &&
		    (entry.ParentCatalog().GetName() != lake || ToObjectKind(entry.type)) && !IsFixed(entry)) {
			found.outside = true;
		}
	});
	auto bound = binder->Bind(*ParseViewQuery(query)->node);
	if (query.aliases.size() > bound.names.size()) {
		throw BinderException("The view names %llu columns, but its query has %llu", query.aliases.size(),
		                      bound.names.size());
	}
	for (idx_t i = 0; i < bound.names.size(); i++) {
		if (i < query.aliases.size()) {
			bound.names[i] = ToName(query.aliases[i]);
		}
		found.columns.push_back({ToText(bound.names[i]), bound.types[i].ToString()});
	}
	if (result) {
		*result = {std::move(bound.types), std::move(bound.names)};
	}
	return found;
}

rust::Vec<rust::String> rs::locate_source(const Host &host, rust::Str lake, rust::Str schema,
                                          rust::Slice<const rust::String> parts) {
	auto &context = static_cast<const Client &>(host).Caller();
	auto from_end = [&](size_t back) {
		return back <= parts.size() ? ToName(parts[parts.size() - back]) : Identifier();
	};
	auto database = from_end(3), home = from_end(2), name = from_end(1);
	Binder::BindSchemaOrCatalog(context, database, home);
	auto binder = Binder::CreateBinder(context);
	binder->SetSearchPath(Catalog::GetCatalog(context, ToName(lake)), ToName(schema));
	auto entry =
	    binder->EntryRetriever().GetEntry(database, home, compat::TableLookup(name), OnEntryNotFound::RETURN_NULL);
	if (!entry) {
		return {};
	}
	return {ToText(entry->ParentCatalog().GetName()), ToText(entry->ParentSchema().name)};
}

rs::ViewColumns rs::bind_as_caller(const Host &host, rust::Str lake, const ViewQuery &query) {
	auto &context = static_cast<const Client &>(host).Caller();
	auto &catalog = Catalog::GetCatalog(context, ToName(lake));
	return LakeTransaction::Of(context, catalog).views.Bind(context, ToText(catalog.GetName()), query);
}

rs::ViewColumns rs::bind_joined(const Host &host, const Txn &txn, rust::Str lake, const ViewQuery &query) {
	Connection connection(*OpenDatabase(static_cast<const Client &>(host).Database()));
	auto &context = *connection.context;
	ConnectionState::Of(context).joined = txn.share();
	ViewColumns columns {};
	context.RunFunctionInTransaction([&] { columns = bind_as_caller(Client(context), lake, query); });
	return columns;
}

} // namespace hoglake
