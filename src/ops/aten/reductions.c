/* Reductions, scans, sorts and norms. */
#include "ops/aten/table.h"
#include "ops/norm.h"
#include "ops/reduction.h"
#include "ops/sorting.h"

/* The second argument is an axis or a list of them. None and the empty list mean all. */
static uint64_t reduced_axes(const ig_aten *a)
{
    int rank = a->in[0]->rank;
    uint64_t named = ig_axes(a->g, ig_aten_ints(a, 1), (int)ig_max(rank, 1), NULL);
    return (named ? named : UINT64_MAX) & ig_axis_range(0, rank);
}

static const ig_tensor *lower_summary(ig_aten *a)
{
    uint64_t axes = reduced_axes(a);
    return ig_summarise(a->g, (ig_summary)a->variant, a->in[0], axes, ig_aten_int(a, 2, false));
}

static const ig_tensor *lower_total(ig_aten *a)
{
    a->in[1] = NULL;
    return lower_summary(a);
}

/* Here the empty list means no axis. */
static const ig_tensor *lower_any(ig_aten *a)
{
    a->in[0] = ig_cast(a->g, a->in[0], INGOT_BOOL);
    return a->in[1] && ig_is_empty(a->in[1]) ? a->in[0] : lower_summary(a);
}

static const ig_tensor *lower_arg_extreme(ig_aten *a)
{
    const ig_tensor *x = a->in[0];
    uint64_t axes = reduced_axes(a);
    const ig_tensor *positions = ig_extreme_position(a->g, (ig_op)a->variant, x, axes, false);
    if (ig_aten_int(a, 2, false))
        return positions;
    ig_size shape[INGOT_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (!(axes & IG_BIT(axis)))
            shape[rank++] = x->sizes[axis];
    }
    return ig_reshape(a->g, positions, rank, shape);
}

static const ig_tensor *lower_extreme(ig_aten *a)
{
    if (ig_wants_output(a->call, 1))
        a->out[1] = lower_arg_extreme(a);
    uint64_t axes = reduced_axes(a);
    return ig_reduce(a->g, (ig_op)a->variant, a->in[0], axes, ig_aten_int(a, 2, false));
}

/* The flag `unbiased` of one overload is the same number as the `correction` of the others. */
static const ig_tensor *lower_variance(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0];
    uint64_t axes = reduced_axes(a);
    ig_size count = ig_size_over(x, axes);
    ig_size terms[] = {ig_size_apply(IG_OP_CAST, INGOT_INT64, INGOT_FLOAT64, &count),
                       {.scalar.real = ig_aten_real(a, 2, 1)}};
    ig_size freedom = ig_size_apply(IG_OP_SUB, INGOT_FLOAT64, INGOT_FLOAT64, terms);
    freedom = ig_size_apply(IG_OP_MAX, INGOT_FLOAT64, INGOT_FLOAT64,
                            (ig_size[]){freedom, ig_fixed_size(0)});
    bool keeps_axes = ig_aten_int(a, 3, false);
    const ig_tensor *mean = ig_summarise(g, IG_SUMMARY_MEAN, x, axes, true);
    const ig_tensor *centred = ig_sub(g, x, mean);
    const ig_tensor *squares = ig_inner_sum(g, ig_inner_squares(g, centred), axes, keeps_axes);
    a->out[1] = ig_reshape(g, mean, squares->rank, squares->sizes);
    const ig_tensor *divisor =
        ig_wrap(g, ig_value_sizes(g, INGOT_FLOAT64, 1, &freedom, 1), 0, NULL, NULL);
    ingot_type wide = ig_compute_type(squares->type);
    return ig_div(g, ig_cast(g, squares, wide), ig_cast(g, divisor, wide));
}

static const ig_tensor *lower_softmax(ig_aten *a)
{
    uint64_t axes = IG_BIT(ig_aten_axis(a, 1, 0));
    return (a->variant ? ig_log_softmax : ig_softmax)(a->g, a->in[0], axes);
}

static const ig_tensor *lower_cumulative(ig_aten *a)
{
    int axis = ig_aten_axis(a, 1, 0);
    return ig_cumulative(a->g, (ig_op)a->variant, a->in[0], axis, false);
}

/* An index is that of the latest element which equals the result, or is NaN. */
static const ig_tensor *lower_cumulative_extreme(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *y = lower_cumulative(a), *x = a->in[0];
    if (ig_wants_output(a->call, 1)) {
        int axis = ig_aten_axis(a, 1, 0);
        const ig_tensor *is_taken = ig_binary(g, IG_OP_EQ, x, y);
        if (ig_type_is_float(x->type))
            is_taken = ig_binary(g, IG_OP_OR, is_taken, ig_unary(g, IG_OP_IS_NAN, x));
        const ig_tensor *taken = ig_where_number(g, is_taken, ig_positions(g, x, IG_BIT(axis)), 0);
        a->out[1] = ig_cumulative(g, IG_OP_MAX, taken, axis, false);
    }
    return y;
}

/* Counts the boundaries that an element is not below, so NaN lands after them all. */
static const ig_tensor *lower_bucketize(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0], *edges = a->in[1];
    ig_expect_rank(g, edges, "the list of boundaries", 1, 1);
    ingot_type type = ig_aten_common_type(edges, x, a->variant);
    x = ig_insert_axis(g, ig_cast(g, x, type), x->rank);
    const ig_tensor *is_below =
        ig_binary(g, ig_aten_int(a, 3, false) ? IG_OP_LT : IG_OP_LE, x, ig_cast(g, edges, type));
    const ig_tensor *passed = ig_cast(g, ig_unary(g, IG_OP_NOT, is_below), INGOT_INT32);
    return ig_reduce(g, IG_OP_ADD, passed, IG_BIT(x->rank - 1), false);
}

static const ig_tensor *with_indices(ig_aten *a, ig_sorted sorted)
{
    a->out[1] = sorted.indices;
    return sorted.values;
}

static const ig_tensor *lower_top_k(ig_aten *a)
{
    int axis = ig_aten_axis(a, 2, -1);
    int64_t k = ig_aten_int(a, 1, 0);
    return with_indices(a, ig_top_k(a->g, a->in[0], axis, k, ig_aten_int(a, 3, true)));
}

/* The variant is the index of the axis among the arguments. */
static const ig_tensor *lower_sort(ig_aten *a)
{
    int axis = ig_aten_axis(a, a->variant, -1);
    bool is_descending = ig_aten_int(a, a->variant + 1, false);
    return with_indices(a, ig_top_k(a->g, a->in[0], axis, a->in[0]->sizes[axis], is_descending));
}

/* ---- Norms ---- */

static const ig_tensor *lower_layer_norm(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0];
    int count = (int)ig_aten_sizes(a, 1).count;
    ig_expect_rank(g, x, "the input", count, INGOT_MAX_RANK);
    ig_normalised n =
        ig_normalise(g, x, ig_axis_range(x->rank - count, x->rank), ig_aten_real(a, 4, 0), true);
    a->out[1] = n.mean;
    a->out[2] = n.inverse_deviation;
    return ig_scale_and_shift(g, n.y, a->in[2], a->in[3]);
}

/* The second and third arguments are a scale and a bias for each channel, or None. */
static const ig_tensor *scale_channels(ig_aten *a, const ig_tensor *y)
{
    for (int i = 1; i <= 2; i++) {
        if (!a->in[i])
            continue;
        ig_expect_shape(a->g, a->in[i], i == 1 ? "the scale" : "the bias",
                        IG_SHAPE(ig_extent(y, 1)));
        a->in[i] = ig_align(a->g, a->in[i], 1, y->rank);
    }
    return ig_scale_and_shift(a->g, y, a->in[1], a->in[2]);
}

/* Gives the statistics in this shape. */
static const ig_tensor *with_statistics(ig_aten *a, ig_normalised n, int rank, const ig_size *shape)
{
    a->out[1] = ig_reshape(a->g, n.mean, rank, shape);
    a->out[2] = ig_reshape(a->g, n.inverse_deviation, rank, shape);
    return scale_channels(a, n.y);
}

static const ig_tensor *lower_group_norm(ig_aten *a)
{
    int64_t groups = ig_aten_int(a, 6, 1);
    ig_normalised n = ig_group_normalise(a->g, a->in[0], groups, ig_aten_real(a, 7, 0));
    return with_statistics(a, n, 2, n.mean->sizes);
}

/* With the batch's own statistics, which is how an instance norm is exported. */
static const ig_tensor *lower_batch_statistics_norm(ig_aten *a)
{
    const ig_tensor *x = a->in[0];
    ig_expect_rank(a->g, x, "the input", 2, INGOT_MAX_RANK);
    uint64_t axes = ig_axis_range(0, x->rank) & ~IG_BIT(1);
    return with_statistics(a, ig_normalise(a->g, x, axes, ig_aten_real(a, 5, 0), true), 1,
                           x->sizes + 1);
}

/* The variant is 1 for the overload that has a flag for training before the momentum. */
static const ig_tensor *lower_batch_norm(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *const *in = a->in;
    if (a->variant && ig_aten_int(a, 5, false))
        ig_unsupported(g, "training is not supported; export the model in eval mode");
    ig_batch_norm p = {.scale = in[1],
                       .bias = in[2],
                       .mean = in[3],
                       .variance = in[4],
                       .epsilon = ig_aten_real(a, 6 + a->variant, 0)};
    p.scale = p.scale ? p.scale : ig_filled(g, a->type, 1, p.mean->rank, ig_shape(p.mean));
    p.bias = p.bias ? p.bias : ig_filled(g, a->type, 0, p.mean->rank, ig_shape(p.mean));
    a->out[1] = a->out[2] = ig_filled(g, a->type, 0, IG_SHAPE(0));
    return ig_batch_normalise(g, in[0], p);
}

/* clang-format off */
const ig_aten_row ig_aten_reductions[] = {
    {"sum.IntList_out", lower_summary, "Txx_", IG_SUMMARY_SUM},
    {"mean.out", lower_summary, "Txx_", IG_SUMMARY_MEAN},
    {"prod.int_out", lower_summary, "Txx_", IG_SUMMARY_PRODUCT},
    {"amax.out max.unary_out", lower_summary, "Txx", IG_SUMMARY_MAX},
    {"amin.out min.unary_out", lower_summary, "Txx", IG_SUMMARY_MIN},
    {"mean.dtype_out", lower_total, "T_", IG_SUMMARY_MEAN},
    {"prod.out", lower_total, "T_", IG_SUMMARY_PRODUCT},
    {"any.out any.dims_out any.all_out", lower_any, "Xxx", IG_SUMMARY_MAX},
    {"argmax.out", lower_arg_extreme, "Xxx", IG_OP_MAX},
    {"argmin.out", lower_arg_extreme, "Xxx", IG_OP_MIN},
    {"max.dim_max", lower_extreme, "TXx", IG_OP_MAX},
    {"min.dim_min", lower_extreme, "TXx", IG_OP_MIN},
    {"var.out var.correction_out var_mean.correction_out", lower_variance, "Txxx", 0},
    {"_softmax.out", lower_softmax, "TX_", false},
    {"_log_softmax.out", lower_softmax, "TX_", true},
    {"cumsum.out", lower_cumulative, "TX_", IG_OP_ADD},
    {"cumprod.out", lower_cumulative, "TX_", IG_OP_MUL},
    {"cummin.out", lower_cumulative_extreme, "TX", IG_OP_MIN},
    {"cummax.out", lower_cumulative_extreme, "TX", IG_OP_MAX},
    {"bucketize.Tensor_out", lower_bucketize, "XX_x", false},
    {"bucketize.Scalar_out", lower_bucketize, "XX_x", true},
    {"topk.values", lower_top_k, "TXxx_", 0},
    {"sort.values", lower_sort, "Txx", 1},
    {"sort.values_stable", lower_sort, "T_xx", 2},
    {"native_layer_norm.out", lower_layer_norm, "TXttX", 0},
    {"native_group_norm.out", lower_group_norm, "Ttt___XX", 0},
    {"_native_batch_norm_legit_no_training.out", lower_batch_norm, "TxxXX_X", 0},
    {"_native_batch_norm_legit.out", lower_batch_norm, "TxxXXX_X", 1},
    {"_native_batch_norm_legit.no_stats_out", lower_batch_statistics_norm, "Ttt__X", 0},
    {0}
};
/* clang-format on */
