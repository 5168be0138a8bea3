#include "ops/token_sampling.h"

#include <math.h>

#include "ops/indexing.h"
#include "ops/reduction.h"

enum {
    BLOCK = 1024, /* logits that one thread group reduces */
    QUICK_SORT_LENGTH = 1024,
    TOURNAMENT_GROUP = 16,
    /* Top-p alone searches this range of log-probabilities below the greatest. It finds the cut-off
     * to within 32 / 16^5, or 3e-5. */
    SEARCH_RANGE = 32,
    SEARCH_WAYS = 16,
    SEARCH_ROUNDS = 5
};

/* [batch, n] as [batch, blocks, length]. The filling is never the likeliest, and has no weight. */
static const ig_tensor *in_blocks(ig_graph *g, const ig_tensor *logits, int64_t length)
{
    return ig_cut_axis(g, logits, 1, ig_min(length, ig_extent(logits, 1)),
                       ig_identity(g, IG_OP_MAX, logits->type));
}

/* The least of `numbers` in each row where the condition holds, or else `last`. */
static const ig_tensor *least_where(ig_graph *g, const ig_tensor *condition,
                                    const ig_tensor *numbers, int64_t last)
{
    numbers = ig_binary_number(g, IG_OP_MIN, numbers, (double)last);
    return ig_reduce(g, IG_OP_MIN, ig_where_number(g, condition, numbers, (double)last), IG_BIT(1),
                     true);
}

const ig_tensor *ig_likeliest_tokens(ig_graph *g, const ig_tensor *logits)
{
    const ig_tensor *blocks = in_blocks(g, logits, BLOCK);
    const ig_tensor *tops = ig_reduce(g, IG_OP_MAX, blocks, IG_BIT(2), false);
    const ig_tensor *within = ig_extreme_position(g, IG_OP_MAX, blocks, IG_BIT(2), false);
    within = ig_reshape(g, within, 2, tops->sizes);
    const ig_tensor *is_best = ig_is_extreme(g, IG_OP_MAX, tops, IG_BIT(1));
    const ig_tensor *starts = ig_times(g, ig_positions(g, tops, IG_BIT(1)), BLOCK);
    return least_where(g, is_best, ig_add(g, starts, within), ig_extent(logits, 1) - 1);
}

const ig_tensor *ig_penalize_repeats(ig_graph *g, const ig_tensor *logits, const ig_tensor *is_seen,
                                     const ig_tensor *penalty)
{
    const ig_tensor *is_negative = ig_binary_number(g, IG_OP_LT, logits, 0);
    const ig_tensor *multiplied = ig_mul(g, logits, penalty), *divided = ig_div(g, logits, penalty);
    return ig_where(g, is_seen, ig_where(g, is_negative, multiplied, divided), logits);
}

/* ---- Drawing ---- */

/* Probabilities, scaled so that the likeliest is 1. */
static const ig_tensor *weigh(ig_graph *g, const ig_tensor *logits, const ig_tensor *top,
                              const ig_token_sampling *s)
{
    return ig_unary(g, IG_OP_EXP, ig_div(g, ig_sub(g, logits, top), s->temperature));
}

/* Picks a column by inverting the distribution whose running totals these are. A parallel scan
 * rounds each total differently, so the totals alone could pick a column with no weight. */
static const ig_tensor *invert_totals(ig_graph *g, const ig_tensor *totals,
                                      const ig_tensor *is_possible, const ig_tensor *uniform)
{
    totals = ig_where_number(g, is_possible, totals, -1);
    const ig_tensor *target = ig_mul(g, ig_reduce(g, IG_OP_MAX, totals, IG_BIT(1), true), uniform);
    const ig_tensor *is_reached = ig_binary(g, IG_OP_LE, target, totals);
    return least_where(g, is_reached, ig_positions(g, totals, IG_BIT(1)), ig_extent(totals, 1) - 1);
}

static const ig_tensor *uniform_column(ig_graph *g, const ig_token_sampling *s, int64_t column)
{
    return ig_slice(g, s->uniform, 1, column, 1, 1);
}

static const ig_tensor *draw(ig_graph *g, const ig_tensor *weights, const ig_tensor *uniform)
{
    const ig_tensor *totals = ig_scan(g, IG_OP_ADD, weights, 1);
    return invert_totals(g, totals, ig_number_binary(g, IG_OP_LT, 0, weights), uniform);
}

/* ---- With top-k ---- */

typedef struct candidates {
    const ig_tensor *logits, *positions; /* [batch, count] */
} candidates;

/* The `count` greatest of each row, in order. They lie in the groups that have the `count` greatest
 * maxima, so only those groups are sorted. */
static candidates find_greatest(ig_graph *g, const ig_tensor *logits, int64_t count)
{
    const int64_t batch = ig_extent(logits, 0), kept = count * TOURNAMENT_GROUP;
    const ig_tensor *positions = NULL;
    if (ig_extent(logits, 1) > ig_max(QUICK_SORT_LENGTH, 2 * kept)) {
        const ig_tensor *groups = in_blocks(g, logits, TOURNAMENT_GROUP);
        const ig_tensor *maxima = ig_reduce(g, IG_OP_MAX, groups, IG_BIT(2), false);
        const ig_tensor *best = find_greatest(g, maxima, count).positions;
        /* A group of the filling may be among them, if too few logits are finite. */
        best = ig_binary_number(g, IG_OP_MIN, best, (double)ig_extent(groups, 1) - 1);
        best = ig_times(g, ig_insert_axis(g, best, 2), TOURNAMENT_GROUP);
        positions = ig_add(g, best, ig_iota(g, INGOT_INT32, TOURNAMENT_GROUP));
        positions = ig_reshape(g, positions, IG_SHAPE(batch, kept));
        logits = ig_take_along(g, ig_reshape(g, groups, IG_SHAPE(batch, ig_count(groups) / batch)),
                               positions, 1);
    }
    const ig_tensor *order = ig_argsort(g, logits, 1, true, count);
    logits = ig_take_along(g, logits, order, 1);
    return (candidates){logits, positions ? ig_take_along(g, positions, order, 1) : order};
}

static const ig_tensor *sample_from_top_k(ig_graph *g, const ig_tensor *logits,
                                          const ig_token_sampling *s)
{
    const int64_t count = ig_min(s->top_k_bound, ig_extent(logits, 1));
    const candidates best = find_greatest(g, logits, count);
    const ig_tensor *is_kept = ig_binary(g, IG_OP_LT, ig_iota(g, INGOT_FLOAT32, count), s->top_k);
    const ig_tensor *weights = weigh(g, best.logits, ig_slice(g, best.logits, 1, 0, 1, 1), s);
    weights = ig_where_number(g, is_kept, weights, 0);
    const ig_tensor *totals = ig_scan(g, IG_OP_ADD, weights, 1);
    is_kept = ig_number_binary(g, IG_OP_LT, 0, weights);
    is_kept = ig_binary(g, IG_OP_AND, is_kept, ig_binary(g, IG_OP_LE, s->min_p, weights));
    if (s->top_p) {
        const ig_tensor *enough = ig_mul(g, ig_slice(g, totals, 1, count - 1, 1, 1), s->top_p);
        const ig_tensor *before = ig_pad_axis(g, totals, 1, 1, -1, NULL);
        is_kept = ig_binary(g, IG_OP_AND, is_kept, ig_binary(g, IG_OP_LT, before, enough));
    }
    const ig_tensor *chosen = invert_totals(g, totals, is_kept, uniform_column(g, s, 0));
    return ig_take_along(g, best.positions, chosen, 1);
}

/* ---- Without it ---- */

static const ig_tensor *from_floor(ig_graph *g, const ig_tensor *weights, const ig_tensor *floor)
{
    return ig_where_number(g, ig_binary(g, IG_OP_LE, floor, weights), weights, 0);
}

/* Two kernels, of which the first has a thread group for each block. */
static const ig_tensor *over_blocks(ig_graph *g, ig_op op, const ig_tensor *blocks)
{
    blocks = ig_reduce(g, op, blocks, IG_BIT(blocks->rank - 1), true);
    return ig_reduce(g, op, blocks, IG_BIT(blocks->rank - 2), true);
}

/* The least weight that top-p keeps, as [batch, 1, 1]. Each round tries several floors at once, and
 * goes on between the last that keeps enough and the next. */
static const ig_tensor *find_nucleus(ig_graph *g, const ig_tensor *weights, const ig_tensor *top_p)
{
    const ig_tensor *ways = ig_align(g, ig_iota(g, INGOT_FLOAT32, SEARCH_WAYS), 1, 4);
    const ig_tensor *low = ig_number(g, INGOT_FLOAT32, -SEARCH_RANGE), *enough = NULL;
    weights = ig_insert_axis(g, weights, 1);
    double step = SEARCH_RANGE;
    for (int round = 0; round < SEARCH_ROUNDS; round++) {
        step /= SEARCH_WAYS;
        const ig_tensor *logs = ig_add(g, low, ig_times(g, ways, step));
        const ig_tensor *kept =
            over_blocks(g, IG_OP_ADD, from_floor(g, weights, ig_unary(g, IG_OP_EXP, logs)));
        enough = enough ? enough : ig_mul(g, ig_slice(g, kept, 1, 0, 1, 1), top_p);
        const ig_tensor *suffices = ig_binary(g, IG_OP_LE, enough, kept);
        low = ig_reduce(g, IG_OP_MAX, ig_where(g, suffices, logs, low), IG_BIT(1), true);
    }
    return ig_unary(g, IG_OP_EXP, ig_select(g, low, 1, 0));
}

/* Draws a block by its total weight, and then a token within it. */
static const ig_tensor *sample_from_all(ig_graph *g, const ig_tensor *logits,
                                        const ig_token_sampling *s)
{
    const ig_tensor *blocks = in_blocks(g, logits, BLOCK), *floor = s->min_p;
    const ig_tensor *weights = weigh(g, blocks, over_blocks(g, IG_OP_MAX, blocks), s);
    if (s->top_p)
        floor = ig_binary(g, IG_OP_MAX, floor, find_nucleus(g, weights, s->top_p));
    weights = from_floor(g, weights, floor);
    const ig_tensor *sums = ig_reduce(g, IG_OP_ADD, weights, IG_BIT(2), false);
    const ig_tensor *block = draw(g, sums, uniform_column(g, s, 0));
    const ig_tensor *rows = ig_broadcast(g, ig_insert_axis(g, block, 2),
                                         IG_SIZE_LIST(blocks->sizes[0], 1, blocks->sizes[2]));
    weights = ig_select(g, ig_take_along(g, weights, rows, 1), 1, 0);
    const ig_tensor *within = draw(g, weights, uniform_column(g, s, 1));
    return ig_add(g, ig_times(g, block, BLOCK), within);
}

const ig_tensor *ig_sample_tokens(ig_graph *g, const ig_tensor *logits, const ig_token_sampling *s)
{
    const ig_tensor *tokens = (s->top_k ? sample_from_top_k : sample_from_all)(g, logits, s);
    return ig_binary_number(g, IG_OP_MIN, tokens, (double)ig_extent(logits, 1) - 1);
}
