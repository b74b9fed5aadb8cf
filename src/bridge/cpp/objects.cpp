#include "catalog.hpp"
#include "client.hpp"
#include "damage.hpp"
#include "quoted_type.hpp"

#include "duckdb/catalog/catalog_entry/scalar_function_catalog_entry.hpp"
#include "duckdb/catalog/catalog_entry/scalar_macro_catalog_entry.hpp"
#include "duckdb/catalog/catalog_entry/table_macro_catalog_entry.hpp"
#include "duckdb/catalog/catalog_entry/type_catalog_entry.hpp"
#include "duckdb/function/scalar/sequence_utils.hpp"
#include "duckdb/function/scalar_macro_function.hpp"
#include "duckdb/function/table_macro_function.hpp"
#include "duckdb/parser/query_node/select_node.hpp"
#include "duckdb/parser/tableref/emptytableref.hpp"

namespace hoglake {
namespace {

rs::MacroOverload ToOverload(const MacroFunction &macro) {
	rs::MacroOverload overload {};
	for (idx_t i = 0; i < macro.parameters.size(); i++) {
		auto &name = macro.parameters[i]->Cast<ColumnRefExpression>().GetColumnName();
		auto given = macro.default_parameters.find(name);
		auto is_typed = i < macro.types.size() && macro.types[i].id() != LogicalTypeId::UNKNOWN;
		overload.parameters.push_back({ToText(name), is_typed ? macro.types[i].ToString() : "",
		                               given == macro.default_parameters.end() ? "" : ToExactSql(*given->second)});
	}
	SelectStatement query;
	if (macro.type == MacroType::TABLE_MACRO) {
		query.node = macro.Cast<TableMacroFunction>().query_node->Copy();
	} else {
		auto select = make_uniq<SelectNode>();
		select->select_list.push_back(macro.Cast<ScalarMacroFunction>().expression->Copy());
		select->from_table = make_uniq<EmptyTableRef>();
		query.node = std::move(select);
	}
	overload.query = PrintedQuery(query);
	return overload;
}

unique_ptr<MacroFunction> ToMacro(ClientContext &context, rs::ObjectKind kind, const rs::MacroOverload &overload,
                                  const rust::String &stored) {
	auto node = std::move(ParseViewQuery({overload.query, stored, {}})->node);
	unique_ptr<MacroFunction> macro;
	if (kind == rs::ObjectKind::TableMacro) {
		macro = make_uniq<TableMacroFunction>(std::move(node));
	} else if (node->type == QueryNodeType::SELECT_NODE && node->Cast<SelectNode>().select_list.size() == 1) {
		auto &expression = node->Cast<SelectNode>().select_list[0];
		expression->ClearAlias();
		macro = make_uniq<ScalarMacroFunction>(std::move(expression));
	} else {
		throw IOException("A macro in the catalog is damaged; create it again");
	}
	for (auto &[name, type, fallback] : overload.parameters) {
		macro->parameters.push_back(make_uniq<ColumnRefExpression>(ToName(name)));
		macro->types.push_back(type.empty() ? LogicalType::UNKNOWN
		                                    : TransformStringToLogicalType(ToText(type), context));
		if (!fallback.empty()) {
			macro->default_parameters[ToName(name)] =
			    ParseStored(ToText(fallback), "a macro in the catalog is damaged; create it again");
		}
	}
	return macro;
}

template <class INFO> void Describe(INFO &info, const SchemaCatalogEntry &schema, const rs::ObjectDraft &draft) {
	compat::SetName(info, schema, ToText(draft.name));
	info.comment = ToValue(draft.comment);
	info.internal = false;
}

unique_ptr<CreateMacroInfo> ToMacroInfo(ClientContext &context, const SchemaCatalogEntry &schema,
                                        const rs::ObjectDraft &draft, const rs::ObjectDraft &stored) {
	auto is_scalar = draft.kind == rs::ObjectKind::Macro;
	auto info = make_uniq<CreateMacroInfo>(is_scalar ? CatalogType::MACRO_ENTRY : CatalogType::TABLE_MACRO_ENTRY);
	Describe(*info, schema, draft);
	for (idx_t i = 0; i < draft.overloads.size(); i++) {
		info->macros.push_back(ToMacro(context, draft.kind, draft.overloads[i], stored.overloads[i].query));
	}
	return info;
}

template <class ENTRY> struct ObjectEntry : ENTRY, LakeObject {
	template <class INFO>
	ObjectEntry(SchemaCatalogEntry &schema, INFO &info, const rs::Object &object)
	    : ENTRY(schema.catalog, schema, info), LakeObject(object.boxed()) {}
};

struct TypeEntry : ObjectEntry<TypeCatalogEntry> {
	using ObjectEntry::ObjectEntry;
	unique_ptr<CreateInfo> GetInfo() const override {
		return make_uniq<QuotedTypeInfo>(TypeCatalogEntry::GetInfo()->Cast<CreateTypeInfo>());
	}
};

//! It runs with the lake's name before its sources, and is exported and copied without.
template <class ENTRY> struct MacroEntry : ObjectEntry<ENTRY> {
	MacroEntry(ClientContext &context, SchemaCatalogEntry &schema, const rs::Object &object,
	           const rs::ObjectDraft &draft)
	    : ObjectEntry<ENTRY>(schema, *ToMacroInfo(context, schema, object.runnable(Client(context)), draft), object),
	      stored(ToMacroInfo(context, schema, draft, draft)) {}
	unique_ptr<CreateInfo> GetInfo() const override {
		return stored->Copy();
	}

	unique_ptr<CreateMacroInfo> stored;
};

unique_ptr<CatalogEntry> MakeEntry(ClientContext &context, SchemaCatalogEntry &schema, const rs::Object &object) {
	auto draft = object.definition();
	switch (draft.kind) {
	case rs::ObjectKind::Macro:
		return make_uniq<MacroEntry<ScalarMacroCatalogEntry>>(context, schema, object, draft);
	case rs::ObjectKind::TableMacro:
		return make_uniq<MacroEntry<TableMacroCatalogEntry>>(context, schema, object, draft);
	case rs::ObjectKind::Type: {
		CreateTypeInfo info(ToText(draft.name), TransformStringToLogicalType(ToText(draft.data_type), context));
		Describe(info, schema, draft);
		return make_uniq<TypeEntry>(schema, info, object);
	}
	default: {
		CreateSequenceInfo info;
		Describe(info, schema, draft);
		auto &range = draft.sequence;
		std::tie(info.start_value, info.increment, info.min_value, info.max_value, info.cycle) =
		    std::tie(range.start, range.increment, range.min, range.max, range.cycles);
		return make_uniq<ObjectEntry<SequenceCatalogEntry>>(schema, info, object);
	}
	}
}

const rs::Object *LakeSequenceOf(optional_ptr<FunctionData> bind_data) {
	if (!bind_data || bind_data->Cast<NextvalBindData>().sequence.catalog.GetCatalogType() != "hoglake") {
		return nullptr;
	}
	return &*static_cast<ObjectEntry<SequenceCatalogEntry> &>(bind_data->Cast<NextvalBindData>().sequence).object;
}

void RouteSequenceFunction(ScalarFunction &function, const string &name) {
	// All three functions, in every database of the process, have the same one.
	static const auto start = function.GetInitStateCallback();
	function.SetInitStateCallback([](ExpressionState &state, const BoundFunctionExpression &call, FunctionData *data) {
		return LakeSequenceOf(data) ? nullptr : start(state, call, data);
	});
	function.SetFunctionCallback(
	    [name, own = function.GetFunctionCallback()](DataChunk &input, ExpressionState &state, Vector &result) {
		    auto sequence = LakeSequenceOf(compat::BindDataOf(state.expr.Cast<BoundFunctionExpression>()));
		    if (!sequence) {
			    own(input, state, result);
		    } else if (name == "nextval") {
			    result.SetVectorType(VectorType::FLAT_VECTOR);
			    sequence->next_values({compat::MutableData<int64_t>(result), input.size()});
			    compat::SetSize(result, input.size());
		    } else if (name == "currval") {
			    compat::SetConstant(result, Value::BIGINT(sequence->current_value()), input.size());
		    } else {
			    throw NotImplementedException("A lake's sequence cannot be set, as other processes hold values of it. "
				                              "Replace it with one that has a START");
		    }
	    });
}

} // namespace

CatalogEntry &LakeObjects::Entry(ClientContext &context, SchemaCatalogEntry &schema, const rs::Object &object) {
	lock_guard<std::recursive_mutex> guard(lock);
	RebindAllStatements(context);
	auto identity = ToText(object.identity());
	auto found = known.find(identity);
	return found != known.end() ? found->second
	                            : known.emplace(identity, Keep(MakeEntry(context, schema, object))).first->second;
}

CatalogEntry &LakeObjects::Keep(unique_ptr<CatalogEntry> entry) {
	lock_guard<std::recursive_mutex> guard(lock);
	return *entries.emplace_back(std::move(entry));
}

std::optional<rs::ObjectKind> ToObjectKind(CatalogType type) {
	switch (type) {
	case CatalogType::MACRO_ENTRY:
	case CatalogType::SCALAR_FUNCTION_ENTRY:
	case CatalogType::AGGREGATE_FUNCTION_ENTRY:
		return rs::ObjectKind::Macro;
	case CatalogType::TABLE_MACRO_ENTRY:
	case CatalogType::TABLE_FUNCTION_ENTRY:
		return rs::ObjectKind::TableMacro;
	case CatalogType::TYPE_ENTRY:
		return rs::ObjectKind::Type;
	case CatalogType::SEQUENCE_ENTRY:
		return rs::ObjectKind::Sequence;
	default:
		return {};
	}
}

bool IsBuiltIn(ClientContext &context, CatalogType type, const Identifier &name) {
	if (type == CatalogType::TABLE_ENTRY || type == CatalogType::VIEW_ENTRY || type == CatalogType::INDEX_ENTRY) {
		return false;
	}
	auto &schema = Catalog::GetSystemCatalog(context).GetSchema(context, DEFAULT_SCHEMA);
	return schema.GetEntry(schema.GetCatalogTransaction(context), type, name) != nullptr;
}

rs::ObjectDraft ToObjectDraft(ClientContext &context, CreateInfo &info) {
	rs::ObjectDraft draft {};
	draft.comment = ToMaybe(info.comment);
	if (info.type == CatalogType::SEQUENCE_ENTRY) {
		auto &sequence = info.Cast<CreateSequenceInfo>();
		draft.name = compat::NameOf(sequence);
		draft.sequence = {sequence.start_value, sequence.increment, sequence.min_value, sequence.max_value,
		                  sequence.cycle};
	} else if (info.type == CatalogType::TYPE_ENTRY) {
		draft.name = compat::NameOf(info.Cast<CreateTypeInfo>());
		draft.data_type = info.Cast<CreateTypeInfo>().type.ToString();
	} else if (info.type == CatalogType::MACRO_ENTRY || info.type == CatalogType::TABLE_MACRO_ENTRY) {
		draft.name = compat::NameOf(info.Cast<CreateMacroInfo>());
		for (auto &macro : info.Cast<CreateMacroInfo>().macros) {
			draft.overloads.push_back(ToOverload(*macro));
		}
	} else {
		throw NotImplementedException("A lake cannot hold functions. Create them in another database, such as memory");
	}
	draft.kind = *ToObjectKind(info.type);
	if (IsBuiltIn(context, info.type, ToName(draft.name))) {
		throw CatalogException("DuckDB has its own \"%s\", which nothing in a lake can hide; choose another name",
		                       ToText(draft.name));
	}
	return draft;
}

void RouteSequenceFunctions(ExtensionLoader &loader) {
	for (string name : {"nextval", "currval", "setval"}) {
		if (auto entry = loader.TryGetFunction(Identifier(name))) {
			compat::EditOverloads(entry->Cast<ScalarFunctionCatalogEntry>().functions,
			                      [&](ScalarFunction &function) { RouteSequenceFunction(function, name); });
		}
	}
}

} // namespace hoglake
