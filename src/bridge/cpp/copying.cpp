#include "client.hpp"
#include "copying.hpp"

#include "duckdb/parser/statement/copy_database_statement.hpp"

namespace hoglake {
namespace {

string ToSql(const rs::Term &term) {
	if (term.column.empty()) {
		return ToText(term.formula.sql);
	}
	vector<string> path;
	for (auto &name : term.column) {
		path.push_back(KeywordHelper::WriteOptionallyQuoted(ToText(name)));
	}
	auto column = (term.constants.empty() ? "" : ToText(term.constants[0]) + ", ") + StringUtil::Join(path, ".");
	return term.function.empty() ? column : ToText(term.function) + "(" + column + ")";
}

template <class ITEMS, class PRINT> string Clause(const string &keywords, const ITEMS &items, PRINT print) {
	return items.empty() ? "" : keywords + " (" + StringUtil::Join(items, items.size(), ", ", print) + ")";
}

struct RecipeEntry : ViewCatalogEntry {
	RecipeEntry(SchemaCatalogEntry &schema, CreateViewInfo &info, rs::Recipe recipe)
	    : ViewCatalogEntry(schema.catalog, schema, info), recipe(std::move(recipe)) {}
	unique_ptr<CreateInfo> GetInfo() const override {
		auto info = compat::NewViewInfo(schema.name, name);
		info->query = ParseStoredSelect(recipe.query.empty() ? "SELECT NULL" : ToText(recipe.query));
		return make_uniq<RecipeInfo>(std::move(info), recipe);
	}

	rs::Recipe recipe;
};

} // namespace

string LakeTableInfo::ToString() const {
	if (!view_sql.empty()) {
		return view_sql + ";";
	}
	auto has_direction = [](const rs::Term &term) { return term.descending || term.nulls_first; };
	auto sorts_later = std::any_of(clauses.sort_by.begin(), clauses.sort_by.end(), has_direction);
	auto sorting = Clause(" SORTED BY", clauses.sort_by, [](const rs::Term &term) {
		return ToSql(term) + (term.descending ? " DESC" : "") + (term.nulls_first ? " NULLS FIRST" : "");
	});
	auto options = Clause(" WITH", clauses.options, [](const rs::Pair &option) {
		return ToText(option.name) + " = " + Value(ToText(option.value)).ToSQLString();
	});
	auto plain = CreateTableInfo::ToString();
	auto sql = plain.substr(0, plain.rfind(';')) + Clause(" PARTITIONED BY", clauses.partition_by, ToSql) +
	           (sorts_later ? "" : sorting) + options + ";";
	if (!sorts_later) {
		return sql;
	}
	// CREATE TABLE takes no directions.
	auto start = plain.find("TABLE ");
	auto name = plain.substr(start, plain.rfind(TableCatalogEntry::ColumnsToSQL(columns, constraints)) - start);
	return sql + " ALTER " + name + " SET" + sorting + ";";
}

string RecipeInfo::ToString() const {
	return StringUtil::Join(recipe.statements, recipe.statements.size(), "\n",
	                        [](auto &sql) { return ToText(sql) + ";"; });
}

CopyTarget CopyTargetOf(ClientContext &context) {
	auto query = CurrentQuery(context);
	if (!StringUtil::Contains(StringUtil::Lower(query), "database")) {
		return CopyTarget::NONE;
	}
	auto parser = compat::ParserOf(context);
	try {
		parser.ParseQuery(query);
	} catch (std::exception &) {
		return CopyTarget::NONE;
	}
	auto type = parser.statements.size() == 1 ? parser.statements[0]->type : StatementType::INVALID_STATEMENT;
	if (type == StatementType::COPY_DATABASE_STATEMENT) {
		auto &target = parser.statements[0]->Cast<CopyDatabaseStatement>().to_database;
		return Client(context).is_lake(ToText(target)) ? CopyTarget::LAKE : CopyTarget::DUCKDB;
	}
	return type == StatementType::EXPORT_STATEMENT ? CopyTarget::LAKE : CopyTarget::NONE;
}

void ScanCopied(ClientContext &context, Catalog &lake, CopyTarget target, bool before_tables,
                const std::function<void(CatalogEntry &)> &callback) {
	auto &current = LakeTransaction::Of(context, lake);
	for (auto &recipe : rs::copied_objects(Client(context), *current.txn, before_tables)) {
		auto &schema = current.Schema(ToText(recipe.schema));
		if (!recipe.object.empty()) {
			for (auto &object : rs::find_object(*current.txn, recipe.schema, recipe.object[0], recipe.name, {})) {
				callback(current.objects.Entry(context, schema, object));
			}
		} else if (recipe.statements.empty()) {
			for (auto &view : rs::find_view(*current.txn, recipe.schema, recipe.name, {})) {
				callback(current.views.Entry(context, schema, view));
			}
		} else if (target == CopyTarget::LAKE || !recipe.query.empty()) {
			auto info = compat::NewViewInfo(schema.name, ToName(recipe.name));
			callback(current.objects.Keep(make_uniq<RecipeEntry>(schema, *info, recipe)));
		}
	}
}

} // namespace hoglake
