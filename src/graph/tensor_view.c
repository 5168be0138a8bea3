/* Views: tensors that rearrange, repeat, select or surround the elements of others. */
#include <assert.h>

#include "base/checked.h"
#include "graph/tensor_order.h"

static const ig_tensor *empty(ig_graph *g, ingot_type type, int rank, const int64_t *shape)
{
    return ig_wrap(g, ig_value_literal(g, type, 0, (ig_scalar){0}), rank, shape, NULL);
}

/* The two shapes fall into runs of axes with equal products. Each run keeps the position of its
 * last axis, so nothing moves unless axes that are apart in memory are merged. */
const ig_tensor *ig_reshape(ig_graph *g, const ig_tensor *t, int rank, const int64_t *shape)
{
    ig_check_rank(g, rank);
    if (ig_shape_count(g, rank, shape) != ig_count(t))
        ig_raise(g->arena, INGOT_INVALID_MODEL, "shape %s cannot be reshaped to %s",
                 ig_format_shape(g->arena, t->rank, t->bounds),
                 ig_format_shape(g->arena, rank, shape));
    if (ig_count(t) == 0)
        return empty(g, t->type, rank, shape);
    int old_positions[IG_MAX_AXES], new_positions[IG_MAX_AXES] = {0};
    ig_order_axis_positions(t, old_positions);
    for (int from = 0, to = 0, position = 0; from < t->rank || to < rank;) {
        int first_from = from, first_to = to;
        int64_t had = 1, has = 1;
        while ((had != has || had == 1) && (from < t->rank || to < rank)) {
            if (from < t->rank && (had <= has || to == rank)) {
                position = t->bounds[from] > 1 ? old_positions[from] : position;
                had *= t->bounds[from++];
            } else {
                has *= shape[to++];
            }
        }
        for (int axis = first_from; axis < from; axis++)
            old_positions[axis] = position;
        for (int axis = first_to; axis < to; axis++)
            new_positions[axis] = position;
    }
    uint8_t old_order[IG_MAX_AXES], new_order[IG_MAX_AXES];
    ig_order_sort(t->rank, old_positions, old_order);
    ig_order_sort(rank, new_positions, new_order);
    return ig_wrap(g, ig_flatten(g, t, old_order), rank, shape, new_order);
}

const ig_tensor *ig_transpose(ig_graph *g, const ig_tensor *t, const int *permutation)
{
    int positions[IG_MAX_AXES];
    int64_t shape[IG_MAX_AXES];
    uint8_t order[IG_MAX_AXES];
    ig_order_axis_positions(t, positions);
    for (int axis = 0; axis < t->rank; axis++) {
        shape[axis] = t->bounds[permutation[axis]];
        order[positions[permutation[axis]]] = (uint8_t)axis;
    }
    return ig_wrap(g, t->value, t->rank, shape, order);
}

const ig_tensor *ig_broadcast(ig_graph *g, const ig_tensor *t, int rank, const int64_t *shape)
{
    uint8_t order[IG_MAX_AXES] = {0};
    ig_check_rank(g, rank);
    if (t->rank <= rank)
        ig_order_follow(&t, 1, rank, order);
    return ig_wrap(g, ig_order_arrange(g, t, rank, shape, order), rank, shape, order);
}

/* The position in memory of the innermost source axis whose index moves along this axis of the
 * result, or -1. */
static int position_followed(const ig_tensor *t, const ig_reindexing *how, int axis)
{
    for (int position = t->rank - 1; position >= 0; position--) {
        const ig_index *index = how->coordinates[t->order[position]].index;
        if (index && (index->vars & IG_BIT(axis)))
            return position;
    }
    return -1;
}

void ig_order_of_view(const ig_tensor *t, const ig_reindexing *how, uint8_t *order)
{
    int positions[IG_MAX_AXES], source_positions[IG_MAX_AXES];
    for (int axis = 0, position = 0; axis < how->rank; axis++) {
        int followed = position_followed(t, how, axis);
        position = followed >= 0 ? followed : position;
        positions[axis] = position;
    }
    /* A gathered coordinate has no stride, so axes that only it moves along keep their order. */
    ig_order_axis_positions(t, source_positions);
    for (int axis = 0; axis < t->rank; axis++) {
        const ig_tensor *gathered = how->coordinates[axis].gathered;
        for (int own = 0; gathered && own < gathered->rank; own++) {
            int result_axis = own + how->rank - gathered->rank;
            if (result_axis >= 0 && gathered->bounds[own] > 1 &&
                position_followed(t, how, result_axis) < 0)
                positions[result_axis] = source_positions[axis];
        }
    }
    ig_order_sort(how->rank, positions, order);
}

void ig_check_gather(ig_graph *g, const ig_tensor *indices, int64_t extent)
{
    if (!ig_type_is_integer(indices->type))
        ig_raise(g->arena, INGOT_INVALID_MODEL, "indices must be integers, not %s",
                 ingot_type_name(indices->type));
    if (extent == 0)
        ig_raise(g->arena, INGOT_INVALID_INPUT, "an index is out of range for an empty axis");
}

/* Gathered indices as an expression, if they are one and are all in range; else null. */
static const ig_index *as_index_expression(ig_graph *g, const ig_value *indices, int64_t extent,
                                           bool wraps)
{
    const ig_index *index = NULL;
    if (indices->kind == IG_IOTA && ingot_type_size(indices->type) >= sizeof(int32_t))
        index = indices->index;
    if (indices->kind == IG_LITERAL) {
        int64_t x = ig_clamp(indices->literal.integer, -extent - 1, extent);
        bool counts_back = x < 0 && wraps && ig_type_is_signed(indices->type);
        index = ig_index_const(g->indices, counts_back ? x + extent : x);
    }
    return index && ig_guard_always((ig_guard){index, extent}) ? index : NULL;
}

static const ig_tensor *reindex_in_order(ig_graph *g, const ig_tensor *t, const ig_reindexing *how,
                                         const uint8_t *order)
{
    ig_index_pool *pool = g->indices;
    int64_t count = ig_shape_count(g, how->rank, how->shape), extents[IG_MAX_AXES];
    if (count == 0)
        return empty(g, t->type, how->rank, how->shape);
    const ig_index *own[IG_MAX_AXES], *source[IG_MAX_AXES];
    ig_order_coordinates(g, how->rank, how->shape, order, own);

    ig_value *indices[IG_MAX_AXES], *fill = NULL;
    int index_count = 0, guard_count = 0;
    ig_guard *guards = IG_NEW(g->arena, ig_guard, how->guard_count + t->rank);
    for (int i = 0; i < how->guard_count; i++) {
        const ig_index *index = ig_index_substitute(pool, how->guards[i].index, own, how->rank);
        guards[guard_count++] = (ig_guard){index, how->guards[i].limit};
    }
    for (int axis = 0; axis < t->rank; axis++) {
        ig_coordinate from = how->coordinates[axis];
        if (from.gathered) {
            ig_check_gather(g, from.gathered, t->bounds[axis]);
            indices[index_count] = ig_order_arrange(g, from.gathered, how->rank, how->shape, order);
            source[axis] =
                as_index_expression(g, indices[index_count], t->bounds[axis], how->wraps);
            if (!source[axis]) {
                extents[index_count++] = t->bounds[axis];
                source[axis] = ig_index_var(pool, index_count, t->bounds[axis]);
            }
        } else {
            const ig_index *index = ig_index_substitute(pool, from.index, own, how->rank);
            guards[guard_count++] = (ig_guard){index, t->bounds[axis]};
            source[axis] = ig_index_within(pool, index, t->bounds[axis]);
        }
    }
    if (how->fill) {
        ig_check_operands(g, IG_OP_WHERE, t, how->fill);
        fill = ig_order_arrange(g, how->fill, how->rank, how->shape, order);
    }
    ig_view view = {.index = ig_order_position(g, t, source),
                    .guards = guards,
                    .guard_count = guard_count,
                    .extents = extents,
                    .wraps = how->wraps};
    return ig_wrap(g, ig_value_view(g, t->value, fill, count, view, indices, index_count),
                   how->rank, how->shape, order);
}

const ig_tensor *ig_reindex(ig_graph *g, const ig_tensor *t, const ig_reindexing *how)
{
    uint8_t order[IG_MAX_AXES];
    ig_check_rank(g, how->rank);
    ig_order_of_view(t, how, order);
    return reindex_in_order(g, t, how, order);
}

/* A view of the same rank as `t`, being described axis by axis. It starts as the identity. */
typedef struct view_builder {
    int64_t shape[IG_MAX_AXES];
    ig_coordinate coordinates[IG_MAX_AXES];
} view_builder;

static void set_axis(ig_graph *g, view_builder *f, int axis, int64_t start, int64_t step,
                     int64_t count)
{
    const ig_index *own = ig_index_var(g->indices, axis, count);
    f->shape[axis] = count;
    f->coordinates[axis] = (ig_coordinate){
        .index = ig_index_affine(g->indices, own, count > 1 ? step : 1, count > 0 ? start : 0)};
}

static void start_view(ig_graph *g, view_builder *f, const ig_tensor *t)
{
    for (int axis = 0; axis < t->rank; axis++)
        set_axis(g, f, axis, 0, 1, t->bounds[axis]);
}

static const ig_tensor *finish_view(ig_graph *g, const view_builder *f, const ig_tensor *t,
                                    const ig_tensor *fill, const uint8_t *order)
{
    ig_reindexing how = {
        .rank = t->rank, .shape = f->shape, .coordinates = f->coordinates, .fill = fill};
    return reindex_in_order(g, t, &how, order);
}

const ig_tensor *ig_slice(ig_graph *g, const ig_tensor *t, int axis, int64_t start, int64_t step,
                          int64_t count)
{
    if (start == 0 && step == 1 && count == t->bounds[axis])
        return t;
    view_builder f;
    start_view(g, &f, t);
    set_axis(g, &f, axis, start, step, count);
    return finish_view(g, &f, t, NULL, t->order);
}

const ig_tensor *ig_pad(ig_graph *g, const ig_tensor *t, const int64_t *before,
                        const int64_t *after, const ig_tensor *fill)
{
    view_builder f;
    for (int axis = 0; axis < t->rank; axis++) {
        int64_t padded = ig_checked_add(g->arena, t->bounds[axis], before[axis]);
        set_axis(g, &f, axis, ig_checked_mul(g->arena, before[axis], -1), 1,
                 ig_checked_add(g->arena, padded, after[axis]));
    }
    return finish_view(g, &f, t, fill, t->order);
}

static void note_embedding(ig_graph *g, const ig_tensor *part, const ig_tensor *whole, int axis,
                           int64_t start)
{
    ig_value *v = whole->value;
    if (v->kind != IG_VIEW || v->args[IG_VIEW_SOURCE] != part->value || v->view.guard_count == 0)
        return;
    const ig_index *coordinates[IG_MAX_AXES];
    ig_order_coordinates(g, part->rank, part->bounds, part->order, coordinates);
    coordinates[axis] = ig_index_affine(g->indices, coordinates[axis], 1, start);
    v->view.embedding = ig_order_position(g, whole, coordinates);
}

/* A few parts make a chain of views, each the fill of the next. Many make a tree of such chains,
 * so that an element is never tested against all of them. */
static const ig_tensor *concat_in_order(ig_graph *g, const ig_tensor *const *parts, size_t count,
                                        int axis, const uint8_t *order)
{
    enum { CHAIN = 8 };
    const ig_tensor *links[CHAIN], *result = NULL;
    size_t link_count = 0, per_link = (count + CHAIN - 1) / CHAIN;
    int64_t total = 0, start = 0;
    if (count == 1)
        return parts[0];
    for (size_t i = 0; i < count; i += per_link) {
        size_t taken = count - i < per_link ? count - i : per_link;
        links[link_count] = concat_in_order(g, parts + i, taken, axis, order);
        total = ig_checked_add(g->arena, total, links[link_count++]->bounds[axis]);
    }
    view_builder f;
    start_view(g, &f, parts[0]);
    for (size_t i = 0; i < link_count; i++) {
        set_axis(g, &f, axis, -start, 1, total);
        result = finish_view(g, &f, links[i], result, order);
        note_embedding(g, links[i], result, axis, start);
        start += links[i]->bounds[axis];
    }
    return result;
}

const ig_tensor *ig_concat(ig_graph *g, const ig_tensor *const *parts, size_t count, int axis)
{
    assert(count > 0);
    const ig_tensor *first = parts[0];
    for (size_t i = 1; i < count; i++) {
        bool fits = parts[i]->rank == first->rank;
        for (int other = 0; fits && other < first->rank; other++)
            fits = other == axis || parts[i]->bounds[other] == first->bounds[other];
        if (!fits)
            ig_raise(g->arena, INGOT_INVALID_MODEL, "shapes %s and %s cannot be joined on axis %d",
                     ig_format_shape(g->arena, first->rank, first->bounds),
                     ig_format_shape(g->arena, parts[i]->rank, parts[i]->bounds), axis);
        ig_check_operands(g, IG_OP_WHERE, first, parts[i]);
    }
    uint8_t order[IG_MAX_AXES];
    ig_order_follow(parts, count, first->rank, order);
    return concat_in_order(g, parts, count, axis, order);
}
