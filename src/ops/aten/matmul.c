/* Matmuls, and distances between rows. */
#include <math.h>

#include "ops/aten/table.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

static const ig_tensor *lower_matmul(ig_aten *a)
{
    return ig_matmul(a->g, a->in[0], a->in[1]);
}

/* With a beta of 0 the addend is not read, so its NaNs do not spread. */
static const ig_tensor *lower_addmm(ig_aten *a)
{
    ig_graph *g = a->g;
    const ig_tensor *y = ig_matmul(g, a->in[1], a->in[2]);
    y = ig_times(g, y, ig_aten_real(a, 4, 1));
    double beta = ig_aten_real(a, 3, 1);
    return beta == 0 ? y : ig_add(g, y, ig_times(g, a->in[0], beta));
}

static const ig_tensor *lower_linear(ig_aten *a)
{
    ig_expect_rank(a->g, a->in[1], "the weight tensor", 2, 2);
    const ig_tensor *y = ig_matmul(a->g, a->in[0], IG_PERMUTE(a->g, a->in[1], 1, 0));
    return a->in[2] ? ig_add(a->g, y, a->in[2]) : y;
}

/* An entry of the Hadamard matrix of this order: Sylvester's for a power of two, and for 28
 * Williamson's, whose 7x7 blocks are circulant and follow the quaternions' multiplication table. */
static double hadamard_entry(int64_t order, int64_t row, int64_t column)
{
    static const int8_t signs[4][4] = {
        {1, 1, 1, 1}, {-1, 1, -1, 1}, {-1, 1, 1, -1}, {-1, -1, 1, 1}};
    if (order != 28) {
        double entry = 1;
        for (int64_t shared = row & column; shared; shared &= shared - 1)
            entry = -entry;
        return entry;
    }
    int64_t block = (row / 7) ^ (column / 7), shift = ig_floor_mod(row - column, 7);
    bool is_positive = shift == 0 || shift == block || shift == 7 - block;
    int sign = (int)signs[row / 7][column / 7];
    return is_positive ? sign : -sign;
}

/* The matrix is a Kronecker product of small ones. Each multiplies the innermost part of the last
 * axis, which then becomes the outermost. ExecuTorch does not normalise the factor of order 28. */
static const ig_tensor *lower_hadamard(ig_aten *a)
{
    enum { LARGEST_FACTOR = 64 };
    ig_graph *g = a->g;
    const ig_tensor *x = a->in[0];
    ig_expect_rank(g, x, "the input", 1, INGOT_MAX_RANK);
    int last = x->rank - 1;
    int64_t width = ig_extent(x, last), odd = width % 28 == 0 ? 28 : 1;
    if (width == 0 || width / odd != ig_ceil_pow2(width / odd))
        ig_invalid(g, "the last axis has %" PRId64 " elements, not a power of two or 28 times one",
                   width);
    for (int64_t left = width, order; left > 1; left /= order) {
        order = left == odd ? odd : ig_min(left / odd, LARGEST_FACTOR);
        double *entries = ig_host_table(g, IG_SHAPE(order, order));
        for (int64_t i = 0; i < order * order; i++)
            entries[i] = hadamard_entry(order, i % order, i / order);
        x = ig_replace_axes(g, x, last, last + 1, IG_SHAPE(width / order, order));
        x = ig_matmul(g, x, ig_table_tensor(g, x->type, IG_SHAPE(order, order), entries));
        x = ig_move_axis(g, order == odd ? x : ig_times(g, x, 1 / sqrt((double)order)), last + 1,
                         last);
        x = ig_replace_axes(g, x, last, last + 2, IG_SHAPE(width));
    }
    return x;
}

/* The p-norm of a - b along the last axis. */
static const ig_tensor *distance(ig_graph *g, const ig_tensor *a, const ig_tensor *b, double p)
{
    const ig_tensor *gaps = ig_sub(g, a, b);
    uint64_t last = IG_BIT(gaps->rank - 1);
    if (p == 0)
        return ig_reduce(g, IG_OP_ADD, ig_cast(g, ig_cast(g, gaps, INGOT_BOOL), a->type), last,
                         false);
    if (isinf(p))
        return ig_reduce(g, IG_OP_MAX, ig_unary(g, IG_OP_ABS, gaps), last, false);
    return ig_lp_norm(g, gaps, p, last, false);
}

static const ig_tensor *lower_cdist(ig_aten *a)
{
    for (int i = 0; i < 2; i++) {
        ig_expect_rank(a->g, a->in[i], "a list of points", 2, INGOT_MAX_RANK);
        a->in[i] = ig_insert_axis(a->g, a->in[i], a->in[i]->rank - 1 - i);
    }
    return distance(a->g, a->in[0], a->in[1], ig_aten_real(a, 2, 2));
}

/* Between each row and each later one. */
static const ig_tensor *lower_pdist(ig_aten *a)
{
    ig_graph *g = a->g;
    ig_expect_rank(g, a->in[0], "the list of points", 2, 2);
    int64_t rows = ig_extent(a->in[0], 0), count = rows * (rows - 1) / 2, at = 0;
    double *pairs = ig_host_table(g, IG_SHAPE(count, 2));
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t later = row + 1; later < rows; later++) {
            pairs[at++] = (double)row;
            pairs[at++] = (double)later;
        }
    }
    const ig_tensor *ends =
        ig_take(g, a->in[0], ig_table_tensor(g, INGOT_INT32, IG_SHAPE(count, 2), pairs), 0);
    const ig_tensor *first = ig_select(g, ends, 1, 0), *second = ig_select(g, ends, 1, 1);
    return distance(g, first, second, ig_aten_real(a, 1, 2));
}

/* clang-format off */
const ig_aten_row ig_aten_matmuls[] = {
    {"mm.out bmm.out", lower_matmul, "PP", 0},
    {"addmm.out", lower_addmm, "TPPxx", 0},
    {"linear.out", lower_linear, "PPt", 0},
    {"llama::fast_hadamard_transform.out", lower_hadamard, "P", 0},
    {"_cdist_forward.out", lower_cdist, "TTX_", 0},
    {"_pdist_forward.out", lower_pdist, "Tx", 0},
    {0}
};
/* clang-format on */
