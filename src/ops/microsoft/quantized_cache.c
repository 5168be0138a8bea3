/* GroupQueryAttention's KV caches of int8, of pairs of 4-bit integers, and of float8. */
#include "ops/indexing.h"
#include "ops/microsoft/decoder.h"
#include "ops/narrow.h"
#include "ops/quantize.h"

enum { NIBBLE_ZERO = 8 };

/* Float32 of rank 0, or [KV heads, 1, head size]. Null if the cache is not quantised. */
static const ig_tensor *find_scale(const ig_call *call, int which)
{
    ig_graph *g = call->g;
    const char *name = which == KEY ? "k_quant_type" : "v_quant_type";
    if (!ig_choice_attribute(call, name, "NONE PER_TENSOR PER_CHANNEL", 0))
        return NULL;
    ig_onnx_need_input(call, PAST_KEY);
    const ig_tensor *scale = ig_onnx_need_input(call, (size_t)(KEY_SCALE + which - KEY));
    ig_expect_float(g, scale, "the scale of a KV cache");
    scale = ig_full_precision(ig_cast(g, scale, INGOT_FLOAT32));
    if (ig_count(scale) == 1)
        return ig_as_scalar(g, scale, name);
    int64_t heads = ig_size_attribute(call, "kv_num_heads", 0);
    return ig_reshape(g, scale,
                      IG_SHAPE(heads, 1, ig_split_evenly(g, ig_count(scale), heads, "scales")));
}

static bool has_nibbles(const ig_call *call)
{
    return ig_int_attribute(call, "kv_cache_bit_width", 8) == 4;
}

const ig_tensor *ig_gqa_quantize(const ig_call *call, int which, const ig_tensor *x)
{
    ig_graph *g = call->g;
    const ig_tensor *scale = find_scale(call, which);
    if (!scale)
        return x;
    const ig_tensor *steps = ig_div(g, ig_cast(g, x, INGOT_FLOAT32), scale);
    ig_narrow narrow = ig_onnx_narrow_input(call, (size_t)(PAST_KEY + which - KEY));
    if (narrow)
        return ig_round_to_narrow(g, steps, narrow, true, IG_POWER_UP);
    if (!has_nibbles(call))
        return ig_quantize_scaled(g, steps, ig_number(g, INGOT_INT8, 0));
    steps = ig_quantize_scaled(g, steps, ig_number(g, INGOT_UINT8, NIBBLE_ZERO));
    steps = ig_binary_number(g, IG_OP_MIN, steps, 2 * NIBBLE_ZERO - 1);
    const int64_t bytes = ig_split_evenly(g, ig_extent(x, 3), 2, "features of a head");
    const ig_tensor *high = ig_binary_number(g, IG_OP_SHL, ig_slice(g, steps, 3, 1, 2, bytes), 4);
    return ig_binary(g, IG_OP_OR, ig_slice(g, steps, 3, 0, 2, bytes), high);
}

const ig_tensor *ig_gqa_cached_steps(const ig_call *call, int which, const ig_tensor *cache)
{
    ig_graph *g = call->g;
    const ingot_type type = call->inputs[QUERY]->type;
    if (!find_scale(call, which))
        return cache;
    if (!has_nibbles(call))
        return ig_cast(g, cache, type);
    const ig_tensor *shifts = ig_constant(g, INGOT_UINT8, IG_SHAPE(2), (uint8_t[]){0, 4});
    const ig_tensor *pairs = ig_binary(g, IG_OP_SHR, ig_insert_axis(g, cache, 4), shifts);
    pairs = ig_cast(g, ig_binary_number(g, IG_OP_AND, pairs, 2 * NIBBLE_ZERO - 1), type);
    return ig_replace_axes(g, ig_plus(g, pairs, -NIBBLE_ZERO), 3, 5,
                           IG_SHAPE(2 * ig_extent(cache, 3)));
}

const ig_tensor *ig_gqa_scale(const ig_call *call, int which, const ig_tensor *x)
{
    ig_graph *g = call->g;
    const ig_tensor *scale = find_scale(call, which);
    if (!scale)
        return x;
    if (scale->rank > 0)
        scale = ig_repeat_each(
            g, scale, 0, ig_split_evenly(g, ig_extent(x, 1), ig_extent(scale, 0), "query heads"));
    return ig_cast(g, ig_mul(g, ig_cast(g, x, INGOT_FLOAT32), scale), x->type);
}
