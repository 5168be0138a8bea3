/* Operators that pick or place elements by the values of other tensors. */
#include "ops/indexing.h"

#include "ops/onnx/table.h"
#include "ops/scatter_known.h"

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

static ig_op scatter_reduction(const ig_call *call)
{
    static const ig_op ops[] = {IG_OVERWRITE, IG_OP_ADD, IG_OP_MUL, IG_OP_MAX, IG_OP_MIN};
    return ops[ig_choice_attribute(call, "reduction", "none add mul max min", 0)];
}

static const ig_tensor *lower_scatter_elements(ig_call *call)
{
    const ig_tensor *x = call->inputs[0], *indices = call->inputs[1], *updates = call->inputs[2];
    int axis = ig_axis_attribute(call, 0, x->rank);
    ig_expect_shape(call->g, updates, "the update", indices->rank, indices->shape);
    ig_ints places = ig_input_ints(call, 1, "the index tensor");
    return ig_known_along(call->g, x, places.items, updates, axis, scatter_reduction(call));
}

static const ig_tensor *lower_scatter_nd(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0], *indices = call->inputs[1];
    ig_expect_rank(g, indices, "the index tensor", 1, INGOT_MAX_RANK);
    int last = indices->rank - 1;
    if (indices->shape[last] < 1 || indices->shape[last] > x->rank)
        ig_invalid(g, "indices of shape %s do not fit data of shape %s", ig_shape_text(g, indices),
                   ig_shape_text(g, x));
    int width = (int)indices->shape[last], rank = last + x->rank - width;
    int64_t expected[IG_MAX_AXES];
    for (int axis = 0; axis < rank; axis++)
        expected[axis] = axis < last ? indices->shape[axis] : x->shape[axis - last + width];
    ig_expect_shape(g, call->inputs[2], "the update", rank, expected);
    ig_ints points = ig_input_ints(call, 1, "the index tensor");
    return ig_known_points(g, x, points.items, indices->count / width, width, call->inputs[2],
                         scatter_reduction(call));
}

/* Places along an axis are compared as int32, which every device has; so a number that is larger
 * than any extent must first stop growing. */
static const ig_tensor *as_place(ig_graph *g, const ig_tensor *t)
{
    if (t->type != INGOT_INT32)
        t = ig_between(g, ig_cast(g, t, INGOT_INT64), -INT32_MAX, INT32_MAX);
    return ig_cast(g, t, INGOT_INT32);
}

static const ig_tensor *lower_trilu(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *x = call->inputs[0], *k = ig_number(g, INGOT_INT32, 0);
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    if (call->inputs[1])
        k = as_place(g, ig_as_scalar(g, call->inputs[1], "k"));
    const ig_tensor *diagonals = ig_diagonals(g, x->shape[x->rank - 2], x->shape[x->rank - 1]);
    const ig_tensor *is_kept = ig_flag_attribute(call, "upper", true)
                                   ? ig_binary(g, IG_OP_LE, k, diagonals)
                                   : ig_binary(g, IG_OP_LE, diagonals, k);
    return ig_where_number(g, is_kept, x, 0);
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
    const ig_tensor *hot = as_place(g, call->inputs[0]);
    if (call->node->type->version >= 11) {
        const ig_tensor *is_negative = ig_binary_number(g, IG_OP_LT, hot, 0);
        hot = ig_where(g, is_negative, ig_plus(g, hot, (double)depth), hot);
    }
    const ig_tensor *places = ig_align(g, ig_iota(g, INGOT_INT32, depth), axis, rank);
    const ig_tensor *is_hot = ig_binary(g, IG_OP_EQ, ig_insert_axis(g, hot, axis), places);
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

/* Each place of the cache either keeps its row or reads one of the update, so this is a gather. */
static const ig_tensor *lower_tensor_scatter(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *cache = call->inputs[0], *update = call->inputs[1];
    int axis = ig_axis_attribute(call, -2, cache->rank);
    int64_t capacity = cache->shape[axis],
            *expected = IG_COPY(g->arena, int64_t, cache->shape, cache->rank);
    expected[axis] = -1;
    ig_expect_shape(g, update, "the update", cache->rank, expected);
    if (axis == 0 || update->shape[axis] > capacity)
        ig_invalid(g, "an update of shape %s cannot be written along axis %d of shape %s",
                   ig_shape_text(g, update), axis, ig_shape_text(g, cache));
    if (update->count == 0)
        return cache;
    const ig_tensor *rows = ig_positions(g, cache, IG_BIT(axis));
    bool is_circular = ig_choice_attribute(call, "mode", "linear circular", 0);
    if (call->inputs[2]) {
        ig_expect_shape(g, call->inputs[2], "write_indices", IG_SHAPE(cache->shape[0]));
        const ig_tensor *starts =
            is_circular ? ig_binary_number(g, IG_OP_REM, call->inputs[2], (double)capacity)
                        : ig_checked_places(g, call->inputs[2], capacity - update->shape[axis] + 1);
        rows = ig_sub(g, rows, ig_align(g, ig_cast(g, starts, INGOT_INT32), 0, cache->rank));
    }
    if (is_circular)
        rows = ig_floor_remainder(g, rows, ig_number(g, INGOT_INT32, (double)capacity));
    const ig_tensor *nearest = ig_between(g, rows, 0, (double)update->shape[axis] - 1);
    const ig_tensor *written =
        ig_take_along(g, update, ig_broadcast(g, nearest, cache->rank, cache->shape), axis);
    return ig_where(g, ig_binary(g, IG_OP_EQ, rows, nearest), written, cache);
}

/* clang-format off */
const ig_operator ig_onnx_indexing[] = {
    {"Gather", 1, lower_gather, {2, 2}, .attributes = "axis"},
    {"GatherElements", 11, lower_gather_elements, {2, 2}, .attributes = "axis"},
    {"GatherND", 11, lower_gather_nd, {2, 2}, .attributes = "batch_dims"},
    {"OneHot", 9, lower_one_hot, {3, 3}, .attributes = "axis"},
    {"ReverseSequence", 10, lower_reverse_sequence, {2, 2}, .attributes = "batch_axis time_axis"},
    {"Scatter", 9, lower_scatter_elements, {3, 3}, .attributes = "axis"},
    {"ScatterElements", 11, lower_scatter_elements, {3, 3}, .attributes = "axis reduction"},
    {"ScatterND", 11, lower_scatter_nd, {3, 3}, .attributes = "reduction"},
    {"TensorScatter", 24, lower_tensor_scatter, {2, 3}, .attributes = "axis mode"},
    {"Trilu", 14, lower_trilu, {1, 2}, .attributes = "upper"},
    {0}
};
/* clang-format on */
