/* Scatters, slice assignment and KV cache updates. */
#include "ops/scatter.h"

#include "ops/indexing.h"

ig_op ig_reduction_attribute(const ig_call *call)
{
    static const ig_op ops[] = {IG_OVERWRITE, IG_OP_ADD, IG_OP_MUL, IG_OP_MAX, IG_OP_MIN};
    return ops[ig_choice_attribute(call, "reduction", "none add mul max min", 0)];
}

const ig_tensor *ig_put(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                        const ig_tensor *updates, int axis, ig_op combine)
{
    ig_mapping m = ig_taking(g, x, indices, axis);
    return ig_mapping_put(&m, x, (ig_updates){.values = updates, .combine = combine});
}

const ig_tensor *ig_put_along(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                              const ig_tensor *updates, int axis, ig_op combine)
{
    ig_mapping m = ig_taking_along(g, x, indices, axis);
    if (updates->rank > 0)
        ig_expect_rank(g, updates, "the update", x->rank, x->rank);
    const ig_tensor *used = updates;
    for (int i = 0; i < updates->rank; i++) {
        if (ig_size_less(updates->sizes[i], indices->sizes[i]))
            ig_invalid(g, "indices of shape %s are larger than updates of shape %s on axis %d",
                       ig_shape_text(g, indices), ig_shape_text(g, updates), i);
        used = ig_slice(g, used, i, 0, 1, indices->sizes[i]);
    }
    bool is_distinct = ig_is_unit_axis(indices, axis);
    return ig_mapping_put(
        &m, x, (ig_updates){.values = used, .combine = combine, .is_distinct = is_distinct});
}

const ig_tensor *ig_put_points(ig_graph *g, const ig_tensor *x, const ig_tensor *indices,
                               const ig_tensor *updates, ig_op combine)
{
    ig_mapping m = ig_taking_points(g, x, indices, 0);
    ig_expect_shape(g, updates, "the update", m.rank, m.sizes);
    return ig_mapping_put(&m, x, (ig_updates){.values = updates, .combine = combine});
}

/* Past this size, and for a small enough slice, writing in place beats a view that fuses. */
static bool is_worth_writing_in_place(const ig_tensor *x, const ig_tensor *updates)
{
    enum { MIN_ELEMENTS = 1 << 16, MIN_SIZE_RATIO = 4 };
    return x->value->count > MIN_ELEMENTS &&
           x->value->count > MIN_SIZE_RATIO * updates->value->count;
}

const ig_tensor *ig_put_slice(ig_graph *g, const ig_tensor *x, const ig_tensor *updates, int axis,
                              ig_size start, ig_size end, int64_t step)
{
    ig_steps steps = ig_resolve_range(g, x, axis, start, end, step);
    ig_size *shape = IG_COPY(g->arena, ig_size, x->sizes, x->rank);
    shape[axis] = steps.count;
    ig_check_operands(g, IG_OP_WHERE, x, updates);
    updates = ig_broadcast(g, updates, x->rank, shape);
    if (ig_is_empty(updates))
        return x;
    ig_mapping m = {.g = g};
    int64_t first = ig_size_pin(steps.start);
    if (is_worth_writing_in_place(x, updates)) {
        ig_mapping_keep(&m, updates, 0, x->rank);
        m.from[axis].index = ig_index_affine(g->indices, m.from[axis].index, steps.step, first);
        return ig_mapping_put(
            &m, x, (ig_updates){.values = updates, .combine = IG_OVERWRITE, .is_distinct = true});
    }
    m.fill = x;
    ig_mapping_keep(&m, x, 0, x->rank);
    int64_t sign = steps.step > 0 ? 1 : -1;
    const ig_index *distance = ig_index_affine(g->indices, m.from[axis].index, sign, -sign * first);
    m.from[axis].index = ig_mapping_exact_div(&m, distance, sign * steps.step);
    return ig_mapping_apply(&m, updates);
}

const ig_tensor *ig_put_select(ig_graph *g, const ig_tensor *x, const ig_tensor *updates, int axis,
                               int64_t index)
{
    index = ig_resolve_index(g, INGOT_INT64, index, ig_extent(x, axis), true);
    const ig_tensor *old = ig_select(g, x, axis, index);
    updates = ig_insert_axis(g, ig_broadcast(g, updates, old->rank, old->sizes), axis);
    return ig_put_slice(g, x, updates, axis, IG_SIZE(index), IG_SIZE(index + 1), 1);
}

const ig_tensor *ig_put_from(ig_graph *g, const ig_tensor *x, const ig_tensor *start,
                             const ig_tensor *updates, int axis, bool is_circular)
{
    ig_size capacity = x->sizes[axis], *expected = IG_COPY(g->arena, ig_size, x->sizes, x->rank);
    expected[axis] = ig_fixed_size(-1);
    ig_expect_shape(g, updates, "the update", x->rank, expected);
    ig_expect_integer(g, start, "the start");
    ig_size count = updates->sizes[axis];
    start = ig_ravel(g, start);
    if (ig_size_less(capacity, count) ||
        (!ig_is_single(start) && (axis == 0 || !ig_size_equal(start->sizes[0], x->sizes[0]))))
        ig_invalid(
            g, "an update of shape %s from %" PRId64 " starts does not fit axis %d of shape %s",
            ig_shape_text(g, updates), ig_size_now(start->sizes[0]), axis, ig_shape_text(g, x));
    if (ig_is_empty(updates))
        return x;
    start = ig_align(g, start, 0, x->rank);
    bool is_wide = is_circular || ingot_type_size(start->type) == sizeof(int64_t);
    start = ig_cast(g, start, is_wide ? INGOT_INT64 : INGOT_INT32);
    const ig_tensor *positions = start;
    if (count.bound > 1)
        positions =
            ig_add(g, start, ig_cast(g, ig_positions(g, updates, IG_BIT(axis)), start->type));
    if (is_circular) {
        positions = ig_binary_size(g, IG_OP_REM, positions, capacity);
    } else if (count.bound > 1) {
        /* If the rows do not all fit, none may be written. */
        const ig_tensor *nearest = ig_binary_size(
            g, IG_OP_MIN, ig_binary_number(g, IG_OP_MAX, start, 0), ig_size_sub(capacity, count));
        positions = ig_where_number(g, ig_binary(g, IG_OP_EQ, start, nearest), positions, -1);
    }
    ig_mapping m = {.g = g, .wraps = is_circular};
    ig_mapping_keep(&m, updates, 0, x->rank);
    m.from[axis] = (ig_coordinate){.gathered = positions};
    return ig_mapping_put(
        &m, x, (ig_updates){.values = updates, .combine = IG_OVERWRITE, .is_distinct = true});
}
