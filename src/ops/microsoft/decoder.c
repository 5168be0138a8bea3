/* The attention of recent decoders: grouped queries, rotary positions, and a KV cache in which each
 * entry of the batch has its own length. */
#include "ops/microsoft/decoder.h"

#include "ops/indexing.h"
#include "ops/norm.h"
#include "ops/reduction.h"
#include "ops/sizes.h"

/* Rotates [batch, heads, sequence, head size] by the tables' rows at the [batch, sequence]
 * positions. */
static const ig_tensor *rotate(ig_graph *g, const ig_tensor *x, const ig_tensor *positions,
                               const ig_tensor *const tables[2], int64_t pairs, bool is_interleaved)
{
    const ig_tensor *rows[2];
    for (int i = 0; i < 2; i++) {
        ig_expect_rank(g, tables[i], "a cache of angles", 2, 2);
        const ig_tensor *table =
            pairs > 0 ? ig_slice_range(g, tables[i], 1, 0, pairs, 1) : tables[i];
        ig_expect_shape(g, table, "a cache of angles", IG_SHAPE(-1, pairs > 0 ? pairs : -1));
        rows[i] = ig_take(g, table, ig_checked_positions(g, positions, ig_extent(table, 0)), 0);
        /* All layers share this copy, and then need not wait for a position before each angle. */
        rows[i] = ig_wrap(g, ig_stored_copy(g, rows[i]->value), 3, rows[i]->sizes, rows[i]->order);
    }
    return ig_rotate_pairs(g, x, rows[0], rows[1], is_interleaved);
}

/* [1, length], counting up from the first element of `start`. */
static const ig_tensor *positions_from(ig_graph *g, const ig_tensor *start, ig_size length)
{
    start = ig_slice_range(g, ig_ravel(g, start), 0, 0, 1, 1);
    start = ig_as_scalar(g, start, "the first position");
    return ig_align(g, ig_add(g, ig_iota(g, start->type, length), start), 1, 2);
}

static const ig_tensor *lower_rotary_embedding(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *const *in = call->inputs, *x = in[0], *positions = in[1];
    ig_onnx_refuse_flags(call, "is_packed_batching");
    if (ig_float_attribute(call, "scale", 1) != 1)
        ig_unsupported(g, "a scale other than 1 is not supported");
    ig_expect_rank(g, x, "the input", 3, 4);
    ig_expect_rank(g, in[2], "a cache of angles", 2, 2);
    ig_expect_integer(g, positions, "the positions");
    int64_t heads = ig_int_attribute(call, "num_heads", 0);
    int64_t pairs = ig_split_evenly(g, ig_int_attribute(call, "rotary_embedding_dim", 0), 2,
                                    "rotated features");
    if (x->rank == 3)
        x = ig_split_heads(
            g, x,
            pairs > 0 ? heads
                      : ig_split_evenly(g, ig_extent(x, 2), 2 * ig_extent(in[2], 1), "features"));
    if (positions->rank < 2)
        positions =
            positions_from(g, ig_as_scalar(g, positions, "a list of positions"), x->sizes[2]);
    ig_expect_shape(g, positions, "the tensor of positions", IG_SIZE_LIST(-1, x->sizes[2]));
    x = rotate(g, x, positions, in + 2, pairs, ig_flag_attribute(call, "interleaved", false));
    return in[0]->rank == 3 ? ig_merge_heads(g, x) : x;
}

/* Where this step's tokens go in the KV cache. */
typedef struct step {
    ig_size new_length, total; /* new tokens, and the longest length with them */
    bool is_first;
    bool appends;                   /* every entry's new tokens follow the whole of the past */
    const ig_tensor *starts, *ends; /* int32 [batch]: where the new tokens start and end */
} step;

static step find_step(const ig_call *call, const ig_tensor *query)
{
    ig_graph *g = call->g;
    const ig_tensor *past = call->inputs[PAST_KEY],
                    *lasts = ig_onnx_need_input(call, LAST_POSITIONS);
    ig_expect_integer(g, ig_onnx_need_input(call, TOTAL), "total_sequence_length");
    step s = {.new_length = query->sizes[2],
              .total = ig_read_size(call, call->inputs[TOTAL], "total_sequence_length")};
    if (past)
        ig_expect_rank(g, past, "the cache", 4, 4);
    ig_size batch = query->sizes[0], before = past ? past->sizes[2] : ig_fixed_size(0);
    ig_size longest = ig_size_add(before, s.new_length);
    if (ig_size_less(s.total, s.new_length) || ig_size_less(longest, s.total))
        ig_invalid(g,
                   "total_sequence_length is %" PRId64 ", but there are %" PRId64
                   " new tokens and %" PRId64 " in the KV cache",
                   ig_size_now(s.total), ig_size_now(s.new_length), ig_size_now(before));
    lasts = ig_ravel(g, lasts);
    if (!ig_size_equal(lasts->sizes[0], batch))
        ig_expect_count(g, "seqlens_k", (size_t)ig_count(lasts), (size_t)ig_size_now(batch));
    ig_expect_integer(g, lasts, "seqlens_k");
    s.is_first = ig_size_equal(s.total, s.new_length);
    /* The total is the longest entry's length, so the only entry has that length. */
    s.appends = ig_size_equal(s.total, longest) && (batch.bound == 1 || s.is_first);
    if (s.is_first) {
        s.starts = ig_filled(g, INGOT_INT32, 0, 1, &batch);
        s.ends = ig_plus(g, ig_checked_positions(g, lasts, s.total), 1);
        return s;
    }
    ig_size lowest = s.appends ? before : ig_fixed_size(0);
    ig_size least_last = ig_size_sub(ig_size_add(lowest, s.new_length), 1);
    s.starts = ig_binary_size(g, IG_OP_SUB, ig_cast(g, lasts, INGOT_INT32), least_last);
    s.starts = ig_checked_positions(g, s.starts, ig_size_sub(s.total, least_last));
    s.starts = ig_binary_size(g, IG_OP_ADD, s.starts, lowest);
    s.ends = ig_binary_size(g, IG_OP_ADD, s.starts, s.new_length);
    return s;
}

/* The past, with zeros after it up to the total length. */
static const ig_tensor *make_room(ig_graph *g, const step *s, const ig_tensor *past,
                                  const ig_tensor *current)
{
    if (s->appends)
        return past;
    const ig_size *sizes = current->sizes;
    past = ig_adapt_empty_past(g, past, current);
    ig_expect_shape(g, past, "the cache", IG_SIZE_LIST(sizes[0], sizes[1], -1, sizes[3]));
    if (ig_size_less(past->sizes[2], s->total)) {
        ig_size added = ig_size_sub(s->total, past->sizes[2]);
        past = ig_join(
            g, past, ig_filled(g, past->type, 0, IG_SIZE_LIST(sizes[0], sizes[1], added, sizes[3])),
            2);
    }
    return past;
}

/* The KV cache with the new tokens written at each entry's start, and zeros after them unless it is
 * written in place. */
static const ig_tensor *present(const ig_call *call, const step *s, const ig_tensor *past,
                                const ig_tensor *current)
{
    ig_graph *g = call->g;
    if (s->appends)
        return ig_after_past(call, past, current);
    const ig_tensor *buffer = ig_buffer_along(g, past, 2), *starts = ig_align(g, s->starts, 0, 4);
    if (buffer)
        return ig_begin_buffer(g, ig_write_rows(g, buffer, starts, current, 2), 2, past->sizes[2]);
    const ig_tensor *rows = ig_sub(g, ig_positions(g, past, IG_BIT(2)), starts);
    const ig_tensor *nearest = ig_binary_size(g, IG_OP_MIN, ig_binary_number(g, IG_OP_MAX, rows, 0),
                                              ig_size_sub(s->new_length, 1));
    const ig_tensor *written =
        ig_take_along(g, current, ig_broadcast(g, nearest, 4, past->sizes), 2);
    written = ig_where_number(g, ig_binary(g, IG_OP_EQ, rows, nearest), written, 0);
    return ig_where(g, ig_binary_number(g, IG_OP_LT, rows, 0), past, written);
}

/* The query, the key and the value, by heads. */
static void split_inputs(const ig_call *call, const ig_tensor *parts[3])
{
    ig_graph *g = call->g;
    int64_t heads[3] = {ig_size_attribute(call, "num_heads", 0)};
    heads[KEY] = heads[VALUE] = ig_size_attribute(call, "kv_num_heads", 0);
    if (!call->inputs[KEY] && !call->inputs[VALUE]) {
        const ig_tensor *all =
            ig_split_heads(g, call->inputs[QUERY], heads[QUERY] + 2 * heads[KEY]);
        ig_split(g, all, 1, ig_fixed_size_list(g, (ig_ints){heads, 3}), parts);
        return;
    }
    for (size_t i = 0; i < 3; i++) {
        parts[i] = ig_split_heads(g, ig_onnx_need_input(call, i), heads[i]);
        /* A layer that shares another's KV cache has no keys and values of its own. */
        ig_size length = parts[i > QUERY && ig_is_empty(parts[KEY]) ? KEY : QUERY]->sizes[2];
        ig_expect_shape(g, parts[i], "an input, by heads,",
                        IG_SIZE_LIST(parts[QUERY]->sizes[0], -1, length, -1));
    }
}

const ig_tensor *ig_gqa_with_position(const ig_call *call, int which, const ig_tensor *x,
                                      bool is_first, const ig_tensor *positions)
{
    ig_graph *g = call->g;
    const ig_tensor *scale = call->inputs[QUERY_NORM + which], *given = call->inputs[POSITIONS];
    if (scale) {
        double epsilon =
            ig_float_attribute(call, which == KEY ? "k_norm_epsilon" : "q_norm_epsilon",
                               ig_float_attribute(call, "qk_norm_epsilon", 1e-6F));
        ig_expect_shape(g, scale, "the weight of a head's norm", 1, x->sizes + 3);
        x = ig_mul(g, ig_normalise(g, x, IG_BIT(3), epsilon, false).y, scale);
    }
    if (!ig_flag_attribute(call, "do_rotary", false))
        return x;
    if (given)
        positions = is_first ? positions_from(g, given, x->sizes[2]) : given;
    ig_expect_shape(g, positions, "the tensor of positions", IG_SIZE_LIST(-1, x->sizes[2]));
    const ig_tensor *tables[] = {ig_onnx_need_input(call, COSINES),
                                 ig_onnx_need_input(call, SINES)};
    return rotate(g, x, positions, tables, 0, ig_flag_attribute(call, "rotary_interleaved", false));
}

/* [batch, 1, queries, keys], for queries at these [batch, queries] positions. */
static const ig_tensor *visible_keys(const ig_call *call, const step *s, const ig_tensor *positions)
{
    ig_graph *g = call->g;
    const ig_tensor *keys = ig_iota(g, INGOT_INT32, s->total);
    const ig_tensor *last = ig_align(g, ig_plus(g, s->ends, -1), 0, 4);
    positions = ig_insert_axis(g, ig_insert_axis(g, positions, 2), 1);
    if (ig_flag_attribute(call, "causal", true))
        last = ig_binary(g, IG_OP_MIN, last, positions);
    const ig_tensor *is_seen = ig_binary(g, IG_OP_LE, keys, last);
    int64_t window = ig_int_attribute(call, "local_window_size", -1);
    if (window < 0 || !ig_size_less(window, s->total))
        return is_seen;
    const ig_tensor *is_near = ig_binary(g, IG_OP_LT, ig_plus(g, positions, (double)-window), keys);
    return ig_binary(g, IG_OP_AND, is_seen, is_near);
}

/* A sink is one more score in each softmax, whose value is zero. This is the share of the rest. */
static const ig_tensor *share_beside_sinks(const ig_call *call, const ig_tensor *scores)
{
    ig_graph *g = call->g;
    const ig_tensor *level = ig_summarise(g, IG_SUMMARY_LOG_SUM_EXP, scores, IG_BIT(3), true);
    if (call->inputs[SINKS]) {
        ig_expect_shape(g, call->inputs[SINKS], "head_sink", 1, scores->sizes + 1);
        level = ig_sub(g, level, ig_align(g, call->inputs[SINKS], 1, 4));
    }
    return ig_unary(g, IG_OP_SIGMOID, level);
}

const ig_tensor *ig_gqa_attend(ig_call *call, ig_attention *a)
{
    enum { PROBABILITIES = 2 }; /* of qk_output */
    ig_graph *g = call->g;
    a->query = ig_gqa_scale(call, KEY, a->query);
    a->key = ig_gqa_cached_steps(call, KEY, a->key);
    a->value = ig_gqa_cached_steps(call, VALUE, a->value);
    a->scale = ig_scale_attribute(call, a->query);
    a->softcap = ig_float_attribute(call, "softcap", 0);
    ig_attended out = ig_attend(g, a);
    const ig_tensor *share = NULL;
    if (call->inputs[SINKS] || ig_int_attribute(call, "smooth_softmax", 0) == 1)
        share = share_beside_sinks(call, out.masked);
    if (ig_wants_output(call, 3) && ig_int_attribute(call, "qk_output", 0) == PROBABILITIES)
        call->outputs[3] = share ? ig_mul(g, out.probabilities, share) : out.probabilities;
    else if (ig_wants_output(call, 3))
        call->outputs[3] = ig_where_number(g, a->masks[1], out.masked, 0);
    return ig_merge_heads(g, ig_gqa_scale(call, VALUE, share ? ig_mul(g, out.y, share) : out.y));
}

static const ig_tensor *lower_group_query(ig_call *call)
{
    ig_graph *g = call->g;
    const ig_tensor *const *in = call->inputs, *parts[3];
    if (!in[PAST_KEY] != !in[PAST_VALUE])
        ig_invalid(g, "the past must have both keys and values");
    split_inputs(call, parts);
    if (ig_flag_attribute(call, "sliding_window_cache", false) || in[QUERY_LENGTHS] ||
        (ig_is_empty(parts[KEY]) && !ig_is_empty(parts[QUERY])))
        return ig_gqa_by_positions(call, parts);
    step s = find_step(call, parts[QUERY]);
    const ig_tensor *positions = ig_iota(g, INGOT_INT32, s.new_length);
    positions = ig_add(g, ig_insert_axis(g, s.starts, 1), positions);
    ig_attention a = {.query =
                          ig_gqa_with_position(call, QUERY, parts[QUERY], s.is_first, positions)};
    const ig_tensor *key = ig_gqa_with_position(call, KEY, parts[KEY], s.is_first, positions);
    const ig_tensor *current[] = {ig_gqa_quantize(call, KEY, key), NULL}, *pasts[2];
    current[1] = ig_gqa_quantize(call, VALUE, parts[VALUE]);
    /* The keys' writes and the values' share kernels only if they come side by side. */
    for (int i = 0; i < 2; i++)
        pasts[i] = make_room(g, &s, in[PAST_KEY + i], current[i]);
    for (int i = 0; i < 2; i++)
        call->outputs[1 + i] = present(call, &s, pasts[i], current[i]);
    a.key = ig_slice_range(g, call->outputs[1], 2, 0, s.total, 1);
    a.value = ig_slice_range(g, call->outputs[2], 2, 0, s.total, 1);
    if (in[SCORE_BIAS]) {
        ig_expect_float(g, in[SCORE_BIAS], "the attention bias");
        ig_expect_rank(g, in[SCORE_BIAS], "the attention bias", 4, 4);
        a.masks[0] = ig_slice_range(g, in[SCORE_BIAS], 3, 0, s.total, 1);
    }
    a.masks[1] = visible_keys(call, &s, positions);
    return ig_gqa_attend(call, &a);
}

/* clang-format off */
const ig_operator ig_microsoft_decoder[] = {
    {"GroupQueryAttention", 1, lower_group_query, {1, INPUT_COUNT}, 4,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type", .takes = IG_TAKES_FLOATS},
    {"RotaryEmbedding", 1, lower_rotary_embedding, {4, 4}, 1,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
     .takes = IG_TAKES_FLOATS},
    {0}
};
/* clang-format on */
