/* Packs quantised integers into words, and lays them out in the order that a GPU's kernels or a
 * gather read them. */
#include "plan/quantized_packing.h"

#include "ops/compose.h"

/* A scale that serves this many weights costs nothing to keep in float32, and is the kind that
 * may be too small for float16. */
enum { MIN_WEIGHTS_FOR_EXACT_SCALE = 256 };

/* ---- Storing the integers ---- */

int ig_quantized_bits(const ig_value *integers)
{
    return integers->flags & IG_VALUE_NIBBLES ? 4 : 8;
}

int64_t ig_unsigned_bias(const ig_value *integers)
{
    return integers->type == INGOT_UINT8 ? 0 : (int64_t)IG_BIT(ig_quantized_bits(integers) - 1);
}

ig_value *ig_to_unsigned(ig_graph *g, ig_value *v, int64_t bias)
{
    return ig_apply_number(g, IG_OP_ADD, ig_value_cast(g, v, INGOT_UINT8), bias);
}

/* The model's own bytes that hold the integers in order, or null. */
static const ig_value *find_bytes(ig_index_pool *pool, const ig_value *v)
{
    if (ig_quantized_bits(v) == 4) {
        const ig_index *pair = ig_index_div(pool, ig_index_var(pool, 0, v->count), 2);
        while (v->kind == IG_MAP) /* those of ig_unpack_nibbles */
            v = v->args[0];
        if (!ig_value_is_reindex(v) || v->view.index != pair)
            return NULL;
        v = v->args[IG_VIEW_SOURCE];
    }
    return (v->flags & IG_VALUE_MAPPED) && ig_is_byte(v->type) ? v : NULL;
}

/* The words, if the model holds each of them whole; else null. */
static ig_value *find_words(const ig_expansion *x, ig_indexed_value integers)
{
    ig_graph *g = x->g;
    ig_index_pool *pool = g->indices;
    const ig_value *bytes = find_bytes(pool, integers.v);
    int bits = ig_quantized_bits(integers.v), per_word = IG_WORD_BITS / bits;
    if (!bytes || x->line % per_word != 0)
        return NULL;
    const ig_index *field = ig_index_var(pool, 1, per_word);
    const ig_index *weight =
        ig_index_mad(pool, ig_index_var(pool, 0, x->count / per_word), per_word, field);
    const ig_index *at = ig_index_at(pool, integers.index, weight);
    const ig_index *word = ig_index_div(pool, at, per_word);
    if (ig_index_mod(pool, at, per_word) != field || (word->vars & field->vars))
        return NULL;
    ig_value *words = ig_value_weights(g, INGOT_UINT32, bytes->count / 4, bytes->data, bytes->file);
    int64_t ones = UINT32_MAX / ((int64_t)IG_BIT(bits) - 1);
    return ig_apply_number(g, IG_OP_XOR, ig_value_reindex(g, words, x->count / per_word, word),
                           ones * ig_unsigned_bias(integers.v));
}

/* Without their sign, as [lines, a multiple of `multiple`]. */
static const ig_tensor *padded_lines(const ig_expansion *x, ig_indexed_value integers,
                                     int64_t multiple)
{
    ig_graph *g = x->g;
    ig_value *bytes = ig_to_unsigned(g, integers.v, ig_unsigned_bias(integers.v));
    const ig_tensor *t = ig_wrap(g, ig_value_reindex(g, bytes, x->count, integers.index),
                                 IG_SHAPE(x->count / x->line, x->line), NULL);
    return ig_pad_axis(g, t, 1, 0, ig_round_up(x->line, multiple) - x->line, NULL);
}

ig_value *ig_pack_words(const ig_expansion *x, ig_indexed_value integers)
{
    ig_graph *g = x->g;
    ig_value *words = find_words(x, integers);
    if (words)
        return words;
    int64_t bits = ig_quantized_bits(integers.v), per_word = IG_WORD_BITS / bits;
    const ig_tensor *t = padded_lines(x, integers, per_word);
    t = ig_wrap(g, ig_flatten(g, t, NULL), IG_SHAPE(ig_count(t) / per_word, per_word), NULL);
    const ig_index *shift =
        ig_index_affine(g->indices, ig_index_var(g->indices, 0, per_word), bits, 0);
    const ig_tensor *shifts =
        ig_wrap(g, ig_value_iota(g, INGOT_UINT32, per_word, shift), 1, &per_word, NULL);
    t = ig_binary(g, IG_OP_SHL, ig_cast(g, t, INGOT_UINT32), shifts);
    return ig_flatten(g, ig_reduce(g, IG_OP_ADD, t, IG_BIT(1), false), NULL);
}

/* ---- In the order of reading ---- */

/* Nibbles go eight to a word, so that a vector of them is one load. */
static ig_value *store_lines(const ig_expansion *x, ig_indexed_value integers)
{
    ig_graph *g = x->g;
    const int64_t shape[] = {x->count / x->line, ig_round_up(x->line, IG_WORD_NIBBLES)};
    ig_value *padded =
        ig_quantized_bits(integers.v) == 4
            ? ig_value_nibbles(g, ig_mark_stored(ig_pack_words(x, integers)), shape[0] * shape[1])
            : ig_mark_stored(ig_flatten(g, padded_lines(x, integers, IG_WORD_NIBBLES), NULL));
    return ig_flatten(g, ig_slice(g, ig_wrap(g, padded, 2, shape, NULL), 1, 0, 1, x->line), NULL);
}

/* As int32. */
static ig_value *read_integers(const ig_expansion *x, ig_indexed_value r)
{
    ig_graph *g = x->g;
    int64_t bias = ig_unsigned_bias(r.v);
    ig_value *bytes =
        r.v->count >= x->count
            ? store_lines(x, r)
            : ig_value_reindex(g, ig_mark_stored(ig_to_unsigned(g, r.v, bias)), x->count, r.index);
    return ig_apply_number(g, IG_OP_SUB, ig_value_cast(g, bytes, INGOT_INT32), bias);
}

/* Moves the views beneath the maps, so that the integers are stored in the order of reading. */
static ig_value *expand(const ig_expansion *x, ig_indexed_value r, int maps)
{
    ig_graph *g = x->g;
    ig_value *v = r.v;
    if (ig_widens_bytes(v))
        return ig_value_cast(g, read_integers(x, ig_through_views(g, v->args[0], r.index)),
                             v->type);
    if (v->kind != IG_MAP || v->count < x->distinct || maps == 0) {
        if (v->count <= x->distinct / MIN_WEIGHTS_FOR_EXACT_SCALE)
            v->flags |= IG_VALUE_FULL_PRECISION;
        return ig_value_reindex(g, ig_mark_stored(v), x->count, r.index);
    }
    ig_value *args[3] = {0};
    for (int i = 0; i < v->arg_count; i++)
        args[i] = expand(x, ig_through_views(g, v->args[i], r.index), maps - 1);
    return ig_value_map(g, v->op, v->type, args[0], args[1], args[2]);
}

ig_value *ig_expand_quantized(ig_graph *g, ig_value *v, int64_t line)
{
    ig_expansion x = {.g = g,
                      .count = v->count,
                      .line = line,
                      .distinct = ig_min(v->count, ig_beneath_views(v)->count)};
    const ig_index *weight = ig_index_var(g->indices, 0, v->count);
    return ig_mark_expanded(expand(&x, ig_through_views(g, v, weight), IG_MAX_DEQUANTIZE_MAPS));
}
