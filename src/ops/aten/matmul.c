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
    {"_cdist_forward.out", lower_cdist, "TTX_", 0},
    {"_pdist_forward.out", lower_pdist, "Tx", 0},
    {0}
};
/* clang-format on */
