/* Integer matmuls and convolutions, as float32 ones over parts of K that are short enough to be
 * exact. */
#include "ops/integer_matmul.h"

#include "ops/elementwise.h"
#include "ops/quantize.h"

enum { EXACT_IN_FLOAT32 = 1 << 24 };

/* A bound on |x - zero_point|, for 8-bit integers. */
static int64_t largest_difference(ig_graph *g, const ig_tensor *x, const ig_tensor *zero_point)
{
    int64_t lowest = x->type == INGOT_INT8 ? INT8_MIN : 0, highest = lowest + UINT8_MAX;
    if (!zero_point)
        return ig_max(-lowest, highest);
    if (!ig_value_is_known(zero_point->value))
        return UINT8_MAX;
    int64_t largest = 1;
    int64_t count = zero_point->value->kind == IG_LITERAL ? ig_min(ig_count(zero_point), 1)
                                                          : ig_count(zero_point);
    for (int64_t i = 0; i < count; i++) {
        int64_t zero = ig_value_element(g, zero_point->value, i).integer;
        largest = ig_max(largest, ig_max(zero - lowest, highest - zero));
    }
    return largest;
}

/* How many products can be summed without rounding; 0 for operands wider than a byte. */
static int64_t longest_exact_k(ig_graph *g, const ig_tensor *a, const ig_tensor *a_zero,
                               const ig_tensor *b, const ig_tensor *b_zero)
{
    if (ingot_type_size(a->type) > 1 || ingot_type_size(b->type) > 1)
        return 0;
    return EXACT_IN_FLOAT32 / (largest_difference(g, a, a_zero) * largest_difference(g, b, b_zero));
}

/* A few more parts than necessary are better than padding. */
static int64_t count_parts(int64_t extent, int64_t most_in_each)
{
    int64_t fewest = ig_max(ig_ceil_div(extent, most_in_each), 1);
    for (int64_t parts = fewest; parts <= 2 * fewest; parts++) {
        if (extent % parts == 0)
            return parts;
    }
    return fewest;
}

/* As float32, with `axis` replaced by [parts, part length]. */
static const ig_tensor *in_parts(ig_graph *g, const ig_tensor *t, int axis, int64_t parts)
{
    int64_t part_length = ig_ceil_div(ig_extent(t, axis), parts);
    t = ig_pad_axis(g, ig_cast(g, t, INGOT_FLOAT32), axis, 0,
                    parts * part_length - ig_extent(t, axis), NULL);
    return ig_replace_axes(g, t, axis, axis + 1, IG_SHAPE(parts, part_length));
}

static const ig_tensor *add_parts(ig_graph *g, const ig_tensor *sums, int axis)
{
    return ig_reduce(g, IG_OP_ADD, ig_cast(g, sums, INGOT_INT32), IG_BIT(axis), false);
}

const ig_tensor *ig_integer_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *a_zero,
                                   const ig_tensor *b, const ig_tensor *b_zero)
{
    const ig_tensor *left = ig_without_zero_point(g, a, a_zero);
    const ig_tensor *right = ig_without_zero_point(g, b, b_zero);
    int64_t most = longest_exact_k(g, a, a_zero, b, b_zero);
    if (most == 0 || a->rank < 2 || b->rank < 2 ||
        ig_extent(a, a->rank - 1) != ig_extent(b, b->rank - 2))
        return ig_matmul(g, left, right);
    int64_t parts = count_parts(ig_extent(a, a->rank - 1), most);
    left = ig_move_axis(g, in_parts(g, left, a->rank - 1, parts), a->rank - 1, a->rank - 2);
    const ig_tensor *sums = ig_matmul(g, left, in_parts(g, right, b->rank - 2, parts));
    return add_parts(g, sums, sums->rank - 3);
}

/* The parts of each group's channels become groups of their own. */
const ig_tensor *ig_integer_convolve(ig_graph *g, const ig_tensor *x, const ig_tensor *x_zero,
                                     const ig_convolution *c, const ig_tensor *weight_zero)
{
    ig_convolution split = *c;
    const ig_tensor *w = c->weights, *image = ig_without_zero_point(g, x, x_zero);
    split.weights = ig_without_zero_point(g, w, weight_zero);
    int64_t taps = ig_count_over(w, ig_axis_range(2, w->rank)), channels = ig_extent(w, 1);
    int64_t most = longest_exact_k(g, x, x_zero, w, weight_zero) / taps;
    if (most == 0 || channels * c->groups != ig_extent(x, 1))
        return ig_convolve(g, image, &split);
    int64_t parts = count_parts(channels, most), part_length = ig_ceil_div(channels, parts);
    int64_t filters = ig_split_evenly(g, ig_extent(w, 0), c->groups, "filters");
    split.bias = NULL;
    split.groups *= parts;

    image = in_parts(g, ig_replace_axes(g, image, 1, 2, IG_SHAPE(c->groups, channels)), 2, parts);
    image = ig_replace_axes(g, image, 1, 4, IG_SHAPE(split.groups * part_length));
    w = in_parts(g, ig_replace_axes(g, split.weights, 0, 1, IG_SHAPE(c->groups, filters)), 2,
                 parts);
    split.weights =
        ig_replace_axes(g, ig_move_axis(g, w, 2, 1), 0, 3, IG_SHAPE(split.groups * filters));
    const ig_tensor *y = ig_convolve(g, image, &split);
    y = add_parts(g, ig_replace_axes(g, y, 1, 2, IG_SHAPE(c->groups, parts, filters)), 2);
    y = ig_replace_axes(g, y, 1, 3, IG_SHAPE(c->groups * filters));
    return ig_add_channel_bias(g, y, c->bias);
}

const ig_tensor *ig_scale_sums(ig_graph *g, const ig_tensor *sums, const ig_tensor *a_scale,
                               const ig_tensor *b_scale, const ig_tensor *bias)
{
    const ig_tensor *scale = ig_widen(g, a_scale);
    scale = ig_full_precision(ig_mul(g, scale, ig_widen(g, b_scale)));
    return ig_add_row_bias(g, ig_cast(g, ig_dequantize(g, sums, scale, NULL), a_scale->type), bias);
}
