/* Assembles a model from some of a graph's operations, in time proportional to their number. */
#include <stdlib.h>

#include "builder/builder.h"

typedef struct assembly {
    const ingot_graph *graph;
    ig_mark_list outputs;
    const ig_operation *alone;
    ig_probe probe;
    ig_model *model;
    ig_subgraph *main;
    IG_LIST(const ig_operation *) operations;
    ig_table seen, ids; /* by the address of an operation, and of a slot */
    ig_id_list input_ids;
    IG_LIST(ingot_value_info) input_infos;
} assembly;

static ig_key address_key(const void *address)
{
    return IG_KEY((uintptr_t)address);
}

/* Adds the operation that produces a slot. When one operation is assembled alone, its operands
 * become inputs instead, except for sequences, which cannot be a model's inputs. */
static void need(assembly *a, const ig_slot *slot)
{
    const ig_operation *producer = slot ? slot->producer : NULL;
    if (!producer || ig_table_get(&a->seen, address_key(producer)) ||
        (a->alone && producer != a->alone && !ig_slot_is_sequence(slot)))
        return;
    ig_table_put(&a->model->arena, &a->seen, address_key(producer), producer);
    IG_PUSH(&a->model->arena, a->operations, producer);
}

static int compare_numbers(const void *a, const void *b)
{
    size_t first = (*(const ig_operation *const *)a)->number;
    size_t second = (*(const ig_operation *const *)b)->number;
    return (first > second) - (first < second);
}

static void choose_operations(assembly *a)
{
    for (size_t i = 0; i < a->outputs.count; i++)
        need(a, a->outputs.items[i].slot);
    for (size_t i = 0; i < a->operations.count; i++) {
        const ig_operation *operation = a->operations.items[i];
        for (size_t k = 0; k < operation->locals.count; k++)
            need(a, operation->locals.items[k].operand);
    }
    if (a->operations.count > 0)
        qsort(a->operations.items, a->operations.count, sizeof(ig_operation *), compare_numbers);
}

static void bind(assembly *a, const ig_slot *slot, ig_id id)
{
    ig_arena *arena = &a->model->arena;
    ig_table_put(arena, &a->ids, address_key(slot), IG_COPY(arena, ig_id, &id, 1));
}

/* A slot that no chosen operation computes becomes a constant or an input. */
static ig_id id_of(assembly *a, const ig_slot *slot)
{
    const ig_id *known = ig_table_get(&a->ids, address_key(slot));
    if (known)
        return *known;
    ig_sample sample = ig_slot_at(slot, a->probe);
    ig_id id = ig_model_add_value(a->model, sample.weights);
    bind(a, slot, id);
    if (!sample.weights) {
        IG_PUSH(&a->model->arena, a->input_ids, id);
        IG_PUSH(&a->model->arena, a->input_infos, sample.info);
    }
    return id;
}

static ig_ids renumber(assembly *a, ig_ids locals, const ig_id *ids)
{
    ig_id *items = IG_NEW(&a->model->arena, ig_id, locals.count);
    for (size_t i = 0; i < locals.count; i++)
        items[i] = locals.items[i] == IG_NO_VALUE ? IG_NO_VALUE : ids[locals.items[i]];
    return (ig_ids){items, locals.count};
}

static void add_operation(assembly *a, const ig_operation *operation)
{
    ig_id *ids = IG_NEW(&a->model->arena, ig_id, operation->locals.count);
    for (size_t i = 0; i < operation->locals.count; i++) {
        ig_node_value local = operation->locals.items[i];
        ids[i] =
            local.operand ? id_of(a, local.operand) : ig_model_add_value(a->model, local.weights);
    }
    ig_node node = {0};
    for (size_t i = 0; i < operation->nodes.count; i++) {
        node = operation->nodes.items[i];
        node.type =
            ig_model_op_type(a->model, node.type->domain, node.type->name, node.type->version);
        node.inputs = renumber(a, node.inputs, ids);
        node.outputs = renumber(a, node.outputs, ids);
        ig_model_add_node(a->model, a->main, &node);
    }
    for (size_t i = 0; i < node.outputs.count; i++)
        bind(a, &operation->results[i], node.outputs.items[i]);
}

static void add_outputs(assembly *a)
{
    ig_model *model = a->model;
    ig_id *ids = IG_NEW(&model->arena, ig_id, a->outputs.count);
    ingot_value_info *infos = IG_NEW(&model->arena, ingot_value_info, a->outputs.count);
    for (size_t i = 0; i < a->outputs.count; i++) {
        ig_mark output = a->outputs.items[i];
        if (ig_slot_is_sequence(output.slot))
            continue;
        ids[model->output_count] = id_of(a, output.slot);
        infos[model->output_count] = output.slot->info;
        infos[model->output_count++].name = output.name;
    }
    a->main->outputs = (ig_ids){ids, model->output_count};
    model->outputs = infos;
}

static void assemble(void *context)
{
    assembly *a = context;
    ig_model *model = a->model;
    model->source = "the graph";
    model->graph = a->main = IG_NEW(&model->arena, ig_subgraph, 1);
    for (size_t i = 0; !a->alone && i < a->graph->inputs.count; i++)
        id_of(a, a->graph->inputs.items[i]);
    choose_operations(a);
    for (size_t i = 0; i < a->operations.count; i++)
        add_operation(a, a->operations.items[i]);
    add_outputs(a);
    a->main->inputs = (ig_ids){a->input_ids.items, a->input_ids.count};
    model->inputs = a->input_infos.items;
    model->input_count = a->input_infos.count;
    ig_subgraph_finish(model, a->main);
}

ingot_status ig_assemble(const ingot_graph *graph, ig_mark_list outputs, const ig_operation *alone,
                         ig_probe probe, ingot_model **model, ingot_error *error)
{
    IG_TRY(ig_create_empty_model(graph->store, model, error));
    assembly a = {.graph = graph,
                  .outputs = outputs,
                  .alone = alone,
                  .probe = probe,
                  .model = (*model)->model};
    ingot_status status = ig_protect(&a.model->arena, assemble, &a, error);
    if (status != INGOT_OK) {
        ingot_model_release(*model);
        *model = NULL;
    }
    return status;
}
