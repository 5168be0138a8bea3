/* Indexing by masks and by lists of index tensors. A mask becomes indices through a prefix sum. */
#include "ops/indexing_advanced.h"

#include "ops/indexing.h"
#include "ops/sizes.h"

/* ---- Masks ---- */

/* The elements of a tensor in row-major order: which are set, and how many up to each. */
typedef struct prefix_count {
    const ig_tensor *is_set, *running;
} prefix_count;

static prefix_count count_prefixes(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *is_set = ig_ravel(g, ig_cast(g, x, INGOT_BOOL));
    return (prefix_count){is_set, ig_scan(g, IG_OP_ADD, ig_cast(g, is_set, INGOT_INT32), 0)};
}

const ig_tensor *ig_count_nonzero(ig_graph *g, const ig_tensor *x)
{
    const ig_tensor *ones = ig_cast(g, ig_cast(g, x, INGOT_BOOL), INGOT_INT32);
    return ig_reduce(g, IG_OP_ADD, ones, ig_axis_range(0, x->rank), false);
}

/* A model may filter many times over, and each count that leaves its bucket takes a plan for all
 * the rest. So the first bucket is wide, but no wider than `x`. */
static ig_size read_count(const ig_call *call, const ig_tensor *x)
{
    enum { FIRST_BUCKET = 512 };
    ig_size count = ig_read_size(call, ig_count_nonzero(call->g, x), "the count");
    count.bound = count.formula ? ig_min(x->value->count, FIRST_BUCKET) : count.bound;
    return count;
}

/* The row-major positions of the first `count` elements that are set, and then -1. If those are
 * all of them, the running count has one use, and so is not stored. */
static const ig_tensor *find_first(ig_graph *g, const ig_tensor *x, ig_size count, bool is_all)
{
    const ig_tensor *positions = ig_filled(g, INGOT_INT32, -1, 1, &count);
    if (ig_is_empty(positions))
        return positions;
    prefix_count t = count_prefixes(g, x);
    const ig_tensor *is_kept =
        is_all ? t.is_set
               : ig_binary(g, IG_OP_AND, t.is_set, ig_binary_size(g, IG_OP_LE, t.running, count));
    ig_mapping m = {.g = g};
    ig_mapping_keep(&m, t.is_set, 0, 1);
    m.from[0].gathered = ig_where_number(g, is_kept, ig_plus(g, t.running, -1), 0);
    ig_updates updates = {.values = ig_iota(g, INGOT_INT32, m.sizes[0]),
                          .combine = IG_OVERWRITE,
                          .mask = is_kept,
                          .is_distinct = true};
    return ig_mapping_put(&m, positions, updates);
}

const ig_tensor *ig_nonzero_positions(const ig_call *call, const ig_tensor *x)
{
    return find_first(call->g, x, read_count(call, x), true);
}

/* The coordinate along each axis of `x` of these row-major positions. */
static void unravel(ig_graph *g, const ig_tensor *positions, const ig_tensor *x,
                    const ig_tensor **coordinates)
{
    for (int axis = x->rank - 1; axis >= 0; axis--) {
        ig_size extent = x->sizes[axis];
        coordinates[axis] = axis ? ig_binary_size(g, IG_OP_REM, positions, extent) : positions;
        positions = ig_binary_size(g, IG_OP_DIV, positions, extent);
    }
}

/* The same as [positions, rank], where a position of -1 has -1 for each. */
static const ig_tensor *list_coordinates(ig_graph *g, const ig_tensor *positions,
                                         const ig_tensor *x)
{
    const ig_tensor *coordinates[IG_MAX_AXES];
    if (x->rank == 0)
        return ig_filled(g, INGOT_INT64, 0, IG_SIZE_LIST(positions->sizes[0], 0));
    unravel(g, positions, x, coordinates);
    const ig_tensor *is_spare = ig_insert_axis(g, ig_binary_number(g, IG_OP_LT, positions, 0), 1);
    const ig_tensor *stacked = ig_stack(g, coordinates, (size_t)x->rank, 1);
    return ig_cast(g, ig_number_where(g, is_spare, -1, stacked), INGOT_INT64);
}

const ig_tensor *ig_first_nonzero(ig_graph *g, const ig_tensor *x, ig_size count)
{
    return list_coordinates(g, find_first(g, x, count, false), x);
}

const ig_tensor *ig_nonzero(const ig_call *call, const ig_tensor *x)
{
    return list_coordinates(call->g, ig_nonzero_positions(call, x), x);
}

const ig_tensor *ig_compress(const ig_call *call, const ig_tensor *x, const ig_tensor *condition,
                             int axis)
{
    ig_expect_rank(call->g, condition, "the condition", 1, 1);
    return ig_take(call->g, x, ig_nonzero_positions(call, condition), axis);
}

static void broadcast_with_mask(ig_graph *g, const ig_tensor **x, const ig_tensor **mask)
{
    int rank = 0;
    ig_size shape[IG_MAX_AXES];
    ig_shape_broadcast(g, &rank, shape, *x);
    ig_shape_broadcast(g, &rank, shape, *mask);
    *x = ig_broadcast(g, *x, rank, shape);
    *mask = ig_broadcast(g, *mask, rank, shape);
}

const ig_tensor *ig_masked_select(const ig_call *call, const ig_tensor *x, const ig_tensor *mask)
{
    broadcast_with_mask(call->g, &x, &mask);
    const ig_tensor *positions = ig_nonzero_positions(call, mask);
    return ig_take(call->g, ig_ravel(call->g, x), positions, 0);
}

const ig_tensor *ig_masked_scatter(ig_graph *g, const ig_tensor *x, const ig_tensor *mask,
                                   const ig_tensor *source)
{
    broadcast_with_mask(g, &x, &mask);
    ig_check_operands(g, IG_OP_WHERE, x, source);
    prefix_count t = count_prefixes(g, mask);
    /* Unmasked elements read one element of padding before the source, which may itself be
     * empty. */
    source = ig_pad_axis(g, ig_ravel(g, source), 0, 1, 0, NULL);
    const ig_tensor *positions = ig_where_number(g, t.is_set, t.running, 0);
    const ig_tensor *taken = ig_take(g, source, ig_reshape(g, positions, x->rank, x->sizes), 0);
    return ig_where(g, ig_cast(g, mask, INGOT_BOOL), taken, x);
}

/* ---- Lists of indices ---- */

/* `x` with a new axis for each mask of rank 0, and an integer index or null for each axis. */
typedef struct subscript {
    const ig_tensor *x, *indices[IG_MAX_AXES];
    int count;
} subscript;

/* How many axes of `x` an index stands for. */
static int count_axes(const ig_tensor *index)
{
    return index && index->type == INGOT_BOOL ? index->rank : 1;
}

static void check_indices(ig_graph *g, const ig_tensor *x, const ig_tensor *const *indices,
                          size_t count)
{
    if (count == 0)
        ig_invalid(g, "it has no index");
    int axis = 0;
    for (size_t i = 0; i < count; axis += count_axes(indices[i++])) {
        if (axis + count_axes(indices[i]) > x->rank || i >= INGOT_MAX_RANK)
            ig_invalid(g, "there are too many indices for a tensor of shape %s",
                       ig_shape_text(g, x));
        if (indices[i] && indices[i]->type == INGOT_BOOL)
            ig_expect_shape(g, indices[i], "the mask", indices[i]->rank, x->sizes + axis);
        else if (indices[i])
            ig_expect_integer(g, indices[i], "the indices");
    }
}

static subscript expand_masks(const ig_call *call, const ig_tensor *x,
                              const ig_tensor *const *indices, size_t count)
{
    subscript s = {.x = x};
    for (size_t i = 0; i < count; i++) {
        const ig_tensor *index = indices[i];
        if (!index || index->type != INGOT_BOOL) {
            s.indices[s.count++] = index;
            continue;
        }
        if (index->rank == 0) {
            s.x = ig_insert_axis(call->g, s.x, s.count);
            index = ig_insert_axis(call->g, index, 0);
        }
        unravel(call->g, ig_nonzero_positions(call, index), index, s.indices + s.count);
        s.count += index->rank;
    }
    return s;
}

/* The axes that the indices broadcast to take the place of the indexed ones if those are adjacent,
 * and otherwise come first. */
static ig_mapping map_subscript(ig_graph *g, const subscript *s)
{
    int rank = 0, first = 0;
    bool has_index = false;
    ig_size shape[IG_MAX_AXES];
    for (int axis = 0; axis < s->count; axis++) {
        if (!s->indices[axis])
            continue;
        ig_shape_broadcast(g, &rank, shape, s->indices[axis]);
        if (!has_index)
            first = axis;
        else if (!s->indices[axis - 1])
            first = 0;
        has_index = true;
    }
    ig_mapping m = {.g = g, .wraps = true};
    ig_mapping_keep(&m, s->x, 0, first);
    for (int axis = 0; axis < rank; axis++)
        ig_mapping_axis(&m, shape[axis]);
    for (int axis = first; axis < s->x->rank; axis++) {
        if (!s->indices[axis])
            ig_mapping_keep(&m, s->x, axis, axis + 1);
    }
    for (int axis = first; axis < s->count; axis++) {
        const ig_tensor *index = s->indices[axis];
        if (index)
            m.from[axis].gathered = ig_align(g, index, first + rank - index->rank, m.rank);
    }
    return m;
}

const ig_tensor *ig_take_indexed(const ig_call *call, const ig_tensor *x,
                                 const ig_tensor *const *indices, size_t count)
{
    check_indices(call->g, x, indices, count);
    subscript s = expand_masks(call, x, indices, count);
    ig_mapping m = map_subscript(call->g, &s);
    return ig_mapping_apply(&m, s.x);
}

/* The only index, if it is a mask; `axis` is where it starts. */
static const ig_tensor *find_lone_mask(const ig_tensor *const *indices, size_t count, int *axis)
{
    const ig_tensor *mask = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!indices[i])
            continue;
        if (mask || indices[i]->type != INGOT_BOOL)
            return NULL;
        mask = indices[i];
        *axis = (int)i;
    }
    return mask;
}

/* Assigning the same values at every element of a mask needs no count. Null if they differ. */
static const ig_tensor *fill_masked(ig_graph *g, const ig_tensor *x, const ig_tensor *mask,
                                    int axis, const ig_tensor *values, ig_op combine)
{
    int rank = x->rank - mask->rank + 1;
    if (values->rank > rank || (combine != IG_OVERWRITE && x->type == INGOT_BOOL))
        return NULL;
    values = ig_align(g, values, rank - values->rank, rank);
    if (!ig_is_unit_axis(values, axis))
        return NULL;
    int64_t ones[IG_MAX_AXES];
    for (int i = 0; i < mask->rank; i++)
        ones[i] = 1;
    values = ig_replace_axes(g, values, axis, axis + 1, mask->rank, ones);
    values = ig_broadcast(g, values, x->rank, x->sizes);
    if (combine != IG_OVERWRITE)
        values = ig_binary(g, combine, x, values);
    return ig_where(g, ig_align(g, mask, axis, x->rank), values, x);
}

const ig_tensor *ig_put_indexed(const ig_call *call, const ig_tensor *x,
                                const ig_tensor *const *indices, size_t count,
                                const ig_tensor *values, ig_op combine)
{
    ig_graph *g = call->g;
    check_indices(g, x, indices, count);
    while (values->rank > 0 && ig_is_unit_axis(values, 0))
        values = ig_select(g, values, 0, 0);
    int axis = 0;
    const ig_tensor *mask = find_lone_mask(indices, count, &axis);
    const ig_tensor *filled = mask ? fill_masked(g, x, mask, axis, values, combine) : NULL;
    if (filled)
        return filled;
    subscript s = expand_masks(call, x, indices, count);
    ig_mapping m = map_subscript(g, &s);
    ig_updates updates = {.values = values, .combine = combine, .is_distinct = mask != NULL};
    return ig_reshape(g, ig_mapping_put(&m, s.x, updates), x->rank, x->sizes);
}

const ig_tensor *ig_embedding(ig_graph *g, const ig_tensor *table, const ig_tensor *indices,
                              int64_t zeroed_row)
{
    ig_expect_rank(g, table, "the table", 1, INGOT_MAX_RANK);
    const ig_tensor *rows = ig_take(g, table, indices, 0);
    if (zeroed_row == -1)
        return rows;
    double row = (double)ig_resolve_index(g, INGOT_INT64, zeroed_row, ig_extent(table, 0), true);
    const ig_tensor *positions = ig_align(g, ig_cast(g, indices, INGOT_INT32), 0, rows->rank);
    const ig_tensor *is_zeroed = ig_binary_number(g, IG_OP_EQ, positions, row);
    is_zeroed =
        ig_binary(g, IG_OP_OR, is_zeroed,
                  ig_binary_number(g, IG_OP_EQ, positions, row - (double)ig_extent(table, 0)));
    return ig_number_where(g, is_zeroed, 0, rows);
}
