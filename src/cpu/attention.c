/* Flash attention on the CPU. A task takes some query rows through their keys, a block at a time.
 * Whenever a row meets a larger score, it scales down what it has accumulated so far (an online
 * softmax). */
#include <math.h>
#include <string.h>

#include "cpu/block.h"
#include "cpu/block_matmul.h"
#include "cpu/padding.h"
#include "graph/score_masks.h"

enum {
    MAX_ROWS = 128,        /* query rows in a task */
    MAX_KEYS = 256,        /* in a block */
    MAX_RESULTS = 32 << 10 /* float32 accumulators in a task */
};

typedef struct softmax_row {
    float max_score; /* the largest score so far */
    float total;     /* of exp(score - max_score) */
    float block_max, block_total;
} softmax_row;

typedef struct attention {
    const ig_group *group;
    const ig_isa *isa;
    ig_block_matmul dots, weighted_sum;
    ig_matrix_tile_loop scores, unmasked_scores, epilogue;
    float unmasked_scale; /* in place of that tile loop, if it would only scale; otherwise 1 */
    ig_score_masks masks;
    ig_block conditions[IG_MAX_SCORE_MASKS]; /* of each row, at one key */
    ig_block first_keys, end_keys;           /* of each row, if the group has a range of keys */
    size_t rows_offset;
    ig_tile_op multiply, divide;
} attention;

/* Turns a block of scores, which are yet to be multiplied by `scale`, into weights. Those are
 * relative to the largest score that each row has had. */
static void softmax_block(const attention *plan, const ig_frame *frame, const ig_range *ranges,
                          float scale, bool is_first)
{
    softmax_row *rows = (softmax_row *)(frame->locals + plan->rows_offset);
    ig_tile scores = ig_matrix_tile(&plan->dots.c, frame);
    ig_tile accumulators = ig_matrix_tile(&plan->weighted_sum.c, frame);
    ig_area area = {ranges[IG_VAR_M].count, ranges[IG_VAR_KEY].count};
    const ig_tile tops = {.data = (char *)&rows->block_max, .pitch = sizeof *rows};
    plan->isa->fold_max(&tops, &scores, area);
    for (int64_t i = 0; i < area.lines; i++) {
        softmax_row *row = &rows[i];
        const float block_max = row->block_max * scale;
        if (is_first) {
            *row = (softmax_row){.max_score = block_max};
        } else if (block_max > row->max_score) {
            float factor = expf(row->max_score - block_max);
            const ig_tile args[] = {ig_tile_at(accumulators, i, 0), {.data = (char *)&factor}};
            ig_tile_map(&plan->multiply, args, args, (ig_area){1, ranges[IG_VAR_N].count});
            row->max_score = block_max;
            row->total *= factor;
        }
        /* Keys that are masked out weigh nothing, even before any other has been seen. A score of
         * NaN or +inf makes the total NaN. */
        row->block_max = row->max_score == -INFINITY ? 0 : row->max_score;
    }
    const ig_tile terms[] = {scores, tops, scores, {.data = (char *)&scale}};
    plan->isa->fold_exponentials(
        &(ig_tile){.data = (char *)&rows->block_total, .pitch = sizeof *rows}, terms, area);
    for (int64_t i = 0; i < area.lines; i++)
        rows[i].total += rows[i].block_total;
}

static void normalise(const attention *plan, const ig_frame *frame, const ig_range *ranges)
{
    softmax_row *rows = (softmax_row *)(frame->locals + plan->rows_offset);
    const ig_area area = {ranges[IG_VAR_M].count, ranges[IG_VAR_N].count};
    const ig_tile args[] = {ig_matrix_tile(&plan->weighted_sum.c, frame),
                            {.data = (char *)&rows->total, .pitch = sizeof *rows}};
    for (int64_t i = 0; i < area.lines; i++) {
        const bool is_zeroed = plan->group->zero_nan_rows && !(rows[i].total > 0);
        if (is_zeroed)
            memset(ig_tile_at(args[0], i, 0).data, 0, (size_t)area.lanes * sizeof(float));
        if (is_zeroed || (plan->group->zero_hidden_rows && rows[i].total == 0))
            rows[i].total = 1;
    }
    ig_tile_map(&plan->divide, args, args, area);
}

/* The keys that some row of the task may see, in whole panels. There is always one. */
static ig_range find_keys(const attention *plan, ig_frame *frame, const ig_range *ranges)
{
    int64_t keys = ig_needed_end(plan->group, frame, IG_VAR_KEY), panel = plan->isa->panel_n;
    if (!plan->group->has_key_range)
        return (ig_range){0, keys};
    const ig_range rows[IG_VAR_GATHERED] = {
        ranges[IG_VAR_BATCH], ranges[IG_VAR_M], {0, 1}, {0, 1}, {0, 1}};
    const int32_t *firsts = ig_block_run(&plan->first_keys, frame, rows);
    const int32_t *ends = ig_block_run(&plan->end_keys, frame, rows);
    int64_t first = keys - 1, end = 0;
    for (int64_t i = 0; i < ranges[IG_VAR_M].count; i++) {
        first = ig_min(first, ig_max(firsts[i], 0));
        end = ig_max(end, ends[i]);
    }
    first = first / panel * panel;
    return (ig_range){first, ig_min(ig_round_up(ig_max(end - first, 1), panel), keys - first)};
}

/* Whether every row sees the first and the last key of the block, and so all of them. */
static bool is_clear(const attention *plan, ig_frame *frame, const ig_range *ranges)
{
    ig_range keys = ranges[IG_VAR_KEY];
    for (int i = 0; i < 2 * plan->masks.count; i++) {
        const ig_range end[IG_VAR_GATHERED] = {ranges[IG_VAR_BATCH],
                                               ranges[IG_VAR_M],
                                               {0, 1},
                                               {0, 1},
                                               {keys.first + i % 2 * (keys.count - 1), 1}};
        const uint32_t *holds = ig_block_run(&plan->conditions[i / 2], frame, end);
        for (int64_t row = 0; row < ranges[IG_VAR_M].count; row++) {
            if ((holds[row] != 0) != plan->masks.wanted[i / 2])
                return false;
        }
    }
    return true;
}

static void attend(const attention *plan, ig_frame *frame, ig_range *ranges)
{
    const ig_matrix *scores = &plan->dots.c;
    ig_range keys = find_keys(plan, frame, ranges);
    for (int64_t i = 0; i * scores->columns < keys.count; i++) {
        ranges[IG_VAR_KEY] = ig_block_range(keys.count, scores->columns, i);
        ranges[IG_VAR_KEY].first += keys.first;
        ig_block_matmul_run(&plan->dots, frame, ranges, false);
        if (ig_is_cancelled(frame->cancel))
            return;
        const bool is_masked = !is_clear(plan, frame, ranges);
        const ig_matrix_tile_loop *scoring = is_masked ? &plan->scores : &plan->unmasked_scores;
        if (scoring->tile_loop)
            ig_matrix_tile_loop_run(scoring, frame, ranges);
        softmax_block(plan, frame, ranges, is_masked ? 1 : plan->unmasked_scale, i == 0);
        ig_block_matmul_run(&plan->weighted_sum, frame, ranges, i > 0);
    }
    normalise(plan, frame, ranges);
    ig_matrix_tile_loop_run(&plan->epilogue, frame, ranges);
}

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const attention *plan = context;
    const int64_t *extents = plan->group->extents, height = plan->dots.c.rows;
    int64_t blocks_m = ig_ceil_div(extents[IG_VAR_M], height);
    ig_range ranges[IG_VAR_GATHERED] = {
        [IG_VAR_BATCH] = {task / blocks_m, 1},
        [IG_VAR_N] = {0, extents[IG_VAR_N]},
        [IG_VAR_K] = {0, extents[IG_VAR_K]},
    };
    ig_range batch = ranges[IG_VAR_BATCH];
    ig_range rows = ig_block_range(extents[IG_VAR_M], height, task % blocks_m);
    if (ig_next_needed(plan->group, frame, IG_VAR_BATCH, &batch).count == 0)
        return;
    while ((ranges[IG_VAR_M] = ig_next_needed(plan->group, frame, IG_VAR_M, &rows)).count > 0)
        attend(plan, frame, ranges);
}

static int64_t rows_for_a_task(const ig_cpu_routine *routine)
{
    const int64_t *extents = routine->group->extents;
    int64_t pieces = ig_ceil_div(routine->threads, extents[IG_VAR_BATCH]);
    int64_t most = ig_min(ig_ceil_div(extents[IG_VAR_M], pieces),
                          ig_clamp(MAX_RESULTS / extents[IG_VAR_N], 1, MAX_ROWS));
    return ig_even_block(extents[IG_VAR_M], most, routine->isa->tile_rows);
}

/* Whether the score is the dot product times a positive `scale`, which is otherwise 1. */
static bool is_scaled_dot(const ig_group *group, int score, float *scale)
{
    const ig_expr *expr = &group->exprs[score];
    *scale = 1;
    if (expr->kind != IG_EXPR_MAP || expr->op != IG_OP_MUL)
        return expr->kind == IG_EXPR_DOT;
    const ig_expr *factor = &group->exprs[expr->args[1]];
    if (group->exprs[expr->args[0]].kind != IG_EXPR_DOT || factor->kind != IG_EXPR_LITERAL ||
        !(factor->literal.real > 0))
        return false;
    *scale = (float)factor->literal.real;
    return true;
}

void ig_prepare_attention(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    const int64_t *extents = group->extents;
    int64_t rows = rows_for_a_task(routine);
    int64_t keys = ig_even_block(extents[IG_VAR_KEY], MAX_KEYS, routine->isa->panel_n);
    ig_matrix scores = ig_matrix_reserve(routine, IG_VAR_M, rows, IG_VAR_KEY, keys);
    ig_matrix accumulators =
        ig_matrix_reserve(routine, IG_VAR_M, rows, IG_VAR_N, extents[IG_VAR_N]);

    attention *plan = IG_NEW(routine->arena, attention, 1);
    plan->group = group;
    plan->isa = routine->isa;
    plan->dots = ig_block_matmul_of_exprs(routine, &scores, group->a, group->b, IG_VAR_K);
    plan->masks = ig_find_score_masks(group);
    if (plan->masks.count > 0)
        plan->scores = ig_matrix_assign(routine, &scores, group->score);
    if (!is_scaled_dot(group, plan->masks.unmasked, &plan->unmasked_scale))
        plan->unmasked_scores = ig_matrix_assign(routine, &scores, plan->masks.unmasked);
    const int64_t spans[IG_VAR_GATHERED] = {[IG_VAR_M] = rows};
    for (int i = 0; i < plan->masks.count; i++)
        plan->conditions[i] =
            ig_block_make(routine, plan->masks.conditions[i], ig_cell_type(INGOT_BOOL), spans);
    plan->weighted_sum = ig_block_matmul_of_matrix(routine, &accumulators, &scores, group->values);
    plan->epilogue = ig_matrix_epilogue(routine, &accumulators);
    if (group->has_key_range) {
        plan->first_keys = ig_block_make(routine, group->first_key, INGOT_INT32, spans);
        plan->end_keys = ig_block_make(routine, group->end_key, INGOT_INT32, spans);
    }
    plan->rows_offset = ig_reserve_local(routine, rows * (int64_t)sizeof(softmax_row));
    plan->multiply = ig_tile_op_make(routine->isa, IG_OP_MUL, INGOT_FLOAT32, INGOT_FLOAT32);
    plan->divide = ig_tile_op_make(routine->isa, IG_OP_DIV, INGOT_FLOAT32, INGOT_FLOAT32);

    routine->task_count = extents[IG_VAR_BATCH] * ig_ceil_div(extents[IG_VAR_M], rows);
    routine->run_task = run_task;
    routine->plan = plan;
}
