/* GroupQueryAttention where a row of the KV cache is not simply a position. It attends to the old
 * rows and the new tokens side by side, masked by the position that each holds, and gathers the
 * next KV cache from the same. All lengths stay on the device, so one plan serves every step. */
#include "ops/indexing.h"
#include "ops/microsoft/decoder.h"
#include "ops/sizes.h"

/* The tensors are int32 [batch, 1], for each entry of the batch. */
typedef struct cache_step {
    ig_size capacity;
    int64_t evicted;              /* positions at a time; 0 if the KV cache holds them all */
    const ig_tensor *total;       /* tokens, with this step's */
    const ig_tensor *first_query; /* its position */
    const ig_tensor *before;      /* tokens that were cached before this step */
} cache_step;

static const ig_tensor *per_entry(const ig_call *call, size_t index, const char *name,
                                  ig_size batch)
{
    const ig_tensor *list = ig_onnx_need_input(call, index);
    ig_expect_integer(call->g, list, name);
    list = ig_ravel(call->g, list);
    ig_expect_shape(call->g, list, name, 1, &batch);
    return ig_insert_axis(call->g, list, 1);
}

/* The position in row 0, once the KV cache has seen `length` tokens. */
static const ig_tensor *oldest(ig_graph *g, const cache_step *s, const ig_tensor *length)
{
    if (!s->evicted)
        return ig_times(g, length, 0);
    const ig_tensor *excess = ig_plus(g, length, (double)(s->evicted - 1 - s->capacity.bound));
    excess = ig_binary_number(g, IG_OP_MAX, excess, 0);
    return ig_times(g, ig_binary_number(g, IG_OP_DIV, excess, (double)s->evicted),
                    (double)s->evicted);
}

/* A KV cache that starts smaller than its window, as a linked one does, grows to that at once. */
static cache_step find_step(const ig_call *call, const ig_tensor *const parts[3])
{
    enum { MAX_POSITIONS = 1 << 29 };
    ig_graph *g = call->g;
    const ig_tensor *past = ig_onnx_need_input(call, PAST_KEY);
    ig_expect_rank(g, past, "the cache", 4, 4);
    const ig_size batch = parts[QUERY]->sizes[0], queries = parts[QUERY]->sizes[2];
    cache_step s = {.capacity = past->sizes[2]};
    const bool adds_keys = !ig_is_empty(parts[KEY]);
    if (ig_flag_attribute(call, "sliding_window_cache", false)) {
        const int64_t window = ig_size_attribute(call, "local_window_size", 0);
        s.capacity = ig_fixed_size(ig_max(ig_extent(past, 2), window));
        s.evicted = s.capacity.bound - window + 1;
    } else if (adds_keys) {
        ig_expect_integer(g, ig_onnx_need_input(call, TOTAL), "total_sequence_length");
        s.capacity = ig_size_max(s.capacity,
                                 ig_read_size(call, call->inputs[TOTAL], "total_sequence_length"));
    }
    ig_expect_within_limits(g, 1, &s.capacity);
    s.total = per_entry(call, LAST_POSITIONS, "seqlens_k", batch);
    s.total =
        ig_checked_positions(g, s.total, s.evicted ? ig_fixed_size(MAX_POSITIONS) : s.capacity);
    s.total = ig_plus(g, s.total, 1);
    const ig_tensor *count =
        call->inputs[QUERY_LENGTHS]
            ? ig_checked_positions(g, per_entry(call, QUERY_LENGTHS, "query_seqlens", batch),
                                   ig_size_add(queries, 1))
            : ig_binary_size(g, IG_OP_MIN, s.total, queries);
    s.first_query = ig_sub(g, s.total, count);
    s.before = adds_keys ? s.first_query : s.total;
    /* The past must have a row for each position that it is said to hold. */
    const ig_tensor *start = oldest(g, &s, s.before);
    s.before =
        ig_add(g, start,
               ig_checked_positions(g, ig_sub(g, s.before, start), ig_size_add(past->sizes[2], 1)));
    return s;
}

/* [batch, count]: a position for each row, counting up from `start`. */
static const ig_tensor *counting_from(ig_graph *g, const ig_tensor *start, ig_size count)
{
    return ig_add(g, start, ig_iota(g, INGOT_INT32, count));
}

/* The positions of the old rows and the new tokens, as [batch, keys]; -1 for those not in use. */
static const ig_tensor *key_positions(ig_graph *g, const cache_step *s, ig_size rows,
                                      ig_size tokens)
{
    const ig_tensor *old = counting_from(g, oldest(g, s, s->before), rows);
    old = ig_where_number(g, ig_binary(g, IG_OP_LT, old, s->before), old, -1);
    const ig_tensor *added = counting_from(g, s->before, tokens);
    added = ig_where_number(g, ig_binary(g, IG_OP_LT, added, s->total), added, -1);
    return ig_join(g, old, added, 1);
}

/* From [batch, keys] to [batch, 1, 1, keys], or with `axis` 2 to [batch, 1, keys, 1]. */
static const ig_tensor *along(ig_graph *g, const ig_tensor *positions, int axis)
{
    return ig_insert_axis(g, ig_insert_axis(g, positions, 1), axis == 2 ? 3 : 1);
}

/* Rows that are not in use are zeros. */
static const ig_tensor *next_cache(ig_graph *g, const cache_step *s, const ig_tensor *all,
                                   ig_size rows)
{
    const ig_tensor *at = counting_from(g, oldest(g, s, s->total), s->capacity);
    const ig_tensor *from = ig_binary_size(g, IG_OP_ADD, ig_sub(g, at, s->before), rows);
    const ig_tensor *from_old = ig_sub(g, at, oldest(g, s, s->before));
    from = ig_where(g, ig_binary(g, IG_OP_LT, at, s->before), from_old, from);
    from = along(g, ig_binary_size(g, IG_OP_MIN, from, ig_size_sub(all->sizes[2], 1)), 2);
    from = ig_broadcast(g, from,
                        IG_SIZE_LIST(all->sizes[0], all->sizes[1], s->capacity, all->sizes[3]));
    const ig_tensor *is_used = along(g, ig_binary(g, IG_OP_LT, at, s->total), 2);
    return ig_where_number(g, is_used, ig_take_along(g, all, from, 2), 0);
}

static const ig_tensor *visible_keys(const ig_call *call, const ig_tensor *queries,
                                     const ig_tensor *keys)
{
    ig_graph *g = call->g;
    const ig_tensor *is_seen = ig_number_binary(g, IG_OP_LE, 0, keys);
    if (ig_flag_attribute(call, "causal", true))
        is_seen = ig_binary(g, IG_OP_AND, is_seen, ig_binary(g, IG_OP_LE, keys, queries));
    const int64_t window = ig_int_attribute(call, "local_window_size", -1);
    if (window < 0 || window > IG_MAX_ELEMENTS)
        return is_seen;
    const ig_tensor *is_near = ig_binary(g, IG_OP_LT, ig_plus(g, queries, (double)-window), keys);
    return ig_binary(g, IG_OP_AND, is_seen, is_near);
}

/* The bias has a column for each position. */
static const ig_tensor *bias_of_keys(ig_graph *g, const ig_tensor *bias, const ig_tensor *keys)
{
    ig_expect_float(g, bias, "the attention bias");
    ig_expect_rank(g, bias, "the attention bias", 4, 4);
    ig_size shape[] = {keys->sizes[0], bias->sizes[1], bias->sizes[2], bias->sizes[3]};
    bias = ig_broadcast(g, bias, 4, shape);
    shape[3] = keys->sizes[3];
    return ig_take_along(g, bias, ig_broadcast(g, keys, 4, shape), 3);
}

const ig_tensor *ig_gqa_by_positions(ig_call *call, const ig_tensor *const parts[3])
{
    ig_graph *g = call->g;
    if (ig_wants_output(call, 3))
        ig_unsupported(g, "output_qk is not supported with this kind of KV cache");
    const cache_step s = find_step(call, parts);
    const ig_size rows = call->inputs[PAST_KEY]->sizes[2], tokens = parts[KEY]->sizes[2];
    /* Padding takes the last position, which the tables of angles have. */
    const ig_tensor *positions = counting_from(g, s.first_query, parts[QUERY]->sizes[2]);
    positions = ig_binary(g, IG_OP_MIN, positions, ig_plus(g, s.total, -1));
    const ig_tensor *keys = along(g, key_positions(g, &s, rows, tokens), 3), *all[3];
    for (int which = KEY; which <= VALUE; which++) {
        const ig_tensor *past = ig_onnx_need_input(call, (size_t)(PAST_KEY + which - KEY));
        ig_expect_shape(g, past, "the cache", IG_SIZE_LIST(keys->sizes[0], -1, rows, -1));
        all[which] = call->outputs[which] = past;
        if (ig_is_empty(parts[KEY]))
            continue;
        const ig_tensor *added = which == KEY
                                     ? ig_gqa_with_position(call, KEY, parts[KEY], false, positions)
                                     : parts[which];
        added = ig_gqa_quantize(call, which, added);
        all[which] = ig_join(g, ig_adapt_empty_past(g, past, added), added, 2);
        call->outputs[which] = next_cache(g, &s, all[which], rows);
    }
    ig_attention a = {.query = ig_gqa_with_position(call, QUERY, parts[QUERY], false, positions),
                      .key = all[KEY],
                      .value = all[VALUE]};
    a.masks[0] = call->inputs[SCORE_BIAS] ? bias_of_keys(g, call->inputs[SCORE_BIAS], keys) : NULL;
    a.masks[1] = visible_keys(call, along(g, positions, 2), keys);
    return ig_gqa_attend(call, &a);
}
