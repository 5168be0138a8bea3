/* Lays out a matmul's quantised weights, zero points and scales in the CPU's panels. */
#include "ops/compose.h"
#include "plan/panels.h"
#include "plan/passes.h"
#include "plan/quantized_packing.h"

enum { MAX_BLOCK = 1024 }; /* weights that share a scale; a longer block repeats its scale */

/* (integers - zero) * scale */
typedef struct formula {
    ig_indexed_value integers, zero, scale;
} formula;

static bool is_exact_cast(const ig_value *v)
{
    if (!ig_is_map(v, IG_OP_CAST))
        return false;
    ingot_type from = v->args[0]->type;
    if (ig_is_byte(from))
        return v->type == INGOT_INT32 || ig_type_is_float(v->type);
    return v->type == INGOT_FLOAT32 && ig_compute_type(from) == INGOT_FLOAT32;
}

static ig_indexed_value through_casts(ig_graph *g, ig_value *v, const ig_index *index)
{
    ig_indexed_value r = ig_through_views(g, v, index);
    return is_exact_cast(r.v) ? through_casts(g, r.v->args[0], r.index) : r;
}

/* Whether the zero points are among the values that the integers can have. */
static bool is_in_range(ig_graph *g, const ig_value *zero, const ig_value *integers)
{
    if (zero->type == integers->type && ig_quantized_bits(zero) <= ig_quantized_bits(integers))
        return true;
    if (!ig_value_is_known(zero) || !ig_type_is_integer(zero->type))
        return false;
    for (int64_t i = 0; i < (zero->kind == IG_LITERAL ? 1 : zero->count); i++) {
        int64_t x = ig_value_element(g, zero, i).integer + ig_unsigned_bias(integers);
        if (x < 0 || x > UINT8_MAX)
            return false;
    }
    return true;
}

static bool match_steps(ig_graph *g, ig_indexed_value r, formula *f)
{
    /* Every float type holds the difference of two bytes. */
    if (ig_is_map(r.v, IG_OP_CAST) && ig_type_is_float(r.v->type) &&
        r.v->args[0]->type == INGOT_INT32)
        r = through_casts(g, r.v->args[0], r.index);
    f->zero.v = NULL;
    if (ig_is_map(r.v, IG_OP_SUB) && !ig_is_byte(r.v->type)) {
        f->zero = through_casts(g, r.v->args[1], r.index);
        r = through_casts(g, r.v->args[0], r.index);
    }
    f->integers = r;
    return ig_is_byte(r.v->type) &&
           (!f->zero.v || ig_type_is_float(f->zero.v->type) || is_in_range(g, f->zero.v, r.v));
}

/* A zero point or a scale that is absent is left null. */
static bool match_formula(ig_graph *g, ig_value *v, formula *f)
{
    ig_indexed_value r = through_casts(g, v, ig_index_var(g->indices, 0, v->count));
    if (!ig_is_map(r.v, IG_OP_MUL) || !ig_type_is_float(r.v->type))
        return match_steps(g, r, f);
    for (int side = 0; side < 2; side++) {
        f->scale = through_casts(g, r.v->args[1 - side], r.index);
        if (match_steps(g, through_casts(g, r.v->args[side], r.index), f))
            return true;
    }
    return false;
}

/* How many weights in a row read the same element, from the start of each line: all of it, or a
 * power of two up to `most`. */
static int64_t shared_run(const ig_expansion *x, ig_indexed_value r, int64_t most)
{
    ig_index_pool *pool = x->g->indices;
    if (!r.v || r.v->kind == IG_LITERAL)
        return most;
    const ig_index *line = ig_index_var(pool, 1, x->count / x->line);
    const ig_index *at = ig_index_at(
        pool, r.index, ig_index_mad(pool, line, x->line, ig_index_var(pool, 0, x->line)));
    if (!(at->vars & IG_BIT(0)))
        return most;
    int64_t run = MAX_BLOCK;
    for (; run > 1; run /= 2) {
        if (run > most || run >= x->line)
            continue;
        const ig_index *start = ig_index_var(pool, 0, ig_ceil_div(x->line, run));
        const ig_index *step = ig_index_mad(pool, start, run, ig_index_var(pool, 2, run));
        if (!(ig_index_at(pool, at, step)->vars & IG_BIT(2)))
            break;
    }
    return run;
}

/* The element of `r` for each run of `block` weights along each line. */
static ig_value *for_each_block(const ig_expansion *x, ig_indexed_value r, int64_t block)
{
    ig_index_pool *pool = x->g->indices;
    int64_t blocks = ig_ceil_div(x->line, block), count = x->count / x->line * blocks;
    const ig_index *i = ig_index_var(pool, 0, count);
    const ig_index *along = ig_index_affine(pool, ig_index_mod(pool, i, blocks), block, 0);
    const ig_index *first = ig_index_mad(pool, ig_index_div(pool, i, blocks), x->line, along);
    return ig_value_reindex(x->g, r.v, count, ig_index_at(pool, r.index, first));
}

/* Stores such elements in panels, and reads them for each weight. */
static ig_value *read_panels(const ig_expansion *x, const ig_limits *limits, ig_extents e,
                             ig_value *elements, int64_t block)
{
    ig_graph *g = x->g;
    ig_index_pool *pool = g->indices;
    const int64_t shape[] = {e.batch, e.n, ig_ceil_div(e.k, block)};
    const ig_index *weight = ig_index_var(pool, 0, x->count), *position;
    const ig_index *at = ig_index_mad(pool, ig_index_div(pool, weight, e.k), shape[2],
                                      ig_index_div(pool, ig_index_mod(pool, weight, e.k), block));
    ig_value *panels =
        elements->kind == IG_LITERAL
            ? NULL
            : ig_store_in_panels(g, limits, ig_wrap(g, elements, 3, shape, NULL), &position);
    if (!panels)
        return ig_value_reindex(g, ig_mark_stored(elements), x->count, at);
    panels->flags |= IG_VALUE_FULL_PRECISION;
    return ig_value_reindex(g, panels, x->count, ig_index_at(pool, position, at));
}

ig_value *ig_expand_from_panels(ig_graph *g, const ig_limits *limits, ig_value *v, ig_extents e)
{
    const ig_expansion x = {.g = g, .count = v->count, .line = e.k};
    ig_index_pool *pool = g->indices;
    formula f = {0};
    if (!match_formula(g, v, &f))
        return NULL;
    int64_t bits = ig_quantized_bits(f.integers.v), per_word = IG_WORD_BITS / bits,
            bias = ig_unsigned_bias(f.integers.v);
    int64_t block = shared_run(&x, f.scale, shared_run(&x, f.zero, e.k));
    if (block < IG_WORD_NIBBLES)
        return NULL;

    const ig_index *k = ig_index_mod(pool, ig_index_var(pool, 0, x.count), e.k);
    const ig_index *shift = ig_index_affine(pool, ig_index_mod(pool, k, per_word), bits, 0);
    ig_value *w = read_panels(&x, limits, e, ig_pack_words(&x, f.integers), per_word);
    w = ig_value_map(g, IG_OP_SHR, w->type, w, ig_value_iota(g, w->type, x.count, shift), NULL);
    w = ig_value_cast(g, ig_apply_number(g, IG_OP_AND, w, (int64_t)IG_BIT(bits) - 1),
                      INGOT_FLOAT32);
    if (f.zero.v) {
        ig_value *zero = for_each_block(&x, f.zero, block);
        zero = ig_type_is_float(zero->type)
                   ? ig_apply_number(g, IG_OP_ADD, ig_value_cast(g, zero, INGOT_FLOAT32), bias)
                   : ig_to_unsigned(g, zero, bias);
        zero = ig_value_cast(g, read_panels(&x, limits, e, zero, block), w->type);
        w = ig_value_map(g, IG_OP_SUB, w->type, w, zero, NULL);
    } else {
        w = ig_apply_number(g, IG_OP_SUB, w, bias);
    }
    if (f.scale.v) {
        ig_value *scale = read_panels(&x, limits, e, for_each_block(&x, f.scale, block), block);
        w = ig_value_map(g, IG_OP_MUL, w->type, w, ig_value_cast(g, scale, w->type), NULL);
    }
    return ig_mark_expanded(w);
}
