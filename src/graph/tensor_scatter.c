/* Builds a scatter: sorts the axes of the updates into the primitive's batch, rows and columns. A
 * row is a slice of the updates that one set of indices addresses. */
#include <assert.h>

#include "base/checked.h"
#include "graph/tensor_order.h"

/* Copying this many elements costs less than a dispatch. */
enum { SMALL_TENSOR = 1 << 16 };

/* The axes of the updates that select a row. The others run within a row. */
typedef struct row_axes {
    uint64_t bits;
    ig_size sizes[IG_MAX_AXES]; /* with 1 for the rest */
} row_axes;

/* `t` without the repeats that an expansion gave it, so that a whole row has one index. */
static const ig_tensor *unexpand(ig_graph *g, const ig_tensor *t)
{
    for (int axis = 0; axis < t->rank && ig_value_is_reindex(t->value); axis++) {
        const ig_tensor *first = ig_slice(g, t, axis, 0, 1, 1);
        if (ig_lay_out(g, first, t->rank, t->sizes, t->order) == t->value)
            t = first;
    }
    return t;
}

static uint64_t varying_axes(const ig_tensor *t, int rank)
{
    uint64_t axes = 0;
    for (int axis = 0; axis < t->rank; axis++)
        axes |= t->bounds[axis] > 1 ? IG_BIT(axis + rank - t->rank) : 0;
    return axes;
}

/* Whether the padding of the updates, along the axis that `index` follows, lands in the padding of
 * the tensor. If not, that axis must select rows, which can be masked. */
static bool has_same_padding(const ig_index *index, const ig_reindexing *how, ig_size target)
{
    ig_size own = index->vars ? how->sizes[__builtin_ctzll(index->vars)] : ig_fixed_size(1);
    return !own.formula || (ig_index_sole_atom(index, IG_ATOM_VAR) && target.formula &&
                            own.bound <= target.bound && ig_size_is_same(own, target));
}

static row_axes find_row_axes(const ig_tensor *t, const ig_reindexing *how, const ig_tensor *mask)
{
    uint64_t followed = 0, varying = mask ? varying_axes(mask, how->rank) : 0;
    for (int axis = 0; axis < t->rank; axis++) {
        ig_coordinate from = how->coordinates[axis];
        followed |= from.index ? from.index->vars : 0;
        varying |=
            from.index && !has_same_padding(from.index, how, t->sizes[axis]) ? from.index->vars : 0;
        varying |= from.gathered ? varying_axes(from.gathered, how->rank) : 0;
    }
    row_axes rows = {0};
    for (int axis = 0; axis < how->rank; axis++) {
        bool is_row = how->sizes[axis].bound > 1 && ((varying | ~followed) & IG_BIT(axis));
        rows.bits |= is_row ? IG_BIT(axis) : 0;
        rows.sizes[axis] = is_row ? how->sizes[axis] : ig_fixed_size(1);
    }
    return rows;
}

/* Rejects constant indices that are out of range now, instead of at run time. An iota can stand for
 * billions of indices, so only its first ones are checked. */
static void check_known(ig_graph *g, const ig_tensor *indices, int64_t extent, bool wraps)
{
    const ig_value *v = indices->value;
    if (!ig_value_is_known(v))
        return;
    int64_t most = v->kind == IG_LITERAL ? 1 : SMALL_TENSOR;
    int64_t count = v->kind == IG_DATA ? v->count : ig_min(v->count, most);
    for (int64_t i = 0; i < count; i++)
        ig_resolve_index(g, v->type, ig_value_element(g, v, i).integer, extent, wraps);
}

/* A run that fails for a bad index must still leave a KV cache's other rows as they were. */
static const ig_tensor *mask_bad_indices(ig_graph *g, const ig_tensor *mask,
                                         const ig_tensor *indices, ig_size extent, bool wraps)
{
    const ig_tensor *wide = ig_cast(g, indices, ig_compute_type(indices->type));
    const ig_tensor *fits = ig_binary(g, IG_OP_LT, wide, ig_size_number(g, wide->type, extent));
    if (ig_type_is_signed(indices->type)) {
        const ig_tensor *least = ig_size_number(g, wide->type, ig_size_mul(extent, -wraps));
        fits = ig_binary(g, IG_OP_AND, fits, ig_binary(g, IG_OP_LE, least, wide));
    }
    return mask ? ig_binary(g, IG_OP_AND, mask, fits) : fits;
}

/* Orders the axes of the updates as [batch, rows, columns], as nearly like `t` as that allows, and
 * gives each one's coordinate in the variables of an address. */
static void split_axes(ig_graph *g, const ig_tensor *t, const ig_reindexing *how, uint64_t rows,
                       uint8_t *order, ig_placing *placing, const ig_index **coordinates)
{
    uint8_t natural[IG_MAX_AXES];
    int parts[IG_MAX_AXES], part = IG_PLACING_COLUMN;
    ig_order_of_view(t, how, natural);
    for (int i = how->rank - 1; i >= 0; i--) {
        bool is_row = rows & IG_BIT(natural[i]);
        part = is_row ? IG_PLACING_BATCH : part;
        parts[natural[i]] = is_row ? IG_PLACING_ROW : part;
    }
    int count = 0;
    for (part = IG_PLACING_BATCH; part <= IG_PLACING_COLUMN; part++) {
        int first = count;
        int64_t extent = 1;
        for (int i = 0; i < how->rank; i++) {
            int axis = part == IG_PLACING_ROW ? i : natural[i];
            if (parts[axis] != part)
                continue;
            order[count++] = (uint8_t)axis;
            extent *= how->sizes[axis].bound;
        }
        placing->sizes[part] = extent;
        const ig_index *rest = ig_index_var(g->indices, part, extent);
        for (int i = count - 1; i >= first; i--) {
            coordinates[order[i]] = ig_index_mod(g->indices, rest, how->sizes[order[i]].bound);
            rest = ig_index_div(g->indices, rest, how->sizes[order[i]].bound);
        }
    }
}

/* With zeros in the padding, which mask its rows and pass the checks of indices and overflows. */
static ig_value *lay_out_rows(ig_graph *g, const ig_tensor *t, int rank, const ig_size *sizes,
                              const uint8_t *order)
{
    return ig_value_hide_padding(g, ig_lay_out(g, t, rank, sizes, order),
                                 ig_find_padding(g, rank, sizes, order, UINT64_MAX),
                                 (ig_scalar){0});
}

static const ig_tensor *scatter_rows(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                                     const row_axes *rows, ig_updates updates)
{
    uint8_t order[IG_MAX_AXES];
    const ig_index *own[IG_MAX_AXES], *target[IG_MAX_AXES];
    ig_size extents[IG_MAX_AXES];
    ig_placing placing = {.extents = extents, .wraps = how->wraps};
    split_axes(g, t, how, rows->bits, order, &placing, own);
    placing.is_distinct = updates.is_distinct || placing.sizes[IG_PLACING_ROW] == 1;

    ig_value *args[IG_SCATTER_INDICES + IG_MAX_AXES] = {t->value};
    int count = IG_SCATTER_INDICES;
    const ig_tensor *mask = updates.mask;
    for (int axis = 0; axis < t->rank; axis++) {
        ig_coordinate from = how->coordinates[axis];
        if (!from.gathered) {
            target[axis] = ig_index_substitute(g->indices, from.index, own, how->rank);
            continue;
        }
        mask = mask_bad_indices(g, mask, from.gathered, t->sizes[axis], how->wraps);
        extents[count - IG_SCATTER_INDICES] = t->sizes[axis];
        target[axis] = ig_index_var(g->indices, count, t->bounds[axis]);
        args[count++] = lay_out_rows(g, from.gathered, how->rank, rows->sizes, NULL);
    }
    mask = mask ? mask : ig_number(g, INGOT_BOOL, 1);
    args[IG_SCATTER_MASK] = lay_out_rows(g, mask, how->rank, rows->sizes, NULL);
    args[IG_SCATTER_UPDATES] = lay_out_rows(g, updates.values, how->rank, how->sizes, order);
    placing.address = ig_order_position(g, t, target);
    return ig_wrap(g, ig_value_scatter(g, updates.combine, args, count, placing), t->rank, t->sizes,
                   t->order);
}

/* Whether this axis of `t` is written whole by every row, or else is one that rows choose along. */
static bool lies_along_rows(ig_coordinate from, const row_axes *rows)
{
    return from.index && from.index->vars && !(from.index->vars & rows->bits);
}

/* With constant indices, each element can look up the row that lands on it in a table that is made
 * ahead of time. That fuses like any view, but visits all of `t`. */
static bool suits_view(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                       const row_axes *rows, ig_updates updates)
{
    bool suits =
        updates.combine == IG_OVERWRITE && !updates.mask && !t->dynamic_axes &&
        !updates.is_in_place && !ig_find_padding(g, how->rank, how->sizes, NULL, UINT64_MAX) &&
        t->value->count <= ig_max(SMALL_TENSOR, 4 * ig_bounds_count(g, how->rank, how->sizes));
    for (int axis = 0; axis < t->rank && suits; axis++) {
        ig_coordinate from = how->coordinates[axis];
        if (from.gathered)
            suits = from.gathered->value->is_constant;
        else if (lies_along_rows(from, rows))
            suits = from.index ==
                    ig_index_var(g->indices, __builtin_ctzll(from.index->vars), t->bounds[axis]);
    }
    return suits;
}

static const ig_tensor *scatter_as_view(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                                        const row_axes *rows, ig_updates updates)
{
    const ig_index *zero = ig_index_const(g->indices, 0);
    int64_t table_shape[IG_MAX_AXES], count = ig_bounds_count(g, how->rank, rows->sizes);
    ig_coordinate to_table[IG_MAX_AXES], from[IG_MAX_AXES];
    assert(how->rank >= 0 && how->rank <= IG_MAX_AXES);
    for (int axis = 0; axis < how->rank; axis++)
        from[axis] = (ig_coordinate){.index = zero};
    for (int axis = 0; axis < t->rank; axis++) {
        bool is_along = lies_along_rows(how->coordinates[axis], rows);
        table_shape[axis] = is_along ? 1 : t->bounds[axis];
        to_table[axis] = is_along ? (ig_coordinate){.index = zero} : how->coordinates[axis];
        if (is_along)
            from[__builtin_ctzll(how->coordinates[axis].index->vars)].index =
                ig_index_var(g->indices, axis, t->bounds[axis]);
    }
    ig_reindexing tabulating = {
        .rank = how->rank, .sizes = rows->sizes, .coordinates = to_table, .wraps = how->wraps};
    ig_updates numbers = updates;
    numbers.values = ig_reshape(g, ig_iota(g, INGOT_INT32, count), how->rank, rows->sizes);
    const ig_tensor *table = ig_broadcast(g, ig_number(g, INGOT_INT32, -1), t->rank, table_shape);
    table = scatter_rows(g, table, &tabulating, rows, numbers);

    const ig_tensor *rest = ig_binary_number(g, IG_OP_MAX, table, 0);
    for (int axis = how->rank - 1; axis >= 0; axis--) {
        if (!(rows->bits & IG_BIT(axis)))
            continue;
        double extent = (double)how->sizes[axis].bound;
        from[axis] = (ig_coordinate){.gathered = ig_binary_number(g, IG_OP_REM, rest, extent)};
        rest = ig_binary_number(g, IG_OP_DIV, rest, extent);
    }
    const ig_tensor *landed =
        ig_reindex(g, ig_broadcast(g, updates.values, how->rank, how->sizes),
                   &(ig_reindexing){.rank = t->rank, .sizes = t->sizes, .coordinates = from});
    return ig_where(g, ig_binary_number(g, IG_OP_LT, table, 0), t, landed);
}

const ig_tensor *ig_scatter(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                            ig_updates updates)
{
    if (t->type == INGOT_BOOL && (updates.combine == IG_OP_ADD || updates.combine == IG_OP_MUL))
        updates.combine = updates.combine == IG_OP_ADD ? IG_OP_MAX : IG_OP_MIN;
    ig_check_operands(g, IG_OP_WHERE, t, updates.values);
    if (ig_is_empty(ig_broadcast(g, updates.values, how->rank, how->sizes)))
        return t;
    ig_coordinate coordinates[IG_MAX_AXES];
    for (int axis = 0; axis < t->rank; axis++) {
        coordinates[axis] = how->coordinates[axis];
        const ig_tensor *indices = coordinates[axis].gathered;
        if (!indices)
            continue;
        ig_check_gather(g, indices, t->bounds[axis]);
        if (!indices->dynamic_axes && !t->sizes[axis].formula)
            check_known(g, indices, t->bounds[axis], how->wraps);
        coordinates[axis].gathered = unexpand(g, indices);
    }
    how = &(ig_reindexing){
        .rank = how->rank, .sizes = how->sizes, .coordinates = coordinates, .wraps = how->wraps};
    row_axes rows = find_row_axes(t, how, updates.mask);
    if (suits_view(g, t, how, &rows, updates))
        return scatter_as_view(g, t, how, &rows, updates);
    bool accumulates_floats = (updates.combine == IG_OP_ADD || updates.combine == IG_OP_MUL) &&
                              ig_type_is_float(t->type) && rows.bits && !updates.is_distinct;
    if (!accumulates_floats)
        return scatter_rows(g, t, how, &rows, updates);
    const ig_tensor *wide = ig_cast(g, t, ig_compute_type(t->type));
    updates.values = ig_cast(g, updates.values, wide->type);
    return ig_cast(g, ig_full_precision(scatter_rows(g, wide, how, &rows, updates)), t->type);
}
