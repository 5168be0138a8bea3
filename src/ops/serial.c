/* Determinants and bit casts of floats, which may need a host step. */
#include "ops/serial.h"

#include <math.h>
#include <string.h>

/* ---- Determinants ---- */

enum { MAX_UNROLLED_SIDE = 4 };

/* Brings the largest element of a column to the diagonal, clears those below it, and gives its
 * part in the determinant. */
static double eliminate(double *matrix, int64_t side, int64_t column)
{
    double *top = matrix + column * side, *best = top, *end = matrix + side * side;
    for (double *row = top + side; row < end; row += side)
        best = fabs(row[column]) > fabs(best[column]) || isnan(row[column]) ? row : best;
    for (int64_t i = column; i < side; i++) {
        double moved = top[i];
        top[i] = best[i];
        best[i] = moved;
    }
    for (double *row = top + side; row < end && top[column] != 0; row += side) {
        double factor = row[column] / top[column];
        for (int64_t i = column + 1; i < side; i++)
            row[i] -= factor * top[i];
    }
    return best == top ? top[column] : -top[column];
}

static void determinant(const ig_host_task *task)
{
    int64_t side = task->sizes[0], exponent = 0;
    ingot_type type = (ingot_type)task->sizes[1];
    double *matrix = task->scratch, fraction = 1;
    for (int64_t i = 0; i < side * side; i++)
        matrix[i] = ig_scalar_load(type, task->operands[0], task->number * side * side + i).real;
    /* The exponent is kept apart, so that the product cannot overflow on its way. */
    for (int64_t column = 0; column < side && !ig_is_cancelled(task->cancel); column++) {
        int more = 0;
        fraction = frexp(fraction * eliminate(matrix, side, column), &more);
        exponent += isfinite(fraction) ? more : 0;
    }
    ig_scalar product = {.real = ldexp(fraction, (int)exponent)};
    ig_scalar_store(type, task->result, task->number, ig_scalar_cast(INGOT_FLOAT64, type, product));
}

/* Swaps two tensors where the condition holds, and may negate the one that moves to `first`. */
static void swap_where(ig_graph *g, const ig_tensor *condition, const ig_tensor **first,
                       const ig_tensor **second, bool negates)
{
    const ig_tensor *moved = negates ? ig_unary(g, IG_OP_NEG, *second) : *second;
    *second = ig_where(g, condition, *first, *second);
    *first = ig_where(g, condition, moved, *first);
}

/* NaN counts as the largest. */
static const ig_tensor *is_smaller(ig_graph *g, const ig_tensor *x, const ig_tensor *y)
{
    x = ig_unary(g, IG_OP_ABS, x);
    const ig_tensor *result = ig_binary(g, IG_OP_LT, x, ig_unary(g, IG_OP_ABS, y));
    return ig_binary(g, IG_OP_OR, result, ig_unary(g, IG_OP_IS_NAN, y));
}

/* The same elimination as maps, so that many small matrices stay on the device. */
static const ig_tensor *small_determinant(ig_graph *g, const ig_tensor *x, int side)
{
    const ig_tensor *a[MAX_UNROLLED_SIDE][MAX_UNROLLED_SIDE] = {0},
                    *pivots[MAX_UNROLLED_SIDE] = {0};
    for (int i = 0; i < side * side; i++)
        a[i / side][i % side] =
            ig_select(g, ig_select(g, x, x->rank - 1, i % side), x->rank - 2, i / side);
    for (int top = 0; top < side; top++) {
        for (int row = top + 1; row < side; row++) {
            const ig_tensor *swaps = is_smaller(g, a[top][top], a[row][top]);
            for (int column = top; column < side; column++)
                swap_where(g, swaps, &a[top][column], &a[row][column], true);
        }
        pivots[top] = a[top][top];
        for (int row = top + 1; row < side; row++) {
            const ig_tensor *factor = ig_div(g, a[row][top], pivots[top]);
            factor = ig_number_where(g, ig_binary_number(g, IG_OP_EQ, pivots[top], 0), 0, factor);
            for (int column = top + 1; column < side; column++)
                a[row][column] =
                    ig_full_precision(ig_sub(g, a[row][column], ig_mul(g, factor, a[top][column])));
        }
    }
    /* Each factor is the one that brings the product nearest to 1, so it cannot overflow on its
     * way. */
    const ig_tensor *product = pivots[side - 1];
    for (int next = side - 2; next >= 0; next--) {
        const ig_tensor *is_large =
            ig_number_binary(g, IG_OP_LT, 1, ig_unary(g, IG_OP_ABS, product));
        for (int other = 0; other < next; other++)
            swap_where(g,
                       ig_binary(g, IG_OP_EQ, is_smaller(g, pivots[other], pivots[next]), is_large),
                       &pivots[next], &pivots[other], false);
        product = ig_mul(g, product, pivots[next]);
    }
    return product;
}

const ig_tensor *ig_determinant(ig_graph *g, const ig_tensor *x)
{
    ig_expect_rank(g, x, "the input", 2, INGOT_MAX_RANK);
    int rank = x->rank - 2;
    int64_t side = ig_extent(x, rank);
    if (ig_extent(x, rank + 1) != side)
        ig_invalid(g, "the matrices of shape %s are not square", ig_shape_text(g, x));
    if (ig_is_empty(x))
        return ig_filled(g, x->type, 1, rank, x->sizes);
    if (side <= MAX_UNROLLED_SIDE)
        return ig_cast(g, small_determinant(g, ig_widen(g, x), (int)side), x->type);
    ig_host_step step = {.name = "determinant",
                         .run = determinant,
                         .task_count = ig_count(x) / (side * side),
                         .scratch_bytes = side * side * (int64_t)sizeof(double),
                         .sizes = {side, x->type}};
    ig_value *matrices = ig_flatten(g, x, NULL);
    return ig_wrap(g, ig_value_host(g, &step, x->type, step.task_count, &matrices, 1), rank,
                   ig_shape(x), NULL);
}

/* ---- Bit casts ---- */

static void copy_bits(const ig_host_task *task)
{
    memcpy(task->result, task->operands[0], (size_t)task->sizes[0]);
}

/* Kernels widen floats, and may flush subnormals and quieten NaNs, so they cannot keep the bits. */
const ig_tensor *ig_reinterpret(ig_graph *g, const ig_tensor *x, ingot_type type)
{
    if (ingot_type_size(type) != ingot_type_size(x->type))
        ig_invalid(g, "%s and %s differ in size", ingot_type_name(x->type), ingot_type_name(type));
    if (type == x->type || ig_is_empty(x) || !(ig_type_is_float(type) || ig_type_is_float(x->type)))
        return ig_cast(g, x, type);
    ig_host_step step = {.name = "copy_bits",
                         .run = copy_bits,
                         .task_count = 1,
                         .scratch_bytes = 0,
                         .sizes = {ig_count(x) * (int64_t)ingot_type_size(type)}};
    ig_value *elements = ig_flatten(g, x, x->order);
    return ig_wrap(g, ig_value_host(g, &step, type, ig_count(x), &elements, 1), x->rank,
                   ig_shape(x), x->order);
}
