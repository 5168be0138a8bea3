/* Reshaping. Values are flat, so that is free, except where padding lies between the elements of
 * axes that are merged or split. Those take a gather, whose indices are computed from the sizes. */
#include <assert.h>

#include "base/checked.h"
#include "graph/tensor_order.h"

/* Axes of the old shape and of the new one with equal products: from `first` up to `end`. */
typedef struct run {
    int first[2], end[2];
} run;

enum { OLD, NEW };

/* Cuts two shapes of one count into the shortest such runs, and returns how many there are. */
static int find_runs(const int ranks[2], const int64_t *const shapes[2], run *runs)
{
    int count = 0;
    for (int from = 0, to = 0; from < ranks[OLD] || to < ranks[NEW]; count++) {
        runs[count] = (run){.first = {from, to}};
        int64_t had = 1, has = 1;
        while ((had != has || had == 1) && (from < ranks[OLD] || to < ranks[NEW])) {
            if (from < ranks[OLD] && (had <= has || to == ranks[NEW]))
                had *= shapes[OLD][from++];
            else
                has *= shapes[NEW][to++];
        }
        runs[count].end[OLD] = from;
        runs[count].end[NEW] = to;
    }
    return count;
}

/* Reshapes the bounds, padding and all. Each run keeps the position of its last axis, so nothing
 * moves unless axes that are apart in memory are merged. */
static const ig_tensor *reshape_bounds(ig_graph *g, const ig_tensor *t, int rank,
                                       const ig_size *sizes)
{
    int64_t bounds[IG_MAX_AXES] = {0};
    for (int axis = 0; axis < rank; axis++)
        bounds[axis] = sizes[axis].bound;
    run runs[IG_MAX_AXES + 1];
    int count = find_runs((int[]){t->rank, rank}, (const int64_t *[]){t->bounds, bounds}, runs);
    int old_positions[IG_MAX_AXES], new_positions[IG_MAX_AXES] = {0}, position = 0;
    ig_order_axis_positions(t, old_positions);
    for (const run *r = runs; r < runs + count; r++) {
        for (int axis = r->first[OLD]; axis < r->end[OLD]; axis++)
            position = t->bounds[axis] > 1 ? old_positions[axis] : position;
        for (int axis = r->first[OLD]; axis < r->end[OLD]; axis++)
            old_positions[axis] = position;
        for (int axis = r->first[NEW]; axis < r->end[NEW]; axis++)
            new_positions[axis] = position;
    }
    uint8_t old_order[IG_MAX_AXES], new_order[IG_MAX_AXES];
    ig_order_sort(t->rank, old_positions, old_order);
    ig_order_sort(rank, new_positions, new_order);
    return ig_wrap(g, ig_lay_out(g, t, t->rank, t->sizes, old_order), rank, sizes, new_order);
}

/* ---- Dynamic shapes, one pair of axes at a time ---- */

typedef struct reshaper {
    ig_graph *g;
    const ig_tensor *t;
    ig_value *last_gather;
} reshaper;

/* The sizes of `t`, with those from `first` up to `end` replaced. Returns their number. */
static int splice(const reshaper *r, int first, int end, int count, const ig_size *inserted,
                  ig_size *sizes)
{
    int rank = r->t->rank - (end - first) + count;
    ig_check_rank(r->g, rank);
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = axis < first           ? r->t->sizes[axis]
                      : axis < first + count ? inserted[axis - first]
                                             : r->t->sizes[axis - first - count + end];
    return rank;
}

static void replace_bounds(reshaper *r, int first, int end, int count, const ig_size *inserted)
{
    ig_size sizes[IG_MAX_AXES];
    int rank = splice(r, first, end, count, inserted, sizes);
    r->t = reshape_bounds(r->g, r->t, rank, sizes);
}

/* The same by a gather, with int32 `coordinates` for the old axes that broadcast to the new. */
static void replace_by_gather(reshaper *r, int first, int end, int count, const ig_size *inserted,
                              const ig_tensor *const *coordinates)
{
    ig_size sizes[IG_MAX_AXES], aligned[IG_MAX_AXES];
    ig_coordinate from[IG_MAX_AXES];
    int rank = splice(r, first, end, count, inserted, sizes);
    for (int axis = 0; axis < r->t->rank; axis++) {
        int own = axis < first ? axis : axis - end + first + count;
        from[axis] = (ig_coordinate){.is_inside = true};
        if (axis < first || axis >= end) {
            from[axis].index = ig_index_var(r->g->indices, own, sizes[own].bound);
            continue;
        }
        const ig_tensor *given = coordinates[axis - first];
        for (int i = 0; i < rank - first; i++)
            aligned[i] = i < count ? given->sizes[i] : ig_fixed_size(1);
        from[axis].gathered = reshape_bounds(r->g, given, rank - first, aligned);
    }
    r->t =
        ig_reindex(r->g, r->t, &(ig_reindexing){.rank = rank, .sizes = sizes, .coordinates = from});
    r->last_gather = r->t->value;
}

/* Merges an axis with the one after it. */
static void merge_pair(reshaper *r, int axis)
{
    ig_graph *g = r->g;
    ig_size outer = r->t->sizes[axis], inner = r->t->sizes[axis + 1];
    ig_size whole = outer.bound == 1 ? inner : ig_size_mul(outer, inner);
    bool is_free = outer.bound == 1 || (!inner.formula && whole.bound == outer.bound * inner.bound);
    if (is_free) {
        replace_bounds(r, axis, axis + 2, 1, &whole);
        return;
    }
    const ig_tensor *positions = ig_iota(g, INGOT_INT32, whole), *coordinates[2];
    const ig_tensor *divisor = ig_size_number(g, INGOT_INT32, inner);
    coordinates[0] = ig_binary(g, IG_OP_DIV, positions, divisor);
    coordinates[1] = ig_binary(g, IG_OP_REM, positions, divisor);
    replace_by_gather(r, axis, axis + 2, 1, positions->sizes, coordinates);
}

static void set_size(reshaper *r, int axis, ig_size size)
{
    ig_size sizes[IG_MAX_AXES];
    const ig_tensor *t = r->t;
    splice(r, axis, axis + 1, 1, &size, sizes);
    r->t = ig_wrap(r->g, ig_lay_out(r->g, t, t->rank, sizes, t->order), t->rank, sizes, t->order);
}

/* Splits an axis whose size is the product of these two. */
static void split_pair(reshaper *r, int axis, ig_size outer, ig_size inner)
{
    ig_graph *g = r->g;
    ig_size whole = r->t->sizes[axis];
    if (outer.bound == 1) {
        replace_bounds(r, axis, axis + 1, 2, (ig_size[]){outer, whole});
    } else if (!inner.formula) {
        outer.bound = ig_min(outer.bound, whole.bound / inner.bound);
        whole.bound = outer.bound * inner.bound;
        whole.formula = outer.formula ? whole.formula : NULL;
        set_size(r, axis, whole);
        replace_bounds(r, axis, axis + 1, 2, (ig_size[]){outer, inner});
    } else {
        const ig_tensor *rows = ig_iota(g, INGOT_INT32, outer);
        rows = ig_binary(g, IG_OP_MUL, rows, ig_size_number(g, INGOT_INT32, inner));
        rows = reshape_bounds(g, rows, 2, (ig_size[]){rows->sizes[0], ig_fixed_size(1)});
        const ig_tensor *positions = ig_binary(g, IG_OP_ADD, rows, ig_iota(g, INGOT_INT32, inner));
        replace_by_gather(r, axis, axis + 1, 2, positions->sizes, &positions);
    }
}

static void reshape_run(reshaper *r, run axes, const ig_size *sizes)
{
    const int first = axes.first[OLD], count = axes.end[NEW] - axes.first[NEW];
    ig_size wanted[IG_MAX_AXES];
    assert(count >= 0);
    if (axes.end[OLD] == first)
        replace_bounds(r, first, first, 1, (ig_size[]){ig_fixed_size(1)});
    for (int axis = first + 1; axis < axes.end[OLD]; axis++)
        merge_pair(r, first);
    /* They are equal now; this is for the guard. */
    (void)ig_size_equal(r->t->sizes[first], ig_size_product(count, sizes + axes.first[NEW]));
    for (int i = 0; i < count; i++)
        wanted[i] = ig_size_fit(sizes[axes.first[NEW] + i]);
    for (int i = count - 1; i > 0; i--)
        split_pair(r, first, ig_size_fit(ig_size_product(i, wanted)), wanted[i]);
    if (count == 0)
        replace_bounds(r, first, first + 1, 0, NULL);
    else
        set_size(r, first, ig_size_either(r->t->sizes[first], wanted[0]));
}

static bool is_fixed(const ig_size *sizes, int first, int end)
{
    for (int axis = first; axis < end; axis++) {
        if (sizes[axis].formula)
            return false;
    }
    return true;
}

/* The gathers get memory of their own. Fused into a matmul, they would be repeated for each tile.
 */
static const ig_tensor *reshape_runs(ig_graph *g, const ig_tensor *t, const ig_size *sizes,
                                     const run *runs, int count)
{
    reshaper r = {.g = g, .t = t};
    while (count-- > 0) {
        run axes = runs[count];
        if (is_fixed(t->sizes, axes.first[OLD], axes.end[OLD]) &&
            is_fixed(sizes, axes.first[NEW], axes.end[NEW]))
            replace_bounds(&r, axes.first[OLD], axes.end[OLD], axes.end[NEW] - axes.first[NEW],
                           sizes + axes.first[NEW]);
        else
            reshape_run(&r, axes, sizes);
    }
    if (r.last_gather && r.last_gather->kind == IG_VIEW &&
        r.last_gather->count <= IG_MAX_ELEMENTS &&
        r.last_gather->args[IG_VIEW_SOURCE]->kind != IG_IOTA)
        r.last_gather->flags |= IG_VALUE_STORED;
    ig_tensor *result = IG_COPY(g->arena, ig_tensor, r.t, 1);
    result->unreshaped = r.last_gather ? t : NULL;
    return result;
}

static bool has_sizes(const ig_tensor *t, int rank, const ig_size *sizes)
{
    bool has = t->rank == rank;
    for (int axis = 0; axis < rank && has; axis++)
        has = ig_size_is_same(t->sizes[axis], sizes[axis]);
    return has;
}

const ig_tensor *(ig_reshape)(ig_graph *g, const ig_tensor *t, int rank, const ig_size *sizes)
{
    ig_check_rank(g, rank);
    ig_size fitted[IG_MAX_AXES];
    int64_t shapes[2][IG_MAX_AXES] = {0};
    for (int axis = 0; axis < t->rank; axis++)
        shapes[OLD][axis] = ig_size_now(t->sizes[axis]);
    for (int axis = 0; axis < rank; axis++) {
        fitted[axis] = ig_size_fit(sizes[axis]);
        shapes[NEW][axis] = ig_size_now(sizes[axis]);
    }
    if (ig_shape_count(g, rank, shapes[NEW]) != ig_shape_count(g, t->rank, shapes[OLD]))
        ig_raise(g->arena, INGOT_INVALID_MODEL, "shape %s cannot be reshaped to %s",
                 ig_sizes_text(g, t->rank, t->sizes), ig_sizes_text(g, rank, sizes));
    if (ig_is_empty(t))
        return ig_wrap(g, ig_value_literal(g, t->type, 0, (ig_scalar){0}), rank, fitted, NULL);
    if (t->unreshaped && has_sizes(t->unreshaped, rank, fitted))
        return t->unreshaped;
    if (!t->dynamic_axes && is_fixed(fitted, 0, rank))
        return reshape_bounds(g, t, rank, fitted);
    run runs[IG_MAX_AXES + 1];
    int count =
        find_runs((int[]){t->rank, rank}, (const int64_t *[]){shapes[OLD], shapes[NEW]}, runs);
    return reshape_runs(g, t, fitted, runs, count);
}

/* Dynamic factors that both sides have cancel, so that the result is as simple as it can be. */
ig_size ig_remaining_size(const ig_tensor *t, int rank, const ig_size *sizes)
{
    ig_size divisor = ig_fixed_size(1), rest = ig_fixed_size(1);
    uint64_t cancelled = 0;
    for (int i = 0; i < rank; i++) {
        int axis = 0;
        while (axis < t->rank &&
               (!sizes[i].formula || !(t->dynamic_axes & ~cancelled & IG_BIT(axis)) ||
                !ig_size_is_same(t->sizes[axis], sizes[i])))
            axis++;
        for (int other = 0; axis == t->rank && sizes[i].formula && other < t->rank; other++) {
            if (t->dynamic_axes & ~cancelled & IG_BIT(other) &&
                ig_size_now(t->sizes[other]) == ig_size_now(sizes[i]) &&
                ig_size_equal(t->sizes[other], sizes[i]))
                axis = other;
        }
        cancelled |= IG_BIT(axis);
        divisor = axis < t->rank ? divisor : ig_size_mul(divisor, sizes[i]);
    }
    for (int axis = 0; axis < t->rank; axis++)
        rest = cancelled & IG_BIT(axis) ? rest : ig_size_mul(rest, t->sizes[axis]);
    return ig_size_apply(IG_OP_DIV, INGOT_INT64, INGOT_INT64, (ig_size[]){rest, divisor});
}
