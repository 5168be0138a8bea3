/* Joins the quantised weights of several linear layers along N. The maps that dequantise them are
 * kept, and the integers, scales and zero points beneath those are concatenated. */
#include "ops/compose.h"
#include "plan/quantized_packing.h"

typedef struct joiner {
    ig_graph *g;
    size_t parts;
    int64_t k, rows; /* of the result */
} joiner;

/* What `index` adds along K to a row's start, if it moves by `pitch` for each row; else null. */
static const ig_index *along_row(const joiner *j, const ig_index *index, int64_t rows,
                                 int64_t pitch)
{
    ig_index_pool *pool = j->g->indices;
    const ig_index *row = ig_index_var(pool, 1, rows);
    index = ig_index_at(pool, index, ig_index_mad(pool, row, j->k, ig_index_var(pool, 0, j->k)));
    index = ig_index_mad(pool, row, -pitch, index);
    return index->vars & IG_BIT(1) ? NULL : index;
}

/* The reverse, for the result's rows. */
static const ig_index *over_rows(const joiner *j, const ig_index *along, int64_t pitch)
{
    ig_index_pool *pool = j->g->indices;
    const ig_index *at = ig_index_var(pool, 0, j->rows * j->k);
    return ig_index_mad(pool, ig_index_div(pool, at, j->k), pitch,
                        ig_index_at(pool, along, ig_index_mod(pool, at, j->k)));
}

/* Each part is stored as rows, or is one number for all of its rows. */
static ig_value *join_stored(const joiner *j, ig_value *const *parts)
{
    ig_graph *g = j->g;
    const ig_tensor **tensors = IG_NEW(g->arena, const ig_tensor *, j->parts);
    const ig_index *along = NULL;
    uint32_t flags = IG_VALUE_STORED;
    for (size_t i = 0; i < j->parts; i++) {
        ig_value *v = parts[i];
        const ig_index *index = ig_index_var(g->indices, 0, v->count);
        for (; ig_value_is_reindex(v) && !(v->flags & IG_VALUE_STORED); v = v->args[IG_VIEW_SOURCE])
            index = ig_index_at(g->indices, v->view.index, index);
        int64_t rows = parts[i]->count / j->k;
        bool is_one = v->kind == IG_LITERAL || v->count == 1;
        const ig_index *own = ig_index_const(g->indices, 0);
        if (is_one)
            v = ig_value_reindex(g, v, rows, own);
        else
            own = along_row(j, index, rows, v->count / rows);
        if (!own || v->count % rows != 0 || ig_is_expanded(v) ||
            (i > 0 && (own != along || v->count / rows != ig_extent(tensors[0], 1))))
            return NULL;
        along = own;
        flags |= ig_beneath_views(v)->flags & IG_VALUE_FULL_PRECISION;
        flags |= is_one ? IG_VALUE_FULL_PRECISION : v->flags & IG_VALUE_FULL_PRECISION;
        tensors[i] = ig_wrap(g, v, IG_SHAPE(rows, v->count / rows), NULL);
    }
    ig_value *joined = ig_flatten(g, ig_concat(g, tensors, j->parts, 0), NULL);
    joined->flags |= flags;
    return ig_value_reindex(g, joined, j->rows * j->k,
                            over_rows(j, along, ig_extent(tensors[0], 1)));
}

static bool is_like(const joiner *j, const ig_value *a, const ig_value *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind == IG_IOTA)
        return along_row(j, a->index, a->count / j->k, 0) &&
               along_row(j, a->index, a->count / j->k, 0) ==
                   along_row(j, b->index, b->count / j->k, 0);
    if (a->kind == IG_LITERAL)
        return a->literal.integer == b->literal.integer;
    return a->kind == IG_MAP && ig_is_expanded(a) && ig_is_expanded(b) && a->op == b->op;
}

static ig_value *join(const joiner *j, ig_value *const *parts)
{
    ig_graph *g = j->g;
    const ig_value *first = parts[0];
    bool are_alike = true;
    for (size_t i = 0; i < j->parts; i++) {
        if (parts[i]->type != first->type)
            return NULL;
        are_alike &= is_like(j, first, parts[i]);
    }
    if (!are_alike)
        return join_stored(j, parts);
    if (first->kind == IG_LITERAL)
        return ig_value_literal(g, first->type, j->rows * j->k, first->literal);
    if (first->kind == IG_IOTA)
        return ig_value_iota(g, first->type, j->rows * j->k,
                             over_rows(j, along_row(j, first->index, first->count / j->k, 0), 0));
    ig_value *args[3] = {0}, **operands = IG_NEW(g->arena, ig_value *, j->parts);
    for (int a = 0; a < first->arg_count; a++) {
        for (size_t i = 0; i < j->parts; i++)
            operands[i] = parts[i]->args[a];
        args[a] = join(j, operands);
        if (!args[a])
            return NULL;
    }
    return ig_value_map(g, first->op, first->type, args[0], args[1], args[2]);
}

ig_value *ig_join_quantized(ig_graph *g, ig_value *const *weights, size_t count, int64_t k)
{
    joiner j = {.g = g, .parts = count, .k = k};
    ig_value **parts = IG_NEW(g->arena, ig_value *, count);
    for (size_t i = 0; i < count; i++) {
        parts[i] = ig_expand_quantized(g, weights[i], k);
        j.rows += weights[i]->count / k;
    }
    ig_value *joined = join(&j, parts);
    return joined && joined->kind == IG_MAP ? ig_mark_expanded(joined) : NULL;
}
