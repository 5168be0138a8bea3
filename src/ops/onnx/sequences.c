/* Sequences of tensors, and optional values. What they hold is known while lowering, so they cost
 * nothing in a run. An optional is its element, or, if it is empty, a sequence of no type. */
#include "ops/indexing.h"
#include "ops/onnx/table.h"
#include "ops/sizes.h"

static const ig_tensor *make_sequence(ig_graph *g, ingot_type type, const ig_rope *elements)
{
    ig_sequence *sequence = IG_NEW(g->arena, ig_sequence, 1);
    sequence->header.type = type;
    sequence->elements = elements;
    return &sequence->header;
}

static void check_element(ig_graph *g, ingot_type type, const ig_tensor *t)
{
    if (ig_as_sequence(t) || t->type != type)
        ig_invalid(g, "a sequence of %s tensors cannot hold a %s %s", ingot_type_name(type),
                   ingot_type_name(t->type), ig_as_sequence(t) ? "sequence" : "tensor");
}

const ig_tensor *ig_sequence_of(ig_graph *g, ingot_type type, const ig_tensor *const *tensors,
                                size_t count)
{
    const void **items = IG_NEW(g->arena, const void *, count);
    for (size_t i = 0; i < count; i++) {
        check_element(g, type, tensors[i]);
        items[i] = tensors[i];
    }
    return make_sequence(g, type, ig_rope_of(g->arena, items, count));
}

static const ig_rope *input_elements(const ig_call *call)
{
    const ig_sequence *sequence = ig_as_sequence(call->inputs[0]);
    if (!sequence || !sequence->header.type)
        ig_invalid(call->g, "input 0 is %s, but must be a sequence",
                   sequence ? "an empty optional" : "a tensor");
    return sequence->elements;
}

/* A position below `position_count`, by default the last. A negative one counts from the sequence's
 * end. */
static size_t position_input(const ig_call *call, size_t index, size_t position_count)
{
    int64_t length = (int64_t)ig_rope_count(input_elements(call));
    int64_t given = ig_input_int(call, index, "the position", (int64_t)position_count - 1);
    int64_t position = given < 0 ? given + length : given;
    if (position < 0 || position >= (int64_t)position_count)
        ig_invalid(call->g, "position %" PRId64 " is outside a sequence of %" PRId64, given,
                   length);
    return (size_t)position;
}

static const ig_tensor *lower_empty(ig_call *call)
{
    return make_sequence(call->g, ig_onnx_type_attribute(call, "dtype", INGOT_FLOAT32), NULL);
}

static const ig_tensor *lower_construct(ig_call *call)
{
    return ig_sequence_of(call->g, call->inputs[0]->type, call->inputs, call->node->inputs.count);
}

static const ig_tensor *lower_length(ig_call *call)
{
    return ig_number(call->g, INGOT_INT64, (double)ig_rope_count(input_elements(call)));
}

static const ig_tensor *lower_at(ig_call *call)
{
    const ig_rope *elements = input_elements(call);
    return ig_rope_at(elements, position_input(call, 1, ig_rope_count(elements)));
}

static const ig_tensor *lower_insert(ig_call *call)
{
    ig_graph *g = call->g;
    ingot_type type = call->inputs[0]->type;
    const ig_rope *old = input_elements(call);
    size_t position = position_input(call, 2, ig_rope_count(old) + 1);
    check_element(g, type, call->inputs[1]);
    return make_sequence(g, type, ig_rope_insert(g->arena, old, position, call->inputs[1]));
}

static const ig_tensor *lower_erase(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_rope *old = input_elements(call);
    size_t position = position_input(call, 1, ig_rope_count(old));
    return make_sequence(g, call->inputs[0]->type, ig_rope_erase(g->arena, old, position));
}

static const ig_tensor *lower_split_to_sequence(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0], *split = call->inputs[1];
    int axis = ig_axis_attribute(call, 0, x->rank);
    ig_size_list sizes = ig_input_sizes(call, 1, "split");
    if (!split || split->rank == 0) {
        int64_t each = split ? ig_size_pin(sizes.items[0]) : 1;
        if (each < 1)
            ig_invalid(g, "pieces cannot have the size %" PRId64, each);
        ig_check_node_count(g->arena, (uint64_t)(ig_extent(x, axis) / each));
        sizes = ig_piece_sizes(g, ig_extent(x, axis), each, ig_ceil_div(ig_extent(x, axis), each));
    }
    const ig_tensor **pieces = IG_NEW(g->arena, const ig_tensor *, sizes.count);
    ig_split(g, x, axis, sizes, pieces);
    bool drops_axis = !split && !ig_flag_attribute(call, "keepdims", true);
    for (size_t i = 0; drops_axis && i < sizes.count; i++)
        pieces[i] = ig_select(g, pieces[i], axis, 0);
    return ig_sequence_of(g, x->type, pieces, sizes.count);
}

static const ig_tensor *lower_concat_from_sequence(ig_call *call)
{
    const ig_rope *elements = input_elements(call);
    ig_tensor_list parts = {0};
    while (parts.count < ig_rope_count(elements))
        IG_PUSH(call->g->arena, parts, ig_rope_at(elements, parts.count));
    if (parts.count == 0)
        ig_invalid(call->g, "the sequence is empty");
    ig_need_attribute(call, "axis", IG_ATTRIBUTE_INT);
    bool stacks = ig_flag_attribute(call, "new_axis", false);
    int axis = ig_axis_attribute(call, 0, parts.items[0]->rank + stacks);
    return (stacks ? ig_stack : ig_concat)(call->g, parts.items, parts.count, axis);
}

static const ig_tensor *lower_map(ig_call *call)
{
    ig_graph *g = call->g;
    size_t inputs = call->node->inputs.count, outputs = call->node->outputs.count;
    size_t length = ig_rope_count(input_elements(call));
    const ig_subgraph *body = ig_onnx_subgraph(call, "body", inputs, outputs);
    const ig_tensor **arguments = IG_NEW(g->arena, const ig_tensor *, inputs);
    ig_tensor_list *results = IG_NEW(g->arena, ig_tensor_list, outputs);
    for (size_t step = 0; step < length; step++) {
        for (size_t i = 0; i < inputs; i++) {
            const ig_sequence *sequence = ig_as_sequence(call->inputs[i]);
            if (sequence)
                ig_expect_count(g, "one of the sequences", ig_rope_count(sequence->elements),
                                length);
            arguments[i] = sequence ? ig_rope_at(sequence->elements, step) : call->inputs[i];
        }
        call->context->run(call, body, arguments, call->outputs);
        for (size_t i = 0; i < outputs; i++) {
            const ig_tensor *result = call->outputs[i];
            check_element(g, (step ? results[i].items[0] : result)->type, result);
            IG_PUSH(g->arena, results[i], result);
            IG_PUSH(g->arena, call->held, result);
        }
    }
    for (size_t i = 0; i < outputs; i++)
        call->outputs[i] = ig_sequence_of(g, (length ? call->outputs[i] : call->inputs[0])->type,
                                          results[i].items, length);
    return call->outputs[0];
}

static const ig_tensor *lower_optional(ig_call *call)
{
    return call->inputs[0] ? call->inputs[0] : make_sequence(call->g, 0, NULL);
}

static const ig_tensor *lower_has_element(ig_call *call)
{
    return ig_number(call->g, INGOT_BOOL, call->inputs[0] && call->inputs[0]->type);
}

static const ig_tensor *lower_get_element(ig_call *call)
{
    if (!call->inputs[0]->type)
        ig_invalid(call->g, "the optional is empty");
    return call->inputs[0];
}

/* clang-format off */
const ig_operator ig_onnx_sequences[] = {
    {"ConcatFromSequence", 11, lower_concat_from_sequence, {1, 1}, .attributes = "axis new_axis",
     .takes = IG_TAKES_SEQUENCES},
    {"Optional", 15, lower_optional, {0, 1}, .attributes = "type", .takes = IG_TAKES_SEQUENCES},
    {"OptionalGetElement", 15, lower_get_element, {1, 1}, .takes = IG_TAKES_SEQUENCES},
    {"OptionalHasElement", 15, lower_has_element, {0, 1}, .takes = IG_TAKES_SEQUENCES},
    {"SequenceAt", 11, lower_at, {2, 2}, .takes = IG_TAKES_SEQUENCES},
    {"SequenceConstruct", 11, lower_construct, .inputs = {1, IG_MANY}},
    {"SequenceEmpty", 11, lower_empty, {0, 0}, .attributes = "dtype"},
    {"SequenceErase", 11, lower_erase, {1, 2}, .takes = IG_TAKES_SEQUENCES},
    {"SequenceInsert", 11, lower_insert, {2, 3}, .takes = IG_TAKES_SEQUENCES},
    {"SequenceLength", 11, lower_length, {1, 1}, .takes = IG_TAKES_SEQUENCES},
    {"SequenceMap", 17, lower_map, {1, IG_MANY}, IG_MANY, "body", .takes = IG_TAKES_SEQUENCES},
    {"SplitToSequence", 11, lower_split_to_sequence, {1, 2}, .attributes = "axis keepdims"},
    {0}
};
/* clang-format on */
