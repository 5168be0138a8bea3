#include "runtime/named.h"

#include <string.h>

#include "formats/package/package.h"
#include "ingot/verify.h"

static ig_key name_key(const char *name)
{
    return ig_key_of(name, strlen(name));
}

/* ---- Nodes that stay in float32 ---- */

void ig_find_nodes(ig_arena *arena, const ig_model *model, const char *const *names, size_t count,
                   bool *keeps)
{
    bool *is_found = IG_NEW(arena, bool, count);
    ig_table wanted = {0};
    for (size_t i = 0; i < count; i++)
        ig_table_put(arena, &wanted, name_key(names[i]), &is_found[i]);
    for (size_t n = 0; count > 0 && n < model->nodes.count; n++) {
        const char *aliases[] = {model->nodes.items[n]->name, model->nodes.items[n]->type->name};
        for (size_t i = 0; i < IG_COUNT(aliases); i++) {
            bool *entry = ig_table_get(&wanted, name_key(aliases[i]));
            if (entry)
                keeps[n] = *entry = true;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!*(bool *)ig_table_get(&wanted, name_key(names[i])))
            ig_raise(arena, INGOT_INVALID_INPUT,
                     "%s has no node or operator named '%s' to keep in fp32", model->source,
                     names[i]);
    }
}

static void choose_nodes(void *context)
{
    ingot_program *program = context;
    const ig_model *model = program->model->model;
    const ingot_package_info *stored = model->package ? &model->package->info : NULL;
    if (program->options.fp32_node_count == 0 && (!stored || stored->fp32_node_count == 0))
        return;
    bool *keeps = IG_NEW(&program->arena, bool, model->nodes.count);
    ig_find_nodes(&program->arena, model, program->options.fp32_nodes,
                  program->options.fp32_node_count, keeps);
    if (stored)
        ig_find_nodes(&program->arena, model, stored->fp32_nodes, stored->fp32_node_count, keeps);
    program->keeps_fp32 = keeps;
}

ingot_status ig_choose_fp32_nodes(ingot_program *program, ingot_error *error)
{
    return ig_protect(&program->arena, choose_nodes, program, error);
}

/* ---- Tensors that become outputs ---- */

typedef struct exposure {
    ig_model *model; /* a shallow copy of the original, with an arena of its own */
    const char *const *names;
    size_t count;
} exposure;

/* A tensor's name comes before a node's. */
static ig_table index_tensors(ig_model *model)
{
    ig_table ids = {0};
    for (int tensors = 0; tensors < 2; tensors++) {
        for (size_t n = 0; n < model->graph->nodes.count; n++) {
            const ig_node *node = model->graph->nodes.items[n];
            for (size_t i = node->outputs.count; i-- > 0;) {
                const ig_id *id = &node->outputs.items[i];
                if (*id == IG_NO_VALUE)
                    continue;
                const char *name = tensors ? model->values.items[*id].name : node->name;
                if (name)
                    ig_table_put(&model->arena, &ids, name_key(name), id);
            }
        }
    }
    return ids;
}

static void expose(void *context)
{
    const exposure *e = context;
    ig_model *model = e->model;
    ig_arena *arena = &model->arena;
    ig_table known = index_tensors(model);
    ig_subgraph *graph = IG_COPY(arena, ig_subgraph, model->graph, 1);
    size_t first = model->output_count;
    ig_id *ids = IG_NEW(arena, ig_id, graph->outputs.count + e->count);
    ingot_value_info *infos = IG_NEW(arena, ingot_value_info, first + e->count);
    for (size_t i = 0; i < graph->outputs.count; i++)
        ids[i < first ? i : i + e->count] = graph->outputs.items[i];
    for (size_t i = 0; i < first; i++)
        infos[i] = model->outputs[i];
    model->values.items = IG_COPY(arena, ig_model_value, model->values.items, model->values.count);
    for (size_t i = 0; i < e->count; i++) {
        const ig_id *id = ig_table_get(&known, name_key(e->names[i]));
        if (!id)
            ig_raise(arena, INGOT_INVALID_INPUT,
                     "%s computes no tensor named '%s' in its main graph, and has no such node",
                     model->source, e->names[i]);
        ids[first + i] = *id;
        infos[first + i] = (ingot_value_info){ig_format(arena, "%s", e->names[i]), .rank = -1};
        model->values.items[*id].last_use = IG_USED_AS_OUTPUT;
    }
    graph->outputs = (ig_ids){ids, graph->outputs.count + e->count};
    model->graph = graph;
    model->outputs = infos;
    model->output_count += e->count;
}

ingot_status ingot_model_expose(ingot_model *model, const char *const *names, size_t count,
                                ingot_model **exposed, ingot_error *error)
{
    IG_REQUIRE(exposed, error);
    *exposed = NULL;
    IG_REQUIRE(model, error);
    for (size_t i = 0; i < count; i++)
        IG_REQUIRE(names && names[i], error);
    ingot_model *made;
    IG_TRY(ig_create_empty_model(model, &made, error));
    *made->model = *model->model;
    made->model->arena = (ig_arena){0};
    made->model->mappings.count = 0;
    ingot_status status =
        ig_protect(&made->model->arena, expose, &(exposure){made->model, names, count}, error);
    if (status == INGOT_OK)
        *exposed = made;
    else
        ingot_model_release(made);
    return status;
}
