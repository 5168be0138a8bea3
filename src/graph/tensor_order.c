/* Chooses the memory order of a result's axes, and converts between coordinates and flat
 * positions. */
#include "graph/tensor_order.h"

#include "base/checked.h"

void ig_check_rank(ig_graph *g, int rank)
{
    if (rank > IG_MAX_AXES)
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED, "a tensor of rank %d is past the limit of %d",
                 rank, INGOT_MAX_RANK);
}

int64_t ig_bounds_count(ig_graph *g, int rank, const ig_size *sizes)
{
    int64_t bounds[IG_MAX_AXES];
    ig_check_rank(g, rank);
    for (int axis = 0; axis < rank; axis++)
        bounds[axis] = sizes[axis].bound;
    return ig_shape_count(g, rank, bounds);
}

const ig_padding *ig_find_padding(ig_graph *g, int rank, const ig_size *sizes, const uint8_t *order,
                                  uint64_t axes)
{
    ig_padded_axis found[IG_MAX_AXES];
    ig_padding padding = {.count = 1};
    for (int i = rank - 1; i >= 0 && padding.count > 0; i--) {
        int axis = order ? order[i] : i;
        if (sizes[axis].formula && axes & IG_BIT(axis))
            found[padding.axis_count++] = (ig_padded_axis){padding.count, sizes[axis]};
        padding.count = ig_checked_mul(g->arena, padding.count, sizes[axis].bound);
    }
    if (padding.axis_count == 0 || padding.count == 0)
        return NULL;
    padding.axes = IG_COPY(g->arena, ig_padded_axis, found, padding.axis_count);
    return IG_COPY(g->arena, ig_padding, &padding, 1);
}

const ig_tensor *ig_is_before(ig_graph *g, int rank, int axis, ig_size size)
{
    int64_t shape[IG_MAX_AXES];
    for (int i = 0; i < rank; i++)
        shape[i] = i == axis ? size.bound : 1;
    const ig_tensor *positions = ig_reshape(g, ig_iota(g, INGOT_INT32, size.bound), rank, shape);
    const ig_tensor *end = ig_size_number(g, INGOT_INT32, size);
    /* It is not folded, however short it is, so that an attention can see the comparison. */
    ig_value *args[] = {positions->value, ig_lay_out(g, end, rank, positions->sizes, NULL)};
    ig_value less = {
        .kind = IG_MAP, .type = INGOT_BOOL, .count = size.bound, .op = IG_OP_LT, .arg_count = 2};
    return ig_wrap(g, ig_value_like(g, &less, args), rank, shape, NULL);
}

const ig_tensor *ig_wrap_padded(ig_graph *g, ig_value *value, int rank, const ig_size *sizes,
                                const uint8_t *order)
{
    g->padding = NULL;
    return ig_wrap(g, value, rank, sizes, order);
}

void ig_order_coordinates(ig_graph *g, int rank, const ig_size *sizes, const uint8_t *order,
                          const ig_index **coordinates)
{
    const ig_index *position = ig_index_var(g->indices, 0, ig_bounds_count(g, rank, sizes));
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        coordinates[axis] =
            ig_index_mod(g->indices, ig_index_div(g->indices, position, stride), sizes[axis].bound);
        stride *= sizes[axis].bound;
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

/* Where the result has more padding than `t`, guards keep it from reading past the end. */
static ig_value *view_in_order(ig_graph *g, const ig_tensor *t, int rank, const ig_size *sizes,
                               const uint8_t *order)
{
    const ig_index *coordinates[IG_MAX_AXES], **own = coordinates + rank - t->rank;
    ig_guard guards[IG_MAX_AXES];
    ig_view view = {.guards = guards};
    ig_order_coordinates(g, rank, sizes, order, coordinates);
    for (int axis = 0; axis < t->rank; axis++) {
        if (t->bounds[axis] == 1 || own[axis]->max < t->bounds[axis])
            continue;
        guards[view.guard_count++] = (ig_guard){own[axis], t->bounds[axis]};
        own[axis] = ig_index_within(g->indices, own[axis], t->bounds[axis]);
    }
    view.index = ig_order_position(g, t, own);
    return ig_value_view(g, t->value, NULL, ig_bounds_count(g, rank, sizes), view, NULL, 0);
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
    ig_value *moved = view_in_order(g, t, t->rank, t->sizes, own_order);
    if (moved->kind == IG_VIEW && moved->count <= moved->args[IG_VIEW_SOURCE]->count)
        moved->flags |= IG_VALUE_STORED;
    return ig_wrap(g, moved, t->rank, t->sizes, own_order);
}

ig_value *ig_lay_out(ig_graph *g, const ig_tensor *t, int rank, const ig_size *sizes,
                     const uint8_t *order)
{
    bool fits = t->rank <= rank, has_same_bounds = true;
    for (int axis = 0; fits && axis < t->rank; axis++) {
        ig_size wanted = sizes[axis + rank - t->rank];
        fits = t->bounds[axis] == 1 || ig_size_equal(t->sizes[axis], wanted);
        has_same_bounds &= t->bounds[axis] == wanted.bound;
    }
    if (!fits)
        ig_raise(g->arena, INGOT_INVALID_MODEL, "shape %s does not broadcast to %s",
                 ig_sizes_text(g, t->rank, t->sizes), ig_sizes_text(g, rank, sizes));
    int64_t count = ig_bounds_count(g, rank, sizes);
    if (count == t->value->count && has_same_bounds && lies_in_order(t, rank, order))
        return t->value;
    if (count == 0 || t->value->kind == IG_LITERAL)
        return ig_value_literal(g, t->type, count, count ? t->value->literal : (ig_scalar){0});
    if (t->value->is_constant && !lies_in_order(t, rank, order))
        return ig_lay_out(g, repack(g, t, rank, order), rank, sizes, order);
    return view_in_order(g, t, rank, sizes, order);
}

static bool is_broadcast(const ig_value *v)
{
    return ig_value_is_reindex(v) && v->count > v->args[IG_VIEW_SOURCE]->count;
}

/* A result fuses best in the order of the operand that was computed last. A broadcast has no memory
 * of its own to follow. */
static bool leads(const ig_tensor *a, const ig_tensor *b)
{
    if (a->value->is_constant != b->value->is_constant)
        return b->value->is_constant;
    if (is_broadcast(a->value) != is_broadcast(b->value))
        return is_broadcast(b->value);
    return a->value->last_anchor > b->value->last_anchor;
}

void ig_order_follow(const ig_tensor *const *operands, size_t count, int rank, uint8_t *order)
{
    const ig_tensor *leader = operands[0];
    for (size_t i = 1; i < count; i++) {
        const ig_tensor *t = operands[i];
        if (t->value->count > leader->value->count ||
            (t->value->count == leader->value->count && leads(t, leader)))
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
