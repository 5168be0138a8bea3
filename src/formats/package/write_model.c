/* Describes a model for a package, and lays out its weights. */
#include "base/checked.h"
#include "formats/package/schema.h"

typedef struct writer {
    ig_flat_writer *flat;
    ig_arena *arena;
    const ig_model *model;
    weight_layout *weights;
    ig_table offsets;  /* of the tensors so far, so that those which share memory still do */
    uint32_t *numbers; /* the package's, for each of the model's values */
    uint32_t in_scope;
} writer;

static uint64_t place_tensor(writer *w, placed_tensor tensor)
{
    ig_key key = IG_KEY((uintptr_t)tensor.data, tensor.bytes, tensor.narrows);
    const uint64_t *known = ig_table_get(&w->offsets, key);
    if (known || tensor.bytes == 0)
        return known ? *known : 0;
    tensor.offset = (uint64_t)ig_round_up((int64_t)w->weights->bytes, TENSOR_ALIGNMENT);
    w->weights->bytes = tensor.offset + tensor.bytes;
    IG_PUSH(w->arena, w->weights->tensors, tensor);
    ig_table_put(w->arena, &w->offsets, key, IG_COPY(w->arena, uint64_t, &tensor.offset, 1));
    return tensor.offset;
}

static ig_flat_ref put_tensor(writer *w, ig_weights t, bool may_round)
{
    bool narrows = may_round && t.type == INGOT_FLOAT32 && !t.is_rounded_to_half &&
                   ig_table_get(w->weights->to_float16, ig_weights_key(t.data, t.count));
    t.is_rounded_to_half |= narrows;
    uint64_t offset = place_tensor(w, (placed_tensor){.data = t.data,
                                                      .source = t.source,
                                                      .narrows = narrows,
                                                      .bytes = ig_weights_bytes(&t)});
    ig_flat_ref shape = ig_flat_put_numbers(w->flat, t.shape, (size_t)t.rank, sizeof *t.shape);
    return IG_FLAT_TABLE(
        w->flat, [TENSOR_TYPE] = IG_FLAT_NUMBER(uint8_t, t.type),
        [TENSOR_SHAPE] = IG_FLAT_REF(shape), [TENSOR_OFFSET] = IG_FLAT_NUMBER(uint64_t, offset),
        [TENSOR_PACKED_BITS] = IG_FLAT_NUMBER(uint8_t, t.packed_bits),
        [TENSOR_IS_HALVED] = IG_FLAT_NUMBER(uint8_t, t.is_rounded_to_half));
}

/* ---- Graphs ---- */

static ig_flat_ref put_graph(writer *w, const ig_subgraph *graph);

static ig_flat_ref put_attribute(writer *w, const ig_attribute *a)
{
    ig_flat_field fields[ATTRIBUTE_GRAPH + 1] = {[ATTRIBUTE_KIND] =
                                                     IG_FLAT_NUMBER(uint8_t, a->kind)};
    fields[ATTRIBUTE_NAME] = IG_FLAT_REF(ig_flat_put_string(w->flat, a->name));
    switch (a->kind) {
    case IG_ATTRIBUTE_OPAQUE:
        break;
    case IG_ATTRIBUTE_INT:
    case IG_ATTRIBUTE_INTS:
        fields[ATTRIBUTE_INTS] =
            IG_FLAT_REF(ig_flat_put_numbers(w->flat, a->ints, a->count, sizeof *a->ints));
        break;
    case IG_ATTRIBUTE_FLOAT:
    case IG_ATTRIBUTE_FLOATS:
        fields[ATTRIBUTE_FLOATS] =
            IG_FLAT_REF(ig_flat_put_numbers(w->flat, a->floats, a->count, sizeof *a->floats));
        break;
    case IG_ATTRIBUTE_STRING:
    case IG_ATTRIBUTE_STRINGS:
        fields[ATTRIBUTE_STRINGS] = IG_FLAT_REF(ig_flat_put_strings(w->flat, a->strings, a->count));
        break;
    case IG_ATTRIBUTE_TENSOR:
        fields[ATTRIBUTE_TENSOR] = IG_FLAT_REF(put_tensor(w, *a->tensor, true));
        break;
    case IG_ATTRIBUTE_GRAPH:
        fields[ATTRIBUTE_GRAPH] = IG_FLAT_REF(put_graph(w, a->graph));
        break;
    }
    return ig_flat_put_table(w->flat, fields, IG_COUNT(fields));
}

static ig_flat_ref put_uses(writer *w, ig_ids ids)
{
    uint32_t *numbers = IG_NEW(w->arena, uint32_t, ids.count);
    for (size_t i = 0; i < ids.count; i++)
        numbers[i] = ids.items[i] == IG_NO_VALUE ? IG_NO_VALUE : w->numbers[ids.items[i]];
    return ig_flat_put_numbers(w->flat, numbers, ids.count, sizeof *numbers);
}

static ig_flat_ref put_names(writer *w, ig_ids ids)
{
    const char **names = IG_NEW(w->arena, const char *, ids.count);
    bool has_any = false;
    for (size_t i = 0; i < ids.count; i++) {
        const char *name =
            ids.items[i] == IG_NO_VALUE ? NULL : w->model->values.items[ids.items[i]].name;
        names[i] = name ? name : "";
        has_any |= name != NULL;
    }
    return has_any ? ig_flat_put_strings(w->flat, names, ids.count) : 0;
}

static ig_flat_ref put_node(writer *w, const ig_node *node)
{
    ig_flat_ref name = ig_flat_put_string(w->flat, node->name);
    ig_flat_ref inputs = put_uses(w, node->inputs);
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, node->attribute_count);
    for (size_t i = 0; i < node->attribute_count; i++)
        refs[i] = put_attribute(w, &node->attributes[i]);
    ig_flat_ref attributes = ig_flat_put_refs(w->flat, refs, node->attribute_count);
    uint8_t *is_present = IG_NEW(w->arena, uint8_t, node->outputs.count);
    for (size_t i = 0; i < node->outputs.count; i++) {
        is_present[i] = node->outputs.items[i] != IG_NO_VALUE;
        if (is_present[i])
            w->numbers[node->outputs.items[i]] = w->in_scope++;
    }
    ig_flat_ref outputs = ig_flat_put_numbers(w->flat, is_present, node->outputs.count, 1);
    ig_flat_ref names = put_names(w, node->outputs);
    return IG_FLAT_TABLE(
        w->flat, [NODE_NAME] = IG_FLAT_REF(name),
        [NODE_OP] = IG_FLAT_NUMBER(uint32_t, node->type->number),
        [NODE_INPUTS] = IG_FLAT_REF(inputs), [NODE_OUTPUTS] = IG_FLAT_REF(outputs),
        [NODE_ATTRIBUTES] = IG_FLAT_REF(attributes), [NODE_OUTPUT_NAMES] = IG_FLAT_REF(names));
}

static ig_flat_ref put_graph(writer *w, const ig_subgraph *graph)
{
    uint32_t outer_values = w->in_scope;
    for (size_t i = 0; i < graph->inputs.count; i++, w->in_scope++) {
        if (graph->inputs.items[i] != IG_NO_VALUE)
            w->numbers[graph->inputs.items[i]] = w->in_scope;
    }
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, graph->nodes.count);
    for (size_t i = 0; i < graph->nodes.count; i++)
        refs[i] = put_node(w, graph->nodes.items[i]);
    ig_flat_ref nodes = ig_flat_put_refs(w->flat, refs, graph->nodes.count);
    ig_flat_ref outputs = put_uses(w, graph->outputs);
    w->in_scope = outer_values;
    return IG_FLAT_TABLE(
        w->flat, [GRAPH_INPUT_COUNT] = IG_FLAT_NUMBER(uint32_t, graph->inputs.count),
        [GRAPH_NODES] = IG_FLAT_REF(nodes), [GRAPH_OUTPUTS] = IG_FLAT_REF(outputs));
}

/* ---- The model's lists ---- */

static ig_flat_ref put_value(writer *w, const ingot_value_info *info, const ig_weights *initial)
{
    size_t rank = (size_t)ig_max(info->rank, 0);
    ig_flat_ref name = ig_flat_put_string(w->flat, info->name);
    ig_flat_ref shape = ig_flat_put_numbers(w->flat, info->shape, rank, sizeof *info->shape);
    ig_flat_ref names = ig_flat_put_strings(w->flat, info->shape_names, rank);
    ig_flat_ref tensor = initial ? put_tensor(w, *initial, false) : 0;
    return IG_FLAT_TABLE(
        w->flat, [VALUE_NAME] = IG_FLAT_REF(name),
        [VALUE_TYPE] = IG_FLAT_NUMBER(uint8_t, info->type),
        [VALUE_HAS_SHAPE] = IG_FLAT_NUMBER(uint8_t, info->rank >= 0),
        [VALUE_SHAPE] = IG_FLAT_REF(shape), [VALUE_SHAPE_NAMES] = IG_FLAT_REF(names),
        [VALUE_INITIAL] = IG_FLAT_REF(tensor));
}

static ig_flat_ref put_values(writer *w, const ingot_value_info *infos, size_t count)
{
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, count);
    for (size_t i = 0; i < count; i++)
        refs[i] = put_value(w, &infos[i], NULL);
    return ig_flat_put_refs(w->flat, refs, count);
}

static ig_flat_ref put_states(writer *w)
{
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, w->model->state_count);
    for (size_t i = 0; i < w->model->state_count; i++)
        refs[i] = put_value(w, &w->model->states[i].info, w->model->states[i].initial);
    return ig_flat_put_refs(w->flat, refs, w->model->state_count);
}

static ig_flat_ref put_operators(writer *w)
{
    size_t count = w->model->op_types.count;
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, count);
    for (size_t i = 0; i < count; i++) {
        const ig_op_type *type = w->model->op_types.items[i];
        ig_flat_ref domain = ig_flat_put_string(w->flat, type->domain);
        ig_flat_ref name = ig_flat_put_string(w->flat, type->name);
        refs[i] = IG_FLAT_TABLE(
            w->flat, [OPERATOR_DOMAIN] = IG_FLAT_REF(domain), [OPERATOR_NAME] = IG_FLAT_REF(name),
            [OPERATOR_VERSION] = IG_FLAT_NUMBER(int64_t, type->version));
    }
    return ig_flat_put_refs(w->flat, refs, count);
}

/* Those that nothing uses are left out, unless a caller may override them. */
static ig_flat_ref put_constants(writer *w)
{
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, w->model->values.count);
    bool *is_default = IG_NEW(w->arena, bool, w->model->values.count);
    for (size_t i = 0; i < w->model->defaults.count; i++)
        is_default[w->model->defaults.items[i].id] = true;
    for (size_t id = 0; id < w->model->values.count; id++) {
        const ig_model_value *value = &w->model->values.items[id];
        if (!value->weights || (value->last_use == IG_NEVER_USED && !is_default[id]))
            continue;
        refs[w->in_scope] = put_tensor(w, *value->weights, true);
        w->numbers[id] = w->in_scope++;
    }
    return ig_flat_put_refs(w->flat, refs, w->in_scope);
}

static ig_flat_ref put_metadata(writer *w)
{
    size_t count = w->model->metadata.count;
    ig_flat_ref *refs = IG_NEW(w->arena, ig_flat_ref, count);
    for (size_t i = 0; i < count; i++) {
        const ingot_metadata *entry = w->model->metadata.items[i];
        ig_flat_ref name = ig_flat_put_string(w->flat, entry->name);
        ig_flat_ref value = ig_flat_put_text(w->flat, entry->value, entry->size);
        refs[i] = IG_FLAT_TABLE(
            w->flat, [METADATA_NAME] = IG_FLAT_REF(name), [METADATA_VALUE] = IG_FLAT_REF(value));
    }
    return ig_flat_put_refs(w->flat, refs, count);
}

static void put_defaults(writer *w, ig_flat_field *fields)
{
    size_t count = w->model->defaults.count;
    ingot_value_info *infos = IG_NEW(w->arena, ingot_value_info, count);
    ig_id *ids = IG_NEW(w->arena, ig_id, count);
    for (size_t i = 0; i < count; i++) {
        infos[i] = w->model->defaults.items[i].info;
        ids[i] = w->model->defaults.items[i].id;
    }
    fields[MODEL_DEFAULTS] = IG_FLAT_REF(put_values(w, infos, count));
    fields[MODEL_DEFAULT_CONSTANTS] = IG_FLAT_REF(put_uses(w, (ig_ids){ids, count}));
}

ig_flat_ref ig_package_put_model(ig_flat_writer *flat, const ig_model *model,
                                 weight_layout *weights)
{
    writer w = {.flat = flat,
                .arena = flat->arena,
                .model = model,
                .weights = weights,
                .numbers = IG_NEW(flat->arena, uint32_t, model->values.count)};
    ig_flat_field fields[MODEL_DEFAULT_CONSTANTS + 1];
    fields[MODEL_INPUTS] = IG_FLAT_REF(put_values(&w, model->inputs, model->input_count));
    fields[MODEL_OUTPUTS] = IG_FLAT_REF(put_values(&w, model->outputs, model->output_count));
    fields[MODEL_STATES] = IG_FLAT_REF(put_states(&w));
    fields[MODEL_OPERATORS] = IG_FLAT_REF(put_operators(&w));
    fields[MODEL_CONSTANTS] = IG_FLAT_REF(put_constants(&w));
    fields[MODEL_GRAPH] = IG_FLAT_REF(put_graph(&w, model->graph));
    fields[MODEL_METADATA] = IG_FLAT_REF(put_metadata(&w));
    put_defaults(&w, fields);
    return ig_flat_put_table(flat, fields, IG_COUNT(fields));
}
