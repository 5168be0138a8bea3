#include "ops/scatter_known.h"

#include "ops/indexing.h"

enum { MAX_TABLE = 1 << 26 };

static int64_t checked_index(ig_graph *g, int64_t index, int64_t extent)
{
    if (index < -extent || index >= extent)
        ig_raise(g->arena, INGOT_INVALID_INPUT,
                 "index %" PRId64 " is out of range for an axis of %" PRId64, index, extent);
    return index < 0 ? index + extent : index;
}

static int32_t *make_table(ig_graph *g, int64_t places, int64_t each)
{
    if (places * each > MAX_TABLE)
        ig_raise(g->arena, INGOT_LIMIT_EXCEEDED,
                 "%" PRId64 " places with up to %" PRId64
                 " updates each are past the limit of 2^26",
                 places, each);
    return IG_NEW(g->arena, int32_t, places * each);
}

/* [places, the most updates that count at one]: 1 + the number of each, and then zeros. */
static const ig_tensor *invert(ig_graph *g, const int64_t *targets, int64_t count, int64_t places,
                               bool keeps_last)
{
    int32_t *seen = make_table(g, places, 1);
    int64_t most = 1;
    for (int64_t i = 0; i < count && !keeps_last; i++)
        most = ig_max(most, ++seen[targets[i]]);
    int32_t *table = make_table(g, places, most);
    for (int64_t i = count - 1; i >= 0; i--) {
        int32_t *entry = &table[targets[i] * most + (keeps_last ? 0 : --seen[targets[i]])];
        *entry = *entry ? *entry : (int32_t)i + 1;
    }
    return ig_constant(g, INGOT_INT32, IG_SHAPE(places, most), table);
}

/* With `x` and `updates` as rows, row i of the updates goes to row targets[i]. */
static const ig_tensor *put_rows(ig_graph *g, const ig_tensor *x, int64_t places,
                                 const int64_t *targets, int64_t count, const ig_tensor *updates,
                                 ig_op combine)
{
    if (updates->count == 0)
        return x;
    int64_t length = x->count / places;
    const ig_tensor *table = invert(g, targets, count, places, combine == IG_OVERWRITE);
    const ig_tensor *is_unused = ig_insert_axis(g, ig_binary_number(g, IG_OP_EQ, table, 0), 2);
    const ig_tensor *numbers = ig_binary_number(g, IG_OP_MAX, ig_plus(g, table, -1), 0);
    const ig_tensor *aimed =
        ig_take(g, ig_reshape(g, updates, IG_SHAPE(count, length)), numbers, 0);
    const ig_tensor *rows = ig_reshape(g, x, IG_SHAPE(places, 1, length));
    if (combine == IG_OVERWRITE)
        return ig_reshape(g, ig_where(g, is_unused, rows, aimed), x->rank, x->shape);
    const ig_tensor *identity = ig_literal(g, x->type, ig_scalar_identity(combine, x->type));
    const ig_tensor *total =
        ig_reduce(g, combine, ig_where(g, is_unused, identity, aimed), IG_BIT(1), true);
    return ig_reshape(g, ig_binary(g, combine, rows, total), x->rank, x->shape);
}

const ig_tensor *ig_known_along(ig_graph *g, const ig_tensor *x, const int64_t *indices,
                              const ig_tensor *updates, int axis, ig_op combine)
{
    ig_expect_rank(g, updates, "the update", x->rank, x->rank);
    for (int i = 0; i < x->rank; i++) {
        if (i != axis && updates->shape[i] > x->shape[i])
            ig_invalid(g, "updates of shape %s are larger than data of shape %s on axis %d",
                       ig_shape_text(g, updates), ig_shape_text(g, x), i);
    }
    int64_t *targets = IG_NEW(g->arena, int64_t, updates->count);
    for (int64_t i = 0; i < updates->count; i++) {
        int64_t rest = i, stride = 1;
        for (int own = x->rank - 1; own >= 0; own--) {
            targets[i] += stride * (own == axis ? checked_index(g, indices[i], x->shape[own])
                                                : rest % updates->shape[own]);
            rest /= updates->shape[own];
            stride *= x->shape[own];
        }
    }
    return put_rows(g, x, x->count, targets, updates->count, updates, combine);
}

const ig_tensor *ig_known_points(ig_graph *g, const ig_tensor *x, const int64_t *points,
                               int64_t count, int width, const ig_tensor *updates, ig_op combine)
{
    int64_t *targets = IG_NEW(g->arena, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        for (int axis = 0; axis < width; axis++)
            targets[i] = targets[i] * x->shape[axis] + checked_index(g, *points++, x->shape[axis]);
    }
    return put_rows(g, x, ig_shape_count(g, width, x->shape), targets, count, updates, combine);
}
