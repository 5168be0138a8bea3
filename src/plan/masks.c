/* Keeps attention's masks out of memory. One has an element for each query and key, so it grows as
 * the square of a sequence, while what it is computed from does not. */
#include "plan/masks.h"

#include <assert.h>
#include <string.h>

enum {
    MAX_DEPTH = 16,
    MAX_BAND_ELEMENTS = 1 << 22 /* planning reads them all */
};

typedef struct inliner {
    ig_graph *g;
    ig_table *known;
    int64_t rows, keys;
} inliner;

static ig_value *map(ig_graph *g, ig_op op, ingot_type type, ig_value *a, ig_value *b, ig_value *c)
{
    assert(a && (b || op != IG_OP_AND));
    if (op == IG_OP_AND && type == INGOT_BOOL && (a->kind == IG_LITERAL || b->kind == IG_LITERAL)) {
        ig_value *literal = a->kind == IG_LITERAL ? a : b, *other = literal == a ? b : a;
        return literal->literal.integer ? other : literal;
    }
    ig_value *v = ig_value_map(g, op, type, a, b, c);
    return v == a || v == b || v == c ? v : ig_unstored(v);
}

/* ---- Constants ---- */

/* Diagonals are numbered by key - row. Those from `low` to `high` hold `inside`. */
typedef struct band {
    int64_t low, high;
    ig_scalar inside, outside;
} band;

/* Whether each matrix in the data is the same, and constant along its diagonals. */
static bool has_even_diagonals(const inliner *in, const ig_value *v)
{
    size_t size = ingot_type_size(v->type), line = (size_t)in->keys * size;
    size_t matrix = (size_t)in->rows * line, bytes = (size_t)v->count * size;
    const char *data = v->data;
    for (size_t at = line; at < matrix; at += line) {
        ig_source_keep(in->g->arena, v->file, data + at - line, 2 * line, NULL);
        if (memcmp(data + at + size, data + at - line, line - size) != 0)
            return false;
    }
    ig_source_keep(in->g->arena, v->file, data, bytes, NULL);
    return memcmp(data, data + matrix, bytes - matrix) == 0;
}

static bool find_band(const inliner *in, const ig_value *v, band *found)
{
    if (v->count > MAX_BAND_ELEMENTS || v->count % (in->rows * in->keys) != 0 ||
        !has_even_diagonals(in, v))
        return false;
    int changes = 0;
    ig_scalar last = ig_scalar_load(v->type, v->data, (in->rows - 1) * in->keys);
    *found = (band){.low = in->keys, .high = in->keys, .inside = last, .outside = last};
    for (int64_t diagonal = 2 - in->rows; diagonal < in->keys; diagonal++) {
        ig_scalar x =
            ig_scalar_load(v->type, v->data, diagonal < 0 ? -diagonal * in->keys : diagonal);
        if (x.integer == last.integer)
            continue;
        if (++changes == 1)
            *found = (band){diagonal, in->keys, x, last};
        else if (changes == 2 && x.integer == found->outside.integer)
            found->high = diagonal - 1;
        else
            return false;
        last = x;
    }
    return true;
}

static ig_value *build_band(const inliner *in, const ig_value *v, band b)
{
    ig_graph *g = in->g;
    ig_index_pool *pool = g->indices;
    ig_value *outside = ig_value_literal(g, v->type, v->count, b.outside);
    if (b.low == in->keys)
        return outside;
    const ig_index *at = ig_index_var(pool, 0, v->count);
    const ig_index *row = ig_index_mod(pool, ig_index_div(pool, at, in->keys), in->rows);
    ig_value *key = ig_value_iota(g, INGOT_INT32, v->count, ig_index_mod(pool, at, in->keys));
    ig_value *low = ig_value_iota(g, INGOT_INT32, v->count, ig_index_affine(pool, row, 1, b.low));
    if (v->type == INGOT_BOOL && b.high == in->keys && b.outside.integer)
        return map(g, IG_OP_LT, INGOT_BOOL, key, low, NULL);
    ig_value *is_inside = map(g, IG_OP_LE, INGOT_BOOL, low, key, NULL);
    if (b.high < in->keys) {
        ig_value *high =
            ig_value_iota(g, INGOT_INT32, v->count, ig_index_affine(pool, row, 1, b.high));
        is_inside = map(g, IG_OP_AND, INGOT_BOOL, is_inside,
                        map(g, IG_OP_LE, INGOT_BOOL, key, high, NULL), NULL);
    }
    if (v->type == INGOT_BOOL)
        return b.inside.integer ? is_inside : map(g, IG_OP_NOT, INGOT_BOOL, is_inside, NULL, NULL);
    return map(g, IG_OP_WHERE, v->type, is_inside, ig_value_literal(g, v->type, v->count, b.inside),
               outside);
}

/* ---- Maps and views ---- */

static ig_value *inline_value(const inliner *in, ig_value *v, int depth);

static ig_value *inline_operation(const inliner *in, ig_value *v, int depth)
{
    bool is_cheap = v->kind == IG_MAP ? v->op == IG_OP_CAST || ig_op_is_cheap(v->op)
                                      : v->kind == IG_VIEW && v->arg_count == IG_VIEW_INDICES;
    if (!is_cheap || v->flags & IG_VALUE_STORED)
        return NULL;
    ig_value *args[3] = {0};
    for (int i = 0; i < v->arg_count; i++) {
        args[i] = inline_value(in, v->args[i], depth + 1);
        if (!args[i])
            return NULL;
    }
    in->g->origin = v->origin;
    if (v->kind == IG_MAP)
        return map(in->g, v->op, v->type, args[0], args[1], args[2]);
    bool is_same = args[0] == v->args[0] && args[1] == v->args[1];
    return is_same ? v : ig_value_view(in->g, args[0], args[1], v->count, v->view, NULL, 0);
}

/* Null if it needs a whole matrix from memory. */
static ig_value *inline_value(const inliner *in, ig_value *v, int depth)
{
    if (v->count < in->rows * in->keys || v->kind == IG_LITERAL || v->kind == IG_IOTA ||
        v->kind == IG_SIZES)
        return v;
    ig_key key = IG_KEY(v->key.low, v->key.high, (uint64_t)in->rows, (uint64_t)in->keys);
    ig_value **known = ig_table_get(in->known, key);
    if (known || depth > MAX_DEPTH)
        return known ? *known : NULL;
    band b;
    ig_value *result = v->kind != IG_DATA     ? inline_operation(in, v, depth)
                       : find_band(in, v, &b) ? build_band(in, v, b)
                                              : NULL;
    ig_table_put(in->g->arena, in->known, key, IG_COPY(in->g->arena, ig_value *, &result, 1));
    return result;
}

ig_value *ig_inline_mask(ig_graph *g, ig_table *known, int64_t queries, int64_t keys,
                         ig_value *mask)
{
    inliner in = {.g = g, .known = known, .rows = queries, .keys = keys};
    ig_value *inlined = queries > 1 ? inline_value(&in, mask, 0) : NULL;
    return inlined ? inlined : mask;
}
