/* Weights of 2, 4 or 8 bits, with a scale for each block of them. */
#include "ops/microsoft/blocked.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/quantize.h"

int ig_checked_bits(ig_graph *g, int64_t bits)
{
    if (bits != 2 && bits != 4 && bits != 8)
        ig_unsupported(g, "weights of %" PRId64 " bits are not supported; 2, 4 and 8 are", bits);
    return (int)bits;
}

static int bits_attribute(const ig_call *call)
{
    return ig_checked_bits(call->g, ig_int_attribute(call, "bits", 4));
}

static int64_t block_attribute(const ig_call *call, int64_t fallback)
{
    int64_t block = ig_size_attribute(call, "block_size", fallback);
    if (block < 16 || block != ig_ceil_pow2(block))
        ig_invalid(call->g, "block_size is %" PRId64 ", but must be a power of two from 16 up",
                   block);
    return block;
}

const ig_tensor *ig_unpack_rows(ig_graph *g, const ig_tensor *bytes, const char *what, int bits,
                                int rank, const int64_t *shape)
{
    int64_t *padded = IG_COPY(g->arena, int64_t, shape, rank), in_a_byte = 8 / bits;
    padded[rank - 1] = ig_round_up(shape[rank - 1], in_a_byte);
    int64_t needed = ig_shape_count(g, rank, padded) / in_a_byte;
    if (bytes->type != INGOT_UINT8 || ig_count(bytes) != needed)
        ig_invalid(g,
                   "%s are %s %s, but must be %" PRId64 " bytes of uint8, for %s values of %d bits",
                   what, ingot_type_name(bytes->type), ig_shape_text(g, bytes), needed,
                   ig_format_shape(g->arena, rank, shape), bits);
    const ig_tensor *t = ig_unpack_bits(g, bytes, bits, INGOT_UINT8, rank, padded);
    return ig_slice(g, t, rank - 1, 0, 1, shape[rank - 1]);
}

/* Older files keep these flat. */
static const ig_tensor *per_block(ig_graph *g, const ig_tensor *t, const char *what,
                                  const int64_t shape[2])
{
    ig_expect_float(g, t, what);
    ig_expect_count(g, what, (size_t)ig_count(t), (size_t)(shape[0] * shape[1]));
    return ig_reshape(g, t, 2, shape);
}

/* x times the transpose of the [N, K] weights. */
static const ig_tensor *project(ig_graph *g, const ig_tensor *x, const ig_tensor *weights)
{
    ig_expect_rank(g, x, "the input", 1, INGOT_MAX_RANK);
    return ig_general_matmul(g, x, ig_cast(g, weights, x->type), 0, 1);
}

enum { X, WEIGHTS, SCALES, ZERO_POINTS, BLOCK_OF_EACH, BIAS };

/* From [columns, blocks] to a tensor that broadcasts to [columns, blocks, block]. */
static const ig_tensor *over_blocks(const ig_call *call, const ig_tensor *t, int64_t depth,
                                    int64_t block)
{
    ig_graph *g = call->g;
    const ig_tensor *chosen = call->inputs[BLOCK_OF_EACH];
    if (!chosen)
        return ig_insert_axis(g, t, 2);
    int64_t padded = ig_extent(t, 1) * block;
    ig_expect_shape(g, chosen, "g_idx", IG_SHAPE(ig_count(chosen) == padded ? padded : depth));
    chosen = ig_pad_axis(g, chosen, 0, 0, padded - ig_count(chosen), NULL);
    return ig_take(g, t, ig_reshape(g, chosen, IG_SHAPE(ig_extent(t, 1), block)), 1);
}

/* `accuracy_level` allows a runtime to round the input, which is never done. */
static const ig_tensor *lower_matmul_n_bits(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *const *in = call->inputs, *zero = in[ZERO_POINTS];
    if (ig_int_attribute(call, "weight_prepacked", 0) != 0)
        ig_unsupported(g, "weights that are prepacked for a CUDA kernel are not supported");
    int bits = bits_attribute(call);
    int64_t depth = ig_size_attribute(call, "K", 0), block = block_attribute(call, 0);
    const int64_t shape[] = {ig_size_attribute(call, "N", 0), ig_ceil_div(depth, block), block};
    const ig_tensor *steps = ig_unpack_rows(g, in[WEIGHTS], "the weights", bits, 3, shape),
                    *weights;
    const ig_tensor *scales =
        over_blocks(call, per_block(g, in[SCALES], "the list of scales", shape), depth, block);
    if (zero && ig_type_is_float(zero->type)) {
        zero =
            over_blocks(call, per_block(g, zero, "the list of zero points", shape), depth, block);
        weights = ig_mul(g, ig_sub(g, ig_cast(g, steps, zero->type), zero), scales);
    } else {
        zero = zero ? over_blocks(call, ig_unpack_rows(g, zero, "the zero points", bits, 2, shape),
                                  depth, block)
                    : ig_number(g, INGOT_UINT8, (double)IG_BIT(bits - 1));
        weights = ig_dequantize(g, steps, scales, zero);
    }
    weights =
        ig_slice(g, ig_reshape(g, weights, IG_SHAPE(shape[0], shape[1] * block)), 1, 0, 1, depth);
    return ig_add_row_bias(g, project(g, in[X], weights), in[BIAS]);
}

/* The formats of bitsandbytes: each nibble, the high one first, picks one of 16 levels. */
static const ig_tensor *lower_matmul_bnb4(ig_call *call)
{
    static const float levels[2][16] = {
        {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3,
         -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
        {-1, -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
         -0.0910500363F, 0, 0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F, 0.440709829F,
         0.562617004F, 0.722956836F, 1}};
    ig_graph *g = call->g;
    ig_need_attribute(call, "quant_type", IG_ATTRIBUTE_INT);
    int64_t depth = ig_size_attribute(call, "K", 0), columns = ig_size_attribute(call, "N", 0);
    int64_t count = depth * columns, block = block_attribute(call, 0);
    const ig_tensor *codes = ig_unpack_rows(g, call->inputs[WEIGHTS], "the weights", 4,
                                            IG_SHAPE(ig_ceil_div(count, 2), 2));
    codes = ig_slice(g, ig_reshape(g, ig_flip(g, codes, 1), 1, (int64_t[]){ig_count(codes)}), 0, 0,
                     1, count);
    const ig_tensor *table = ig_constant(g, INGOT_FLOAT32, IG_SHAPE(16),
                                         levels[ig_flag_attribute(call, "quant_type", false)]);
    const ig_tensor *weights = ig_take(g, table, codes, 0);
    ig_expect_float(g, call->inputs[SCALES], "absmax");
    const ig_tensor *scales = ig_broadcast_quantization(g, call->inputs[SCALES], weights, 0, block);
    weights = ig_mul(g, weights, ig_cast(g, scales, INGOT_FLOAT32));
    weights = ig_reshape(g, weights, IG_SHAPE(columns, depth));
    return project(g, call->inputs[X],
                   ig_flag_attribute(call, "transB", true) ? weights
                                                           : IG_PERMUTE(g, weights, 1, 0));
}

/* The rows are picked before they are expanded. An index out of range gives zeros. */
static const ig_tensor *lower_gather_blocks(ig_call *call)
{
    enum { DATA, INDICES };
    ig_graph *g = call->g;
    const ig_tensor *data = call->inputs[DATA], *scales = call->inputs[SCALES],
                    *zero = call->inputs[ZERO_POINTS];
    int axis = ig_axis(g, ig_int_attribute(call, "gather_axis", 0), data->rank),
        bits = bits_attribute(call);
    ig_expect_rank(g, scales, "the tensor of scales", data->rank, data->rank);
    if (!ig_onnx_narrow_input(call, DATA)) {
        int64_t *shape = IG_COPY(g->arena, int64_t, ig_shape(data), data->rank);
        shape[data->rank - 1] *= 8 / bits;
        data = ig_unpack_rows(g, data, "the data", bits, data->rank, shape);
        zero =
            zero ? ig_unpack_rows(g, zero, "the zero points", bits, scales->rank, ig_shape(scales))
                 : ig_number(g, INGOT_UINT8, (double)IG_BIT(bits - 1));
    }
    ig_expect_integer(g, call->inputs[INDICES], "the indices");
    const ig_tensor *given = ig_cast(g, call->inputs[INDICES], INGOT_INT64);
    const ig_tensor *rows =
        ig_between(g, given, -(double)ig_extent(data, axis), (double)ig_extent(data, axis) - 1);
    const ig_tensor *picked[] = {data, scales, zero};
    for (size_t i = 0; i < IG_COUNT(picked) && picked[i]; i++) {
        if (i > 0)
            picked[i] = ig_broadcast_quantization(g, picked[i], data,
                                                  ig_int_attribute(call, "quantize_axis", 1),
                                                  block_attribute(call, 128));
        picked[i] = picked[i]->rank ? ig_take(g, picked[i], rows, axis) : picked[i];
    }
    const ig_tensor *y = ig_dequantize(g, picked[0], picked[1], picked[2]);
    return ig_where_number(g, ig_align(g, ig_binary(g, IG_OP_EQ, rows, given), axis, y->rank), y,
                           0);
}

/* clang-format off */
const ig_operator ig_microsoft_blocked[] = {
    {"GatherBlockQuantized", 1, lower_gather_blocks, {3, 4},
     .attributes = "bits block_size gather_axis quantize_axis"},
    {"MatMulBnb4", 1, lower_matmul_bnb4, {3, 3}, 1,
     "K N block_size quant_type training_mode transB", .takes = IG_TAKES_FLOATS},
    {"MatMulNBits", 1, lower_matmul_n_bits, {3, 6}, 1,
     "K N accuracy_level bits block_size weight_prepacked", .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
