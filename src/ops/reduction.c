/* Means, norms, arg-extremes and other reductions that are composed of the four primitive ones. */
#include "ops/reduction.h"

#include <math.h>

const ig_tensor *ig_inner_sum(ig_graph *g, const ig_tensor *x, uint64_t axes, bool keep_axes)
{
    return ig_full_precision(ig_reduce(g, IG_OP_ADD, x, axes, keep_axes));
}

const ig_tensor *ig_inner_squares(ig_graph *g, const ig_tensor *x)
{
    return ig_full_precision(ig_mul(g, x, x));
}

const ig_tensor *ig_mean_of_sums(ig_graph *g, const ig_tensor *sums, const ig_tensor *counts)
{
    /* A literal keeps its precision in any float type, so it needs no cast. */
    if (counts->value->kind == IG_LITERAL)
        return ig_binary_number(g, IG_OP_DIV, sums, counts->value->literal.real);
    return ig_cast(g, ig_div(g, ig_widen(g, sums), counts), sums->type);
}

static const ig_tensor *log_sum_exp(ig_graph *g, const ig_tensor *x, uint64_t axes, bool keep_axes)
{
    /* Subtracting an infinite maximum would make NaNs of a row whose answer is that infinity. */
    const ig_tensor *top = ig_reduce(g, IG_OP_MAX, x, axes, true);
    const ig_tensor *is_finite =
        ig_binary_number(g, IG_OP_LT, ig_unary(g, IG_OP_ABS, top), INFINITY);
    const ig_tensor *shift = ig_where_number(g, is_finite, top, 0);
    const ig_tensor *terms = ig_unary(g, IG_OP_EXP, ig_sub(g, x, shift));
    const ig_tensor *rest = ig_unary(g, IG_OP_LOG, ig_inner_sum(g, terms, axes, keep_axes));
    return ig_add(g, rest, ig_reshape(g, shift, rest->rank, rest->sizes));
}

const ig_tensor *ig_summarise(ig_graph *g, ig_summary summary, const ig_tensor *x, uint64_t axes,
                              bool keep_axes)
{
    if (summary >= IG_SUMMARY_L2 && ig_type_is_integer(x->type)) {
        const ig_tensor *real = ig_cast(g, x, INGOT_FLOAT64);
        return ig_cast(g, ig_summarise(g, summary, real, axes, keep_axes), x->type);
    }
    switch (summary) {
    case IG_SUMMARY_PRODUCT:
        return ig_reduce(g, IG_OP_MUL, x, axes, keep_axes);
    case IG_SUMMARY_MIN:
        return ig_reduce(g, IG_OP_MIN, x, axes, keep_axes);
    case IG_SUMMARY_MAX:
        return ig_reduce(g, IG_OP_MAX, x, axes, keep_axes);
    case IG_SUMMARY_MEAN:
        return ig_binary_size(g, IG_OP_DIV, ig_inner_sum(g, x, axes, keep_axes),
                              ig_size_over(x, axes));
    case IG_SUMMARY_L1:
        return ig_reduce(g, IG_OP_ADD, ig_unary(g, IG_OP_ABS, x), axes, keep_axes);
    case IG_SUMMARY_SUM_SQUARE:
        return ig_reduce(g, IG_OP_ADD, ig_mul(g, x, x), axes, keep_axes);
    case IG_SUMMARY_L2:
        return ig_unary(g, IG_OP_SQRT, ig_inner_sum(g, ig_inner_squares(g, x), axes, keep_axes));
    case IG_SUMMARY_LOG_SUM:
        return ig_unary(g, IG_OP_LOG, ig_inner_sum(g, x, axes, keep_axes));
    case IG_SUMMARY_LOG_SUM_EXP:
        return log_sum_exp(g, x, axes, keep_axes);
    default:
        return ig_reduce(g, IG_OP_ADD, x, axes, keep_axes);
    }
}

const ig_tensor *ig_lp_norm(ig_graph *g, const ig_tensor *x, double p, uint64_t axes,
                            bool keep_axes)
{
    if (p == 1 || p == 2)
        return ig_summarise(g, p == 1 ? IG_SUMMARY_L1 : IG_SUMMARY_L2, x, axes, keep_axes);
    const ig_tensor *powers =
        ig_full_precision(ig_binary_number(g, IG_OP_POW, ig_unary(g, IG_OP_ABS, x), p));
    return ig_binary_number(g, IG_OP_POW, ig_inner_sum(g, powers, axes, keep_axes), 1 / p);
}

const ig_tensor *ig_is_extreme(ig_graph *g, ig_op op, const ig_tensor *x, uint64_t axes)
{
    /* The two must be rounded alike, or no element would equal the extreme. */
    const ig_tensor *extreme =
        ig_full_precision(ig_reduce(g, op, ig_full_precision(x), axes, true));
    const ig_tensor *is_equal = ig_binary(g, IG_OP_EQ, x, extreme);
    if (!ig_type_is_float(x->type))
        return is_equal;
    return ig_binary(g, IG_OP_OR, is_equal, ig_unary(g, IG_OP_IS_NAN, x));
}

const ig_tensor *ig_extreme_position(ig_graph *g, ig_op op, const ig_tensor *x, uint64_t axes,
                                     bool takes_last)
{
    int64_t count = ig_size_over(x, axes).bound; /* only an upper bound is needed */
    if (count == 0 && ig_size_over(x, ~axes).bound > 0)
        ig_invalid(g, "the input has shape %s, and an empty axis has no extreme",
                   ig_shape_text(g, x));
    const ig_tensor *is_extreme = ig_is_extreme(g, op, x, axes);
    const ig_tensor *candidates = ig_where_number(g, is_extreme, ig_positions(g, x, axes),
                                                  takes_last ? 0 : (double)count - 1);
    return ig_reduce(g, takes_last ? IG_OP_MAX : IG_OP_MIN, candidates, axes, true);
}

const ig_tensor *ig_log_softmax(ig_graph *g, const ig_tensor *x, uint64_t axes)
{
    const ig_tensor *shifted = ig_sub(g, x, ig_reduce(g, IG_OP_MAX, x, axes, true));
    const ig_tensor *total = ig_inner_sum(g, ig_unary(g, IG_OP_EXP, shifted), axes, true);
    return ig_sub(g, shifted, ig_unary(g, IG_OP_LOG, total));
}

const ig_tensor *ig_cumulative(ig_graph *g, ig_op op, const ig_tensor *x, int axis,
                               bool is_exclusive)
{
    if (is_exclusive && !ig_is_empty(x))
        x = ig_pad_axis(g, x, axis, 1, -1, ig_identity(g, op, x->type));
    return ig_scan(g, op, x, axis);
}
