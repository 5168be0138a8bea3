/* Batches of matmuls so small that a task takes many. It packs all their operands with one tile
 * loop each, and runs one epilogue over all their results. */
#include "cpu/block.h"
#include "cpu/matmul.h"
#include "cpu/quantized_weights.h"

enum { MAX_ELEMENTS_EACH = 2048, TASK_ELEMENTS = 16 << 10 };

static const uint64_t shared_vars = IG_BIT(IG_VAR_BATCH) | IG_BIT(IG_VAR_N);

typedef struct small_matmuls {
    const ig_group *group;
    const ig_isa *isa;
    ig_block a, b, c; /* the lines of the last two are whole panels */
} small_matmuls;

static void run_task(const void *context, ig_frame *frame, int64_t task)
{
    const small_matmuls *plan = context;
    ig_range ranges[IG_VAR_GATHERED];
    ig_task_ranges(plan->group, plan->c.spans, shared_vars, task, ranges);
    const int64_t count = ranges[IG_VAR_BATCH].count;
    const ptrdiff_t a_size = 4 * plan->a.strides[IG_VAR_BATCH];
    const ptrdiff_t b_size = 4 * plan->b.strides[IG_VAR_BATCH];
    /* Stale subnormals in the spare columns would be slow. */
    memset(frame->locals + plan->b.offset, 0, (size_t)(count * b_size));
    ig_panel_matmul job = {
        .a = {ig_block_run(&plan->a, frame, ranges), 4 * plan->a.strides[IG_VAR_M], 4},
        .b = ig_block_run(&plan->b, frame, ranges),
        .c = {frame->locals + plan->c.offset, 4 * plan->c.strides[IG_VAR_M], 4},
        .m = ranges[IG_VAR_M].count,
        .n = ranges[IG_VAR_N].count,
        .k = ranges[IG_VAR_K].count};
    for (int64_t i = 0; i < count; i++) {
        plan->isa->multiply(&job);
        job.a.data += a_size;
        job.b += b_size;
        job.c.data += job.m * job.c.pitch;
    }
    ig_block_run(&plan->c, frame, ranges);
}

/* `count` matrices, whose lines are `width` apart. */
static ig_block reserve(ig_cpu_routine *routine, int expr, int64_t count, int row_var,
                        int column_var, int64_t width)
{
    const int64_t *extents = routine->group->extents;
    ig_block block = {.type = INGOT_FLOAT32};
    block.spans[IG_VAR_BATCH] = count;
    block.spans[row_var] = extents[row_var];
    block.spans[column_var] = ig_min(extents[column_var], width);
    block.strides[IG_VAR_BATCH] = extents[row_var] * width;
    block.strides[row_var] = width;
    block.strides[column_var] = 1;
    block.offset = ig_reserve_local(routine, 4 * count * block.strides[IG_VAR_BATCH]);
    block.tile_loop = ig_block_tile_loop(routine, &block, expr);
    return block;
}

bool ig_prepare_small_matmuls(ig_cpu_routine *routine)
{
    const ig_group *group = routine->group;
    const int64_t *extents = group->extents, width = routine->isa->panel_n;
    const int64_t m = extents[IG_VAR_M], k = extents[IG_VAR_K], each = m * k + (m + k) * width;
    ig_quantized_weights quantized;
    if (extents[IG_VAR_BATCH] < 2 * routine->threads || each > MAX_ELEMENTS_EACH ||
        extents[IG_VAR_N] > 2 * width || group->b_is_packed || group->padded_var_count ||
        ig_quantized_weights_match(routine->isa, group, &quantized))
        return false;
    int64_t count = ig_min(TASK_ELEMENTS / each, extents[IG_VAR_BATCH] / routine->threads);
    small_matmuls *plan = IG_NEW(routine->arena, small_matmuls, 1);
    plan->group = group;
    plan->isa = routine->isa;
    plan->a = ig_block_make_in_place(
        routine, group->a, INGOT_FLOAT32,
        (int64_t[IG_VAR_GATHERED]){[IG_VAR_BATCH] = count, [IG_VAR_M] = m, [IG_VAR_K] = k});
    plan->b = reserve(routine, group->b, count, IG_VAR_K, IG_VAR_N, width);
    plan->c = reserve(routine, IG_EPILOGUE, count, IG_VAR_M, IG_VAR_N, width);
    routine->task_count = ig_count_tasks(group, plan->c.spans, shared_vars);
    routine->run_task = run_task;
    routine->plan = plan;
    return true;
}
