/* Reading a node's inputs and attributes, in the ways that several families share. */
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

static bool keeps_type(const ig_node *node)
{
    static const char names[] = "Flatten Identity Pad Reshape Squeeze Transpose Unsqueeze";
    return node && ig_find_word(names, node->type->name) >= 0;
}

/* The value that gives `id` its type. Each on the way is remembered, so that all the users of a
 * long chain walk it only once. */
static const ig_model_value *find_type_source(const ig_call *call, ig_id id)
{
    ig_table *known = &call->context->type_sources;
    const ig_model_value *values = call->context->model->values.items, *source = NULL;
    ig_id end = id;
    while (!(source = ig_table_get(known, IG_KEY(end))) && keeps_type(values[end].producer))
        end = values[end].producer->inputs.items[0];
    source = source ? source : &values[end];
    for (; id != end; id = values[id].producer->inputs.items[0])
        ig_table_put(call->g->arena, known, IG_KEY(id), source);
    return source;
}

int ig_onnx_packed_bits(const ig_call *call, size_t index)
{
    ig_ids inputs = call->node->inputs;
    if (!inputs.items || index >= inputs.count || inputs.items[index] == IG_NO_VALUE)
        return 0;
    const ig_model_value *source = find_type_source(call, inputs.items[index]);
    const ig_node *node = source->producer;
    if (!node)
        return source->weights ? source->weights->packed_bits : 0;
    bool is_constant =
        node->attribute_count == 1 && node->attributes[0].kind == IG_ATTRIBUTE_TENSOR;
    return is_constant ? node->attributes[0].tensor->packed_bits : 0;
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
