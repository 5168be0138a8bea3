/* Operators that pick or place elements by the values of other tensors. */
#include "ops/indexing.h"

#include "ops/indexing_advanced.h"
#include "ops/onnx/table.h"
#include "ops/scatter.h"
#include "ops/sizes.h"
#include "ops/sorting.h"

static const ig_tensor *lower_gather(ig_call *call)
{
    int axis = ig_axis_attribute(call, 0, call->inputs[0]->rank);
    return ig_take(call->g, call->inputs[0], call->inputs[1], axis);
}

static const ig_tensor *lower_gather_elements(ig_call *call)
{
    int axis = ig_axis_attribute(call, 0, call->inputs[0]->rank);
    return ig_take_along(call->g, call->inputs[0], call->inputs[1], axis);
}

static const ig_tensor *lower_gather_nd(ig_call *call)
{
    int64_t batch_axes = ig_int_attribute(call, "batch_dims", 0);
    if (batch_axes < 0 || batch_axes >= call->inputs[0]->rank)
        ig_invalid(call->g, "batch_dims is %" PRId64 ", but the data has shape %s", batch_axes,
                   ig_shape_text(call->g, call->inputs[0]));
    return ig_take_points(call->g, call->inputs[0], call->inputs[1], (int)batch_axes);
}

static const ig_tensor *lower_scatter_elements(ig_call *call)
{
    const ig_tensor *x = call->inputs[0], *indices = call->inputs[1], *updates = call->inputs[2];
    int axis = ig_axis_attribute(call, 0, x->rank);
    ig_expect_shape(call->g, updates, "the update", indices->rank, indices->sizes);
    return ig_put_along(call->g, x, indices, updates, axis, ig_reduction_attribute(call));
}

static const ig_tensor *lower_scatter_nd(ig_call *call)
{
    return ig_put_points(call->g, call->inputs[0], call->inputs[1], call->inputs[2],
                         ig_reduction_attribute(call));
}

/* Positions along an axis are compared as int32, which every device has, so a number that is larger
 * than any extent is clamped first. */
static const ig_tensor *as_position(ig_graph *g, const ig_tensor *t)
{
    if (t->type != INGOT_INT32)
        t = ig_between(g, ig_cast(g, t, INGOT_INT64), -INT32_MAX, INT32_MAX);
    return ig_cast(g, t, INGOT_INT32);
}

static const ig_tensor *lower_trilu(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *k = call->inputs[1] ? as_position(g, ig_as_scalar(g, call->inputs[1], "k"))
                                         : ig_number(g, INGOT_INT32, 0);
    return ig_triangle(g, call->inputs[0], k, ig_flag_attribute(call, "upper", true));
}

static const ig_tensor *lower_one_hot(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *values = call->inputs[2];
    ig_expect_shape(g, values, "the pair of values", IG_SHAPE(2));
    ig_scalar given = ig_read_scalar(call, call->inputs[1], "the depth");
    int64_t depth = ig_scalar_cast(call->inputs[1]->type, INGOT_INT64, given).integer;
    if (depth < 1 || depth > IG_MAX_ELEMENTS)
        ig_invalid(g, "the depth is %" PRId64 ", but must be from 1 to %" PRId64, depth,
                   IG_MAX_ELEMENTS);
    int rank = call->inputs[0]->rank + 1, axis = ig_axis_attribute(call, -1, rank);
    const ig_tensor *hot = as_position(g, call->inputs[0]);
    if (call->node->type->version >= 11) {
        const ig_tensor *is_negative = ig_binary_number(g, IG_OP_LT, hot, 0);
        hot = ig_where(g, is_negative, ig_plus(g, hot, (double)depth), hot);
    }
    const ig_tensor *positions = ig_align(g, ig_iota(g, INGOT_INT32, depth), axis, rank);
    const ig_tensor *is_hot = ig_binary(g, IG_OP_EQ, ig_insert_axis(g, hot, axis), positions);
    const ig_tensor *off = ig_select(g, values, 0, 0);
    return ig_where(g, is_hot, ig_select(g, values, 0, 1), off);
}

static const ig_tensor *lower_reverse_sequence(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0];
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    int axes[2];
    int64_t given[] = {ig_int_attribute(call, "batch_axis", 1),
                       ig_int_attribute(call, "time_axis", 0)};
    ig_axes(g, (ig_ints){given, 2}, 2, axes);
    return ig_reverse_prefixes(g, x, call->inputs[1], axes[0], axes[1]);
}

static const ig_tensor *lower_tensor_scatter(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *cache = call->inputs[0], *starts = call->inputs[2];
    int axis = ig_axis_attribute(call, -2, cache->rank);
    if (axis == 0)
        ig_invalid(g, "an update cannot be written along axis 0, which is the batch");
    if (starts)
        ig_expect_shape(g, starts, "write_indices", 1, cache->sizes);
    return ig_put_from(g, cache, starts ? starts : ig_number(g, INGOT_INT32, 0), call->inputs[1],
                       axis, ig_choice_attribute(call, "mode", "linear circular", 0));
}

static const ig_tensor *lower_top_k(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    if (call->op->since >= 10)
        ig_expect_integer(call->g, call->inputs[1], "k");
    ig_size k = call->op->since < 10
                    ? ig_fixed_size(ig_need_attribute(call, "k", IG_ATTRIBUTE_INT)->ints[0])
                    : ig_read_size(call, call->inputs[1], "k");
    ig_sorted top = ig_top_k(call->g, x, ig_axis_attribute(call, -1, x->rank), k,
                             ig_flag_attribute(call, "largest", true));
    call->outputs[1] = top.indices;
    return top.values;
}

static const ig_tensor *lower_non_zero(ig_call *call)
{
    return IG_PERMUTE(call->g, ig_nonzero(call, call->inputs[0]), 1, 0);
}

static const ig_tensor *lower_compress(ig_call *call)
{
    const ig_tensor *x = call->inputs[0];
    if (!ig_find_attribute(call, "axis", IG_ATTRIBUTE_INT))
        x = ig_ravel(call->g, x);
    return ig_compress(call, x, call->inputs[1], ig_axis_attribute(call, 0, x->rank));
}

/* clang-format off */
const ig_operator ig_onnx_indexing[] = {
    {"Compress", 9, lower_compress, {2, 2}, .attributes = "axis"},
    {"Gather", 1, lower_gather, {2, 2}, .attributes = "axis"},
    {"GatherElements", 11, lower_gather_elements, {2, 2}, .attributes = "axis"},
    {"GatherND", 11, lower_gather_nd, {2, 2}, .attributes = "batch_dims"},
    {"NonZero", 9, lower_non_zero, .inputs = {1, 1}},
    {"OneHot", 9, lower_one_hot, {3, 3}, .attributes = "axis"},
    {"ReverseSequence", 10, lower_reverse_sequence, {2, 2}, .attributes = "batch_axis time_axis"},
    {"Scatter", 9, lower_scatter_elements, {3, 3}, .attributes = "axis"},
    {"ScatterElements", 11, lower_scatter_elements, {3, 3}, .attributes = "axis reduction"},
    {"ScatterND", 11, lower_scatter_nd, {3, 3}, .attributes = "reduction"},
    {"TensorScatter", 24, lower_tensor_scatter, {2, 3}, .attributes = "axis mode"},
    {"TopK", 1, lower_top_k, {1, 1}, 2, .attributes = "axis k"},
    {"TopK", 10, lower_top_k, {2, 2}, 2, .attributes = "axis"},
    {"TopK", 11, lower_top_k, {2, 2}, 2, .attributes = "axis largest sorted"},
    {"Trilu", 14, lower_trilu, {1, 2}, .attributes = "upper", .takes = IG_TAKES_SCORES},
    {0}
};
/* clang-format on */
