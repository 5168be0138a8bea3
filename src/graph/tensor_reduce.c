/* Reductions, matmuls and softmax. Each reads its operand in the order that it has in memory. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "graph/tensor_order.h"

/* Axes picked from a tensor, in the order of the picking. */
typedef struct axis_list {
    uint8_t axes[IG_MAX_AXES];
    int count;
} axis_list;

/* Appends the axes in `mask` as they lie in `t`, renumbered by `shift`. Returns their product. */
static int64_t pick(axis_list *list, const ig_tensor *t, uint64_t mask, int shift)
{
    int64_t product = 1;
    for (int i = 0; i < t->rank; i++) {
        if (mask & IG_BIT(t->order[i])) {
            list->axes[list->count++] = (uint8_t)(t->order[i] + shift);
            product *= t->bounds[t->order[i]];
        }
    }
    return product;
}

static uint64_t axis_range(int first, int count)
{
    return (IG_BIT(count) - 1) << first;
}

/* `t` with these axes fixed at their bounds, and the identity of `op` in what was their padding.
 * Unlike ig_hide_padding's view, this is a map, so it fuses with a reduction, and an attention
 * takes it for one more mask. */
static const ig_tensor *mask_padding(ig_graph *g, ig_op op, const ig_tensor *t, uint64_t axes)
{
    if (!(t->dynamic_axes & axes))
        return t;
    ig_size sizes[IG_MAX_AXES];
    const ig_tensor *is_true = NULL;
    for (int axis = 0; axis < t->rank; axis++) {
        bool is_masked = t->dynamic_axes & axes & IG_BIT(axis);
        sizes[axis] = is_masked ? ig_fixed_size(t->bounds[axis]) : t->sizes[axis];
        if (!is_masked)
            continue;
        const ig_tensor *own = ig_is_before(g, t->rank, axis, t->sizes[axis]);
        is_true = is_true ? ig_binary(g, IG_OP_AND, is_true, own) : own;
    }
    return ig_where(g, is_true, ig_wrap(g, t->value, t->rank, sizes, t->order),
                    ig_literal(g, t->type, ig_scalar_identity(op, t->type)));
}

/* A sum of ones along a dynamic axis is that axis's size, which the host knows. That is how a
 * decoder finds its length from its mask. Null for any other reduction. */
static const ig_tensor *count_ones(ig_graph *g, ig_op op, const ig_tensor *t, uint64_t axes)
{
    if (op != IG_OP_ADD || !ig_type_is_integer(t->type) || t->value->kind != IG_LITERAL ||
        t->value->literal.integer != 1 || __builtin_popcountll(axes) != 1 ||
        !(t->dynamic_axes & axes))
        return NULL;
    const int axis = __builtin_ctzll(axes);
    const ig_tensor *first = ig_slice(g, t, axis, 0, 1, 1);
    return ig_broadcast(g, ig_size_number(g, t->type, t->sizes[axis]), t->rank, first->sizes);
}

const ig_tensor *ig_reduce(ig_graph *g, ig_op op, const ig_tensor *t, uint64_t axes, bool keep_axes)
{
    ig_check_operands(g, op, t, t);
    const ig_tensor *counts = count_ones(g, op, t, axes);
    t = counts ? counts : mask_padding(g, op, t, axes);
    axis_list read = {0};
    int64_t rows = pick(&read, t, ~axes, 0), k = pick(&read, t, axes, 0);
    ig_value *source = ig_lay_out(g, t, t->rank, t->sizes, read.axes);

    ig_size sizes[IG_MAX_AXES];
    int source_positions[IG_MAX_AXES], positions[IG_MAX_AXES], rank = 0;
    ig_order_axis_positions(t, source_positions);
    for (int axis = 0; axis < t->rank; axis++) {
        bool is_reduced = axes & IG_BIT(axis);
        if (is_reduced && !keep_axes)
            continue;
        positions[rank] = source_positions[axis];
        sizes[rank++] = is_reduced ? ig_fixed_size(1) : t->sizes[axis];
    }
    uint8_t order[IG_MAX_AXES];
    ig_order_sort(rank, positions, order);
    g->padding = ig_find_padding(g, rank, sizes, order, UINT64_MAX);
    return ig_wrap_padded(g, ig_value_reduce(g, op, source, rows, k), rank, sizes, order);
}

ig_value *ig_matmul_as_reduction(ig_graph *g, ig_value *a, ig_value *b, ig_extents e)
{
    const ig_tensor *left = ig_wrap(g, a, 4, ((int64_t[]){e.batch, e.m, 1, e.k}), NULL);
    const ig_tensor *right = ig_wrap(g, b, 4, ((int64_t[]){e.batch, 1, e.n, e.k}), NULL);
    const ig_tensor *products = ig_binary(g, IG_OP_MUL, left, right);
    return ig_flatten(g, ig_reduce(g, IG_OP_ADD, products, IG_BIT(3), false), NULL);
}

static _Noreturn void refuse_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    ig_raise(g->arena, INGOT_INVALID_MODEL, "shapes %s and %s cannot be multiplied",
             ig_sizes_text(g, a->rank, a->sizes), ig_sizes_text(g, b->rank, b->sizes));
}

/* Checks the operands, and lays both out for the same bounds along the axes that they share. */
static void match_operands(ig_graph *g, const ig_tensor **operands, int batch_axes, int k_axes)
{
    const ig_tensor *a = operands[0], *b = operands[1];
    ig_size sizes[2][IG_MAX_AXES];
    memcpy(sizes[0], a->sizes, (size_t)a->rank * sizeof *a->sizes);
    memcpy(sizes[1], b->sizes, (size_t)b->rank * sizeof *b->sizes);
    for (int i = -k_axes; i < batch_axes; i++) {
        ig_size *left = &sizes[0][i < 0 ? a->rank + i : i];
        ig_size *right = &sizes[1][i < 0 ? b->rank + i : i];
        if (!ig_size_equal(*left, *right))
            refuse_matmul(g, a, b);
        *left = *right = ig_size_either(*left, *right);
    }
    ig_check_operands(g, IG_OP_MUL, a, b);
    for (int i = 0; i < 2; i++) {
        const ig_tensor *t = operands[i];
        operands[i] =
            ig_wrap(g, ig_lay_out(g, t, t->rank, sizes[i], t->order), t->rank, sizes[i], t->order);
    }
}

/* Both operands need zeros in the padding of K, since either's may hold NaNs. */
static ig_value *matmul_operand(ig_graph *g, const ig_tensor *t, const uint8_t *order, int k_axes)
{
    uint64_t inner = axis_range(t->rank - k_axes, k_axes);
    return ig_value_hide_padding(g, ig_lay_out(g, t, t->rank, t->sizes, order),
                                 ig_find_padding(g, t->rank, t->sizes, order, inner),
                                 (ig_scalar){0});
}

static const ig_tensor *matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *b, int batch_axes,
                               int k_axes, ig_work_block block)
{
    int m_axes = a->rank - batch_axes - k_axes;
    int n_axes = b->rank - batch_axes - k_axes, rank = batch_axes + m_axes + n_axes;
    assert(m_axes >= 0 && n_axes >= 0);
    ig_check_rank(g, rank);
    const ig_tensor *operands[] = {a, b};
    match_operands(g, operands, batch_axes, k_axes);
    a = operands[0];
    b = operands[1];
    uint64_t batch = axis_range(0, batch_axes), rows = axis_range(batch_axes, m_axes);
    uint64_t columns = axis_range(batch_axes, n_axes);
    uint64_t inner = axis_range(a->rank - k_axes, k_axes);

    axis_list left = {0};
    ig_extents extents = {.batch = pick(&left, a, batch, 0)};
    axis_list right = left;
    extents.m = pick(&left, a, rows, 0);
    axis_list result = left;
    extents.n = pick(&right, b, columns, 0);
    pick(&result, b, columns, m_axes);
    extents.k = pick(&left, a, inner, 0);
    pick(&right, a, inner, b->rank - a->rank);

    ig_size sizes[IG_MAX_AXES];
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = axis < batch_axes + m_axes ? a->sizes[axis] : b->sizes[axis - m_axes];
    ig_value *x = matmul_operand(g, a, left.axes, k_axes);
    ig_value *y = matmul_operand(g, b, right.axes, k_axes);
    /* Matmul kernels take floats, and the bytes that int32 operands are usually made from. */
    if (ig_compute_type(a->type) != INGOT_FLOAT32 && a->type != INGOT_INT32)
        return ig_wrap(g, ig_matmul_as_reduction(g, x, y, extents), rank, sizes, result.axes);
    g->padding = ig_find_padding(g, rank, sizes, result.axes, UINT64_MAX);
    return ig_wrap_padded(g, ig_value_matmul(g, x, y, extents, block), rank, sizes, result.axes);
}

const ig_tensor *ig_general_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *b,
                                   int batch_axes, int k_axes)
{
    return matmul(g, a, b, batch_axes, k_axes, (ig_work_block){0});
}

/* `t` with leading axes of 1 up to `rank`, and a vector as a row or a column. */
static const ig_tensor *as_matrices(ig_graph *g, const ig_tensor *t, int rank, bool is_right)
{
    ig_size sizes[IG_MAX_AXES];
    int end = rank - (t->rank == 1 && is_right);
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = axis < end - t->rank || axis >= end ? ig_fixed_size(1)
                                                          : t->sizes[axis - (end - t->rank)];
    return ig_reshape(g, t, rank, sizes);
}

/* The axes listed, in that order. Those left out must have extent 1. */
static const ig_tensor *select_axes(ig_graph *g, const ig_tensor *t, const axis_list *list)
{
    int permutation[IG_MAX_AXES], count = 0;
    uint64_t listed = 0;
    for (; count < list->count; count++) {
        permutation[count] = list->axes[count];
        listed |= IG_BIT(list->axes[count]);
    }
    for (int axis = 0; axis < t->rank; axis++) {
        if (!(listed & IG_BIT(axis)))
            permutation[count++] = axis;
    }
    const ig_tensor *moved = ig_transpose(g, t, permutation);
    return ig_reshape(g, moved, list->count, moved->sizes);
}

static void append_axes(axis_list *list, uint64_t mask)
{
    for (int axis = 0; mask >> axis; axis++) {
        if (mask & IG_BIT(axis))
            list->axes[list->count++] = (uint8_t)axis;
    }
}

/* A batch axis that only one operand has becomes part of M or N, so that a layer's
 * weights are read once for the whole batch. */
const ig_tensor *ig_matmul_in_blocks(ig_graph *g, const ig_tensor *a, const ig_tensor *b,
                                     ig_work_block block)
{
    int rank = (int)ig_max(ig_max(a->rank, b->rank), 2);
    const ig_tensor *x = as_matrices(g, a, rank, false), *y = as_matrices(g, b, rank, true);
    uint64_t batch = 0, rows = IG_BIT(rank - 2), columns = IG_BIT(rank - 1);
    bool fits = a->rank > 0 && b->rank > 0 && ig_size_equal(x->sizes[rank - 1], y->sizes[rank - 2]);
    for (int axis = 0; axis < rank - 2; axis++) {
        if (y->bounds[axis] == 1) {
            rows |= IG_BIT(axis);
        } else if (x->bounds[axis] == 1) {
            columns |= IG_BIT(axis);
        } else {
            batch |= IG_BIT(axis);
            fits &= ig_size_equal(x->sizes[axis], y->sizes[axis]);
        }
    }
    if (!fits)
        refuse_matmul(g, a, b);

    axis_list left = {0}, right, made;
    append_axes(&left, batch);
    int batch_axes = left.count;
    right = left;
    append_axes(&left, rows);
    made = left;
    append_axes(&made, columns);
    append_axes(&right, columns);
    append_axes(&left, IG_BIT(rank - 1));
    append_axes(&right, IG_BIT(rank - 2));
    const ig_tensor *result =
        matmul(g, select_axes(g, x, &left), select_axes(g, y, &right), batch_axes, 1, block);

    axis_list wanted = {0};
    for (int axis = 0; axis < rank; axis++) {
        if ((axis == rank - 2 && a->rank == 1) || (axis == rank - 1 && b->rank == 1))
            continue;
        uint8_t at = 0;
        while (made.axes[at] != axis)
            at++;
        wanted.axes[wanted.count++] = at;
    }
    return select_axes(g, result, &wanted);
}

const ig_tensor *ig_matmul(ig_graph *g, const ig_tensor *a, const ig_tensor *b)
{
    return ig_matmul_in_blocks(g, a, b, (ig_work_block){0});
}

const ig_tensor *ig_softmax(ig_graph *g, const ig_tensor *t, uint64_t axes)
{
    const ig_size *sizes = t->sizes;
    t = mask_padding(g, IG_OP_MAX, t, axes);
    const ig_tensor *shifted = ig_binary(g, IG_OP_SUB, t, ig_reduce(g, IG_OP_MAX, t, axes, true));
    const ig_tensor *weights = ig_unary(g, IG_OP_EXP, shifted);
    /* The total of a long row can pass float16's range. */
    const ig_tensor *total = ig_full_precision(ig_reduce(g, IG_OP_ADD, weights, axes, true));
    const ig_tensor *y = ig_binary(g, IG_OP_DIV, weights, total);
    ig_size *own = IG_COPY(g->arena, ig_size, y->sizes, y->rank);
    for (int axis = 0; axis < y->rank; axis++)
        own[axis] = axes & IG_BIT(axis) ? sizes[axis] : own[axis];
    return ig_wrap(g, y->value, y->rank, own, y->order);
}

const ig_tensor *ig_zero_hidden_rows(ig_graph *g, const ig_tensor *weights)
{
    const ig_value *v = weights->value;
    while (v->kind == IG_MAP && v->op != IG_OP_SUB)
        v = v->args[0];
    if (v->kind != IG_MAP) /* it was folded as it was built */
        return ig_where(g, ig_unary(g, IG_OP_IS_NAN, weights), ig_number(g, weights->type, 0),
                        weights);
    const ig_tensor *top = ig_wrap(g, v->args[1], weights->rank, weights->sizes, weights->order);
    return ig_where(g, ig_binary_number(g, IG_OP_EQ, top, -INFINITY),
                    ig_number(g, weights->type, 0), weights);
}
