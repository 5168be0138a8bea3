/* Making tensors, and element-wise operations. */
#include <assert.h>
#include <string.h>

#include "base/checked.h"
#include "graph/tensor_order.h"

int64_t ig_shape_count(ig_graph *g, int rank, const int64_t *shape)
{
    /* Zeros are left out of the product, so that any subset of the extents can be multiplied. */
    int64_t count = 1;
    bool is_empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0)
            ig_raise(g->arena, INGOT_INVALID_MODEL, "shape %s has a negative extent",
                     ig_format_shape(g->arena, rank, shape));
        is_empty |= shape[axis] == 0;
        count = ig_checked_mul(g->arena, count, ig_max(shape[axis], 1));
    }
    return is_empty ? 0 : count;
}

int64_t ig_extent(const ig_tensor *t, int axis)
{
    return ig_size_pin(t->sizes[axis]);
}

const int64_t *ig_shape(const ig_tensor *t)
{
    if (!t->dynamic_axes)
        return t->bounds;
    ig_arena *arena = ig_size_arena(t->sizes[__builtin_ctzll(t->dynamic_axes)]);
    int64_t *shape = IG_NEW(arena, int64_t, t->rank);
    for (int axis = 0; axis < t->rank; axis++)
        shape[axis] = ig_extent(t, axis);
    return shape;
}

int64_t ig_count(const ig_tensor *t)
{
    int64_t count = !ig_is_empty(t);
    for (int axis = 0; axis < t->rank && count > 0; axis++)
        count *= ig_extent(t, axis);
    return count;
}

const char *ig_sizes_text(ig_graph *g, int rank, const ig_size *sizes)
{
    int64_t *shape = IG_NEW(g->arena, int64_t, rank);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = ig_size_now(sizes[axis]);
    return ig_format_shape(g->arena, rank, shape);
}

const ig_size *ig_fixed_sizes(ig_graph *g, int rank, const int64_t *shape)
{
    ig_size *sizes = IG_NEW(g->arena, ig_size, rank);
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = ig_fixed_size(shape[axis]);
    return sizes;
}

const ig_size *ig_same_sizes(ig_graph *g, int rank, const ig_size *sizes)
{
    (void)g;
    (void)rank;
    return sizes;
}

void ig_shape_broadcast(ig_graph *g, int *rank, ig_size *sizes, const ig_tensor *t)
{
    ig_size wider[IG_MAX_AXES];
    int wider_rank = (int)ig_max(*rank, t->rank);
    for (int back = 1; back <= wider_rank; back++) {
        ig_size mine = back <= *rank ? ig_size_fit(sizes[*rank - back]) : ig_fixed_size(1);
        ig_size theirs = back <= t->rank ? t->sizes[t->rank - back] : ig_fixed_size(1);
        if (mine.bound != 1 && theirs.bound != 1 && !ig_size_equal(mine, theirs))
            ig_raise(g->arena, INGOT_INVALID_MODEL, "shapes %s and %s do not broadcast together",
                     ig_sizes_text(g, *rank, sizes), ig_sizes_text(g, t->rank, t->sizes));
        wider[wider_rank - back] = mine.bound == 1     ? theirs
                                   : theirs.bound == 1 ? mine
                                                       : ig_size_either(mine, theirs);
    }
    memcpy(sizes, wider, (size_t)wider_rank * sizeof *wider);
    *rank = wider_rank;
}

const ig_tensor *(ig_wrap)(ig_graph *g, ig_value *value, int rank, const ig_size *sizes,
                           const uint8_t *order)
{
    ig_check_rank(g, rank);
    assert(value->count == ig_bounds_count(g, rank, sizes));
    uint8_t *own_order = IG_NEW(g->arena, uint8_t, rank);
    int64_t *bounds = IG_NEW(g->arena, int64_t, rank);
    ig_tensor t = {.value = value,
                   .type = value->type,
                   .rank = rank,
                   .sizes = IG_COPY(g->arena, ig_size, sizes, rank),
                   .bounds = bounds,
                   .order = own_order};
    for (int i = 0; i < rank; i++) {
        own_order[i] = order ? order[i] : (uint8_t)i;
        bounds[i] = sizes[i].bound;
        t.dynamic_axes |= sizes[i].formula ? IG_BIT(i) : 0;
    }
    return IG_COPY(g->arena, ig_tensor, &t, 1);
}

ig_value *ig_flatten(ig_graph *g, const ig_tensor *t, const uint8_t *order)
{
    const ig_size *sizes = t->dynamic_axes ? ig_fixed_sizes(g, t->rank, ig_shape(t)) : t->sizes;
    return ig_lay_out(g, t, t->rank, sizes, order);
}

const ig_tensor *ig_hide_padding(ig_graph *g, const ig_tensor *t, uint64_t axes, ig_scalar fill)
{
    const ig_padding *padding = ig_find_padding(g, t->rank, t->sizes, t->order, axes);
    if (!padding)
        return t;
    g->padding = ig_find_padding(g, t->rank, t->sizes, t->order, ~axes);
    return ig_wrap_padded(g, ig_value_hide_padding(g, t->value, padding, fill), t->rank, t->sizes,
                          t->order);
}

const ig_tensor *ig_input(ig_graph *g, ingot_type type, int rank, const int64_t *shape, size_t slot)
{
    return ig_wrap(g, ig_value_input(g, type, ig_shape_count(g, rank, shape), slot), rank, shape,
                   NULL);
}

const ig_tensor *ig_constant(ig_graph *g, ingot_type type, int rank, const int64_t *shape,
                             const void *data)
{
    return ig_wrap(g, ig_value_data(g, type, ig_shape_count(g, rank, shape), data), rank, shape,
                   NULL);
}

const ig_tensor *ig_literal(ig_graph *g, ingot_type type, ig_scalar x)
{
    return ig_wrap(g, ig_value_literal(g, type, 1, x), 0, NULL, NULL);
}

const ig_tensor *ig_number(ig_graph *g, ingot_type type, double x)
{
    ingot_type held = ig_type_is_float(type) ? ig_compute_type(type) : type;
    return ig_literal(g, type, ig_scalar_cast(INGOT_FLOAT64, held, (ig_scalar){.real = x}));
}

const ig_tensor *ig_size_number(ig_graph *g, ingot_type type, ig_size size)
{
    ingot_type held = ig_type_is_float(type) ? ig_compute_type(type) : type;
    size = ig_size_apply(IG_OP_CAST, INGOT_INT64, held, &size);
    return size.formula ? ig_wrap(g, ig_value_sizes(g, type, 1, &size, 1), 0, NULL, NULL)
                        : ig_literal(g, type, size.scalar);
}

const ig_tensor *(ig_iota)(ig_graph *g, ingot_type type, ig_size count)
{
    count = ig_size_fit(count);
    const ig_index *position = ig_index_var(g->indices, 0, ig_bounds_count(g, 1, &count));
    return ig_wrap(g, ig_value_iota(g, type, count.bound, position), 1, &count, NULL);
}

static const ig_tensor *map(ig_graph *g, ig_op op, ingot_type type,
                            const ig_tensor *const *operands, int arity)
{
    int rank = 0;
    ig_size sizes[IG_MAX_AXES];
    for (int i = 0; i < arity; i++)
        ig_shape_broadcast(g, &rank, sizes, operands[i]);
    uint8_t order[IG_MAX_AXES];
    ig_order_follow(operands, (size_t)arity, rank, order);
    ig_value *args[3] = {0};
    for (int i = 0; i < arity; i++)
        args[i] = ig_lay_out(g, operands[i], rank, sizes, order);
    g->padding = ig_find_padding(g, rank, sizes, order, UINT64_MAX);
    return ig_wrap_padded(g, ig_value_map(g, op, type, args[0], args[1], args[2]), rank, sizes,
                          order);
}

void ig_check_operands(ig_graph *g, ig_op op, const ig_tensor *a, const ig_tensor *b)
{
    if (a->type != b->type)
        ig_raise(g->arena, INGOT_INVALID_MODEL, "the operands' types differ: %s and %s",
                 ingot_type_name(a->type), ingot_type_name(b->type));
    if (!ig_op_accepts(op, a->type))
        ig_raise(g->arena, INGOT_INVALID_MODEL, "%s is not defined on %s", ig_op_name(op),
                 ingot_type_name(a->type));
}

static ingot_type result_type(ig_graph *g, ig_op op, const ig_tensor *a, const ig_tensor *b)
{
    ig_check_operands(g, op, a, b);
    return ig_op_gives_bool(op) ? INGOT_BOOL : a->type;
}

const ig_tensor *ig_unary(ig_graph *g, ig_op op, const ig_tensor *a)
{
    assert(ig_op_arity(op) == 1 && op != IG_OP_CAST);
    return map(g, op, result_type(g, op, a, a), &a, 1);
}

const ig_tensor *ig_binary(ig_graph *g, ig_op op, const ig_tensor *a, const ig_tensor *b)
{
    assert(ig_op_arity(op) == 2);
    return map(g, op, result_type(g, op, a, b), (const ig_tensor *[]){a, b}, 2);
}

const ig_tensor *ig_binary_number(ig_graph *g, ig_op op, const ig_tensor *a, double b)
{
    return ig_binary(g, op, a, ig_number(g, a->type, b));
}

const ig_tensor *ig_where(ig_graph *g, const ig_tensor *condition, const ig_tensor *a,
                          const ig_tensor *b)
{
    if (condition->type != INGOT_BOOL)
        ig_raise(g->arena, INGOT_INVALID_MODEL, "the condition is %s, not bool",
                 ingot_type_name(condition->type));
    return map(g, IG_OP_WHERE, result_type(g, IG_OP_WHERE, a, b),
               (const ig_tensor *[]){condition, a, b}, 3);
}

const ig_tensor *ig_cast(ig_graph *g, const ig_tensor *a, ingot_type type)
{
    return a->type == type ? a : map(g, IG_OP_CAST, type, &a, 1);
}

const ig_tensor *ig_full_precision(const ig_tensor *t)
{
    t->value->flags |= IG_VALUE_FULL_PRECISION;
    return t;
}

ig_value *ig_value_nibbles(ig_graph *g, ig_value *words, int64_t count)
{
    ig_index_pool *pool = g->indices;
    ingot_type type = words->type;
    int64_t per_word = 2 * (int64_t)ingot_type_size(type);
    const ig_index *at = ig_index_var(pool, 0, count);
    const ig_index *shift = ig_index_affine(pool, ig_index_mod(pool, at, per_word), 4, 0);
    ig_value *spread = ig_value_reindex(g, words, count, ig_index_div(pool, at, per_word));
    ig_value *lowered =
        ig_value_map(g, IG_OP_SHR, type, spread, ig_value_iota(g, type, count, shift), NULL);
    ig_value *mask = ig_value_literal(g, type, count, (ig_scalar){.integer = 15});
    ig_value *nibbles = ig_value_map(g, IG_OP_AND, type, lowered, mask, NULL);
    nibbles->flags |= IG_VALUE_NIBBLES;
    return nibbles;
}

const ig_tensor *ig_unpack_nibbles(ig_graph *g, const ig_tensor *bytes, int rank,
                                   const int64_t *shape, bool is_signed)
{
    int64_t count = ig_shape_count(g, rank, shape);
    if (bytes->type != INGOT_UINT8 || ig_count(bytes) < ig_ceil_div(count, 2))
        ig_raise(g->arena, INGOT_INVALID_MODEL,
                 "%" PRId64 " elements of %s do not hold 4-bit integers of shape %s",
                 ig_count(bytes), ingot_type_name(bytes->type),
                 ig_format_shape(g->arena, rank, shape));
    if (count == 0)
        return ig_broadcast(g, ig_number(g, is_signed ? INGOT_INT8 : INGOT_UINT8, 0), rank, shape);
    const ig_tensor *t =
        ig_wrap(g, ig_value_nibbles(g, ig_flatten(g, bytes, NULL), count), rank, shape, NULL);
    if (!is_signed)
        return t;
    t = ig_cast(g, ig_binary_number(g, IG_OP_XOR, t, 8), INGOT_INT8);
    t = ig_binary_number(g, IG_OP_SUB, t, 8);
    t->value->flags |= IG_VALUE_NIBBLES;
    return t;
}
