#include "runtime/derive.h"

#include <string.h>

#include "model/packing.h"

ingot_status ig_derive_model(ingot_model *original, void (*change)(void *),
                             const char *const *names, size_t count, ingot_model **derived,
                             ingot_error *error)
{
    for (size_t i = 0; i < count; i++)
        IG_REQUIRE(names && names[i], error);
    ingot_model *made;
    IG_TRY(ig_create_empty_model(original, &made, error));
    *made->model = *original->model;
    made->model->arena = (ig_arena){0};
    made->model->files.count = 0;
    ingot_status status =
        ig_protect(&made->model->arena, change, &(ig_derivation){made->model, names, count}, error);
    if (status == INGOT_OK)
        *derived = made;
    else
        ingot_model_release(made);
    return status;
}

/* A copy of the items, with a gap of `added` before item `at`. */
static void *with_gap(ig_arena *arena, const void *items, size_t count, size_t size, size_t at,
                      size_t added)
{
    char *copy = ig_alloc(arena, count + added, size);
    for (size_t i = 0; i < count; i++)
        memcpy(copy + (i < at ? i : i + added) * size, (const char *)items + i * size, size);
    return copy;
}

ig_new_ports ig_insert_ports(const ig_derivation *d, bool are_outputs)
{
    ig_model *model = d->model;
    ig_arena *arena = &model->arena;
    const size_t at = ig_model_own_count(model, are_outputs);
    ig_subgraph *graph = IG_COPY(arena, ig_subgraph, model->graph, 1);
    ig_ids *list = are_outputs ? &graph->outputs : &graph->inputs;
    const ingot_value_info **declared = are_outputs ? &model->outputs : &model->inputs;
    size_t *count = are_outputs ? &model->output_count : &model->input_count;
    ig_id *ids = with_gap(arena, list->items, list->count, sizeof *ids, at, d->count);
    ingot_value_info *infos = with_gap(arena, *declared, *count, sizeof *infos, at, d->count);
    *list = (ig_ids){ids, list->count + d->count};
    *declared = infos;
    *count += d->count;
    model->graph = graph;
    model->values.items = IG_COPY(arena, ig_model_value, model->values.items, model->values.count);
    return (ig_new_ports){ids + at, infos + at};
}
