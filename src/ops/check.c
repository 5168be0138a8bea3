/* What can be told about a model before its shapes are known: whether all its operators are
 * supported, which stay in float32, and whether any draws random numbers. */
#include "ops/check.h"

#include <string.h>

#include "formats/onnx/onnx.h"
#include "ops/aten/table.h"
#include "ops/extension.h"
#include "ops/lower.h"
#include "ops/mps/table.h"
#include "ops/onnx/table.h"

typedef struct checking {
    ig_arena arena;
    const ig_model *model;
    const ig_node *node; /* being checked */
} checking;

const ig_operator **ig_find_operators(ig_arena *arena, const ig_model *model)
{
    const ig_operator **rows = IG_NEW(arena, const ig_operator *, model->op_types.count);
    for (size_t i = 0; i < model->op_types.count; i++) {
        const ig_op_type *type = model->op_types.items[i];
        rows[i] = type->custom ? type->custom : ig_onnx_operator(type);
        rows[i] = rows[i] ? rows[i] : ig_extension_operator(type);
#if IG_WITH_ATEN
        rows[i] = rows[i] ? rows[i] : ig_mps_operator(arena, type);
        rows[i] = rows[i] ? rows[i] : ig_aten_operator(arena, type);
#endif
    }
    return rows;
}

static void describe_unsupported(ig_arena *arena, ig_text *list, const ig_op_type *type)
{
    ig_append(arena, list, "%s%s%s%s", list->length ? ", " : "", type->domain,
              type->domain[0] ? "." : "", type->name);
    ig_op_type newest = *type;
    newest.version = IG_NEWEST_OPSET;
    if (ig_onnx_operator(&newest))
        ig_append(arena, list, " in opset %" PRId64, type->version);
    ig_append(arena, list, " (%zu node%s)", type->uses, type->uses == 1 ? "" : "s");
}

/* How to do without this unsupported operator. */
static const char *advice_for(const ig_op_type *type)
{
    static const char supply_it[] = "from Python or C, you can supply a custom operator in "
                                    "custom_ops: see docs/using/custom-operators.md";
    static const char strings[] = "CategoryMapper RegexFullMatch StringConcat StringNormalizer "
                                  "StringSplit Tokenizer";
    if (ig_find_word("com.microsoft.nchwc com.ms.internal.nhwc", type->domain) >= 0)
        return "ONNX Runtime has saved it in a layout for one processor: use the original model, "
               "or save it with a graph_optimization_level of at most ORT_ENABLE_EXTENDED";
    if (!strcmp(type->name, "ZipMap"))
        return IG_WITHOUT_MAPS;
    return ig_find_word(strings, type->name) >= 0 ? IG_WITHOUT_STRINGS : supply_it;
}

static void check_model(void *context)
{
    checking *c = context;
    const ig_model *model = c->model;
    const ig_operator **rows = ig_find_operators(&c->arena, model);
    ig_text missing = {0}, advice = {0};
    ig_append(&c->arena, &advice, "%s", "");
    for (size_t i = 0; i < model->op_types.count; i++) {
        const ig_op_type *type = model->op_types.items[i];
        if (!type->domain[0] && type->version > IG_NEWEST_OPSET)
            ig_raise(&c->arena, INGOT_UNSUPPORTED,
                     "opset %" PRId64 " is not supported; the newest that is known is %d",
                     type->version, IG_NEWEST_OPSET);
        if (rows[i])
            continue;
        describe_unsupported(&c->arena, &missing, type);
        const char *remedy = advice_for(type);
        if (!strstr(advice.chars, remedy))
            ig_append(&c->arena, &advice, "; %s", remedy);
    }
    if (missing.length > 0)
        ig_raise(&c->arena, INGOT_UNSUPPORTED, "unsupported operators: %s%s", missing.chars,
                 advice.chars);
    for (size_t i = 0; i < model->nodes.count; i++) {
        c->node = model->nodes.items[i];
        ig_node node = *c->node;
        if (node.type->custom)
            node.attribute_count = 0; /* it takes any */
        ig_operator_check(&c->arena, rows[node.type->number], &node);
    }
}

void ig_name_node(ingot_error *error, const ig_node *node)
{
    if (node)
        ig_error_context(error, "%s '%s'", node->type->name, node->name);
}

ingot_status ig_check_operators(const ig_model *model, ingot_error *error)
{
    checking c = {.model = model};
    ingot_status status = ig_protect(&c.arena, check_model, &c, error);
    ig_arena_free(&c.arena);
    if (status != INGOT_OK) {
        ig_name_node(error, c.node);
        ig_error_context(error, "%s", model->source);
    }
    return status;
}

void ig_find_fp32_operators(ig_arena *arena, const ig_model *model, bool *is_fp32)
{
    const ig_operator **rows = ig_find_operators(arena, model);
    for (size_t n = 0; n < model->nodes.count; n++)
        is_fp32[n] |=
            (rows[model->nodes.items[n]->type->number]->takes & IG_TAKES_FULL_PRECISION) != 0;
}

bool ig_may_draw(ig_arena *arena, const ig_model *model)
{
    const ig_operator **rows = ig_find_operators(arena, model);
    for (size_t i = 0; i < model->op_types.count; i++) {
        if (rows[i] && (rows[i]->takes & IG_TAKES_RANDOM_KEY))
            return true;
    }
    return false;
}
