/* Reading a node's inputs and attributes, in the ways that several families share. */
#include <string.h>

#include "formats/onnx/onnx.h"
#include "ops/onnx/table.h"

const ig_tensor *const *ig_onnx_as(const ig_call *call, const char *name, int opset, size_t count,
                                   const ig_tensor *const *inputs)
{
    ig_arena *arena = call->g->arena;
    /* The copy keeps the node's names, for messages. */
    ig_op_type *type = IG_COPY(arena, ig_op_type, call->node->type, 1);
    ig_node *node = IG_COPY(arena, ig_node, call->node, 1);
    type->version = opset;
    node->type = type;
    bool are_its_own = inputs == call->inputs && count <= node->inputs.count;
    node->inputs = (ig_ids){are_its_own ? node->inputs.items : NULL, count};
    const ig_operator *op =
        ig_onnx_operator(&(ig_op_type){.domain = "", .name = name, .version = opset});
    op = op ? op
            : ig_onnx_operator(
                  &(ig_op_type){.domain = type->domain, .name = name, .version = opset});
    ig_call other = ig_call_prepare(call->g, node, op, call->context);
    for (size_t i = 0; i < count; i++)
        other.inputs[i] = inputs[i];
    ig_call_run(&other);
    return other.outputs;
}

const ig_tensor *ig_onnx_need_input(const ig_call *call, size_t index)
{
    if (!call->inputs[index])
        ig_invalid(call->g, "input %zu is required, but is omitted", index);
    return call->inputs[index];
}

void ig_onnx_refuse_flags(const ig_call *call, const char *names)
{
    for (size_t i = 0; i < call->node->attribute_count; i++) {
        const char *name = call->node->attributes[i].name;
        if (ig_find_word(names, name) >= 0 && ig_int_attribute(call, name, 0) != 0)
            ig_unsupported(call->g, "attribute '%s' is supported only as 0", name);
    }
}

/* ONNX's number for the type that an attribute of the node gives its result, or 0. */
static int64_t named_type(const ig_node *node)
{
    for (size_t i = 0; i < node->attribute_count; i++) {
        const ig_attribute *a = &node->attributes[i];
        if (a->kind == IG_ATTRIBUTE_INT && ig_find_word("element output_dtype to", a->name) >= 0)
            return a->ints[0];
    }
    return 0;
}

/* The input whose type the value's producer gives it, or IG_NO_VALUE. */
static ig_id type_giver(const ig_model_value *value)
{
    static const char movers[] = "Concat Expand Flatten Gather Identity Pad Reshape Slice Split "
                                 "Squeeze Tile Transpose Unsqueeze";
    const ig_node *node = value->producer;
    if (!node || named_type(node))
        return IG_NO_VALUE;
    const char *op = node->type->name;
    int index = !strcmp(op, "QuantizeLinear")   ? 2
                : !strcmp(op, "CastLike")       ? 1
                : ig_find_word(movers, op) >= 0 ? 0
                                                : -1;
    return index >= 0 && (size_t)index < node->inputs.count ? node->inputs.items[index]
                                                            : IG_NO_VALUE;
}

/* The value that gives `id` its type. Each on the way is remembered, so that all the users of a
 * long chain walk it only once. */
static const ig_model_value *find_type_source(const ig_call *call, ig_id id)
{
    ig_table *known = &call->context->type_sources;
    const ig_model_value *values = call->context->model->values.items, *source = NULL;
    ig_id end = id;
    while (!(source = ig_table_get(known, IG_KEY(end))) && type_giver(&values[end]) != IG_NO_VALUE)
        end = type_giver(&values[end]);
    source = source ? source : &values[end];
    for (; id != end; id = type_giver(&values[id]))
        ig_table_put(call->g->arena, known, IG_KEY(id), source);
    return source;
}

ig_narrow ig_onnx_narrow_input(const ig_call *call, size_t index)
{
    ig_ids inputs = call->node->inputs;
    if (!inputs.items || index >= inputs.count || inputs.items[index] == IG_NO_VALUE)
        return IG_NOT_NARROW;
    const ig_model_value *source = find_type_source(call, inputs.items[index]);
    const ig_node *node = source->producer;
    const ig_weights *weights = source->weights;
    if (node && node->attribute_count == 1 && node->attributes[0].kind == IG_ATTRIBUTE_TENSOR)
        weights = node->attributes[0].tensor;
    if (!weights || !weights->packed_bits)
        return node ? ig_narrow_of(named_type(node)) : IG_NOT_NARROW;
    return (ig_narrow)((weights->packed_bits == 4 ? IG_UINT4 : IG_UINT2) +
                       (weights->type == INGOT_INT8));
}

ingot_type ig_onnx_type_attribute(const ig_call *call, const char *name, ingot_type fallback)
{
    if (fallback && ig_int_attribute(call, name, 0) == 0)
        return fallback;
    int64_t code = ig_need_attribute(call, name, IG_ATTRIBUTE_INT)->ints[0];
    return ig_onnx_type(call->g->arena, code, "attribute", name);
}

const ig_subgraph *ig_onnx_subgraph(const ig_call *call, const char *name, size_t inputs,
                                    size_t outputs)
{
    const ig_subgraph *graph = ig_need_attribute(call, name, IG_ATTRIBUTE_GRAPH)->graph;
    if (graph->inputs.count != inputs || graph->outputs.count != outputs)
        ig_invalid(call->g, "'%s' has %zu inputs and %zu outputs, but must have %zu and %zu", name,
                   graph->inputs.count, graph->outputs.count, inputs, outputs);
    return graph;
}

size_t ig_onnx_axes_or_all(ig_graph *g, ig_ints axes, int rank, int *resolved)
{
    for (int axis = 0; axis < rank; axis++)
        resolved[axis] = axis;
    ig_axes(g, axes, rank, resolved);
    return axes.items ? axes.count : (size_t)rank;
}
