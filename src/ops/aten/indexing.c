/* Operators that read or write some of a tensor's elements.
 *
 * A decoder's position arrives as a computed number. A slice that starts there is lowered as a
 * gather, so that one plan serves every position. */
#include "ops/indexing.h"

#include "ops/aten/table.h"
#include "ops/indexing_advanced.h"
#include "ops/scatter.h"

/* ---- Slices ---- */

static const ig_tensor *take_from(ig_aten *a, int axis, const ig_tensor *start, int64_t step,
                                  ig_size count)
{
    ig_graph *g = a->g;
    start = start ? ig_cast(g, start, INGOT_INT64) : ig_number(g, INGOT_INT64, 0);
    const ig_tensor *stride = ig_number(g, INGOT_INT64, (double)step);
    return ig_take(g, a->in[0], ig_aten_sequence(g, start, stride, count), axis);
}

static int64_t slice_step(const ig_aten *a, int index)
{
    int64_t step = ig_aten_int(a, index, 1);
    if (step < 1)
        ig_invalid(a->g, "the step is %" PRId64 ", but must be positive", step);
    return ig_min(step, IG_MAX_ELEMENTS);
}

const ig_tensor *ig_aten_slice(ig_aten *a)
{
    int axis = ig_aten_axis(a, 1, 0);
    int64_t step = slice_step(a, 4);
    ig_size distance = ig_aten_distance(a->g, a->in[2], a->in[3]);
    if (ig_aten_is_computed(a->in[2]) && a->shape.count == (size_t)a->in[0]->rank)
        return take_from(a, axis, a->in[2], step, ig_fixed_size(a->shape.items[axis]));
    if (!ig_size_less(distance, 0) && !ig_size_less(a->in[0]->sizes[axis], distance))
        return take_from(a, axis, a->in[2], step, ig_size_ceil_div(distance, step));
    ig_size start = ig_aten_size(a, 2, 0);
    return ig_slice_range(a->g, a->in[0], axis, start, ig_aten_size(a, 3, INT64_MAX), step);
}

static const ig_tensor *lower_narrow(ig_aten *a)
{
    int axis = ig_aten_axis(a, 1, 0);
    return take_from(a, axis, a->in[2], 1, ig_aten_size(a, 3, 0));
}

static const ig_tensor *lower_select(ig_aten *a)
{
    int axis = ig_aten_axis(a, 1, 0);
    return ig_take(a->g, a->in[0], ig_as_scalar(a->g, a->in[2], "the index"), axis);
}

static const ig_tensor *put_from(ig_graph *g, const ig_tensor *x, const ig_tensor *start,
                                 const ig_tensor *updates, int axis)
{
    const ig_tensor *wrapped = ig_binary_size(g, IG_OP_ADD, start, x->sizes[axis]);
    start = ig_where(g, ig_binary_number(g, IG_OP_LT, start, 0), wrapped, start);
    return ig_put_from(g, x, start, updates, axis, false);
}

static const ig_tensor *lower_slice_scatter(ig_aten *a)
{
    int axis = ig_aten_axis(a, 2, 0);
    int64_t step = slice_step(a, 5);
    if (ig_aten_is_computed(a->in[3]) && step == 1)
        return put_from(a->g, a->in[0], a->in[3], a->in[1], axis);
    ig_size start = ig_aten_size(a, 3, 0);
    return ig_put_slice(a->g, a->in[0], a->in[1], axis, start, ig_aten_size(a, 4, INT64_MAX), step);
}

static const ig_tensor *lower_select_scatter(ig_aten *a)
{
    int axis = ig_aten_axis(a, 2, 0);
    if (ig_aten_is_computed(a->in[3]))
        return ig_put(a->g, a->in[0], a->in[3], a->in[1], axis, IG_OVERWRITE);
    return ig_put_select(a->g, a->in[0], a->in[1], axis, ig_aten_int(a, 3, 0));
}

/* ---- Index tensors ---- */

static const ig_tensor *with_an_axis(ig_graph *g, const ig_tensor *t)
{
    return t->rank ? t : ig_insert_axis(g, t, 0);
}

static const ig_tensor *lower_index_select(ig_aten *a)
{
    int axis = ig_aten_axis(a, 1, 0);
    ig_expect_rank(a->g, a->in[2], "the index", 0, 1);
    return ig_take(a->g, a->in[0], with_an_axis(a->g, a->in[2]), axis);
}

/* `padding_idx` concerns training alone. */
static const ig_tensor *lower_embedding(ig_aten *a)
{
    return ig_embedding(a->g, a->in[0], a->in[1], -1);
}

static const ig_tensor *lower_gather(ig_aten *a)
{
    int axis = ig_aten_axis(a, 1, 0);
    return ig_take_along(a->g, a->in[0], with_an_axis(a->g, a->in[2]), axis);
}

static const ig_tensor *scatter_into(ig_aten *a, const ig_tensor *x, const ig_tensor *updates,
                                     ig_op op)
{
    int axis = ig_aten_axis(a, 1, 0);
    x = with_an_axis(a->g, x);
    if (ig_is_empty(a->in[2]))
        return x;
    op = op == IG_OP_ADD && x->type == INGOT_BOOL ? IG_OP_MAX : op;
    return ig_put_along(a->g, x, with_an_axis(a->g, a->in[2]), updates, axis, op);
}

static const ig_tensor *lower_scatter(ig_aten *a)
{
    return scatter_into(a, a->in[0], a->in[3], (ig_op)a->variant);
}

static const ig_tensor *lower_scatter_reduce(ig_aten *a)
{
    enum { MEAN = 4 };
    static const ig_op operations[] = {IG_OP_ADD, IG_OP_MUL, IG_OP_MAX, IG_OP_MIN, IG_OP_ADD};
    ig_graph *g = a->g;
    int kind = ig_choice_attribute(a->call, "text", "sum prod amax amin mean", 0);
    bool includes_self = ig_aten_int(a, 5, true);
    const ig_tensor *x = a->in[0];
    if (!includes_self)
        x = scatter_into(a, x, ig_identity(g, operations[kind], x->type), IG_OVERWRITE);
    x = scatter_into(a, x, a->in[3], operations[kind]);
    if (kind != MEAN)
        return x;
    ig_expect_float(g, x, "the input of a mean");
    const ig_tensor *counts = ig_filled(g, x->type, includes_self, x->rank, x->sizes);
    counts = scatter_into(a, counts, ig_number(g, x->type, 1), IG_OP_ADD);
    return ig_div(g, x, ig_binary_number(g, IG_OP_MAX, counts, 1));
}

/* Bytes are a mask. Floats are what is left where the MPS exporter dropped a conversion. */
static void convert_indices(ig_aten *a)
{
    bool has_index = false;
    for (size_t i = 0; i < a->items.count; i++) {
        const ig_tensor **index = &a->items.items[i];
        if (*index && ((*index)->type == INGOT_UINT8 || ig_type_is_float((*index)->type)))
            *index =
                ig_cast(a->g, *index, (*index)->type == INGOT_UINT8 ? INGOT_BOOL : INGOT_INT64);
        has_index |= *index != NULL;
    }
    if (!has_index)
        ig_invalid(a->g, "it has no index tensor");
}

static const ig_tensor *lower_index(ig_aten *a)
{
    convert_indices(a);
    return ig_take_indexed(a->call, a->in[0], a->items.items, a->items.count);
}

static const ig_tensor *lower_index_put(ig_aten *a)
{
    convert_indices(a);
    ig_op sum = a->type == INGOT_BOOL ? IG_OP_MAX : IG_OP_ADD;
    return ig_put_indexed(a->call, a->in[0], a->items.items, a->items.count, a->in[2],
                          ig_aten_int(a, 3, false) ? sum : IG_OVERWRITE);
}

/* ---- Shapes that depend on data ---- */

static const ig_tensor *lower_nonzero(ig_aten *a)
{
    return ig_nonzero(a->call, a->in[0]);
}

static const ig_tensor *lower_masked_select(ig_aten *a)
{
    return ig_masked_select(a->call, a->in[0], a->in[1]);
}

static const ig_tensor *lower_masked_scatter(ig_aten *a)
{
    return ig_masked_scatter(a->g, a->in[0], a->in[1], a->in[2]);
}

/* Each index i, repeated repeats[i] times: the number of runs that have ended by then. */
static const ig_tensor *lower_repeat_interleave(ig_aten *a)
{
    ig_graph *g = a->g;
    ig_expect_rank(g, a->in[0], "the list of repeats", 1, 1);
    const ig_tensor *repeats = ig_cast(g, a->in[0], INGOT_INT64);
    if (!a->in[1])
        a->in[1] = ig_reduce(g, IG_OP_ADD, repeats, 1, false);
    int64_t total = ig_aten_int(a, 1, 0);
    ig_expect_within_limits(g, 1, &total);
    const ig_tensor *ends = ig_scan(g, IG_OP_ADD, repeats, 0), *one = ig_number(g, INGOT_INT32, 1);
    const ig_tensor *marks =
        ig_put(g, ig_filled(g, INGOT_INT32, 0, IG_SHAPE(total + 1)), ends, one, 0, IG_OP_ADD);
    return ig_slice_range(g, ig_scan(g, IG_OP_ADD, marks, 0), 0, 0, total, 1);
}

/* clang-format off */
const ig_aten_row ig_aten_indexing[] = {
    {"slice_copy.Tensor_out", ig_aten_slice, "Txxxx", 0},
    {"narrow_copy.out", lower_narrow, "TXXX", 0},
    {"select_copy.int_out", lower_select, "TXK", 0},
    {"slice_scatter.out", lower_slice_scatter, "TTxxxx", 0},
    {"select_scatter.out", lower_select_scatter, "TTXK", 0},
    {"index_select.out", lower_index_select, "TXK", 0},
    {"embedding.out", lower_embedding, "TK___", 0},
    {"gather.out", lower_gather, "TXK_", 0},
    {"scatter.src_out scatter.value_out", lower_scatter, "TXKT", IG_OVERWRITE},
    {"scatter_add.out", lower_scatter, "TXKT", IG_OP_ADD},
    {"scatter_reduce.two_out", lower_scatter_reduce, "TXKT_x", 0},
    {"index.Tensor_out", lower_index, "TI", 0},
    {"index_put.out index_put_", lower_index_put, "TITx", 0},
    {"nonzero.out", lower_nonzero, "X", 0},
    {"masked_select.out", lower_masked_select, "TX", 0},
    {"masked_scatter.out", lower_masked_scatter, "TXT", 0},
    {"repeat_interleave.Tensor_out", lower_repeat_interleave, "Kx", 0},
    {0}
};
/* clang-format on */
