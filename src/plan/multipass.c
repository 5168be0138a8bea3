/* Cuts scans, sorts and scatters into passes that one GPU kernel can do: scans that one thread
 * group walks, sorts that fit shared memory, merges, and scatters whose rows never collide. */
#include "plan/multipass.h"

#include <math.h>

#include "graph/sort_tile.h"
#include "ops/indexing.h"

enum {
    /* Elements in a block. A thread group scans contiguous elements, and one thread strided
     * ones. */
    THREAD_GROUP_SCAN_BLOCK = 4096,
    THREAD_SCAN_BLOCK = 32,
    LONGEST_THREAD_SCAN = 4096,
    SCANS_TO_FILL_CORE = 1024, /* independent scans that keep one core busy */
    /* Selecting first saves work if a row has this many elements for each that is wanted. It takes
     * more kernels than merging, so the ratio is higher while cores are idle. */
    MIN_SELECTION_RATIO = 64,
    MIN_BUSY_SELECTION_RATIO = 16,
    SORT_TILES_PER_CORE = 2
};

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

/* Each block is scanned by itself, and then takes in the running total of the blocks before it. */
const ig_tensor *ig_scan_in_passes(ig_graph *g, const ig_limits *limits, ig_op op,
                                   const ig_tensor *x, const ig_tensor *keys)
{
    ig_extents e = {.m = ig_extent(x, 0), .k = ig_extent(x, 1), .n = ig_extent(x, 2)};
    int64_t block = scan_block(limits, e), count = ig_ceil_div(e.k, block);
    if (count == 1) {
        ig_value *elements = ig_flatten(g, x, NULL);
        ig_value *runs = keys ? ig_flatten(g, keys, NULL) : NULL;
        return ig_wrap(g, ig_value_scan(g, op, elements, runs, e), 3, ig_shape(x), NULL);
    }
    keys = keys ? cut(g, keys, block, NULL) : NULL;
    const ig_tensor *within =
        ig_full_precision(ig_scan_in_passes(g, limits, op, cut(g, x, block, NULL), keys));
    const ig_tensor *totals = rejoin(g, ig_slice(g, within, 1, block - 1, 1, 1), e.m, count);
    const ig_tensor *last_keys =
        keys ? rejoin(g, ig_slice(g, keys, 1, block - 1, 1, 1), e.m, count) : NULL;
    totals = ig_full_precision(ig_scan_in_passes(g, limits, op, totals, last_keys));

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

/* What padding holds. It goes last, since a sort is stable. */
static const ig_tensor *last_key(ig_graph *g, ig_op op, ingot_type type)
{
    bool is_nan = op == IG_OP_MIN && ig_type_is_float(type);
    return ig_literal(g, type, is_nan ? (ig_scalar){.real = NAN} : ig_scalar_identity(op, type));
}

/* Sorts each piece of this length, and keeps its first `kept`. */
static void sort_pieces(ig_graph *g, sorting *s, int64_t length, int64_t kept, uint32_t flags)
{
    int64_t rows = ig_extent(s->keys, 0), k = ig_extent(s->keys, 1);
    const ig_tensor *keys = cut(g, s->keys, length, last_key(g, s->op, s->keys->type));
    const ig_tensor *positions = cut(g, s->positions, length, NULL);
    ig_extents e = {.m = ig_extent(keys, 0), .n = kept, .k = length};
    ig_value *order = ig_value_sort(g, s->op, ig_flatten(g, keys, NULL), e);
    order->flags |= flags;
    const ig_tensor *picks = ig_wrap(g, order, IG_SHAPE(e.m, kept), NULL);
    k = k / length * kept + ig_min(k % length, kept);
    s->keys = rejoin(g, ig_stored_exactly(ig_take_along(g, keys, picks, 1)), rows, k);
    s->positions = rejoin(g, ig_stored_exactly(ig_take_along(g, positions, picks, 1)), rows, k);
}

/* The key that comes first in each of the blocks [rows, blocks, length]. A reduction gives NaN if
 * any element is, where an ascending sort has it first only if all are. */
static const ig_tensor *first_keys(ig_graph *g, ig_op op, const ig_tensor *blocks)
{
    if (op == IG_OP_MAX || !ig_type_is_float(blocks->type))
        return ig_reduce(g, op, blocks, IG_BIT(2), false);
    const ig_tensor *is_nan = ig_unary(g, IG_OP_IS_NAN, blocks);
    const ig_tensor *least =
        ig_reduce(g, op, ig_number_where(g, is_nan, INFINITY, blocks), IG_BIT(2), false);
    return ig_number_where(g, ig_reduce(g, IG_OP_MIN, is_nan, IG_BIT(2), false), NAN, least);
}

/* The first `count` keys of a row all lie in the `count` blocks whose own first keys come first. So
 * the row is read once, whatever its values, and only those blocks are sorted. */
static const ig_tensor *select_by_blocks(ig_graph *g, const ig_limits *limits, ig_op op,
                                         const ig_tensor *keys, int64_t count)
{
    int64_t length = ig_ceil_pow2((int64_t)sqrt((double)ig_extent(keys, 1) / (double)count / 2));
    const ig_tensor *blocks = ig_cut_axis(g, keys, 1, length, last_key(g, op, keys->type));
    const ig_tensor *chosen = ig_sort_in_passes(g, limits, op, first_keys(g, op, blocks), count);
    /* In their order in the row, so that equal keys keep theirs. */
    chosen = ig_take_along(g, chosen, ig_sort_in_passes(g, limits, IG_OP_MIN, chosen, count), 1);
    chosen = ig_stored_exactly(chosen);
    const ig_tensor *each =
        ig_broadcast(g, ig_insert_axis(g, chosen, 2), IG_SHAPE(ig_extent(keys, 0), count, length));
    const ig_tensor *candidates =
        ig_replace_axes(g, ig_take_along(g, blocks, each, 1), 1, 3, IG_SHAPE(count * length));
    const ig_tensor *picks = ig_sort_in_passes(g, limits, op, candidates, count);
    const ig_tensor *block = ig_take_along(
        g, chosen, ig_binary_number(g, IG_OP_SHR, picks, __builtin_ctzll((uint64_t)length)), 1);
    block = ig_times(g, block, (double)length);
    return ig_add(g, block, ig_binary_number(g, IG_OP_AND, picks, (double)length - 1));
}

const ig_tensor *ig_sort_in_passes(ig_graph *g, const ig_limits *limits, ig_op op,
                                   const ig_tensor *keys, int64_t count)
{
    int64_t tile = ig_sort_threads(limits, keys->type) * IG_SORT_THREAD_ELEMENTS;
    int64_t length = ig_extent(keys, 1);
    if (length <= tile || keys->value->is_constant)
        return ig_argsort(g, keys, 1, op == IG_OP_MAX, count);
    bool is_busy = ig_count(keys) > (int64_t)limits->cores * SORT_TILES_PER_CORE * tile;
    if (length / count >= (is_busy ? MIN_BUSY_SELECTION_RATIO : MIN_SELECTION_RATIO) &&
        (is_busy || length > 2 * tile))
        return select_by_blocks(g, limits, op, keys, count);
    const ig_tensor *positions = ig_iota(g, INGOT_INT32, length);
    sorting s = {op, keys, ig_broadcast(g, positions, 2, ig_shape(keys))};
    /* With a power of two of equal pieces, no merge is spent on padding. */
    length = ig_ceil_div(length, ig_ceil_pow2(ig_ceil_div(length, tile)));
    int64_t run = ig_min(length, count);
    sort_pieces(g, &s, length, run, 0);
    for (; ig_extent(s.keys, 1) > run; run = ig_min(2 * run, count))
        sort_pieces(g, &s, 2 * run, ig_min(2 * run, count), IG_VALUE_MERGES);
    return s.positions;
}

/* ---- The pass ---- */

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
    if (v->kind == IG_SCATTER)
        return ig_scatter_in_passes(g, limits, v, args);
    ig_extents e = v->extents;
    const ig_tensor *x =
        ig_wrap(g, args[0], IG_SHAPE(e.m, e.k, v->kind == IG_SORT ? 1 : e.n), NULL);
    if (v->kind == IG_SORT)
        return ig_flatten(g, ig_sort_in_passes(g, limits, v->op, ig_select(g, x, 2, 0), e.n), NULL);
    const ig_tensor *keys =
        args[1]->kind == IG_LITERAL ? NULL : ig_wrap(g, args[1], IG_SHAPE(e.m, e.k, 1), NULL);
    return ig_flatten(g, ig_scan_in_passes(g, limits, v->op, x, keys), NULL);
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
