/* Operators that rearrange, cut, join or pad tensors. */
#include "ops/aten/table.h"
#include "ops/indexing.h"

static const ig_tensor *lower_view(ig_aten *a)
{
    ig_size_list sizes = ig_aten_sizes(a, 1);
    ig_size *shape = IG_COPY(a->g->arena, ig_size, sizes.items, sizes.count);
    int rank = (int)sizes.count;
    for (int axis = 0; axis < rank; axis++) {
        if (!ig_size_equal(shape[axis], -1))
            continue;
        shape[axis] = ig_fixed_size(1);
        if (ig_size_less(0, ig_size_product(rank, shape)))
            shape[axis] = ig_remaining_size(a->in[0], rank, shape);
        else
            shape[axis] = ig_size_over(a->in[0], UINT64_MAX);
    }
    return ig_reshape(a->g, a->in[0], rank, shape);
}

/* The input with leading axes of 1, so that it has one for each of the sizes. */
static const ig_tensor *aligned_with(const ig_aten *a, ig_size_list sizes)
{
    const ig_tensor *x = a->in[0];
    if (ig_is_single(x) && sizes.count == 0)
        return ig_as_scalar(a->g, x, "the input");
    ig_expect_rank(a->g, x, "the input", 0, (int)sizes.count);
    return ig_align(a->g, x, (int)sizes.count - x->rank, (int)sizes.count);
}

static const ig_tensor *lower_expand(ig_aten *a)
{
    ig_size_list sizes = ig_aten_sizes(a, 1);
    const ig_tensor *x = aligned_with(a, sizes);
    ig_size shape[INGOT_MAX_RANK];
    for (int axis = 0; axis < x->rank; axis++)
        shape[axis] = ig_size_equal(sizes.items[axis], -1) ? x->sizes[axis] : sizes.items[axis];
    return ig_broadcast(a->g, x, x->rank, shape);
}

static const ig_tensor *lower_repeat(ig_aten *a)
{
    ig_size_list repeats = ig_aten_sizes(a, 1);
    return ig_repeat_whole(a->g, aligned_with(a, repeats), repeats.items);
}

static const ig_tensor *lower_permute(ig_aten *a)
{
    ig_ints axes = ig_aten_ints(a, 1);
    int permutation[INGOT_MAX_RANK];
    ig_expect_count(a->g, "the permutation", axes.count, (size_t)a->in[0]->rank);
    ig_axes(a->g, axes, a->in[0]->rank, permutation);
    return ig_transpose(a->g, a->in[0], permutation);
}

static const ig_tensor *lower_transpose(ig_aten *a)
{
    int first = ig_aten_axis(a, 1, 0), second = ig_aten_axis(a, 2, -1), permutation[INGOT_MAX_RANK];
    for (int axis = 0; axis < a->in[0]->rank; axis++)
        permutation[axis] = axis == first ? second : axis == second ? first : axis;
    return ig_transpose(a->g, a->in[0], permutation);
}

static uint64_t named_axes(const ig_aten *a, int index)
{
    return ig_axes(a->g, ig_aten_ints(a, index), (int)ig_max(a->in[0]->rank, 1), NULL);
}

/* An axis that is longer than 1 stays. */
static const ig_tensor *lower_squeeze(ig_aten *a)
{
    const ig_tensor *x = a->in[0];
    uint64_t named = a->in[1] ? named_axes(a, 1) : UINT64_MAX;
    ig_size shape[INGOT_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (!ig_is_unit_axis(x, axis) || !(named & IG_BIT(axis)))
            shape[rank++] = x->sizes[axis];
    }
    return ig_reshape(a->g, x, rank, shape);
}

static const ig_tensor *lower_unsqueeze(ig_aten *a)
{
    return ig_insert_axis(a->g, a->in[0], ig_axis(a->g, ig_aten_int(a, 1, 0), a->in[0]->rank + 1));
}

static const ig_tensor *lower_flip(ig_aten *a)
{
    const ig_tensor *x = a->in[0];
    uint64_t named = named_axes(a, 1);
    for (int axis = 0; axis < x->rank; axis++)
        x = named & IG_BIT(axis) ? ig_flip(a->g, x, axis) : x;
    return x;
}

/* With no axes it rolls the flattened tensor. */
static const ig_tensor *lower_roll(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0];
    ig_ints shifts = ig_aten_ints(a, 1), axes = ig_aten_ints(a, 2);
    ig_expect_count(g, "the list of shifts", shifts.count, axes.count ? axes.count : 1);
    const ig_tensor *y = axes.count && x->rank ? x : ig_ravel(g, x);
    for (size_t i = 0; i < shifts.count && !ig_is_empty(x); i++) {
        int axis = axes.count ? ig_axis(g, axes.items[i], y->rank) : 0;
        int64_t extent = ig_extent(y, axis), back = extent - ig_floor_mod(shifts.items[i], extent);
        ig_mapping m = {.g = g};
        ig_mapping_keep(&m, y, 0, y->rank);
        m.from[axis].index = ig_index_mod(
            g->indices, ig_index_affine(g->indices, m.from[axis].index, 1, back), extent);
        y = ig_mapping_apply(&m, y);
    }
    return ig_reshape(g, y, x->rank, x->sizes);
}

/* ---- Joining and cutting ---- */

static void expect_items(const ig_aten *a)
{
    if (a->items.count == 0)
        ig_invalid(a->g, "its list of tensors is empty");
}

/* A tensor of shape [0] may stand among those of any shape. */
static const ig_tensor *lower_cat(ig_aten *a)
{
    expect_items(a);
    ig_tensor_list parts = {0};
    for (size_t i = 0; i < a->items.count; i++) {
        if (a->items.items[i]->rank != 1 || !ig_is_empty(a->items.items[i]))
            IG_PUSH(a->g->arena, parts, a->items.items[i]);
    }
    if (parts.count == 0)
        return a->items.items[0];
    return ig_concat(a->g, parts.items, parts.count,
                     ig_axis(a->g, ig_aten_int(a, 1, 0), parts.items[0]->rank));
}

static const ig_tensor *lower_stack(ig_aten *a)
{
    expect_items(a);
    int axis = ig_axis(a->g, ig_aten_int(a, 1, 0), a->items.items[0]->rank + 1);
    return ig_stack(a->g, a->items.items, a->items.count, axis);
}

/* The second argument is the size of every piece, or a list with the size of each. */
static const ig_tensor *lower_split(ig_aten *a)
{
    int axis = ig_aten_axis(a, 2, 0);
    int64_t count = (int64_t)a->call->node->outputs.count;
    ig_size extent = a->in[0]->sizes[axis];
    ig_size_list sizes = ig_input_sizes(a->call, 1, "the sizes");
    if (a->in[1]->rank == 0) {
        ig_size each = ig_size_less(sizes.items[0], 0) ? ig_fixed_size(0) : sizes.items[0];
        sizes = ig_piece_sizes(a->g, extent, ig_size_less(extent, each) ? extent : each, count);
    }
    ig_expect_count(a->g, "the list of sizes", sizes.count, (size_t)count);
    ig_split(a->g, a->in[0], axis, sizes, a->out);
    return a->out[0];
}

static const ig_tensor *lower_unbind(ig_aten *a)
{
    int axis = ig_aten_axis(a, 1, 0);
    size_t count = a->call->node->outputs.count;
    ig_expect_count(a->g, "the list of results", count, (size_t)ig_extent(a->in[0], axis));
    for (size_t i = 0; i < count; i++)
        a->out[i] = ig_select(a->g, a->in[0], axis, (int64_t)i);
    return a->out[0];
}

/* ---- Padding: the amounts come in pairs, from the last axis back ---- */

static ig_size_list pad_amounts(const ig_aten *a)
{
    ig_size_list amounts = ig_input_sizes(a->call, 1, "a list of integers");
    if (amounts.count % 2 != 0 || amounts.count / 2 > (size_t)a->in[0]->rank)
        ig_invalid(a->g, "the padding %s does not fit shape %s", ig_size_list_text(a->g, amounts),
                   ig_shape_text(a->g, a->in[0]));
    return amounts;
}

static const ig_tensor *lower_constant_pad(ig_aten *a)
{
    ig_size_list amounts = pad_amounts(a);
    ig_size sides[2][INGOT_MAX_RANK] = {0};
    for (size_t i = 0; i < amounts.count; i++)
        sides[i % 2][(size_t)a->in[0]->rank - 1 - i / 2] = amounts.items[i];
    return ig_pad(a->g, a->in[0], sides[0], sides[1], a->in[2]);
}

static const ig_tensor *lower_border_pad(ig_aten *a)
{
    ig_size_list amounts = pad_amounts(a);
    const ig_tensor *x = a->in[0];
    for (size_t i = 0; i < amounts.count; i += 2) {
        int axis = x->rank - 1 - (int)i / 2;
        int64_t before = ig_size_pin(amounts.items[i]), after = ig_size_pin(amounts.items[i + 1]);
        /* PyTorch mirrors the whole tensor, and crops afterwards. */
        x = ig_extend(a->g, x, axis, ig_max(before, 0), ig_max(after, 0), (ig_border)a->variant);
        x = ig_pad_axis(a->g, x, axis, ig_min(before, 0), ig_min(after, 0), NULL);
    }
    return x;
}

/* ---- General views ---- */

static const ig_tensor *lower_triangle(ig_aten *a)
{
    ig_size diagonal = ig_size_max(ig_size_min(ig_aten_size(a, 1, 0), INT32_MAX), INT32_MIN);
    return ig_triangle(a->g, a->in[0], ig_size_number(a->g, INGOT_INT32, diagonal), a->variant);
}

static const ig_tensor *lower_diagonal(ig_aten *a)
{
    ig_graph *g = a->g;
    int rows = ig_aten_axis(a, 2, 0), columns = ig_aten_axis(a, 3, 1);
    if (rows == columns)
        ig_invalid(g, "a diagonal needs two axes, not axis %d twice", rows);
    const ig_tensor *x = a->in[0];
    int64_t offset = ig_clamp(ig_aten_int(a, 1, 0), -ig_extent(x, rows), ig_extent(x, columns));
    int64_t row = ig_max(-offset, 0), column = ig_max(offset, 0);
    ig_mapping m = {.g = g};
    for (int axis = 0; axis < x->rank; axis++) {
        if (axis != rows && axis != columns)
            ig_mapping_keep(&m, x, axis, axis + 1);
    }
    const ig_index *position =
        ig_mapping_axis(&m, ig_min(ig_extent(x, rows) - row, ig_extent(x, columns) - column));
    m.from[rows].index = ig_index_affine(g->indices, position, 1, row);
    m.from[columns].index = ig_index_affine(g->indices, position, 1, column);
    return ig_mapping_apply(&m, x);
}

static const ig_tensor *lower_unfold(ig_aten *a)
{
    ig_graph *g = a->g;
    int axis = ig_aten_axis(a, 1, 0);
    const ig_tensor *x = a->in[0];
    int64_t extent = ig_extent(x, axis), size = ig_aten_int(a, 2, 0), step = ig_aten_int(a, 3, 1);
    if (size < 0 || size > extent || step < 1)
        ig_invalid(g,
                   "windows of %" PRId64 " in steps of %" PRId64 " do not fit an axis of %" PRId64,
                   size, step, extent);
    ig_mapping m = {.g = g};
    ig_mapping_keep(&m, x, 0, axis);
    const ig_index *position = ig_mapping_axis(&m, (extent - size) / step + 1);
    ig_mapping_keep(&m, x, axis + 1, x->rank);
    m.from[axis].index =
        ig_index_mad(g->indices, position, ig_min(step, extent), ig_mapping_axis(&m, size));
    return ig_mapping_apply(&m, x);
}

static const ig_tensor *lower_as_strided(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0];
    ig_ints order = ig_ints_attribute(a->call, "order");
    if (order.count == (size_t)x->rank) {
        int permutation[INGOT_MAX_RANK];
        ig_axes(g, order, x->rank, permutation);
        x = ig_transpose(g, x, permutation);
    }
    ig_ints sizes = ig_aten_extents(a, 1), strides = ig_aten_ints(a, 2);
    ig_expect_count(g, "the list of strides", strides.count, sizes.count);
    if (ig_shape_count(g, (int)sizes.count, sizes.items) == 0)
        return ig_filled(g, x->type, 0, (int)sizes.count, sizes.items);
    ig_mapping m = {.g = g};
    const ig_index *position =
        ig_index_const(g->indices, ig_clamp(ig_aten_int(a, 3, 0), -1, ig_count(x)));
    for (size_t axis = 0; axis < sizes.count; axis++)
        position = ig_index_mad(g->indices, ig_mapping_axis(&m, sizes.items[axis]),
                                ig_clamp(strides.items[axis], -ig_count(x), ig_count(x)), position);
    if (!ig_guard_always((ig_guard){position, ig_count(x)}))
        ig_invalid(g, "sizes %s with strides %s reach outside a tensor of shape %s",
                   ig_ints_text(g, sizes), ig_ints_text(g, strides), ig_shape_text(g, a->in[0]));
    m.from[0].index = position;
    return ig_mapping_apply(&m, ig_ravel(g, x));
}

/* clang-format off */
#define PADS(name) name "_pad1d.out " name "_pad2d.out " name "_pad3d.out"

const ig_aten_row ig_aten_shapes[] = {
    {"view_copy.out executorch_prim::et_view.default", lower_view, "TX", 0},
    {"permute_copy.out", lower_permute, "TX", 0},
    {"expand_copy.out", lower_expand, "TX_", 0},
    {"repeat.out", lower_repeat, "TX", 0},
    {"transpose_copy.int_out t_copy.out", lower_transpose, "Txx", 0},
    {"squeeze_copy.out squeeze_copy.dim_out squeeze_copy.dims_out", lower_squeeze, "Tx", 0},
    {"unsqueeze_copy.out", lower_unsqueeze, "TX", 0},
    {"flip.out", lower_flip, "TX", 0},
    {"roll.out", lower_roll, "TXx", 0},
    {"cat.out", lower_cat, "Lx", 0},
    {"stack.out", lower_stack, "Lx", 0},
    {"split_copy.Tensor_out split_with_sizes_copy.out", lower_split, "TXx", 0},
    {"unbind_copy.int_out", lower_unbind, "Tx", 0},
    {"constant_pad_nd.out", lower_constant_pad, "TXt", 0},
    {PADS("reflection"), lower_border_pad, "TX", IG_BORDER_REFLECT},
    {PADS("replication"), lower_border_pad, "TX", IG_BORDER_EDGE},
    {"tril.out", lower_triangle, "Tx", false},
    {"triu.out", lower_triangle, "Tx", true},
    {"diagonal_copy.out", lower_diagonal, "Txxx", 0},
    {"unfold_copy.out", lower_unfold, "TXXX", 0},
    {"as_strided_copy.out", lower_as_strided, "TXXx", 0},
    {0}
};
/* clang-format on */
