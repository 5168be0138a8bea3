/* Scans and sorts along one axis of a tensor. */
#include "graph/tensor_order.h"

const ig_tensor *ig_scan(ig_graph *g, ig_op op, const ig_tensor *t, int axis)
{
    ig_check_operands(g, op, t, t);
    ig_extents e = {.m = 1, .n = 1, .k = t->bounds[axis]};
    int positions[IG_MAX_AXES];
    ig_order_axis_positions(t, positions);
    for (int other = 0; other < t->rank; other++) {
        if (positions[other] < positions[axis])
            e.m *= t->bounds[other];
        else if (other != axis)
            e.n *= t->bounds[other];
    }
    return ig_wrap(g, ig_value_scan(g, op, t->value, NULL, e), t->rank, t->bounds, t->order);
}

const ig_tensor *ig_argsort(ig_graph *g, const ig_tensor *t, int axis, bool is_descending,
                            int64_t count)
{
    uint8_t order[IG_MAX_AXES];
    int64_t shape[IG_MAX_AXES];
    ig_extents e = {.m = 1, .n = count, .k = t->bounds[axis]};
    for (int i = 0, placed = 0; i < t->rank; i++) {
        shape[i] = i == axis ? count : t->bounds[i];
        e.m *= i == axis ? 1 : t->bounds[i];
        if (t->order[i] != axis)
            order[placed++] = t->order[i];
    }
    order[t->rank - 1] = (uint8_t)axis;
    ig_op first = is_descending ? IG_OP_MAX : IG_OP_MIN;
    return ig_wrap(g, ig_value_sort(g, first, ig_flatten(g, t, order), e), t->rank, shape, order);
}
