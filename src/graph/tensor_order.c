/* Chooses the memory order of a result's axes, and converts between coordinates and flat
 * positions. */
#include "graph/tensor_order.h"

void ig_check_rank(ig_graph *g, int rank)
{
    if (rank > IG_MAX_AXES)
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED, "a tensor of rank %d is past the limit of %d",
                 rank, INGOT_MAX_RANK);
}

void ig_order_coordinates(ig_graph *g, int rank, const int64_t *shape, const uint8_t *order,
                          const ig_index **coordinates)
{
    const ig_index *position = ig_index_var(g->indices, 0, ig_shape_count(g, rank, shape));
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        coordinates[axis] =
            ig_index_mod(g->indices, ig_index_div(g->indices, position, stride), shape[axis]);
        stride *= shape[axis];
    }
}

const ig_index *ig_order_position(ig_graph *g, const ig_tensor *t,
                                  const ig_index *const *coordinates)
{
    const ig_index *position = ig_index_const(g->indices, 0);
    for (int i = 0; i < t->rank; i++) {
        int axis = t->order[i];
        if (t->bounds[axis] != 1)
            position = ig_index_mad(g->indices, position, t->bounds[axis], coordinates[axis]);
    }
    return position;
}

/* Whether the axes that matter, those longer than 1, already lie in this order. */
static bool lies_in_order(const ig_tensor *t, int rank, const uint8_t *order)
{
    int next = 0;
    for (int i = 0; i < rank; i++) {
        int axis = (order ? order[i] : i) - (rank - t->rank);
        if (axis < 0 || t->bounds[axis] == 1)
            continue;
        while (t->bounds[t->order[next]] == 1)
            next++;
        if (t->order[next++] != axis)
            return false;
    }
    return true;
}

static ig_value *view_in_order(ig_graph *g, const ig_tensor *t, int rank, const int64_t *shape,
                               const uint8_t *order)
{
    const ig_index *coordinates[IG_MAX_AXES];
    ig_order_coordinates(g, rank, shape, order, coordinates);
    return ig_value_reindex(g, t->value, ig_shape_count(g, rank, shape),
                            ig_order_position(g, t, coordinates + rank - t->rank));
}

/* A constant is moved once, ahead of time, into the order that it will be read in. */
static const ig_tensor *repack(ig_graph *g, const ig_tensor *t, int rank, const uint8_t *order)
{
    uint8_t own_order[IG_MAX_AXES] = {0};
    for (int i = 0, count = 0; i < rank; i++) {
        int axis = (order ? order[i] : i) - (rank - t->rank);
        if (axis >= 0)
            own_order[count++] = (uint8_t)axis;
    }
    ig_value *moved = view_in_order(g, t, t->rank, t->bounds, own_order);
    if (moved->kind == IG_VIEW && moved->count <= moved->args[IG_VIEW_SOURCE]->count)
        moved->flags |= IG_VALUE_STORED;
    return ig_wrap(g, moved, t->rank, t->bounds, own_order);
}

ig_value *ig_order_arrange(ig_graph *g, const ig_tensor *t, int rank, const int64_t *shape,
                           const uint8_t *order)
{
    bool fits = t->rank <= rank;
    for (int axis = 0; fits && axis < t->rank; axis++)
        fits = t->bounds[axis] == 1 || t->bounds[axis] == shape[axis + rank - t->rank];
    if (!fits)
        ig_raise(g->arena, INGOT_INVALID_MODEL, "shape %s does not broadcast to %s",
                 ig_format_shape(g->arena, t->rank, t->bounds),
                 ig_format_shape(g->arena, rank, shape));
    int64_t count = ig_shape_count(g, rank, shape);
    if (count == ig_count(t) && lies_in_order(t, rank, order))
        return t->value;
    if (count == 0 || t->value->kind == IG_LITERAL)
        return ig_value_literal(g, t->type, count, count ? t->value->literal : (ig_scalar){0});
    if (t->value->is_constant && !lies_in_order(t, rank, order))
        return ig_order_arrange(g, repack(g, t, rank, order), rank, shape, order);
    return view_in_order(g, t, rank, shape, order);
}

/* A result fuses best in the order of the operand that was computed last. */
static bool leads(const ig_tensor *a, const ig_tensor *b)
{
    if (a->value->is_constant != b->value->is_constant)
        return b->value->is_constant;
    return a->value->last_anchor > b->value->last_anchor;
}

void ig_order_follow(const ig_tensor *const *operands, size_t count, int rank, uint8_t *order)
{
    const ig_tensor *leader = operands[0];
    for (size_t i = 1; i < count; i++) {
        const ig_tensor *t = operands[i];
        if (ig_count(t) > ig_count(leader) || (ig_count(t) == ig_count(leader) && leads(t, leader)))
            leader = t;
    }
    int added = rank - leader->rank;
    for (int i = 0; i < rank; i++)
        order[i] = (uint8_t)(i < added ? i : leader->order[i - added] + added);
}

void ig_order_axis_positions(const ig_tensor *t, int *positions)
{
    for (int i = 0; i < t->rank; i++)
        positions[t->order[i]] = i;
}

void ig_order_sort(int rank, const int *positions, uint8_t *order)
{
    for (int axis = 0; axis < rank; axis++) {
        int at = axis;
        for (; at > 0 && positions[order[at - 1]] > positions[axis]; at--)
            order[at] = order[at - 1];
        order[at] = (uint8_t)axis;
    }
}
