/* Cuts scans, sorts and scatters into passes that one GPU kernel can do: scans that one thread
 * group walks, sorts that fit shared memory, merges, and scatters whose rows never collide. */
#include <math.h>

#include "ops/indexing.h"
#include "plan/passes.h"

enum {
    /* Elements in a block. A thread group scans contiguous elements, and one thread strided
     * ones. */
    THREAD_GROUP_SCAN_BLOCK = 4096,
    THREAD_SCAN_BLOCK = 32,
    LONGEST_THREAD_SCAN = 4096,
    SCANS_TO_FILL_CORE = 1024, /* independent scans that keep one core busy */
    MAX_SORT_CHUNK = 2048,
    /* Up to this many rows, sorting is faster than the table of scatter_by_claims. */
    MAX_ROWS_TO_SORT = 128,
    MAX_TABLE_ENTRIES_PER_ROW = 256,
    SMALL_CLAIMS_TABLE = 1 << 22
};

static const ig_tensor *stored(const ig_tensor *t)
{
    t->value->flags |= IG_VALUE_STORED;
    return ig_full_precision(t);
}

/* [rows, K, ...] as [rows * pieces, length, ...], padded with `fill`. */
static const ig_tensor *cut(ig_graph *g, const ig_tensor *t, int64_t length, const ig_tensor *fill)
{
    t = ig_cut_axis(g, t, 1, length, fill);
    return ig_replace_axes(g, t, 0, 2, IG_SHAPE(ig_extent(t, 0) * ig_extent(t, 1)));
}

/* The reverse, keeping the first `k` of each row. */
static const ig_tensor *rejoin(ig_graph *g, const ig_tensor *t, int64_t rows, int64_t k)
{
    t = ig_replace_axes(g, t, 0, 2, IG_SHAPE(rows, ig_extent(t, 0) / rows * ig_extent(t, 1)));
    return ig_slice(g, t, 1, 0, 1, k);
}

/* ---- Scans ---- */

/* The length of a scan's blocks: all of K if one pass is enough. */
static int64_t scan_block(const ig_limits *limits, ig_extents e)
{
    if (e.n == 1)
        return e.k <= 2 * (int64_t)THREAD_GROUP_SCAN_BLOCK ? e.k : THREAD_GROUP_SCAN_BLOCK;
    bool is_busy = e.m * e.n >= (int64_t)limits->cores * SCANS_TO_FILL_CORE;
    return e.k <= (is_busy ? LONGEST_THREAD_SCAN : 2 * THREAD_SCAN_BLOCK) ? e.k : THREAD_SCAN_BLOCK;
}

/* `x` is [rows, K, columns], and `keys` is [rows, K, 1] or null. Each block is scanned by
 * itself, and then takes in the running total of the blocks before it. */
static const ig_tensor *scan(ig_graph *g, const ig_limits *limits, ig_op op, const ig_tensor *x,
                             const ig_tensor *keys)
{
    ig_extents e = {.m = ig_extent(x, 0), .k = ig_extent(x, 1), .n = ig_extent(x, 2)};
    int64_t block = scan_block(limits, e), count = ig_ceil_div(e.k, block);
    if (count == 1) {
        ig_value *elements = ig_flatten(g, x, NULL);
        ig_value *runs = keys ? ig_flatten(g, keys, NULL) : NULL;
        return ig_wrap(g, ig_value_scan(g, op, elements, runs, e), 3, ig_shape(x), NULL);
    }
    keys = keys ? cut(g, keys, block, NULL) : NULL;
    const ig_tensor *within = ig_full_precision(scan(g, limits, op, cut(g, x, block, NULL), keys));
    const ig_tensor *totals = rejoin(g, ig_slice(g, within, 1, block - 1, 1, 1), e.m, count);
    const ig_tensor *last_keys =
        keys ? rejoin(g, ig_slice(g, keys, 1, block - 1, 1, 1), e.m, count) : NULL;
    totals = ig_full_precision(scan(g, limits, op, totals, last_keys));

    const ig_tensor *identity = ig_identity(g, op, x->type);
    const ig_tensor *before = cut(g, ig_pad_axis(g, totals, 1, 1, -1, identity), 1, NULL);
    if (keys) {
        const ig_tensor *key_before = cut(g, ig_pad_axis(g, last_keys, 1, 1, -1, NULL), 1, NULL);
        before = ig_where(g, ig_binary(g, IG_OP_EQ, keys, key_before), before, identity);
    }
    return rejoin(g, ig_binary(g, op, before, within), e.m, e.k);
}

/* ---- Sorts ---- */

/* Rows of keys that are being sorted, and the original position of each key. */
typedef struct sorting {
    ig_op op;
    const ig_tensor *keys, *positions;
} sorting;

/* Sorts each piece of this length, and keeps its first `kept`. */
static void sort_pieces(ig_graph *g, sorting *s, int64_t length, int64_t kept, uint32_t flags)
{
    ingot_type type = s->keys->type;
    int64_t rows = ig_extent(s->keys, 0), k = ig_extent(s->keys, 1);
    /* Padding goes last, since a sort is stable. */
    bool pads_with_nan = s->op == IG_OP_MIN && ig_type_is_float(type);
    ig_scalar last = pads_with_nan ? (ig_scalar){.real = NAN} : ig_scalar_identity(s->op, type);
    const ig_tensor *keys = cut(g, s->keys, length, ig_literal(g, type, last));
    const ig_tensor *positions = cut(g, s->positions, length, NULL);
    ig_extents e = {.m = ig_extent(keys, 0), .n = kept, .k = length};
    ig_value *order = ig_value_sort(g, s->op, ig_flatten(g, keys, NULL), e);
    order->flags |= flags;
    const ig_tensor *picks = ig_wrap(g, order, IG_SHAPE(e.m, kept), NULL);
    k = k / length * kept + ig_min(k % length, kept);
    s->keys = rejoin(g, stored(ig_take_along(g, keys, picks, 1)), rows, k);
    s->positions = rejoin(g, stored(ig_take_along(g, positions, picks, 1)), rows, k);
}

/* The positions of the first `count` in each row of `keys`, which is [rows, K]. */
static const ig_tensor *sort(ig_graph *g, const ig_limits *limits, ig_op op, const ig_tensor *keys,
                             int64_t count)
{
    int64_t entry_bytes = 4 + (int64_t)ingot_type_size(ig_compute_type(keys->type));
    int64_t chunk = ig_ceil_pow2(limits->max_shared_bytes / entry_bytes + 1) / 2;
    chunk = ig_min(chunk, MAX_SORT_CHUNK);
    if (ig_extent(keys, 1) <= chunk || keys->value->is_constant)
        return ig_argsort(g, keys, 1, op == IG_OP_MAX, count);
    const ig_tensor *positions = ig_iota(g, INGOT_INT32, ig_extent(keys, 1));
    sorting s = {op, keys, ig_broadcast(g, positions, 2, ig_shape(keys))};
    while (ig_extent(s.keys, 1) > chunk && 4 * count <= chunk)
        sort_pieces(g, &s, chunk, count, 0);
    int64_t length = ig_min(ig_extent(s.keys, 1), chunk), run = ig_min(length, count);
    sort_pieces(g, &s, length, run, 0);
    for (; ig_extent(s.keys, 1) > run; run = ig_min(2 * run, count))
        sort_pieces(g, &s, 2 * run, ig_min(2 * run, count), IG_VALUE_MERGES);
    return s.positions;
}

/* ---- Scatters ---- */

/* A scatter's address is rest + step * position, where only the position depends on the row. */
typedef struct destinations {
    const ig_index *rest;
    int64_t step, count;
    const ig_tensor *positions; /* int32, for each row: `count` for one that is masked */
} destinations;

static destinations find_destinations(ig_graph *g, const ig_value *v, ig_value *const *args)
{
    ig_index_pool *pool = g->indices;
    const ig_placing *placing = &v->placing;
    int64_t rows = placing->sizes[IG_PLACING_ROW];
    const ig_index *zero = ig_index_const(pool, 0), *vars[IG_MAX_VARS] = {zero, NULL, zero};
    const ig_index *own = ig_index_substitute(pool, placing->address, vars, IG_SCATTER_INDICES);
    own = ig_index_affine(pool, own, 1, -own->min);
    destinations d = {.rest = ig_index_mad(pool, own, -1, placing->address), .step = 0};
    for (int i = 0; i < own->count; i++)
        d.step = ig_gcd(d.step, own->terms[i].scale);
    d.step = ig_max(d.step, 1);
    d.count = own->max / d.step + 1;

    int index_count = v->arg_count - IG_SCATTER_INDICES;
    vars[IG_PLACING_ROW] = ig_index_var(pool, 0, rows);
    for (int j = 0; j < index_count; j++)
        vars[IG_SCATTER_INDICES + j] = ig_index_var(pool, 1 + j, placing->extents[j].bound);
    ig_view view = {
        .index = ig_index_substitute(pool, ig_index_div(pool, own, d.step), vars, v->arg_count),
        .extents = placing->extents,
        .wraps = placing->wraps};
    ig_value *positions = ig_value_view(g, ig_iota(g, INGOT_INT32, d.count)->value, NULL, rows,
                                        view, args + IG_SCATTER_INDICES, index_count);
    d.positions = ig_where_number(g, ig_wrap(g, args[IG_SCATTER_MASK], 1, &rows, NULL),
                                  ig_wrap(g, positions, 1, &rows, NULL), (double)d.count);
    return d;
}

/* Resolves collisions with an atomic maximum: each row writes its number at its position in a
 * table, and only the row whose number stays, the last, is scattered. */
static ig_value *scatter_by_claims(ig_graph *g, const ig_value *v, ig_value **args, destinations d)
{
    int64_t rows = ig_count(d.positions), size = d.count + 1;
    const ig_tensor *numbers = ig_iota(g, INGOT_UINT32, rows);
    ig_value *claims[] = {ig_value_literal(g, INGOT_UINT32, size, (ig_scalar){0}), numbers->value,
                          ig_value_literal(g, INGOT_BOOL, rows, (ig_scalar){.integer = 1}),
                          d.positions->value};
    ig_placing placing = {.sizes = {1, rows, 1},
                          .address = ig_index_var(g->indices, IG_SCATTER_INDICES, size),
                          .extents = ig_fixed_sizes(g, 1, &size)};
    ig_value *table = ig_value_scatter(g, IG_OP_MAX, claims, IG_COUNT(claims), placing);
    const ig_tensor *winners = ig_take(g, ig_wrap(g, table, 1, &size, NULL), d.positions, 0);
    ig_value *wins = ig_binary(g, IG_OP_EQ, winners, numbers)->value;
    args[IG_SCATTER_MASK] =
        ig_value_map(g, IG_OP_AND, INGOT_BOOL, args[IG_SCATTER_MASK], wins, NULL);
    placing = v->placing;
    placing.is_distinct = true;
    return ig_value_scatter(g, v->op, args, v->arg_count, placing);
}

/* Sorting brings the rows for one position together, still in order. A scan combines them, and the
 * last of each run is written. */
static ig_value *scatter_by_sorting(ig_graph *g, const ig_limits *limits, const ig_value *v,
                                    ig_value **args, destinations d)
{
    const int64_t *sizes = v->placing.sizes, rows = sizes[IG_PLACING_ROW];
    const ig_tensor *order = sort(g, limits, IG_OP_MIN, ig_insert_axis(g, d.positions, 0), rows);
    order = ig_reshape(g, order, 1, &rows);
    const ig_tensor *positions = stored(ig_take(g, d.positions, order, 0));
    const ig_tensor *updates =
        ig_take(g, ig_wrap(g, args[IG_SCATTER_UPDATES], 3, sizes, NULL), order, 1);
    if (v->op != IG_OVERWRITE) {
        const ig_tensor *keys = ig_broadcast(g, ig_align(g, positions, 1, 3),
                                             IG_SHAPE(sizes[IG_PLACING_BATCH], rows, 1));
        updates = ig_full_precision(scan(g, limits, v->op, updates, keys));
    }
    /* Masked rows come last and have the largest position, so none of them ends a run. */
    const ig_tensor *next =
        ig_pad_axis(g, positions, 0, -1, 1, ig_number(g, INGOT_INT32, (double)d.count));
    args[IG_SCATTER_UPDATES] = ig_flatten(g, updates, NULL);
    args[IG_SCATTER_MASK] = ig_binary(g, IG_OP_LT, positions, next)->value;
    args[IG_SCATTER_INDICES] =
        ig_binary_number(g, IG_OP_MIN, positions, (double)d.count - 1)->value;
    const ig_index *position = ig_index_var(g->indices, IG_SCATTER_INDICES, d.count);
    ig_placing placing = {.sizes = {sizes[0], rows, sizes[2]},
                          .address = ig_index_mad(g->indices, position, d.step, d.rest),
                          .extents = ig_fixed_sizes(g, 1, &d.count),
                          .is_distinct = true};
    return ig_value_scatter(g, v->op, args, IG_SCATTER_INDICES + 1, placing);
}

static bool needs_passes(const ig_value *v)
{
    return v->kind == IG_SCAN || v->kind == IG_SORT ||
           (v->kind == IG_SCATTER && !v->placing.is_distinct);
}

static ig_value *cut_into_passes(ig_rewrite *rewrite, const ig_value *v)
{
    if (!needs_passes(v))
        return NULL;
    ig_graph *g = rewrite->g;
    const ig_limits *limits = rewrite->old->options->limits;
    ig_value *args[IG_SCATTER_INDICES + IG_MAX_AXES] = {0};
    for (int i = 0; i < v->arg_count; i++)
        args[i] = rewrite->moved[v->args[i]->id];
    if (v->kind == IG_SCATTER) {
        destinations d = find_destinations(g, v, args);
        int64_t rows = ig_count(d.positions);
        bool claims = v->op == IG_OVERWRITE && rows > MAX_ROWS_TO_SORT &&
                      d.count <= ig_max(SMALL_CLAIMS_TABLE, rows * MAX_TABLE_ENTRIES_PER_ROW);
        return claims ? scatter_by_claims(g, v, args, d)
                      : scatter_by_sorting(g, limits, v, args, d);
    }
    ig_extents e = v->extents;
    const ig_tensor *result =
        v->kind == IG_SORT
            ? sort(g, limits, v->op, ig_wrap(g, args[0], IG_SHAPE(e.m, e.k), NULL), e.n)
            : scan(g, limits, v->op, ig_wrap(g, args[0], IG_SHAPE(e.m, e.k, e.n), NULL), NULL);
    return ig_flatten(g, result, NULL);
}

void ig_cut_into_passes(ig_region *region)
{
    for (size_t id = 0; id < region->g->values.count && !region->options->limits->is_cpu; id++) {
        if (needs_passes(region->g->values.items[id])) {
            ig_region_rewrite(region, cut_into_passes, NULL);
            return;
        }
    }
}
