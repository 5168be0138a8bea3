/* The quantized_decomposed operators, with the arithmetic of PyTorch's own definitions. */
#include <float.h>

#include "ops/aten/table.h"
#include "ops/indexing.h"
#include "ops/quantize.h"

enum { PER_TENSOR, PER_CHANNEL, PER_TOKEN };

/* Arithmetic in float64, as PyTorch's scales have, would leave a GPU. */
static const ig_tensor *as_float(ig_graph *g, const ig_tensor *t)
{
    return ig_aten_cast(g, t, INGOT_FLOAT32);
}

/* A scale or a zero point, made to broadcast to the first argument. */
static const ig_tensor *spread(const ig_aten *a, const ig_tensor *parameter)
{
    const ig_tensor *x = a->in[0];
    if (a->variant == PER_CHANNEL)
        return ig_broadcast_quantization(a->g, parameter, x, ig_aten_int(a, 3, 0), 0);
    if (a->variant == PER_TENSOR)
        return ig_as_scalar(a->g, parameter, "a scale or a zero point");
    ig_expect_rank(a->g, x, "the input", 1, INGOT_MAX_RANK);
    return ig_insert_axis(a->g, ig_reshape(a->g, parameter, x->rank - 1, x->sizes), x->rank - 1);
}

/* The arguments from `first` on are the scale, the zero point, any axis, and the two limits. */
static const ig_tensor *quantize(const ig_aten *a, const ig_tensor *x, int first)
{
    ig_graph *g = a->g;
    const ig_tensor *scale = a->in[first];
    scale = scale->value->is_constant ? ig_cast(g, scale, INGOT_FLOAT64) : as_float(g, scale);
    const ig_tensor *inverse = spread(a, as_float(g, ig_number_binary(g, IG_OP_DIV, 1, scale)));
    const ig_tensor *zero = spread(a, as_float(g, a->in[first + 1]));
    const ig_tensor *y = ig_full_precision(ig_mul(g, x, inverse));
    y = a->variant == PER_TOKEN ? ig_unary(g, IG_OP_ROUND, ig_add(g, y, zero))
                                : ig_add(g, ig_unary(g, IG_OP_ROUND, y), zero);
    int limits = first + 2 + (a->variant == PER_CHANNEL);
    double least = ig_aten_real(a, limits, 0);
    return ig_between(g, y, least, ig_aten_real(a, limits + 1, 0));
}

static const ig_tensor *lower_quantize(ig_aten *a)
{
    return quantize(a, as_float(a->g, a->in[0]), 1);
}

static const ig_tensor *dequantize(const ig_aten *a, int first)
{
    ig_graph *g = a->g;
    const ig_tensor *steps = as_float(g, a->in[first]);
    if (a->in[first + 2])
        steps = ig_sub(g, steps, spread(a, as_float(g, a->in[first + 2])));
    return ig_mul(g, steps, spread(a, as_float(g, a->in[first + 1])));
}

static const ig_tensor *lower_dequantize(ig_aten *a)
{
    return dequantize(a, 0);
}

static const ig_tensor *lower_add(ig_aten *a)
{
    const ig_tensor *left = dequantize(a, 0);
    return quantize(a, ig_add(a->g, left, dequantize(a, 5)), 10);
}

/* The scale that spreads the range over `steps`, unless that is below the fourth argument. */
static const ig_tensor *choose_scale(const ig_aten *a, ig_covered_range range, double steps)
{
    ig_graph *g = a->g;
    const ig_tensor *scale =
        ig_binary_number(g, IG_OP_DIV, ig_sub(g, range.high, range.low), steps);
    return ig_full_precision(
        ig_binary_number(g, IG_OP_MAX, scale, ig_aten_real(a, 3, FLT_EPSILON)));
}

static const ig_tensor *lower_choose_per_tensor(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = as_float(g, a->in[0]);
    double least = ig_aten_real(a, 1, 0), most = ig_aten_real(a, 2, 0);
    ig_covered_range range = ig_range_with_zero(g, x, ig_axis_range(0, x->rank), false);
    const ig_tensor *scale = choose_scale(a, range, most - least);
    const ig_tensor *low = ig_unary(g, IG_OP_ROUND, ig_div(g, range.low, scale));
    const ig_tensor *zero = ig_between(g, ig_number_binary(g, IG_OP_SUB, least, low), least, most);
    a->out[1] = ig_insert_axis(g, zero, 0);
    return ig_insert_axis(g, scale, 0);
}

/* For int8. The zero point comes from whichever end of the range PyTorch takes it from. Only the
 * reader of programs gives a least scale, for the rounding that other kernels do. */
static const ig_tensor *lower_choose_per_token(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *x = as_float(g, a->in[0]);
    ig_expect_rank(g, x, "the input", 1, INGOT_MAX_RANK);
    ig_covered_range range = ig_range_with_zero(g, x, IG_BIT(x->rank - 1), true);
    const ig_tensor *scale = choose_scale(a, range, INT8_MAX - INT8_MIN);
    const ig_tensor *low = ig_div(g, range.low, scale);
    const ig_tensor *from_low = ig_number_binary(g, IG_OP_SUB, INT8_MIN, low);
    const ig_tensor *high = ig_div(g, range.high, scale);
    const ig_tensor *from_high = ig_number_binary(g, IG_OP_SUB, INT8_MAX, high);
    const ig_tensor *prefers_low =
        ig_number_binary(g, IG_OP_LT, -INT8_MIN - INT8_MAX, ig_add(g, low, high));
    const ig_tensor *zero = ig_where(g, prefers_low, from_low, from_high);
    a->out[1] = ig_unary(g, IG_OP_ROUND, ig_between(g, zero, INT8_MIN, INT8_MAX));
    return scale;
}

/* ---- Weights that are quantised row by row ---- */

static const ig_tensor *spread_over_row(ig_graph *g, const ig_tensor *parameter, const ig_tensor *x)
{
    int last = x->rank - 1;
    parameter = parameter->rank == last ? ig_insert_axis(g, parameter, last) : parameter;
    ig_expect_rank(g, parameter, "a scale or a zero point", x->rank, x->rank);
    int64_t group = ig_split_evenly(g, ig_extent(x, last), ig_extent(parameter, last), "columns");
    return ig_broadcast_quantization(g, as_float(g, parameter), x, last, group);
}

const ig_tensor *ig_aten_dequantize_rows(ig_graph *g, const ig_tensor *x, const ig_tensor *scales,
                                         const ig_tensor *zero_points, ingot_type type)
{
    ig_expect_rank(g, x, "a quantised tensor", 1, INGOT_MAX_RANK);
    const ig_tensor *steps = as_float(g, x);
    if (zero_points)
        steps = ig_sub(g, steps, spread_over_row(g, zero_points, x));
    return ig_cast(g, ig_mul(g, steps, spread_over_row(g, scales, x)), type);
}

/* Fields of 4 bits fill a byte from its top, and those of 2 from its bottom. Both are stored with
 * half their range added. */
static const ig_tensor *unpack_row(ig_graph *g, const ig_tensor *bytes, int bits)
{
    const uint8_t *shifts = bits == 4 ? (const uint8_t[]){4, 0} : (const uint8_t[]){0, 2, 4, 6};
    int64_t each = 8 / bits, width = ig_extent(bytes, bytes->rank - 1) * each;
    const ig_tensor *column = ig_insert_axis(g, bytes, bytes->rank);
    const ig_tensor *t =
        ig_binary(g, IG_OP_SHR, column, ig_constant(g, INGOT_UINT8, 1, &each, shifts));
    t = ig_cast(g, ig_binary_number(g, IG_OP_AND, t, (1 << bits) - 1), INGOT_INT32);
    return ig_replace_axes(g, ig_plus(g, t, -(1 << (bits - 1))), t->rank - 2, t->rank, 1, &width);
}

static const ig_tensor *take_rows(const ig_aten *a, int index)
{
    ig_expect_rank(a->g, a->in[index], "a table", index == 0 ? 2 : 1, 2);
    return ig_take(a->g, a->in[index], a->in[5], 0);
}

/* The rows are taken first, so the table is never expanded. The variant is the number of bits. */
static const ig_tensor *lower_embedding(ig_aten *a)
{
    const ig_tensor *steps = take_rows(a, 0), *scales = take_rows(a, 1);
    steps = a->variant < 8 ? unpack_row(a->g, steps, a->variant) : steps;
    return ig_aten_dequantize_rows(a->g, steps, scales, a->in[2] ? take_rows(a, 2) : NULL, a->type);
}

/* The variant says whether the weights are transposed, as a linear layer's are. */
static const ig_tensor *lower_mixed_matmul(ig_aten *a)
{
    ig_expect_rank(a->g, a->in[1], "the weight tensor", 2, 2);
    const ig_tensor *weights = ig_aten_dequantize_rows(a->g, a->in[1], a->in[2], a->in[3], a->type);
    return ig_matmul(a->g, a->in[0], a->variant ? IG_PERMUTE(a->g, weights, 1, 0) : weights);
}

/* clang-format off */
#define Q(name) "quantized_decomposed::" name " "
#define EMBEDDING(name, bits) {Q(name ".out") Q(name ".dtype_out"), lower_embedding, "XXx__K_", bits}

const ig_aten_row ig_aten_quantized[] = {
    {Q("quantize_per_tensor.out") Q("quantize_per_tensor.Tensor_out"), lower_quantize, "XXXXX_",
     PER_TENSOR},
    {Q("quantize_per_channel.out"), lower_quantize, "XXXXXX_", PER_CHANNEL},
    {Q("quantize_per_token.out"), lower_quantize, "XXXXX_", PER_TOKEN},
    {Q("dequantize_per_tensor.out") Q("dequantize_per_tensor.Tensor_out"), lower_dequantize,
     "XXX____", PER_TENSOR},
    {Q("dequantize_per_channel.out"), lower_dequantize, "XXxX____", PER_CHANNEL},
    {Q("dequantize_per_token.out"), lower_dequantize, "XXX____", PER_TOKEN},
    {Q("choose_qparams.Tensor_out"), lower_choose_per_tensor, "XXXX_", 0},
    {Q("choose_qparams_per_token_asymmetric.out"), lower_choose_per_token, "X__x", 0},
    {Q("add.out"), lower_add, "XXX__XXX__XXXX", PER_TENSOR},
    EMBEDDING("embedding_byte", 8),
    EMBEDDING("embedding_4bit", 4),
    EMBEDDING("embedding_2bit", 2),
    {Q("mixed_mm.out"), lower_mixed_matmul, "TXXx", false},
    {Q("mixed_linear.out"), lower_mixed_matmul, "TXXx_", true},
    {0}
};
/* clang-format on */
