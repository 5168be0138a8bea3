/* The public call that turns a model's intermediate tensors into extra outputs. */
#include "ingot/verify.h"
#include "runtime/objects.h"

typedef struct exposure {
    ig_model *model; /* a shallow copy of the original, with an arena of its own */
    const char *const *names;
    size_t count;
} exposure;

static void index_results(ig_model *model, ig_table *ids, bool by_node_names)
{
    for (size_t n = 0; n < model->graph->nodes.count; n++) {
        const ig_node *node = model->graph->nodes.items[n];
        /* Backwards, so that a node's name ends up with its first result. */
        for (size_t i = node->outputs.count; i-- > 0;) {
            const ig_id *id = &node->outputs.items[i];
            if (*id == IG_NO_VALUE)
                continue;
            const char *name = by_node_names ? node->name : model->values.items[*id].name;
            if (name)
                ig_table_put(&model->arena, ids, ig_key_of_text(name), id);
        }
    }
}

static void expose(void *context)
{
    const exposure *e = context;
    ig_model *model = e->model;
    ig_arena *arena = &model->arena;
    ig_table known = {0};
    index_results(model, &known, true);
    index_results(model, &known, false); /* a tensor's name displaces a node's */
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
        const ig_id *id = ig_table_get(&known, ig_key_of_text(e->names[i]));
        if (!id)
            ig_raise(arena, INGOT_INVALID_INPUT,
                     "%s computes no tensor named '%s' in its main graph, and has no such node",
                     model->source, e->names[i]);
        ids[first + i] = *id;
        infos[first + i] =
            (ingot_value_info){.name = ig_format(arena, "%s", e->names[i]), .rank = -1};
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
    made->model->files.count = 0;
    ingot_status status =
        ig_protect(&made->model->arena, expose,
                   &(exposure){.model = made->model, .names = names, .count = count}, error);
    if (status == INGOT_OK)
        *exposed = made;
    else
        ingot_model_release(made);
    return status;
}
