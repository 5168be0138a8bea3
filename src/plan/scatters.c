/* Rewrites a scatter whose rows may collide, so that a GPU gives the same result on every run. */
#include <math.h>

#include "ops/indexing.h"
#include "plan/multipass.h"

enum {
    /* Up to this many rows, sorting is faster than a table. */
    MAX_ROWS_TO_SORT = 128,
    MAX_CLAIMS_PER_ROW = 256,
    SMALL_CLAIMS_TABLE = 1 << 22,
    MAX_TOTALS_PER_ROW = 4,
    SMALL_TOTALS_TABLE = 1 << 18,
    /* A float's sum takes several atomics for each element, and a sort is shared by the whole row.
     * So wide rows are sorted unless there are few elements in all. */
    NARROW_ROW = 8,
    FEW_UPDATES = 1 << 19,
    FRACTION_BITS = 32,
    MIN_LIMB_BITS = 4,
    MAX_LIMB_BITS = 16
};

/* A scatter's address is rest + step * position, where only the position depends on the row. */
typedef struct destinations {
    const ig_index *rest;
    int64_t step, count;
    ig_value *mask;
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
    destinations d = {.rest = ig_index_mad(pool, own, -1, placing->address),
                      .mask = args[IG_SCATTER_MASK]};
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

/* The scatter `v` with rows [batch, rows, columns] whose unmasked positions all differ. */
static ig_value *write_once(ig_graph *g, const ig_value *v, ig_value **args, destinations d,
                            const ig_tensor *updates, const ig_tensor *mask,
                            const ig_tensor *positions)
{
    args[IG_SCATTER_UPDATES] = ig_flatten(g, updates, NULL);
    args[IG_SCATTER_MASK] = mask->value;
    args[IG_SCATTER_INDICES] = positions->value;
    const ig_index *position = ig_index_var(g->indices, IG_SCATTER_INDICES, d.count);
    ig_placing placing = {
        .sizes = {ig_extent(updates, 0), ig_extent(updates, 1), ig_extent(updates, 2)},
        .address = ig_index_mad(g->indices, position, d.step, d.rest),
        .extents = ig_fixed_sizes(g, 1, &d.count),
        .is_distinct = true};
    return ig_value_scatter(g, v->op, args, IG_SCATTER_INDICES + 1, placing);
}

/* Combines 32-bit rows [batch, rows, columns] by atomics, for an `op` that gives the same result in
 * any order. The table [batch, positions + 1, columns] starts as `start`. */
static const ig_tensor *combine_atomically(ig_graph *g, ig_op op, const ig_tensor *start,
                                           const ig_tensor *updates, destinations d)
{
    ig_index_pool *pool = g->indices;
    const int64_t *sizes = ig_shape(updates), shape[] = {sizes[0], d.count + 1, sizes[2]};
    const ig_index *address =
        ig_index_mad(pool, ig_index_var(pool, IG_PLACING_BATCH, shape[0]), shape[1],
                     ig_index_var(pool, IG_SCATTER_INDICES, shape[1]));
    address =
        ig_index_mad(pool, address, shape[2], ig_index_var(pool, IG_PLACING_COLUMN, shape[2]));
    ig_value *args[IG_SCATTER_INDICES + 1] = {
        ig_flatten(g, ig_broadcast(g, start, 3, shape), NULL)};
    args[IG_SCATTER_UPDATES] = ig_flatten(g, updates, NULL);
    args[IG_SCATTER_MASK] = d.mask;
    args[IG_SCATTER_INDICES] = d.positions->value;
    ig_placing placing = {.sizes = {sizes[0], sizes[1], sizes[2]},
                          .address = address,
                          .extents = ig_fixed_sizes(g, 1, &shape[1])};
    return ig_full_precision(
        ig_wrap(g, ig_value_scatter(g, op, args, IG_COUNT(args), placing), 3, shape, NULL));
}

/* ---- Overwriting ---- */

/* Each row writes its number at its position in a table, and only the row whose number stays, the
 * last, is scattered. */
static ig_value *scatter_by_claims(ig_graph *g, const ig_value *v, ig_value **args, destinations d)
{
    const ig_tensor *numbers = ig_align(g, ig_iota(g, INGOT_UINT32, ig_count(d.positions)), 1, 3);
    const ig_tensor *table =
        combine_atomically(g, IG_OP_MAX, ig_number(g, INGOT_UINT32, 0), numbers, d);
    ig_value *wins = ig_binary(g, IG_OP_EQ, ig_take(g, table, d.positions, 1), numbers)->value;
    args[IG_SCATTER_MASK] =
        ig_value_map(g, IG_OP_AND, INGOT_BOOL, args[IG_SCATTER_MASK], wins, NULL);
    ig_placing placing = v->placing;
    placing.is_distinct = true;
    return ig_value_scatter(g, v->op, args, v->arg_count, placing);
}

/* ---- Adding floats ----
 *
 * Sums of floats depend on their order, and sums of integers do not. So each term becomes a
 * fixed-point fraction of the largest term for its element. The fraction is cut into limbs, which
 * are so short that no sum of them overflows. */

/* A term is below 4 units, and a limb has a sign. */
static int count_limb_bits(int64_t rows)
{
    return (int)ig_min(29 - __builtin_ctzll((uint64_t)ig_ceil_pow2(rows + 1)), MAX_LIMB_BITS);
}

/* One over the least power of two that is not below `x`, by Rump's NextPowerTwo, within what
 * float32 can hold. It is 0 if `x` is not finite. */
static const ig_tensor *inverse_unit(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *shrink =
        ig_where_number(g, ig_binary_number(g, IG_OP_LT, x, 1), ig_number(g, x->type, 1), 0x1p-32);
    const ig_tensor *size = ig_mul(g, ig_between(g, x, 0x1p-126, 0x1p126), shrink);
    const ig_tensor *far = ig_times(g, size, 0x1p24);
    const ig_tensor *unit = ig_binary(g, IG_OP_MAX, ig_sub(g, ig_add(g, far, size), far), size);
    const ig_tensor *is_finite = ig_binary_number(g, IG_OP_LT, x, INFINITY);
    return ig_where_number(g, is_finite, ig_div(g, shrink, unit), 0);
}

/* `x` is float32, and the result is as combine_atomically's. */
static const ig_tensor *add_in_fixed_point(ig_graph *g, const ig_tensor *x, destinations d)
{
    int bits = count_limb_bits(ig_extent(x, 1));
    int64_t limbs = ig_ceil_div(FRACTION_BITS, bits);
    const ig_tensor *largest =
        combine_atomically(g, IG_OP_MAX, ig_number(g, x->type, -1), ig_unary(g, IG_OP_ABS, x), d);
    const ig_tensor *scales = ig_stored_exactly(inverse_unit(g, largest));
    const ig_tensor *scale = ig_insert_axis(g, ig_take(g, scales, d.positions, 1), 3);
    x = ig_insert_axis(g, x, 3);

    /* Beside a term that is not finite, the first two limbs count the two infinities instead. */
    double *entries = ig_host_table(g, IG_SHAPE(3, limbs));
    for (int limb = 0; limb < limbs; limb++) {
        entries[limb] = ldexp(1, bits * (limb + 1));
        entries[limbs + limb] = limb > 0 ? entries[limb - 1] : 0;
        entries[2 * limbs + limb] = limb % 2 ? -INFINITY : INFINITY;
    }
    const ig_tensor *table =
                        ig_full_precision(ig_table_tensor(g, x->type, IG_SHAPE(3, limbs), entries)),
                    *rounded[2];
    const ig_tensor *fraction = ig_mul(
        g, ig_broadcast(g, x, IG_SHAPE(ig_extent(x, 0), ig_extent(x, 1), ig_extent(x, 2), limbs)),
        scale);
    for (int i = 0; i < 2; i++)
        rounded[i] = ig_unary(g, IG_OP_ROUND, ig_mul(g, fraction, ig_select(g, table, 0, i)));
    const ig_tensor *parts = ig_sub(g, rounded[0], ig_times(g, rounded[1], ldexp(1, bits)));
    parts = ig_number_where(g, ig_binary(g, IG_OP_EQ, x, ig_select(g, table, 0, 2)), 1, parts);
    parts =
        ig_replace_axes(g, ig_cast(g, parts, INGOT_INT32), 2, 4, IG_SHAPE(ig_extent(x, 2) * limbs));
    const ig_tensor *sums =
        combine_atomically(g, IG_OP_ADD, ig_number(g, INGOT_INT32, 0), parts, d);
    sums = ig_replace_axes(g, sums, 2, 3, IG_SHAPE(ig_extent(x, 2), limbs));

    const ig_tensor *total = ig_number(g, x->type, 0), *special = total;
    for (int64_t limb = limbs; limb-- > 0;) {
        const ig_tensor *sum = ig_cast(g, ig_select(g, sums, 3, limb), x->type);
        total = ig_times(g, ig_add(g, total, sum), ldexp(1, -bits));
        if (limb < 2)
            special = ig_add(g, special,
                             ig_where_number(g, ig_number_binary(g, IG_OP_LT, 0, sum),
                                             ig_times(g, largest, limb ? -1 : 1), 0));
    }
    special = ig_where(g, ig_unary(g, IG_OP_IS_NAN, largest), largest, special);
    total =
        ig_where(g, ig_binary_number(g, IG_OP_EQ, scales, 0), special, ig_div(g, total, scales));
    /* Adding -0 changes nothing, not even a -0. */
    return ig_number_where(g, ig_binary_number(g, IG_OP_LT, largest, 0), -0.0, total);
}

/* ---- Combining ---- */

static bool suits_totals(const ig_value *v, destinations d)
{
    const int64_t *sizes = v->placing.sizes, rows = sizes[IG_PLACING_ROW];
    int64_t width = sizes[IG_PLACING_BATCH] * sizes[IG_PLACING_COLUMN];
    if (v->op == IG_OVERWRITE || v->op == IG_OP_MUL ||
        ingot_type_size(ig_compute_type(v->type)) != 4 || rows <= MAX_ROWS_TO_SORT ||
        d.positions->value->is_constant ||
        d.count > ig_max(SMALL_TOTALS_TABLE / width, rows * MAX_TOTALS_PER_ROW) ||
        ig_max(rows, d.count + 1) * width > IG_MAX_ELEMENTS / (FRACTION_BITS / MIN_LIMB_BITS))
        return false;
    return v->op != IG_OP_ADD || !ig_type_is_float(v->type) ||
           (count_limb_bits(rows) >= MIN_LIMB_BITS &&
            (width < NARROW_ROW || rows * width <= FEW_UPDATES));
}

/* Whether the result is laid out as the table is, and so can be a map of it. */
static bool covers_in_order(ig_graph *g, const ig_value *v, destinations d)
{
    const int64_t batch = v->placing.sizes[IG_PLACING_BATCH],
                  columns = v->placing.sizes[IG_PLACING_COLUMN];
    const ig_index *rest =
        ig_index_mad(g->indices, ig_index_var(g->indices, IG_PLACING_BATCH, batch),
                     d.count * columns, ig_index_var(g->indices, IG_PLACING_COLUMN, columns));
    return v->count == batch * d.count * columns && d.step == columns && d.rest == rest &&
           !(v->flags & IG_VALUE_HALF);
}

/* A table gets the total for each position, and is then combined into the result. */
static ig_value *scatter_by_totals(ig_graph *g, const ig_value *v, ig_value **args, destinations d)
{
    const ig_tensor *x =
        ig_widen(g, ig_wrap(g, args[IG_SCATTER_UPDATES], 3, v->placing.sizes, NULL));
    const ig_tensor *totals =
        v->op == IG_OP_ADD && ig_type_is_float(x->type)
            ? add_in_fixed_point(g, x, d)
            : combine_atomically(g, v->op, ig_cast(g, ig_identity(g, v->op, v->type), x->type), x,
                                 d);
    totals = ig_full_precision(ig_cast(g, ig_slice(g, totals, 1, 0, 1, d.count), v->type));
    if (covers_in_order(g, v, d)) {
        const ig_tensor *base = ig_wrap(g, args[IG_SCATTER_BASE], 3, ig_shape(totals), NULL);
        return ig_flatten(g, ig_binary(g, v->op, base, totals), NULL);
    }
    const ig_tensor *all = ig_filled(g, INGOT_BOOL, 1, 1, &d.count);
    return write_once(g, v, args, d, totals, all, ig_iota(g, INGOT_INT32, d.count));
}

/* Sorting brings the rows for one position together, still in order. A scan combines them, and the
 * last of each run is written. */
static ig_value *scatter_by_sorting(ig_graph *g, const ig_limits *limits, const ig_value *v,
                                    ig_value **args, destinations d)
{
    const int64_t *sizes = v->placing.sizes, rows = sizes[IG_PLACING_ROW];
    const ig_tensor *order =
        ig_sort_in_passes(g, limits, IG_OP_MIN, ig_insert_axis(g, d.positions, 0), rows);
    order = ig_reshape(g, order, 1, &rows);
    const ig_tensor *positions = ig_stored_exactly(ig_take(g, d.positions, order, 0));
    const ig_tensor *updates =
        ig_take(g, ig_wrap(g, args[IG_SCATTER_UPDATES], 3, sizes, NULL), order, 1);
    if (v->op != IG_OVERWRITE) {
        const ig_tensor *keys = ig_broadcast(g, ig_align(g, positions, 1, 3),
                                             IG_SHAPE(sizes[IG_PLACING_BATCH], rows, 1));
        updates = ig_full_precision(ig_scan_in_passes(g, limits, v->op, updates, keys));
    }
    /* Masked rows come last and have the largest position, so none of them ends a run. */
    const ig_tensor *next =
        ig_pad_axis(g, positions, 0, -1, 1, ig_number(g, INGOT_INT32, (double)d.count));
    const ig_tensor *is_last = ig_binary(g, IG_OP_LT, positions, next);
    return write_once(g, v, args, d, updates, is_last,
                      ig_binary_number(g, IG_OP_MIN, positions, (double)d.count - 1));
}

ig_value *ig_scatter_in_passes(ig_graph *g, const ig_limits *limits, const ig_value *v,
                               ig_value **args)
{
    destinations d = find_destinations(g, v, args);
    int64_t rows = ig_count(d.positions);
    if (v->op == IG_OVERWRITE && rows > MAX_ROWS_TO_SORT &&
        d.count <= ig_max(SMALL_CLAIMS_TABLE, rows * MAX_CLAIMS_PER_ROW))
        return scatter_by_claims(g, v, args, d);
    return suits_totals(v, d) ? scatter_by_totals(g, v, args, d)
                              : scatter_by_sorting(g, limits, v, args, d);
}
