/* The public call that turns a model's intermediate tensors into extra outputs. */
#include "ingot/verify.h"
#include "runtime/derive.h"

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
    const ig_derivation *e = context;
    ig_model *model = e->model;
    ig_arena *arena = &model->arena;
    ig_table known = {0};
    index_results(model, &known, true);
    index_results(model, &known, false); /* a tensor's name displaces a node's */
    ig_new_ports ports = ig_insert_ports(e, true);
    for (size_t i = 0; i < e->count; i++) {
        const ig_id *id = ig_table_get(&known, ig_key_of_text(e->names[i]));
        if (!id)
            ig_raise(arena, INGOT_INVALID_INPUT,
                     "%s computes no tensor named '%s' in its main graph, and has no such node",
                     model->source, e->names[i]);
        ports.ids[i] = *id;
        ports.infos[i] =
            (ingot_value_info){.name = ig_format(arena, "%s", e->names[i]), .rank = -1};
        model->values.items[*id].last_use = IG_USED_AS_OUTPUT;
    }
}

ingot_status ingot_model_expose(ingot_model *model, const char *const *names, size_t count,
                                ingot_model **exposed, ingot_error *error)
{
    IG_REQUIRE(exposed, error);
    *exposed = NULL;
    IG_REQUIRE(model, error);
    return ig_derive_model(model, expose, names, count, exposed, error);
}
