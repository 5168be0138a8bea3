#include "formats/executorch/nodes.h"

#include "base/type.h"

ig_declared ig_declare(ig_model *model, ingot_type type, ig_flat_vector sizes, size_t index)
{
    if (sizes.count > INGOT_MAX_RANK)
        ig_raise(&model->arena, INGOT_LIMIT_EXCEEDED,
                 "value %zu has rank %zu, past the limit of %d", index, sizes.count,
                 INGOT_MAX_RANK);
    ig_declared declared = {
        .type = type, .rank = (int)sizes.count, .shape = ig_flat_ints(sizes), .is_static = true};
    for (int axis = 0; axis < declared.rank; axis++) {
        if (declared.shape[axis] < 0)
            ig_damaged(model, "value %zu has the shape %s, with a negative extent", index,
                       ig_format_shape(&model->arena, declared.rank, declared.shape));
    }
    declared.count = ig_capped_count(sizes.count, declared.shape);
    return declared;
}

ingot_value_info ig_declared_info(ig_model *model, ig_declared declared, const char *prefix,
                                  size_t index)
{
    ig_arena *arena = &model->arena;
    int64_t *shape = IG_NEW(arena, int64_t, declared.rank);
    const char **names = IG_NEW(arena, const char *, declared.rank);
    for (int axis = 0; axis < declared.rank; axis++) {
        /* The file does not say which extents vary, but PyTorch fixes those of 1. */
        shape[axis] = declared.is_static || declared.shape[axis] <= 1 ? declared.shape[axis] : -1;
        names[axis] = shape[axis] < 0 ? ig_format(arena, "<=%" PRId64, declared.shape[axis]) : "";
    }
    return (ingot_value_info){.name = ig_format(arena, "%s_%zu", prefix, index),
                              .type = declared.type,
                              .rank = declared.rank,
                              .shape = shape,
                              .shape_names = names};
}

void ig_check_storable(ig_model *model, ig_declared declared, const char *kind, size_t index)
{
    if (declared.count > IG_MAX_ELEMENTS)
        ig_raise(&model->arena, INGOT_LIMIT_EXCEEDED,
                 "%s %zu has the shape %s, past the limit of %" PRId64 " elements", kind, index,
                 ig_format_shape(&model->arena, declared.rank, declared.shape), IG_MAX_ELEMENTS);
}

const ig_weights *ig_declared_weights(ig_model *model, ig_declared declared, int packed_bits,
                                      ig_bytes bytes, size_t index)
{
    ig_arena *arena = &model->arena;
    ig_check_storable(model, declared, "constant", index);
    ig_weights weights = {.type = declared.type,
                          .rank = declared.rank,
                          .shape = declared.shape,
                          .count = declared.count,
                          .data = bytes.data,
                          .packed_bits = packed_bits};
    uint64_t size = ig_weights_bytes(&weights);
    if (size > bytes.size)
        ig_damaged(model, "constant %zu, of %s %s, needs %" PRIu64 " bytes but has %zu", index,
                   ingot_type_name(declared.type),
                   ig_format_shape(arena, declared.rank, declared.shape), size, bytes.size);
    weights.source = ig_model_file_at(model, bytes.data);
    ig_weights_normalise(arena, &weights);
    return IG_COPY(arena, ig_weights, &weights, 1);
}

ig_id ig_add_number(ig_model *model, ingot_type type, const void *number)
{
    ig_weights *weights = IG_NEW(&model->arena, ig_weights, 1);
    *weights = (ig_weights){.type = type,
                            .rank = 0,
                            .shape = &weights->count,
                            .count = 1,
                            .data = ig_copy(&model->arena, number, 1, ingot_type_size(type))};
    return ig_model_add_value(model, weights);
}

ig_id ig_add_integer(ig_model *model, int64_t number)
{
    return ig_add_number(model, INGOT_INT64, &number);
}

ig_id ig_add_real(ig_model *model, double number)
{
    return ig_add_number(model, INGOT_FLOAT64, &number);
}

ig_id ig_add_flag(ig_model *model, bool flag)
{
    return ig_add_number(model, INGOT_BOOL, &flag);
}

ig_id ig_add_list(ig_model *model, ingot_type type, const void *items, size_t count)
{
    ig_weights *weights = IG_NEW(&model->arena, ig_weights, 1);
    *weights = (ig_weights){
        .type = type, .rank = 1, .shape = &weights->count, .count = (int64_t)count, .data = items};
    ig_weights_normalise(&model->arena, weights);
    return ig_model_add_value(model, weights);
}

static void add_attributes(ig_arena *arena, ig_node *node, const ig_torch_call *call,
                           const ig_declared *results)
{
    int64_t *types = IG_NEW(arena, int64_t, node->outputs.count);
    for (size_t i = 0; i < node->outputs.count; i++)
        types[i] = results[i].type;
    ig_attribute all[6] = {{"types", IG_ATTRIBUTE_INTS, node->outputs.count, .ints = types}};
    size_t count = 1;
    if (node->outputs.count > 0 && results->is_static)
        all[count++] = (ig_attribute){"shape", IG_ATTRIBUTE_INTS, (size_t)results->rank,
                                      .ints = results->shape};
    if (call->items.count > 0)
        all[count++] = ig_attribute_of_int(arena, "items", (int64_t)call->items.count);
    if (call->text)
        all[count++] = ig_attribute_of_string(arena, "text", call->text);
    if (call->order)
        all[count++] = (ig_attribute){"order", IG_ATTRIBUTE_INTS, (size_t)call->order_count,
                                      .ints = call->order};
    if (call->is_half)
        all[count++] = ig_attribute_of_int(arena, "half", 1);
    node->attributes = IG_COPY(arena, ig_attribute, all, count);
    node->attribute_count = count;
}

const ig_id *ig_add_call(ig_model *model, ig_subgraph *graph, const ig_torch_call *call,
                         const ig_declared *results, size_t count)
{
    ig_arena *arena = &model->arena;
    ig_id_list inputs = call->arguments;
    for (size_t i = 0; i < call->items.count; i++)
        IG_PUSH(arena, inputs, call->items.items[i]);
    ig_id *outputs = IG_NEW(arena, ig_id, count);
    for (size_t i = 0; i < count; i++)
        outputs[i] = ig_model_add_value(model, NULL);
    ig_node node = {.name = "",
                    .type = ig_model_op_type(model, call->domain, call->name, 1),
                    .inputs = {inputs.items, inputs.count},
                    .outputs = {outputs, count}};
    add_attributes(arena, &node, call, results);
    ig_model_add_node(model, graph, &node);
    return outputs;
}

ig_id ig_add_simple_call(ig_model *model, ig_subgraph *graph, const char *domain, const char *name,
                         ig_id x, const int64_t *list, ig_declared result)
{
    ig_torch_call call = {.domain = domain, .name = name};
    IG_PUSH(&model->arena, call.arguments, x);
    if (list)
        IG_PUSH(&model->arena, call.arguments,
                ig_add_list(model, INGOT_INT64, list, (size_t)result.rank));
    return ig_add_call(model, graph, &call, &result, 1)[0];
}

void ig_finish_main_graph(ig_model *model, ig_subgraph *graph)
{
    ig_subgraph_finish(model, graph);
    model->graph = graph;
    for (size_t i = 0; i < model->nodes.count; i++) {
        ig_ids *outputs = &model->nodes.items[i]->outputs;
        ig_id *ids = IG_COPY(&model->arena, ig_id, outputs->items, outputs->count);
        for (size_t position = 1; position < outputs->count; position++) {
            if (model->values.items[ids[position]].last_use == IG_NEVER_USED)
                ids[position] = IG_NO_VALUE;
        }
        outputs->items = ids;
    }
}
