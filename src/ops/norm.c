/* Layer, RMS, group and batch normalisation, as reductions and maps. */
#include "ops/norm.h"

#include "ops/reduction.h"

ig_normalised ig_normalise(ig_graph *g, const ig_tensor *x, uint64_t axes, double epsilon,
                           bool centres)
{
    ig_normalised n = {0};
    if (centres) {
        n.mean = ig_summarise(g, IG_SUMMARY_MEAN, x, axes, true);
        x = ig_sub(g, x, n.mean);
    }
    n.variance =
        ig_full_precision(ig_summarise(g, IG_SUMMARY_MEAN, ig_inner_squares(g, x), axes, true));
    const ig_tensor *deviation = ig_unary(g, IG_OP_SQRT, ig_plus(g, n.variance, epsilon));
    n.inverse_deviation = ig_number_binary(g, IG_OP_DIV, 1, deviation);
    n.y = ig_mul(g, x, n.inverse_deviation);
    return n;
}

ig_normalised ig_group_normalise(ig_graph *g, const ig_tensor *x, int64_t groups, double epsilon)
{
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    int64_t each = ig_split_evenly(g, ig_extent(x, 1), groups, "channels");
    const ig_tensor *grouped = ig_replace_axes(g, x, 1, 2, IG_SHAPE(groups, each));
    ig_normalised n = ig_normalise(g, grouped, ig_axis_range(2, grouped->rank), epsilon, true);
    n.y = ig_reshape(g, n.y, x->rank, x->sizes);
    return n;
}

const ig_tensor *ig_scale_and_shift(ig_graph *g, const ig_tensor *x, const ig_tensor *scale,
                                    const ig_tensor *shift)
{
    const ig_tensor *y = scale ? ig_mul(g, x, scale) : x;
    y = shift ? ig_add(g, y, shift) : y;
    ig_expect_shape(g, y, "the result, with its scale and bias,", x->rank, x->sizes);
    return y;
}

const ig_tensor *ig_batch_normalise(ig_graph *g, const ig_tensor *x, ig_batch_norm p)
{
    if (x->rank == 1)
        return ig_select(g, ig_batch_normalise(g, ig_insert_axis(g, x, 1), p), 1, 0);
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    ig_expect_rank(g, p.scale, "the scale", 1, x->rank - 1);
    const ig_tensor **parameters[] = {&p.scale, &p.bias, &p.mean, &p.variance};
    const char *names[] = {"the scale", "the bias", "the mean", "the variance"};
    for (size_t i = 0; i < IG_COUNT(parameters); i++) {
        ig_expect_shape(g, *parameters[i], names[i], p.scale->rank, x->sizes + 1);
        *parameters[i] = ig_cast(g, *parameters[i], ig_compute_type(x->type));
    }
    const ig_tensor *scale =
        ig_div(g, p.scale, ig_unary(g, IG_OP_SQRT, ig_plus(g, p.variance, p.epsilon)));
    const ig_tensor *shift = ig_sub(g, p.bias, ig_mul(g, p.mean, scale));
    /* Where the mean is large the two terms nearly cancel, so neither may be rounded to float16. */
    scale = ig_align(g, ig_full_precision(scale), 1, x->rank);
    shift = ig_align(g, ig_full_precision(shift), 1, x->rank);
    return ig_cast(g, ig_scale_and_shift(g, ig_widen(g, x), scale, shift), x->type);
}
