#include "plan/quantized.h"

#include "ops/compose.h"
#include "plan/panels.h"
#include "plan/passes.h"

enum {
    MAX_MAPS = 6,  /* between the integers and the floats */
    MAX_VIEWS = 8, /* that the passes put over those maps, with room to spare */
    WORD_BITS = 32,
    WORD_NIBBLES = 8,
    MAX_BLOCK = 1024, /* of weights that share a scale; a longer one repeats it */
    /* A scale that serves this many weights costs nothing to keep in float32, and is the kind that
     * may be too small for float16. */
    MIN_WEIGHTS_FOR_EXACT_SCALE = 256
};

static const ig_value *beneath_views(const ig_value *v)
{
    while (ig_value_is_reindex(v))
        v = v->args[IG_VIEW_SOURCE];
    return v;
}

static bool is_byte(ingot_type type)
{
    return type == INGOT_INT8 || type == INGOT_UINT8;
}

static bool widens_bytes(const ig_value *v)
{
    if (!ig_is_map(v, IG_OP_CAST))
        return false;
    const ig_value *source = beneath_views(v->args[0]);
    return is_byte(source->type) && source->kind != IG_LITERAL && source->kind != IG_IOTA;
}

/* Whether `v` is such a map of at least `count` integers, within `maps` steps. */
static bool comes_from_bytes(const ig_value *v, int64_t count, int maps)
{
    v = beneath_views(v);
    if (v->kind != IG_MAP || !ig_op_is_cheap(v->op) || maps == 0)
        return false;
    if (widens_bytes(v))
        return beneath_views(v->args[0])->count >= count;
    bool found = false;
    for (int i = 0; i < v->arg_count; i++)
        found = found || comes_from_bytes(v->args[i], count, maps - 1);
    return found;
}

bool ig_is_quantized(const ig_value *v)
{
    return v->is_constant && ig_type_is_float(v->type) &&
           comes_from_bytes(v, ig_min(v->count, beneath_views(v)->count), MAX_MAPS);
}

typedef struct expansion {
    ig_graph *g;
    int64_t count, line;
    int64_t distinct; /* elements, which a broadcast makes fewer than `count` */
} expansion;

/* A value that is read at `index` for each weight. */
typedef struct reading {
    ig_value *v;
    const ig_index *index;
} reading;

static reading through_views(ig_graph *g, ig_value *v, const ig_index *index)
{
    for (; ig_value_is_reindex(v); v = v->args[IG_VIEW_SOURCE])
        index = ig_index_at(g->indices, v->view.index, index);
    return (reading){v, index};
}

/* The maps that `v` is made of, down to what is stored. */
static ig_value *mark_expanded(ig_value *v)
{
    if (v->flags & (IG_VALUE_STORED | IG_VALUE_EXPANDED))
        return v;
    v->flags |= v->kind == IG_MAP ? IG_VALUE_EXPANDED : 0;
    for (int i = 0; i < v->arg_count; i++)
        mark_expanded(v->args[i]);
    return v;
}

static ig_value *stored(ig_value *v)
{
    v->flags |= IG_VALUE_STORED;
    return v;
}

static ig_value *cast(ig_graph *g, ig_value *v, ingot_type type)
{
    return ig_value_map(g, IG_OP_CAST, type, v, NULL, NULL);
}

/* `op` leaves `v` alone if the number is 0. */
static ig_value *with_number(ig_graph *g, ig_op op, ig_value *v, int64_t number)
{
    ig_scalar x = ig_scalar_cast(INGOT_INT64, v->type, (ig_scalar){.integer = number});
    ig_value *literal = ig_value_literal(g, v->type, v->count, x);
    return number ? ig_value_map(g, op, v->type, v, literal, NULL) : v;
}

/* ---- Storing the integers ---- */

static int bits_of(const ig_value *integers)
{
    return integers->flags & IG_VALUE_NIBBLES ? 4 : 8;
}

/* What is added to store them without a sign, which is quicker to undo. */
static int64_t bias_of(const ig_value *integers)
{
    return integers->type == INGOT_UINT8 ? 0 : (int64_t)IG_BIT(bits_of(integers) - 1);
}

static ig_value *without_sign(ig_graph *g, ig_value *v, int64_t bias)
{
    return with_number(g, IG_OP_ADD, cast(g, v, INGOT_UINT8), bias);
}

/* The model's own bytes that hold the integers in order, or null. */
static const ig_value *find_bytes(ig_index_pool *pool, const ig_value *v)
{
    if (bits_of(v) == 4) {
        const ig_index *pair = ig_index_div(pool, ig_index_var(pool, 0, v->count), 2);
        while (v->kind == IG_MAP) /* those of ig_unpack_nibbles */
            v = v->args[0];
        if (!ig_value_is_reindex(v) || v->view.index != pair)
            return NULL;
        v = v->args[IG_VIEW_SOURCE];
    }
    return (v->flags & IG_VALUE_MAPPED) && is_byte(v->type) ? v : NULL;
}

/* The words, if the model holds each of them whole; else null. */
static ig_value *find_words(const expansion *x, reading integers)
{
    ig_graph *g = x->g;
    ig_index_pool *pool = g->indices;
    const ig_value *bytes = find_bytes(pool, integers.v);
    int bits = bits_of(integers.v), each = WORD_BITS / bits;
    if (!bytes || x->line % each != 0)
        return NULL;
    const ig_index *field = ig_index_var(pool, 1, each);
    const ig_index *weight =
        ig_index_mad(pool, ig_index_var(pool, 0, x->count / each), each, field);
    const ig_index *at = ig_index_at(pool, integers.index, weight);
    const ig_index *word = ig_index_div(pool, at, each);
    if (ig_index_mod(pool, at, each) != field || (word->vars & field->vars))
        return NULL;
    ig_value *words = ig_value_weights(g, INGOT_UINT32, bytes->count / 4, bytes->data, bytes->file);
    int64_t ones = UINT32_MAX / ((int64_t)IG_BIT(bits) - 1);
    return with_number(g, IG_OP_XOR, ig_value_reindex(g, words, x->count / each, word),
                       ones * bias_of(integers.v));
}

/* Without their sign, as [lines, a multiple of `unit`]. */
static const ig_tensor *padded_lines(const expansion *x, reading integers, int64_t unit)
{
    ig_graph *g = x->g;
    ig_value *bytes = without_sign(g, integers.v, bias_of(integers.v));
    const ig_tensor *t = ig_wrap(g, ig_value_reindex(g, bytes, x->count, integers.index),
                                 IG_SHAPE(x->count / x->line, x->line), NULL);
    return ig_pad_axis(g, t, 1, 0, ig_round_up(x->line, unit) - x->line, NULL);
}

/* Without their sign, in uint32 words that are filled from the low end. Each line starts a word. */
static ig_value *pack_words(const expansion *x, reading integers)
{
    ig_graph *g = x->g;
    ig_value *words = find_words(x, integers);
    if (words)
        return words;
    int64_t bits = bits_of(integers.v), each = WORD_BITS / bits;
    const ig_tensor *t = padded_lines(x, integers, each);
    t = ig_wrap(g, ig_flatten(g, t, NULL), IG_SHAPE(t->count / each, each), NULL);
    const ig_index *shift = ig_index_affine(g->indices, ig_index_var(g->indices, 0, each), bits, 0);
    const ig_tensor *shifts =
        ig_wrap(g, ig_value_iota(g, INGOT_UINT32, each, shift), 1, &each, NULL);
    t = ig_binary(g, IG_OP_SHL, ig_cast(g, t, INGOT_UINT32), shifts);
    return ig_flatten(g, ig_reduce(g, IG_OP_ADD, t, IG_BIT(1), false), NULL);
}

/* ---- In the order of reading ---- */

/* Nibbles go eight to a word, so that a vector of them is one load. */
static ig_value *store_lines(const expansion *x, reading integers)
{
    ig_graph *g = x->g;
    const int64_t shape[] = {x->count / x->line, ig_round_up(x->line, WORD_NIBBLES)};
    ig_value *padded =
        bits_of(integers.v) == 4
            ? ig_value_nibbles(g, stored(pack_words(x, integers)), shape[0] * shape[1])
            : stored(ig_flatten(g, padded_lines(x, integers, WORD_NIBBLES), NULL));
    return ig_flatten(g, ig_slice(g, ig_wrap(g, padded, 2, shape, NULL), 1, 0, 1, x->line), NULL);
}

/* As int32. */
static ig_value *read_integers(const expansion *x, reading r)
{
    ig_graph *g = x->g;
    int64_t bias = bias_of(r.v);
    ig_value *bytes =
        r.v->count >= x->count
            ? store_lines(x, r)
            : ig_value_reindex(g, stored(without_sign(g, r.v, bias)), x->count, r.index);
    return with_number(g, IG_OP_SUB, cast(g, bytes, INGOT_INT32), bias);
}

/* Moves the views beneath the maps, so that the integers are stored in the order of reading. */
static ig_value *expand(const expansion *x, reading r, int maps)
{
    ig_graph *g = x->g;
    ig_value *v = r.v;
    if (widens_bytes(v))
        return cast(g, read_integers(x, through_views(g, v->args[0], r.index)), v->type);
    if (v->kind != IG_MAP || v->count < x->distinct || maps == 0) {
        if (v->count <= x->distinct / MIN_WEIGHTS_FOR_EXACT_SCALE)
            v->flags |= IG_VALUE_FULL_PRECISION;
        return ig_value_reindex(g, stored(v), x->count, r.index);
    }
    ig_value *args[3] = {0};
    for (int i = 0; i < v->arg_count; i++)
        args[i] = expand(x, through_views(g, v->args[i], r.index), maps - 1);
    return ig_value_map(g, v->op, v->type, args[0], args[1], args[2]);
}

ig_value *ig_expand_quantized(ig_graph *g, ig_value *v, int64_t line)
{
    expansion x = {g, v->count, line, ig_min(v->count, beneath_views(v)->count)};
    const ig_index *weight = ig_index_var(g->indices, 0, v->count);
    return mark_expanded(expand(&x, through_views(g, v, weight), MAX_MAPS));
}

/* ---- In the CPU's panels ---- */

/* (integers - zero) * scale */
typedef struct formula {
    reading integers, zero, scale;
} formula;

static bool is_exact_cast(const ig_value *v)
{
    if (!ig_is_map(v, IG_OP_CAST))
        return false;
    ingot_type from = v->args[0]->type;
    if (is_byte(from))
        return v->type == INGOT_INT32 || ig_type_is_float(v->type);
    return v->type == INGOT_FLOAT32 && ig_compute_type(from) == INGOT_FLOAT32;
}

static reading through_casts(ig_graph *g, ig_value *v, const ig_index *index)
{
    reading r = through_views(g, v, index);
    return is_exact_cast(r.v) ? through_casts(g, r.v->args[0], r.index) : r;
}

/* Whether the zero points are among the values that the integers can have. */
static bool is_in_range(ig_graph *g, const ig_value *zero, const ig_value *integers)
{
    if (zero->type == integers->type && bits_of(zero) <= bits_of(integers))
        return true;
    if (!ig_value_is_known(zero) || !ig_type_is_integer(zero->type))
        return false;
    for (int64_t i = 0; i < (zero->kind == IG_LITERAL ? 1 : zero->count); i++) {
        int64_t x = ig_value_element(g, zero, i).integer + bias_of(integers);
        if (x < 0 || x > UINT8_MAX)
            return false;
    }
    return true;
}

static bool match_steps(ig_graph *g, reading r, formula *f)
{
    /* Every float type holds the difference of two bytes. */
    if (ig_is_map(r.v, IG_OP_CAST) && ig_type_is_float(r.v->type) &&
        r.v->args[0]->type == INGOT_INT32)
        r = through_casts(g, r.v->args[0], r.index);
    f->zero.v = NULL;
    if (ig_is_map(r.v, IG_OP_SUB) && !is_byte(r.v->type)) {
        f->zero = through_casts(g, r.v->args[1], r.index);
        r = through_casts(g, r.v->args[0], r.index);
    }
    f->integers = r;
    return is_byte(r.v->type) &&
           (!f->zero.v || ig_type_is_float(f->zero.v->type) || is_in_range(g, f->zero.v, r.v));
}

/* A zero point or a scale that is absent is left null. */
static bool match_formula(ig_graph *g, ig_value *v, formula *f)
{
    reading r = through_casts(g, v, ig_index_var(g->indices, 0, v->count));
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
static int64_t shared_run(const expansion *x, reading r, int64_t most)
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
static ig_value *for_each_block(const expansion *x, reading r, int64_t block)
{
    ig_index_pool *pool = x->g->indices;
    int64_t blocks = ig_ceil_div(x->line, block), count = x->count / x->line * blocks;
    const ig_index *i = ig_index_var(pool, 0, count);
    const ig_index *along = ig_index_affine(pool, ig_index_mod(pool, i, blocks), block, 0);
    const ig_index *first = ig_index_mad(pool, ig_index_div(pool, i, blocks), x->line, along);
    return ig_value_reindex(x->g, r.v, count, ig_index_at(pool, r.index, first));
}

/* Stores such elements in panels, and reads them for each weight. */
static ig_value *read_panels(const expansion *x, const ig_limits *limits, ig_extents e,
                             ig_value *elements, int64_t block)
{
    ig_graph *g = x->g;
    ig_index_pool *pool = g->indices;
    const int64_t shape[] = {e.batch, e.n, ig_ceil_div(e.k, block)};
    const ig_index *weight = ig_index_var(pool, 0, x->count), *place;
    const ig_index *at = ig_index_mad(pool, ig_index_div(pool, weight, e.k), shape[2],
                                      ig_index_div(pool, ig_index_mod(pool, weight, e.k), block));
    ig_value *panels =
        elements->kind == IG_LITERAL
            ? NULL
            : ig_store_in_panels(g, limits, ig_wrap(g, elements, 3, shape, NULL), &place);
    if (!panels)
        return ig_value_reindex(g, stored(elements), x->count, at);
    panels->flags |= IG_VALUE_FULL_PRECISION;
    return ig_value_reindex(g, panels, x->count, ig_index_at(pool, place, at));
}

ig_value *ig_expand_from_panels(ig_graph *g, const ig_limits *limits, ig_value *v, ig_extents e)
{
    const expansion x = {g, v->count, .line = e.k};
    ig_index_pool *pool = g->indices;
    formula f = {0};
    if (!match_formula(g, v, &f))
        return NULL;
    int64_t bits = bits_of(f.integers.v), each = WORD_BITS / bits, bias = bias_of(f.integers.v);
    int64_t block = shared_run(&x, f.scale, shared_run(&x, f.zero, e.k));
    if (block < WORD_NIBBLES)
        return NULL;

    const ig_index *depth = ig_index_mod(pool, ig_index_var(pool, 0, x.count), e.k);
    const ig_index *shift = ig_index_affine(pool, ig_index_mod(pool, depth, each), bits, 0);
    ig_value *w = read_panels(&x, limits, e, pack_words(&x, f.integers), each);
    w = ig_value_map(g, IG_OP_SHR, w->type, w, ig_value_iota(g, w->type, x.count, shift), NULL);
    w = cast(g, with_number(g, IG_OP_AND, w, (int64_t)IG_BIT(bits) - 1), INGOT_FLOAT32);
    if (f.zero.v) {
        ig_value *zero = for_each_block(&x, f.zero, block);
        zero = ig_type_is_float(zero->type)
                   ? with_number(g, IG_OP_ADD, cast(g, zero, INGOT_FLOAT32), bias)
                   : without_sign(g, zero, bias);
        zero = cast(g, read_panels(&x, limits, e, zero, block), w->type);
        w = ig_value_map(g, IG_OP_SUB, w->type, w, zero, NULL);
    } else {
        w = with_number(g, IG_OP_SUB, w, bias);
    }
    if (f.scale.v) {
        ig_value *scale = read_panels(&x, limits, e, for_each_block(&x, f.scale, block), block);
        w = ig_value_map(g, IG_OP_MUL, w->type, w, cast(g, scale, w->type), NULL);
    }
    return mark_expanded(w);
}

bool ig_is_expanded(const ig_value *v)
{
    for (int i = 0; i < MAX_VIEWS && v->kind == IG_VIEW && !(v->flags & IG_VALUE_STORED); i++)
        v = v->args[IG_VIEW_SOURCE];
    return (v->flags & (IG_VALUE_EXPANDED | IG_VALUE_STORED)) == IG_VALUE_EXPANDED;
}
