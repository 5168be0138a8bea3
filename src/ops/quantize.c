/* Quantising, dequantising and unpacking integers, as maps. */
#include "ops/quantize.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"

const ig_tensor *ig_broadcast_quantization(ig_graph *g, const ig_tensor *parameter,
                                           const ig_tensor *x, int64_t axis, int64_t block)
{
    const char *what = "a scale or a zero point";
    if (ig_is_single(parameter))
        return ig_as_scalar(g, parameter, what);
    int along = ig_axis(g, axis, x->rank);
    if (block <= 0) {
        ig_expect_shape(g, parameter, what, IG_SHAPE(ig_extent(x, along)));
        return ig_align(g, parameter, along, x->rank);
    }
    ig_size *blocks = IG_COPY(g->arena, ig_size, x->sizes, x->rank);
    blocks[along] = ig_size_ceil_div(x->sizes[along], block);
    ig_expect_shape(g, parameter, what, x->rank, blocks);
    const ig_tensor *repeated =
        ig_repeat_each(g, parameter, along, ig_min(block, ig_extent(x, along)));
    return ig_slice(g, repeated, along, 0, 1, ig_extent(x, along));
}

const ig_tensor *ig_without_zero_point(ig_graph *g, const ig_tensor *x, const ig_tensor *zero_point)
{
    ig_expect_integer(g, x, "a quantised tensor");
    const ig_tensor *wide = ig_cast(g, x, INGOT_INT32);
    if (!zero_point)
        return wide;
    if (zero_point->type != x->type)
        ig_invalid(g, "the zero point is %s, but its tensor is %s",
                   ingot_type_name(zero_point->type), ingot_type_name(x->type));
    return ig_sub(g, wide, ig_broadcast(g, ig_cast(g, zero_point, INGOT_INT32), x->rank, x->sizes));
}

const ig_tensor *ig_dequantize(ig_graph *g, const ig_tensor *x, const ig_tensor *scale,
                               const ig_tensor *zero_point)
{
    ig_expect_float(g, scale, "the scale");
    const ig_tensor *steps = ig_without_zero_point(g, x, zero_point);
    /* Every float type holds the difference of two bytes exactly. */
    const ig_tensor *wide = ingot_type_size(x->type) == 1 ? scale : ig_widen(g, scale);
    steps = ig_cast(g, steps, wide->type);
    return ig_cast(g, ig_mul(g, steps, ig_broadcast(g, wide, x->rank, x->sizes)), scale->type);
}

const ig_tensor *ig_quantize_scaled(ig_graph *g, const ig_tensor *scaled,
                                    const ig_tensor *zero_point)
{
    ig_expect_integer(g, zero_point, "a quantised tensor");
    /* An odd zero point would turn ties the other way if it were added before rounding. */
    const ig_tensor *steps = ig_unary(g, IG_OP_ROUND, ig_full_precision(ig_widen(g, scaled)));
    const ig_tensor *shifted = ig_add(g, steps, ig_cast(g, zero_point, steps->type));
    return ig_saturate(g, shifted, zero_point->type);
}

const ig_tensor *ig_integer_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *a_zero,
                                   const ig_tensor *b, const ig_tensor *b_zero)
{
    a = ig_without_zero_point(g, a, a_zero);
    return ig_matmul(g, a, ig_without_zero_point(g, b, b_zero));
}

const ig_tensor *ig_scale_sums(ig_graph *g, const ig_tensor *sums, const ig_tensor *a_scale,
                               const ig_tensor *b_scale, const ig_tensor *bias)
{
    const ig_tensor *scale = ig_widen(g, a_scale);
    scale = ig_full_precision(ig_mul(g, scale, ig_widen(g, b_scale)));
    return ig_add_row_bias(g, ig_cast(g, ig_dequantize(g, sums, scale, NULL), a_scale->type), bias);
}

ig_covered_range ig_range_with_zero(ig_graph *g, const ig_tensor *x, uint64_t axes, bool keep_axes)
{
    ig_covered_range range;
    range.low = ig_binary_number(g, IG_OP_MIN, ig_reduce(g, IG_OP_MIN, x, axes, keep_axes), 0);
    range.high = ig_binary_number(g, IG_OP_MAX, ig_reduce(g, IG_OP_MAX, x, axes, keep_axes), 0);
    return range;
}

const ig_tensor *ig_unpack_bits(ig_graph *g, const ig_tensor *bytes, int bits, ingot_type type,
                                int rank, const int64_t *shape)
{
    if (bits == 4)
        return ig_unpack_nibbles(g, bytes, rank, shape, type == INGOT_INT8);
    if (bits == 8)
        return ig_cast(g, ig_reshape(g, bytes, rank, shape), type);
    const ig_tensor *shifts = ig_constant(g, INGOT_UINT8, IG_SHAPE(4), (uint8_t[]){0, 2, 4, 6});
    const ig_tensor *t = ig_reshape(g, bytes, IG_SHAPE(ig_count(bytes), 1));
    t = ig_binary_number(g, IG_OP_AND, ig_binary(g, IG_OP_SHR, t, shifts), 3);
    if (type == INGOT_INT8)
        t = ig_plus(g, ig_cast(g, ig_binary_number(g, IG_OP_XOR, t, 2), type), -2);
    t = ig_slice(g, ig_ravel(g, t), 0, 0, 1, ig_shape_count(g, rank, shape));
    return ig_reshape(g, t, rank, shape);
}
