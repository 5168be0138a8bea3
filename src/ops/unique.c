/* Finds distinct slices by ranking them with sorts and scans. */
#include "ops/unique.h"

#include "ops/indexing.h"
#include "ops/indexing_advanced.h"
#include "ops/scatter.h"

/* Each has the shape of the keys, whose columns are ranked apart. */
typedef struct ranking {
    const ig_tensor *order;
    const ig_tensor *is_new; /* in that order: whether a key differs from the one before it */
    const ig_tensor *ranks;  /* for each key: how many distinct ones are smaller */
} ranking;

static ranking rank_columns(ig_graph *g, const ig_tensor *keys)
{
    int64_t rows = ig_extent(keys, 0);
    ranking r = {.order = ig_argsort(g, keys, 0, false, rows)};
    const ig_tensor *sorted = ig_take_along(g, keys, r.order, 0);
    const ig_tensor *earlier = ig_slice(g, sorted, 0, 0, 1, rows - 1);
    const ig_tensor *repeats =
        ig_binary(g, IG_OP_EQ, earlier, ig_slice(g, sorted, 0, 1, 1, rows - 1));
    if (ig_type_is_float(keys->type)) /* NaNs sort last, so only a NaN follows one */
        repeats = ig_binary(g, IG_OP_OR, repeats, ig_unary(g, IG_OP_IS_NAN, earlier));
    r.is_new = ig_unary(g, IG_OP_NOT, ig_pad_axis(g, repeats, 0, 1, 0, NULL));
    const ig_tensor *seen = ig_scan(g, IG_OP_ADD, ig_cast(g, r.is_new, INGOT_INT32), 0);
    r.ranks = ig_put_along(g, r.order, r.order, ig_plus(g, seen, -1), 0, IG_OVERWRITE);
    return r;
}

/* The ranks in two neighbouring columns make one key, so each sort halves the columns. */
static ranking rank_rows(ig_graph *g, const ig_tensor *rows)
{
    ranking r = rank_columns(g, rows);
    while (ig_extent(r.ranks, 1) > 1) {
        int64_t pairs = ig_ceil_div(ig_extent(r.ranks, 1), 2);
        const ig_tensor *ranks = ig_cast(g, r.ranks, INGOT_INT64);
        ranks = ig_pad_axis(g, ranks, 1, 0, 2 * pairs - ig_extent(ranks, 1), NULL);
        const ig_tensor *high =
            ig_times(g, ig_slice(g, ranks, 1, 0, 2, pairs), (double)ig_extent(rows, 0));
        r = rank_columns(g, ig_add(g, high, ig_slice(g, ranks, 1, 1, 2, pairs)));
    }
    return r;
}

ig_distinct ig_unique(ig_call *call, const ig_tensor *x, int axis, bool is_sorted)
{
    ig_graph *g = call->g;
    int64_t count = ig_extent(x, axis);
    if (count == 0) {
        const ig_tensor *none = ig_iota(g, INGOT_INT32, 0);
        return (ig_distinct){.values = x, .firsts = none, .counts = none, .inverse = none};
    }
    const ig_tensor *rows = ig_move_axis(g, ig_full_precision(x), axis, 0);
    rows = ig_reshape(g, rows, IG_SHAPE(count, ig_count(x) / count));
    ranking r = rank_rows(g, ig_pad_axis(g, rows, 1, 0, ig_is_empty(x), NULL));
    IG_PUSH(g->arena, call->held, r.order);
    IG_PUSH(g->arena, call->held, r.is_new);
    const ig_tensor *starts = ig_nonzero_positions(call, r.is_new);
    const ig_tensor *ends =
        ig_pad_axis(g, starts, 0, -1, 1, ig_number(g, INGOT_INT32, (double)count));
    ig_distinct d = {.inverse = ig_select(g, r.ranks, 1, 0)};
    d.firsts = ig_take(g, ig_select(g, r.order, 1, 0), starts, 0);
    d.counts = ig_sub(g, ends, starts);
    if (!is_sorted) {
        const ig_tensor *order = ig_argsort(g, d.firsts, 0, false, ig_count(starts));
        d.firsts = ig_take(g, d.firsts, order, 0);
        d.counts = ig_take(g, d.counts, order, 0);
        d.inverse = ig_take(g, ig_argsort(g, order, 0, false, ig_count(order)), d.inverse, 0);
    }
    d.values = ig_take(g, x, d.firsts, axis);
    return d;
}
