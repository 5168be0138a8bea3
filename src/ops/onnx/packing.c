/* The nodes that unpack a model's inputs and pack its outputs: see model/packing.h. */
#include "ops/narrow.h"
#include "ops/onnx/table.h"

static const ig_tensor *lower_unpack(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_packed_type type = ig_packed_type_of(call->node, "Unpack");
    const ig_tensor *all = call->inputs[0];
    if (ig_narrow_of(type.element))
        all = ig_decode_narrow(g, all, ig_narrow_of(type.element));
    if (!ig_has_shapes(type))
        return all;
    ig_expect_rank(g, all, "the list of elements", 1, 1);
    ig_onnx_need_input(call, 1);
    const ig_ints shapes = ig_input_ints(call, 1, "the list of shapes");
    ig_shape_list list;
    if (!ig_shape_list_open(&list, shapes.items, shapes.count, ig_count(all)))
        ig_raise(g->arena, INGOT_INVALID_INPUT,
                 "the list of shapes does not describe tensors of %" PRId64 " elements in all",
                 ig_count(all));
    if (list.length == INGOT_EMPTY_OPTIONAL && type.is_optional)
        return ig_sequence_of(g, 0, NULL, 0);
    if (list.length < 0 || (!type.is_sequence && list.length != 1))
        ig_raise(g->arena, INGOT_INVALID_INPUT, "the input must be %s",
                 type.is_sequence ? "a sequence, and is not optional" : "one tensor, or empty");
    const ig_tensor **tensors = IG_NEW(g->arena, const ig_tensor *, list.length);
    for (int64_t i = 0, start = 0; i < list.length; i++) {
        int rank;
        const int64_t *shape, count = ig_shape_list_next(&list, &rank, &shape);
        ig_expect_within_limits(g, (size_t)rank, shape);
        tensors[i] = ig_reshape(g, ig_slice(g, all, 0, start, 1, count), rank, shape);
        start += count;
    }
    return type.is_sequence ? ig_sequence_of(g, all->type, tensors, (size_t)list.length)
                            : tensors[0];
}

/* Gives the elements in a row, and sets the list of shapes. */
static const ig_tensor *join_tensors(ig_call *call, ingot_type type)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    const ig_sequence *sequence = ig_as_sequence(x);
    const size_t length = sequence ? ig_rope_count(sequence->elements) : 1;
    IG_LIST(int64_t) shapes = {0};
    if (x->type)
        IG_PUSH(g->arena, shapes, (int64_t)length);
    const ig_tensor **parts = IG_NEW(g->arena, const ig_tensor *, length);
    for (size_t i = 0; i < length; i++) {
        const ig_tensor *t = sequence ? ig_rope_at(sequence->elements, i) : x;
        IG_PUSH(g->arena, shapes, t->rank);
        for (int axis = 0; axis < t->rank; axis++)
            IG_PUSH(g->arena, shapes, ig_extent(t, axis));
        parts[i] = ig_reshape(g, t, IG_SHAPE(ig_count(t)));
    }
    call->outputs[1] = ig_constant(g, INGOT_INT64, IG_SHAPE((int64_t)shapes.count), shapes.items);
    return length ? ig_concat(g, parts, length, 0) : ig_filled(g, type, 0, IG_SHAPE(0));
}

static const ig_tensor *lower_pack(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_packed_type type = ig_packed_type_of(call->node, "Pack");
    const ig_narrow narrow = ig_narrow_of(type.element);
    const ig_tensor *x = call->inputs[0];
    if (x->type ? type.is_sequence != (ig_as_sequence(x) != NULL) : !type.is_optional)
        ig_invalid(g, "the output is declared as a %s, but is %s",
                   type.is_sequence ? "sequence" : "tensor",
                   !x->type           ? "an empty optional"
                   : type.is_sequence ? "a tensor"
                                      : "a sequence");
    ingot_type usual =
        narrow ? ig_describe_narrow(narrow)->wide
               : ig_onnx_type_attribute(call, "element", x->type ? x->type : INGOT_FLOAT32);
    if (narrow && x->type && x->type != usual)
        ig_invalid(g, "the output is declared as %s, but is %s", ig_describe_narrow(narrow)->name,
                   ingot_type_name(x->type));
    if (ig_has_shapes(type))
        x = join_tensors(call, usual);
    else if (ig_wants_output(call, 1))
        ig_invalid(g, "a tensor has no list of shapes");
    return narrow ? ig_encode_narrow(g, x, narrow) : x;
}

/* clang-format off */
const ig_operator ig_onnx_packing[] = {
    {"Pack", 1, lower_pack, {1, 1}, 2, "element optional sequence", .takes = IG_TAKES_SEQUENCES},
    {"Unpack", 1, lower_unpack, {1, 2}, .attributes = "element optional sequence"},
    {0}
};
/* clang-format on */
